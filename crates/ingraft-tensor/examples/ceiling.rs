//! Prints, as JSON, the GFLOP/s of the main kernels on one thread and on all, and those of a loop
//! of nothing but `f32` multiply-adds in registers.

use std::hint::black_box;
use std::time::Instant;

use ingraft_tensor::{Matrix, Precision, Seed, Tensor};
use pulp::{Arch, Simd, WithSimd};

/// Independent accumulators: enough to saturate the FMA units, and few enough for AVX2's registers.
const SUMS: usize = 12;
const ROUNDS: usize = 5_000_000;

/// Returns its number of floating-point operations.
struct MultiplyAdds;

impl WithSimd for MultiplyAdds {
    type Output = usize;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> usize {
        let (factor, term) = (simd.splat_f32s(black_box(0.5)), simd.splat_f32s(black_box(1.0)));
        let mut sums: [_; SUMS] =
            std::array::from_fn(|index| simd.splat_f32s(black_box(index as f32)));
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = simd.mul_add_f32s(*sum, factor, term);
            }
        }
        black_box(sums.map(|sum| simd.reduce_sum_f32s(sum)));
        2 * ROUNDS * SUMS * S::F32_LANES
    }
}

/// The highest GFLOP/s of `work`, which returns its operation count, on one thread and on all.
fn measure_rates(work: impl Fn() -> usize + Sync) -> [f64; 2] {
    [1, 0].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().expect("a pool");
        let rate = |_| {
            let start = Instant::now();
            work() as f64 / start.elapsed().as_secs_f64() / 1e9
        };
        pool.install(|| (0..7).map(rate).fold(0.0, f64::max))
    })
}

fn main() {
    let ceiling =
        measure_rates(|| rayon::broadcast(|_| Arch::new().dispatch(MultiplyAdds)).iter().sum());
    let mut lines = vec![format!("\"ceiling\": {ceiling:?}")];
    // Both views of Cora.
    let rows = 5416;
    for precision in [Precision::F32, Precision::Bf16, Precision::I16]
        .into_iter()
        .filter(|precision| precision.is_supported())
    {
        let random = |rows, cols| {
            Tensor::from(Matrix::draw_uniform(rows, cols, 1.0, Seed::new(0)))
                .normalize_rows()
                .variable(precision)
        };
        let (narrow, wide, weights) = (random(rows, 128), random(rows, 512), random(512, 512));
        let count_operations =
            |result: Tensor, operations: usize| black_box((result, operations)).1;
        // InfoNCE has one product over half of the pairs for the loss, and two for its gradient.
        for (name, rates) in [
            (
                "InfoNCE",
                measure_rates(|| count_operations(narrow.info_nce(0.4), 3 * rows * rows * 128)),
            ),
            (
                "dense product",
                measure_rates(|| count_operations(wide.matmul(&weights), 2 * rows * 512 * 512)),
            ),
        ] {
            lines.push(format!("\"{name}, {precision:?}\": {rates:?}"));
        }
    }
    println!("{{{}}}", lines.join(", "));
}
