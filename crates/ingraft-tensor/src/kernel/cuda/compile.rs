//! Compiles the kernels in `source/` with NVRTC.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString};

use cudarc::nvrtc::{self, result::NvrtcError};

use super::Result;
use crate::DeviceError;
use crate::kernel::formula::SOURCES;

/// The threads in every block.
pub(super) const BLOCK_SIZE: usize = 256;
/// The most formulas in one epilogue.
pub(super) const MAX_OPERATIONS: usize = 6;
/// A sparse row with more entries is a hub, which a whole block sums.
pub(super) const MAX_GROUP_ENTRIES: usize = 64;
/// The entries of a sparse row that a thread loads at a time.
pub(super) const BATCH_SIZE: usize = 4;
/// The compute capability that has `wgmma`.
pub(super) const HOPPER: (i32, i32) = (9, 0);

impl From<NvrtcError> for DeviceError {
    fn from(NvrtcError(code): NvrtcError) -> Self {
        Self(format!("NVRTC failed with {code:?}"))
    }
}

/// The sources that a GPU of this compute `capability` needs. Each is compiled by itself.
pub(super) fn list_sources(capability: (i32, i32)) -> Vec<&'static str> {
    let mut sources = vec![include_str!("source/dense.cu"), include_str!("source/sparse.cu")];
    sources.extend((capability == HOPPER).then_some(include_str!("source/info_nce.cu")));
    sources
}

pub(super) fn list_kernels(source: &'static str) -> impl Iterator<Item = &'static str> {
    source.lines().filter_map(|line| line.strip_prefix("KERNEL ")?.split(['(', ' ']).next())
}

fn add_prelude(source: &str) -> String {
    let to_case = |(code, text): (usize, &&str)| format!(" FORMULA({code}, {text})");
    let cases = String::from_iter(SOURCES.iter().enumerate().map(to_case));
    // For compute-sanitizer's racecheck, which instruments the barriers that overlap a `wgmma`.
    let is_blocking = std::env::var_os("INGRAFT_BLOCKING_PRODUCTS").is_some();
    format!(
        "#define BLOCK_SIZE {BLOCK_SIZE}\n#define MAX_OPERATIONS {MAX_OPERATIONS}\n\
         #define MAX_GROUP_ENTRIES {MAX_GROUP_ENTRIES}\n#define BATCH_SIZE {BATCH_SIZE}\n\
         #define BLOCKING_PRODUCTS {is_blocking}\n#define FORMULAS {}\n{}{source}",
        cases.replace(".0", ".0f").replace('\n', " "),
        include_str!("source/epilogue.cu"),
    )
}

/// Returns machine code. A driver would reject the PTX of a newer NVRTC.
pub(super) fn compile_source(source: &str, capability: (i32, i32)) -> Result<Vec<u8>> {
    let source = CString::new(add_prelude(source)).unwrap_or_default();
    let suffix = if capability == HOPPER { "a" } else { "" };
    let target = format!("--gpu-architecture=sm_{}{}{suffix}", capability.0, capability.1);
    let program = nvrtc::result::create_program(&source, Some(c"kernels.cu"))?;
    // SAFETY: the program is live until after the last call, and `code` has the size that NVRTC reports.
    let build = || unsafe {
        if nvrtc::result::compile_program(program, &[&*target]).is_err() {
            let log = nvrtc::result::get_program_log(program)?;
            let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
            let log = log.to_string_lossy();
            return Err(DeviceError(format!("NVRTC failed with {target}: {log}")));
        }
        let mut size = 0;
        nvrtc::sys::nvrtcGetCUBINSize(program, &mut size).result()?;
        let mut code = vec![0_u8; size];
        nvrtc::sys::nvrtcGetCUBIN(program, code.as_mut_ptr().cast()).result()?;
        Ok(code)
    };
    let code = build();
    // SAFETY: nothing uses the program again.
    unsafe { nvrtc::result::destroy_program(program)? };
    code
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC in LD_LIBRARY_PATH"]
    fn nvrtc_compiles_every_kernel() {
        for capability in [(7, 5), HOPPER, (12, 0)] {
            for source in list_sources(capability) {
                let code = compile_source(source, capability).unwrap();
                let text = String::from_utf8_lossy(&code);
                assert!(list_kernels(source).count() > 3);
                for name in list_kernels(source) {
                    assert!(text.contains(&format!(".text.{name}\0")), "{name} is missing");
                }
            }
        }
        assert!(compile_source("", (1, 0)).unwrap_err().0.contains("gpu-architecture"));
    }
}
