//! Rejects a run whose estimated memory exceeds that of the host or the GPU, before it allocates.

use ingraft_tensor::GpuInfo;

use super::{Device, Settings};
use crate::Result;
use crate::doctor::get_host_memory;
use crate::error::ensure;

pub(super) fn check_capacity(required_bytes: usize, settings: &Settings) -> Result<()> {
    let [required_gb, capacity_gb] = [required_bytes as u64, get_host_memory().unwrap_or(u64::MAX)]
        .map(|bytes| bytes as f64 / 1e9);
    ensure!(
        required_gb <= capacity_gb,
        Invalid,
        "this run needs about {required_gb:.0} GB of memory and the machine has {capacity_gb:.0}; \
         lower --width or --ratio, or use a part of the graph with --subgraph"
    );
    if settings.device == Some(Device::Cuda) {
        let capacity_gb = GpuInfo::query_gpu()?.memory as f64 / 1e9;
        ensure!(
            required_gb <= capacity_gb,
            Device,
            "this run needs about {required_gb:.2} GB of memory and the GPU has {capacity_gb:.2}"
        );
    }
    Ok(())
}
