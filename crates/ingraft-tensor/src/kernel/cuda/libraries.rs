//! Finds NVIDIA's libraries, and reports their paths and versions.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use cudarc::{cublas, driver, nvrtc};
use libloading::Library;

use super::Result;
use crate::DeviceError;

/// The major versions of CUDA that work, in order of preference.
const MAJOR_VERSIONS: [i32; 2] = [13, 12];

static DIRECTORIES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// One of the three libraries that a GPU needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CudaLibrary {
    /// "NVIDIA's driver", "cuBLAS" or "NVRTC".
    pub name: &'static str,
    /// The file that was loaded, if one was.
    pub path: Option<PathBuf>,
    /// Its major and minor version, if it was loaded. The driver's is the newest CUDA that it runs.
    pub version: Option<(i32, i32)>,
}

impl CudaLibrary {
    /// Adds `directories` to those that the loader searches for cuBLAS and NVRTC. Only the first
    /// call counts, and only if it comes before the libraries are loaded.
    pub fn set_search_directories(directories: Vec<PathBuf>) {
        DIRECTORIES.get_or_init(|| directories);
    }

    /// Loads the driver, cuBLAS and NVRTC, the first time that it is called.
    pub fn load_all() -> [&'static Self; 3] {
        [load_driver(), load_cublas(), load_nvrtc()]
    }

    /// cudarc would panic on the first call into a library that is missing.
    pub(super) fn require_version(&self) -> Result<(i32, i32)> {
        let name = self.name;
        let hint = match self == load_driver() {
            true => "",
            false => "; run `pip install 'ingraft[cuda]'`, or add its directory to LD_LIBRARY_PATH",
        };
        match self.version {
            None => Err(DeviceError(format!("{name} was not found{hint}"))),
            Some((major, minor)) if major < 12 => Err(DeviceError(format!(
                "{name} is for CUDA {major}.{minor}, and 12.0 or later is required{hint}"
            ))),
            Some(version) => Ok(version),
        }
    }

    fn describe_library(
        name: &'static str,
        loaded: Option<(&Library, (i32, i32))>,
        symbol: &str,
    ) -> Self {
        // SAFETY: the symbol's address is only looked up, never called.
        let address = loaded.and_then(|(library, _)| unsafe { library.get(symbol) }.ok());
        let path = address.and_then(|address| find_containing_file(*address));
        Self { name, path, version: loaded.map(|(_, version)| version) }
    }
}

#[cfg(unix)]
fn find_containing_file(address: *const c_void) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    // SAFETY: zeros are a valid `Dl_info`, and on success `dli_fname` is a C string.
    let name = unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| std::ffi::CStr::from_ptr(info.dli_fname))?
    };
    Some(std::ffi::OsStr::from_bytes(name.to_bytes()).into())
}

#[cfg(not(unix))]
fn find_containing_file(_address: *const c_void) -> Option<PathBuf> {
    None
}

/// Loads the files in the search directories that start with `stems`, of the newest version that
/// the driver runs. The loader then resolves their names without searching.
fn preload_libraries(stems: &[&str]) {
    let list_files = |directory: &PathBuf| directory.read_dir().into_iter().flatten().flatten();
    let files = DIRECTORIES.get().into_iter().flatten().flat_map(list_files);
    let paths = Vec::from_iter(files.map(|file| file.path()));
    let find_file = |stem: &str, major: i32| {
        let prefix = format!("{stem}.so.{major}");
        let matches = |path: &Path| Some(path.file_name()?.to_str()?.starts_with(&prefix));
        paths.iter().find(|path| matches(path) == Some(true))
    };
    let is_supported = |&major: &i32| load_driver().version.is_none_or(|driver| driver.0 >= major);
    let find_all = |major| stems.iter().map(|stem| find_file(stem, major)).collect();
    let found: Option<Vec<_>> = MAJOR_VERSIONS.into_iter().filter(is_supported).find_map(find_all);
    for path in found.into_iter().flatten() {
        // SAFETY: loading a library runs its initialisers, which are NVIDIA's.
        std::mem::forget(unsafe { Library::new(path) });
    }
}

pub(super) fn load_driver() -> &'static CudaLibrary {
    static LIBRARY: OnceLock<CudaLibrary> = OnceLock::new();
    LIBRARY.get_or_init(|| {
        // SAFETY: the initialisers are NVIDIA's, and the call needs no context.
        let loaded = unsafe {
            driver::sys::is_culib_present().then(|| {
                let mut version = 0;
                let _ = driver::sys::cuDriverGetVersion(&mut version);
                (driver::sys::culib(), (version / 1000, version % 1000 / 10))
            })
        };
        CudaLibrary::describe_library("NVIDIA's driver", loaded, "cuDriverGetVersion")
    })
}

pub(super) fn load_cublas() -> &'static CudaLibrary {
    use cublas::sys::libraryPropertyType::{MAJOR_VERSION, MINOR_VERSION};
    static LIBRARY: OnceLock<CudaLibrary> = OnceLock::new();
    LIBRARY.get_or_init(|| {
        preload_libraries(&["libcublasLt", "libcublas"]);
        // SAFETY: the initialisers are NVIDIA's, and the calls need no handle.
        let loaded = unsafe {
            cublas::sys::is_culib_present().then(|| {
                let mut version = (0, 0);
                let _ = cublas::sys::cublasGetProperty(MAJOR_VERSION, &mut version.0);
                let _ = cublas::sys::cublasGetProperty(MINOR_VERSION, &mut version.1);
                (cublas::sys::culib(), version)
            })
        };
        CudaLibrary::describe_library("cuBLAS", loaded, "cublasGetProperty")
    })
}

pub(super) fn load_nvrtc() -> &'static CudaLibrary {
    static LIBRARY: OnceLock<CudaLibrary> = OnceLock::new();
    LIBRARY.get_or_init(|| {
        preload_libraries(&["libnvrtc-builtins", "libnvrtc"]);
        // SAFETY: the initialisers are NVIDIA's, and the call only writes the two numbers.
        let loaded = unsafe {
            nvrtc::sys::is_culib_present().then(|| {
                let mut version = (0, 0);
                let _ = nvrtc::sys::nvrtcVersion(&mut version.0, &mut version.1);
                (nvrtc::sys::culib(), version)
            })
        };
        CudaLibrary::describe_library("NVRTC", loaded, "nvrtcVersion")
    })
}
