//! A CUDA stream, and every call that puts work on it.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use cudarc::cublas::sys::{self as blas, cublasOperation_t, cudaDataType};
use cudarc::cublas::{self, result::CublasError};
use cudarc::driver::{result, sys};

use super::Result;
use super::command::{Action, Command, Product, find_dependencies};
use super::compile::BLOCK_SIZE;
use super::driver::{Gpu, OUT_OF_MEMORY};
use crate::DeviceError;

/// cuBLAS chooses its algorithm by this size, so it is the same for every product.
pub(super) const WORKSPACE_BYTES: usize = 32 << 20;
/// The first driver that can capture a graph with branches by the calls below.
const BRANCHING_DRIVER: (i32, i32) = (12, 3);

impl From<CublasError> for DeviceError {
    fn from(CublasError(code): CublasError) -> Self {
        Self(match code {
            blas::cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED => OUT_OF_MEMORY.to_owned(),
            code => format!("cuBLAS failed with {code:?}"),
        })
    }
}

/// A stream and its cuBLAS handle, which are never destroyed.
pub(super) struct Stream {
    gpu: &'static Gpu,
    handle: sys::CUstream,
    blas: blas::cublasHandle_t,
}

// SAFETY: any thread may use these handles, provided that one does at a time.
unsafe impl Send for Stream {}

/// Commands that the driver launches with one call.
pub(super) struct Graph(sys::CUgraphExec);

// SAFETY: as for `Stream`.
unsafe impl Send for Graph {}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is this value's own, and the driver lets a running launch finish.
        let _ = unsafe { result::graph::exec_destroy(self.0) };
    }
}

fn convert_size(size: usize) -> Result<i32> {
    let describe = |_| DeviceError(format!("size {size} exceeds the GPU's limit of {}", i32::MAX));
    i32::try_from(size).map_err(describe)
}

impl Stream {
    pub fn new(gpu: &'static Gpu) -> Result<Self> {
        gpu.make_current()?;
        let handle = result::stream::create(result::stream::StreamKind::NonBlocking)?;
        let blas = cublas::result::create_handle()?;
        // SAFETY: both handles are live. The mode keeps partial sums in `f32`.
        unsafe {
            cublas::result::set_stream(blas, handle.cast())?;
            let mode = blas::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            blas::cublasSetMathMode(blas, mode).result()?;
        }
        Ok(Self { gpu, handle, blas })
    }

    fn activate_context(&self) -> Result<sys::CUstream> {
        self.gpu.make_current().map(|()| self.handle)
    }

    pub fn allocate_block(&self, byte_count: usize) -> Result<u64> {
        // SAFETY: the stream is live, and any bits are valid in what is kept there.
        Ok(unsafe { result::malloc_async(self.activate_context()?, byte_count)? })
    }

    /// # Safety
    ///
    /// `address` must come from [`allocate_block`](Self::allocate_block), and no later work may access it.
    pub unsafe fn free_block(&self, address: u64) -> Result<()> {
        // SAFETY: guaranteed by the caller.
        Ok(unsafe { result::free_async(address, self.activate_context()?) }?)
    }

    /// Waits for the work so far. The driver then returns freed memory to the system.
    pub fn wait_until_idle(&self) -> Result<()> {
        // SAFETY: the stream is live.
        Ok(unsafe { result::stream::synchronize(self.activate_context()?) }?)
    }

    /// # Safety
    ///
    /// There must be live memory for `bytes` at `address`.
    pub unsafe fn upload_bytes(&self, address: u64, bytes: &[u8]) -> Result<()> {
        if !bytes.is_empty() {
            // SAFETY: guaranteed by the caller. The driver has read pageable memory when it returns.
            unsafe { result::memcpy_htod_async(address, bytes, self.activate_context()?)? };
        }
        Ok(())
    }

    /// Waits for the work so far, and fills `bytes`.
    ///
    /// # Safety
    ///
    /// There must be live memory for `bytes` at `address`.
    pub unsafe fn download_bytes(&self, address: u64, bytes: &mut [u8]) -> Result<()> {
        if !bytes.is_empty() {
            // SAFETY: guaranteed by the caller, and `bytes` stays borrowed until the copy is complete.
            unsafe { result::memcpy_dtoh_async(bytes, address, self.activate_context()?)? };
        }
        self.wait_until_idle()
    }

    /// # Safety
    ///
    /// Each command's words must be what its action takes, with live addresses of enough entries.
    pub unsafe fn execute_commands(&self, commands: &[Command]) -> Result<()> {
        self.activate_context()?;
        // SAFETY: guaranteed by the caller.
        commands.iter().try_for_each(|Command { action, words, .. }| unsafe {
            match *action {
                Action::Product(product) => self.launch_product(product, words),
                Action::Kernel { name, block_count, shared_bytes } => {
                    // An epilogue is many words, but is the last parameter, so it takes one pointer.
                    let to_pointer = |word: &u64| (&raw const *word).cast_mut().cast();
                    Ok(result::launch_kernel(
                        self.gpu.kernels[name].cu_function(),
                        (convert_size(block_count)? as u32, 1, 1),
                        (BLOCK_SIZE as u32, 1, 1),
                        shared_bytes as u32,
                        self.handle,
                        &mut Vec::from_iter(words.iter().map(to_pointer)),
                    )?)
                }
            }
        })
    }

    /// # Safety
    ///
    /// As for [`Self::execute_commands`].
    unsafe fn launch_product(&self, product: Product, words: &[u64]) -> Result<()> {
        use cudaDataType::{CUDA_R_16BF, CUDA_R_32F};
        let [m, k, n] = product.sizes.map(convert_size);
        let [a_stride, b_stride] = product.strides.map(convert_size);
        let (m, k, n, a_stride, b_stride) = (m?, k?, n?, a_stride?, b_stride?);
        let [a_operation, b_operation] = product.transposed.map(|transposed| match transposed {
            true => cublasOperation_t::CUBLAS_OP_T,
            false => cublasOperation_t::CUBLAS_OP_N,
        });
        let factor_type = if product.has_bf16_factors { CUDA_R_16BF } else { CUDA_R_32F };
        let [a, b, f32_output, bf16_output, workspace] =
            std::array::from_fn(|index| words[index] as *mut c_void);
        let outputs = [(f32_output, CUDA_R_32F), (bf16_output, CUDA_R_16BF)];
        let [one, zero] = [&1.0_f32, &0.0].map(|scalar| (&raw const *scalar).cast());
        for (output, output_type) in outputs.into_iter().filter(|o| !o.0.is_null()) {
            // SAFETY: guaranteed by the caller. cuBLAS is column-major, so it is asked for bᵀ aᵀ.
            #[rustfmt::skip]
            unsafe {
                blas::cublasSetWorkspace_v2(self.blas, workspace, WORKSPACE_BYTES).result()?;
                cublas::result::gemm_ex(
                    self.blas, b_operation, a_operation, n, m, k,
                    one, b, factor_type, b_stride, a, factor_type, a_stride,
                    zero, output, output_type, n,
                    blas::cublasComputeType_t::CUBLAS_COMPUTE_32F,
                    blas::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT,
                )?;
            };
        }
        Ok(())
    }

    /// Builds a graph in which independent commands run concurrently. Nothing is executed.
    pub fn capture_graph(&self, commands: &[Command]) -> Result<Graph> {
        let stream = self.activate_context()?;
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: while the stream captures, commands are only recorded. The template is destroyed
        // after its last use.
        unsafe {
            result::stream::begin_capture(stream, mode)?;
            let recorded = match self.gpu.driver_version >= BRANCHING_DRIVER {
                true => self.record_branches(commands),
                false => self.execute_commands(commands),
            };
            let (template, mut graph) = (result::stream::end_capture(stream)?, null_mut());
            let instantiate =
                |()| Ok(sys::cuGraphInstantiateWithFlags(&mut graph, template, 0).result()?);
            let outcome = recorded.and_then(instantiate);
            result::graph::destroy(template)?;
            outcome.map(|()| Graph(graph))
        }
    }

    /// # Safety
    ///
    /// The stream must be capturing.
    unsafe fn record_branches(&self, commands: &[Command]) -> Result<()> {
        let replace =
            sys::CUstreamUpdateCaptureDependencies_flags::CU_STREAM_SET_CAPTURE_DEPENDENCIES as u32;
        let mut last_nodes: Vec<Vec<sys::CUgraphNode>> = Vec::new();
        for (index, dependencies) in find_dependencies(commands).into_iter().enumerate() {
            let mut nodes =
                Vec::from_iter(dependencies.iter().flat_map(|&d| last_nodes[d].clone()));
            let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
            let (mut first, mut edges, mut count) = (null(), null(), 0);
            // SAFETY: the nodes are of this capture, and the driver's list is copied at once.
            #[rustfmt::skip]
            unsafe {
                sys::cuStreamUpdateCaptureDependencies_v2(
                    self.handle, nodes.as_mut_ptr(), null(), nodes.len(), replace,
                ).result()?;
                self.execute_commands(&commands[index..=index])?;
                sys::cuStreamGetCaptureInfo_v3(
                    self.handle, &mut status, null_mut(), null_mut(), &mut first, &mut edges, &mut count,
                ).result()?;
                last_nodes.push(Vec::from_iter((0..count).map(|node| *first.add(node))));
            };
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Self::execute_commands`], of the commands that `graph` was captured from.
    pub unsafe fn launch_graph(&self, graph: &Graph) -> Result<()> {
        // SAFETY: guaranteed by the caller.
        Ok(unsafe { result::graph::launch(graph.0, self.activate_context()?) }?)
    }
}
