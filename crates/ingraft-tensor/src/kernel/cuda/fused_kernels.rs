//! The shapes of InfoNCE's fused kernels, which both the driver and their launcher need.

pub(super) const TILE_ROWS: usize = 128;

/// A kernel in `source/info_nce.cu`.
#[derive(Clone, Copy)]
pub(super) struct TileKernel {
    pub name: &'static str,
    /// The stages of its `TileRing`.
    pub stage_count: usize,
    /// The blocks that one multiprocessor runs concurrently.
    pub resident_block_count: usize,
}

/// The kernels for rows that are padded to `width`.
pub(super) struct FusedKernels {
    pub width: usize,
    pub sum_exponentials: TileKernel,
    pub sum_weighted_rows: TileKernel,
}

#[rustfmt::skip]
pub(super) const FUSED_KERNELS: [FusedKernels; 2] = [
    FusedKernels {
        width: 128,
        sum_exponentials: TileKernel { name: "sum_exponentials_128", stage_count: 2, resident_block_count: 2 },
        sum_weighted_rows: TileKernel { name: "sum_weighted_rows_128", stage_count: 4, resident_block_count: 1 },
    },
    FusedKernels {
        width: 256,
        sum_exponentials: TileKernel { name: "sum_exponentials_256", stage_count: 2, resident_block_count: 1 },
        sum_weighted_rows: TileKernel { name: "sum_weighted_rows_256", stage_count: 2, resident_block_count: 1 },
    },
];

/// The kernels that take dynamic shared memory, with its bytes.
pub(super) fn list_shared_memory_sizes() -> impl Iterator<Item = (&'static str, usize)> {
    FUSED_KERNELS.iter().flat_map(|kernels| {
        [kernels.sum_exponentials, kernels.sum_weighted_rows]
            .map(|kernel| (kernel.name, kernel.get_shared_bytes(kernels.width)))
    })
}

impl TileKernel {
    /// The stages and the block's own tile, and 1024 bytes to align them.
    pub fn get_shared_bytes(self, width: usize) -> usize {
        (self.stage_count + 1) * TILE_ROWS * width * 2 + 1024
    }
}
