//! The GPU's context and its compiled kernels.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::thread;

use cudarc::driver::sys::{CUdevice_attribute, CUfunction_attribute, CUresult};
use cudarc::driver::{CudaContext, CudaFunction, DriverError, result};
use cudarc::nvrtc::Ptx;

use super::compile::{compile_source, list_kernels, list_sources};
use super::libraries::{load_cublas, load_driver, load_nvrtc};
use super::{Result, fused_kernels};
use crate::{DeviceError, GpuInfo};

pub(super) const OUT_OF_MEMORY: &str = "the GPU has too little free memory for this run";

impl From<DriverError> for DeviceError {
    fn from(DriverError(code): DriverError) -> Self {
        Self(match code {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => OUT_OF_MEMORY.to_owned(),
            CUresult::CUDA_ERROR_NO_DEVICE => "NVIDIA's driver finds no GPU".to_owned(),
            code => format!("NVIDIA's driver failed with {code:?}"),
        })
    }
}

pub(crate) struct Gpu {
    pub info: GpuInfo,
    pub(super) multiprocessor_count: usize,
    pub(super) driver_version: (i32, i32),
    pub(super) kernels: HashMap<&'static str, CudaFunction>,
    context: Arc<CudaContext>,
}

/// Opens the GPU, the first time that it is called.
pub(crate) fn get_gpu() -> Result<&'static Gpu> {
    static GPU: OnceLock<Result<Gpu>> = OnceLock::new();
    GPU.get_or_init(Gpu::open_first_device).as_ref().map_err(Clone::clone)
}

impl Gpu {
    /// Must precede the calls into the driver, as PyTorch may have changed this thread's context.
    pub(super) fn make_current(&self) -> Result<()> {
        Ok(self.context.bind_to_thread()?)
    }

    fn open_first_device() -> Result<Self> {
        use CUdevice_attribute::*;
        let driver_version = load_driver().require_version()?;
        result::init()?;
        let device = result::device::get(0)?;
        // SAFETY: the driver has just returned this device.
        let get_attribute = |name| unsafe { result::device::get_attribute(device, name) };
        let capability = (
            get_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            get_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        );
        let multiprocessor_count =
            get_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize;
        load_nvrtc().require_version()?;
        // Each compilation, the context and cuBLAS take about a second, so they overlap.
        let (context, kernels) = thread::scope(|scope| -> Result<_> {
            let start = |source| (source, scope.spawn(move || compile_source(source, capability)));
            let compilations = Vec::from_iter(list_sources(capability).into_iter().map(start));
            scope.spawn(load_cublas);
            let (context, mut kernels) = (CudaContext::new(0)?, HashMap::new());
            for (source, compilation) in compilations {
                let code = compilation.join().unwrap_or_else(|e| std::panic::resume_unwind(e))?;
                let module = context.load_module(Ptx::from_binary(code))?;
                for name in list_kernels(source) {
                    kernels.insert(name, module.load_function(name)?);
                }
            }
            Ok((context, kernels))
        })?;
        load_cublas().require_version()?;
        for (name, byte_count) in fused_kernels::list_shared_memory_sizes() {
            let limit = CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            kernels.get(name).map_or(Ok(()), |f| f.set_attribute(limit, byte_count as i32))?;
        }
        let info = GpuInfo { name: context.name()?, capability, memory: result::mem_get_info()?.1 };
        Ok(Self { info, multiprocessor_count, driver_version, kernels, context })
    }
}
