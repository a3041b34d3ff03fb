//! Dense products.

use std::ops::Range;

use faer::linalg::matmul::{matmul, triangular};
use faer::{Accum, MatMut, Par};
use rayon::prelude::*;

use super::parallel::for_each_chunk;
use super::view::View;
use crate::kernel::operands::Factor;
use crate::{Matrix, Precision};

/// The minimum number of multiply-adds in a parallel task.
const TASK_OPERATIONS: usize = 1 << 21;
/// The number of rows that amortises repacking the other operand.
const BAND: usize = 192;

/// Whether this CPU has instructions for products in `precision`.
pub(crate) fn supports_precision(precision: Precision) -> bool {
    cfg_select! {
        target_arch = "x86_64" => match precision {
            Precision::F32 => true,
            Precision::Bf16 => super::avx512::bf16::is_supported(),
            Precision::I16 => super::int16::is_supported(),
        },
        _ => precision == Precision::F32,
    }
}

pub(crate) fn get_fastest_precision() -> Precision {
    // AVX-512 multiplies `f32` at the rate at which AVX2 multiplies `i16`.
    #[cfg(target_arch = "x86_64")]
    if supports_precision(Precision::I16) && !is_x86_feature_detected!("avx512f") {
        return Precision::I16;
    }
    if supports_precision(Precision::Bf16) { Precision::Bf16 } else { Precision::F32 }
}

/// The precision in which an m × k matrix is multiplied by a k × n one, if `allowed` is.
fn select_precision([m, k, n]: [usize; 3], allowed: Precision) -> Precision {
    let is_gain = Precision::is_wide(m, k, n) && supports_precision(allowed);
    if is_gain { allowed } else { Precision::F32 }
}

type Kernel = fn(&mut [f32], Accum, View, View);

/// Our kernel for `a · b`, if it is faster than faer's. It needs `b` untransposed.
fn select_custom_kernel(a: View, b: View, precision: Precision) -> Option<Kernel> {
    let precision = select_precision([a.rows, a.cols, b.cols], precision);
    #[cfg(target_arch = "x86_64")]
    if Precision::is_wide(a.rows, a.cols, b.cols) {
        use super::avx512::{bf16, single};
        return match precision {
            Precision::Bf16 => Some(bf16::multiply_views),
            Precision::I16 => Some(super::int16::multiply_views),
            Precision::F32 => single::supports_width(b.cols).then_some(single::multiply_views),
        };
    }
    let _ = precision;
    None
}

/// Writes or adds `a · b` to the row-major `out`, on this thread.
pub(crate) fn multiply_views(
    out: &mut [f32],
    accum: Accum,
    a: View,
    b: View,
    precision: Precision,
) {
    if let Some(kernel) = select_custom_kernel(a, b, precision).filter(|_| !b.transposed) {
        return kernel(out, accum, a, b);
    }
    let out = MatMut::from_row_major_slice_mut(out, a.rows, b.cols);
    // faer is fastest with a column-major result, which the transposed product is.
    matmul(
        out.transpose_mut(),
        accum,
        b.to_transposed().to_faer(),
        a.to_transposed().to_faer(),
        1.0,
        Par::Seq,
    );
}

/// An m × n sum over k terms, of which `part` writes that of a range. A weight's gradient is small
/// and sums over many rows, so it is that sum which threads split.
fn sum_in_parallel(
    [m, k, n]: [usize; 3],
    part: impl Fn(Range<usize>, &mut [f32]) + Sync,
) -> Option<Matrix> {
    let pieces = (m * k * n / TASK_OPERATIONS).min(k / (2 * BAND)).min(16);
    if k <= 2 * m || pieces < 2 {
        return None;
    }
    let length = k.div_ceil(pieces & !1);
    let piece = |index: usize| {
        let mut sum = Matrix::allocate_scratch(m, n);
        part(index * length..k.min((index + 1) * length), sum.as_mut_slice());
        sum
    };
    let parts: Vec<Matrix> = (0..k.div_ceil(length)).into_par_iter().map(piece).collect();
    parts.into_iter().reduce(|sum, part| sum.zip(&part, |a, b| a + b))
}

/// `aᵀ · a`. Except in `bf16`, only one triangle of it is computed.
pub(super) fn compute_gram(a: &Matrix, precision: Precision) -> Matrix {
    use triangular::BlockStructure::{Rectangular as Whole, TriangularLower as Lower};
    let (k, n) = a.shape();
    let precision = select_precision([n, k, n], precision);
    let triangle = |range, out: &mut [f32]| {
        let rows = a.as_view().slice_rows(range);
        #[cfg(target_arch = "x86_64")]
        if precision == Precision::I16 {
            return super::int16::compute_upper_gram(out, rows);
        }
        let (rows, out) = (rows.to_faer(), MatMut::from_row_major_slice_mut(out, n, n));
        let (out, left) = (out.transpose_mut(), rows.transpose());
        triangular::matmul(out, Lower, Accum::Replace, left, Whole, rows, Whole, 1.0, Par::Seq);
    };
    let has_triangle = precision != Precision::Bf16;
    let Some(upper) = has_triangle.then(|| sum_in_parallel([n, k, n], triangle)).flatten() else {
        return multiply_factors([a.as_transposed_factor(), a.as_factor()], precision);
    };
    let mut gram = upper.to_transposed();
    (0..n).for_each(|i| gram.row_mut(i)[i..].copy_from_slice(&upper.row(i)[i..]));
    gram
}

/// `a · b`
pub(super) fn multiply_factors([a, b]: [Factor; 2], precision: Precision) -> Matrix {
    if b.transposed && select_custom_kernel(a.as_view(), b.as_view(), precision).is_some() {
        return multiply_in_parallel(a.as_view(), b.matrix.to_transposed().as_view(), precision);
    }
    multiply_in_parallel(a.as_view(), b.as_view(), precision)
}

fn multiply_in_parallel(a: View, b: View, precision: Precision) -> Matrix {
    let (m, k, n) = (a.rows, a.cols, b.cols);
    if m * k * n == 0 {
        return Matrix::zeros(m, n);
    }
    let part = |range: Range<usize>, out: &mut [f32]| {
        multiply_views(
            out,
            Accum::Replace,
            a.slice_cols(range.clone()),
            b.slice_rows(range),
            precision,
        );
    };
    if let Some(sum) = sum_in_parallel([m, k, n], part) {
        return sum;
    }
    let mut out = Matrix::allocate_scratch(m, n);
    let band = if m < 4 * BAND { BAND / 4 } else { BAND };
    let rows = (TASK_OPERATIONS / (k * n)).max(1).next_multiple_of(band);
    for_each_chunk(out.as_mut_slice(), rows * n, |index, out| {
        let a = a.slice_rows(index * rows..index * rows + out.len() / n);
        multiply_views(out, Accum::Replace, a, b, precision);
    });
    out
}
