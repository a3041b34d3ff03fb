//! Detects the hardware, and checks its numerical results against the CPU.

use std::path::PathBuf;
use std::sync::OnceLock;

use ingraft_tensor::{CudaLibrary, Device, GpuInfo, Parity, Precision, TensorError};
use serde::Serialize;
use sysinfo::{CpuRefreshKind, System};

use crate::{Error, Result};

/// The node counts of the check before a GPU job, and of `ingraft doctor`.
const QUICK_CHECK_NODES: usize = 35;
const FULL_CHECK_NODES: usize = 700;

/// One group of operations, against the processor in `f32`.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Check {
    /// What was computed, with its gradients.
    pub name: &'static str,
    /// The largest difference, as a fraction of the largest value.
    pub error: f32,
    /// Whether the error is within the rounding tolerance.
    pub passed: bool,
}

/// A processor or a GPU.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Hardware {
    /// Its product name.
    pub name: String,
    /// Its memory in bytes.
    pub memory: u64,
    /// Whether it trains in `bf16`.
    pub bf16: bool,
    /// The precision in which it trains by default.
    pub precision: crate::experiment::Precision,
    /// The checks that ran. On a CPU they cover only the precisions other than `f32`.
    pub checks: Vec<Check>,
}

impl Hardware {
    fn check_device(device: Device, name: String, memory: u64) -> Result<Self, TensorError> {
        let check = |parity: Parity| Check {
            name: parity.name,
            error: parity.error,
            passed: parity.is_within_tolerance(),
        };
        let checks =
            Parity::measure_all(device, FULL_CHECK_NODES)?.into_iter().map(check).collect();
        let precision = device.get_fastest_precision();
        let bf16 = precision == Precision::Bf16;
        Ok(Self { name, memory, bf16, precision: precision.into(), checks })
    }

    fn inspect_cpu() -> Result<Self, TensorError> {
        let mut system = System::new().ok();
        system.iter_mut().for_each(|system| system.refresh_cpu_list(CpuRefreshKind::nothing()));
        let brand =
            system.iter().flat_map(System::cpus).next().map_or("Unknown", |cpu| cpu.brand().trim());
        let name = format!("{brand}, {} threads", rayon::current_num_threads());
        Self::check_device(Device::Cpu, name, get_host_memory().unwrap_or(0))
    }

    fn inspect_cuda() -> Result<Self, TensorError> {
        let GpuInfo { name, capability: (major, minor), memory } = GpuInfo::query_gpu()?;
        let name = format!("{name}, compute capability {major}.{minor}");
        Self::check_device(Device::Cuda, name, *memory as u64)
    }
}

/// One of NVIDIA's libraries.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Library {
    /// Its name.
    pub name: &'static str,
    /// Its file, if it was found.
    pub path: Option<PathBuf>,
    /// Its version, if it was found. The driver's is the newest CUDA that it runs.
    pub version: Option<String>,
}

/// All the hardware that a run could use.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HardwareReport {
    /// Whether every check passed.
    pub sound: bool,
    /// The processor.
    pub cpu: Hardware,
    /// The GPU, if there is one to use.
    pub cuda: Option<Hardware>,
    /// The reason that no GPU is usable.
    pub cuda_problem: Option<String>,
    /// The libraries that a GPU needs.
    pub cuda_libraries: Vec<Library>,
}

/// Finds the hardware, and runs every primitive on it.
pub fn inspect_hardware() -> Result<HardwareReport> {
    let (cpu, cuda) = (Hardware::inspect_cpu()?, Hardware::inspect_cuda());
    let sound =
        cuda.iter().chain([&cpu]).flat_map(|hardware| &hardware.checks).all(|check| check.passed);
    let describe = |&CudaLibrary { name, ref path, version }: &CudaLibrary| Library {
        name,
        path: path.clone(),
        version: version.map(|(major, minor)| format!("{major}.{minor}")),
    };
    let cuda_libraries = CudaLibrary::load_all().map(describe).into();
    let cuda_problem = cuda.as_ref().err().map(ToString::to_string);
    Ok(HardwareReport { sound, cpu, cuda: cuda.ok(), cuda_problem, cuda_libraries })
}

/// The machine's memory in bytes, or its container's if that is less.
pub(crate) fn get_host_memory() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let container = system.cgroup_limits().map(|limits| limits.total_memory);
    container.into_iter().chain([system.total_memory()]).filter(|&bytes| bytes > 0).min()
}

/// Fails unless there is a GPU that agrees with the processor on small matrices. Every run on a GPU
/// calls this, and the result is cached.
pub(crate) fn ensure_cuda() -> Result<()> {
    static FAILED_CHECKS: OnceLock<Vec<&str>> = OnceLock::new();
    if FAILED_CHECKS.get().is_none() {
        GpuInfo::query_gpu()?;
        let parities = Parity::measure_all(Device::Cuda, QUICK_CHECK_NODES)?;
        let failed = parities
            .iter()
            .filter(|parity| !parity.is_within_tolerance())
            .map(|parity| parity.name);
        FAILED_CHECKS.get_or_init(|| failed.collect());
    }
    FAILED_CHECKS.get().filter(|failed| !failed.is_empty()).map_or(Ok(()), |failed| {
        let failed = failed.join(", ");
        Err(Error::Device(format!("the GPU computes {failed} wrongly, as `ingraft doctor` shows")))
    })
}
