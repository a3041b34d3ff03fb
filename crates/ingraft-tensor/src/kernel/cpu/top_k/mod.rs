//! The relaxed top-k of Xie and Ermon (2019), at temperature 2.
//!
//! ```text
//! p(1) = softmax(keys / 2),    p(q+1) ∝ p(q) ⊙ √(1 − p(q)),    y = p(1) + … + p(k)
//! ```
//!
//! This is their recurrence on the keys with the exponentials taken once. Keys interact only
//! through the sums that normalise p, so each p is one smooth function of its key. The recurrence
//! therefore runs on a [`Mesh`], in time keys + k and not keys × k, and is accurate to `f32`
//! rounding.
//!
//! The backward pass keeps every √k-th p and computes the others again.

mod mesh;

use super::parallel::run_vectorized;
use mesh::Mesh;

const FLOOR: f64 = 1e-20;
/// Results below this are lost to rounding in any sum of `f32`. As zeros they cost no work later.
const NEGLIGIBLE: f64 = 1e-12;

/// Sums in eight lanes, so that the loop is vectorised.
#[inline(always)]
fn compute_dot(a: &[f64], b: &[f64]) -> f64 {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        for lane in 0..8 {
            lanes[lane] += a[lane] * b[lane];
        }
    }
    lanes.iter().sum::<f64>() + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

/// Scales `p` to sum to 1, where each point represents `masses` keys.
#[inline(always)]
fn normalize_probabilities(p: &mut [f64], masses: &[f64]) {
    let scale = compute_dot(p, masses).recip();
    p.iter_mut().for_each(|p| *p *= scale);
}

/// The mesh, its masses, and p(1).
#[inline(always)]
fn initialize_recurrence(keys: &[f32]) -> (Mesh, Vec<f64>, Vec<f64>) {
    let mesh = Mesh::new(keys);
    let masses = mesh.project_values(std::iter::repeat(1.0));
    let mut p = Vec::from_iter(mesh.depths.iter().map(|depth| (-depth).exp()));
    normalize_probabilities(&mut p, &masses);
    (mesh, masses, p)
}

#[inline(always)]
fn advance_recurrence(p: &mut [f64], masses: &[f64]) {
    p.iter_mut().for_each(|p| *p *= (1.0 - *p).max(FLOOR).sqrt());
    normalize_probabilities(p, masses);
}

/// Calls `visit` with each p, from the `count`-th back to the first, which is given.
#[inline(always)]
fn visit_in_reverse(mut p: Vec<f64>, masses: &[f64], count: usize, mut visit: impl FnMut(&[f64])) {
    let (len, stride, mut checkpoints) = (p.len(), count.isqrt().max(1), Vec::new());
    for step in 0..count {
        if step % stride == 0 {
            checkpoints.push(p.clone());
        }
        advance_recurrence(&mut p, masses);
    }
    let mut segment = vec![0.0; stride * len];
    for (index, mut p) in checkpoints.into_iter().enumerate().rev() {
        let segment = &mut segment[..stride.min(count - index * stride) * len];
        for kept in segment.chunks_exact_mut(len) {
            kept.copy_from_slice(&p);
            advance_recurrence(&mut p, masses);
        }
        for p in segment.chunks_exact(len).rev() {
            visit(p);
        }
    }
}

/// Writes y to `out`.
pub(crate) fn relax_forward(keys: &[f32], count: usize, out: &mut [f32]) {
    run_vectorized(
        #[inline(always)]
        || {
            let (mesh, masses, mut p) = initialize_recurrence(keys);
            let mut y = vec![0.0; p.len()];
            for _ in 0..count {
                y.iter_mut().zip(&p).for_each(|(y, p)| *y += p);
                advance_recurrence(&mut p, &masses);
            }
            for (key, out) in out.iter_mut().enumerate() {
                let y = mesh.interpolate_at(key, &y);
                *out = if y < NEGLIGIBLE { 0.0 } else { y as f32 };
            }
        },
    );
}

/// Turns u, the gradient of y, into the gradient of the keys.
///
/// Going back over the steps, a key's gradient g gains p (v − Σ p v) / 2, with v = u − g / (1 − p).
/// That is not smooth in the key, but the slope and the offset in g = slope · u + offset are. A key
/// that is a mesh point itself has slope 0 and uses only the offset, since near p = 1 the two would
/// cancel.
pub(crate) fn relax_backward(keys: &[f32], count: usize, gradient: &mut [f32]) {
    run_vectorized(
        #[inline(always)]
        || {
            let (mesh, masses, first) = initialize_recurrence(keys);
            let projected_gradient = mesh.project_values(gradient.iter().map(|&u| u.into()));
            let [mut slopes, mut offsets, mut v_offsets, mut v_sums] =
                [(); 4].map(|()| vec![0.0; first.len()]);
            visit_in_reverse(
                first,
                &masses,
                count,
                #[inline(always)]
                |p| {
                    for (point, &p) in p.iter().enumerate() {
                        let (a, b) = if mesh.is_interpolated[point] {
                            (1.0, 0.0)
                        } else {
                            (0.0, projected_gradient[point])
                        };
                        let inverse_complement =
                            if 1.0 - p > FLOOR { 1.0 / (1.0 - p) } else { 0.0 };
                        let v_slope = a - inverse_complement * slopes[point];
                        v_offsets[point] = b - inverse_complement * offsets[point];
                        v_sums[point] =
                            v_slope * projected_gradient[point] + v_offsets[point] * masses[point];
                        slopes[point] += p * v_slope / 2.0;
                    }
                    let mean = compute_dot(p, &v_sums);
                    for ((offset, v), p) in offsets.iter_mut().zip(&v_offsets).zip(p) {
                        *offset += p * (v - mean) / 2.0;
                    }
                },
            );
            for (key, u) in gradient.iter_mut().enumerate() {
                *u = (mesh.interpolate_at(key, &slopes) * f64::from(*u)
                    + mesh.interpolate_at(key, &offsets)) as f32;
            }
        },
    );
}
