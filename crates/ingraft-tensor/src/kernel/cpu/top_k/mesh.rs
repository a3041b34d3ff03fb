//! An interpolation mesh that represents any number of keys with few points.
//!
//! A key's depth is half its distance from the largest. Depths are divided into cells of length 1.
//! In a dense cell, a function of the key is evaluated at eight Chebyshev points and interpolated
//! between them. Every other key is a mesh point itself.

use std::array::from_fn;
use std::f64::consts::PI;
use std::sync::LazyLock;

/// The probability of a deeper key would underflow.
const MAX_DEPTH: usize = 600;
/// The number of points in a dense cell.
const ORDER: usize = 8;
/// A cell of more keys is dense: no probability in it exceeds e / 64, which is far from the
/// singularity of √(1 − p) at 1.
const MAX_EXACT_KEYS: usize = 64;

/// The offsets of the points within a dense cell.
static POINTS: LazyLock<[f64; ORDER]> = LazyLock::new(|| {
    from_fn(|index| (1.0 - (PI * (index as f64 + 0.5) / ORDER as f64).cos()) / 2.0)
});

/// Lagrange's polynomials for `POINTS`, each as a product of factors slope · x + offset.
struct Basis([[[f64; ORDER]; 2]; ORDER]);

impl Basis {
    fn new() -> Self {
        Self(from_fn(|root| {
            let slope =
                |index| if index == root { 0.0 } else { 1.0 / (POINTS[index] - POINTS[root]) };
            [from_fn(slope), from_fn(|index| 1.0 - slope(index) * POINTS[index])]
        }))
    }

    #[inline(always)]
    fn compute_weights(&self, x: f64) -> [f64; ORDER] {
        let mut weights = [1.0; ORDER];
        for [slopes, offsets] in &self.0 {
            for index in 0..ORDER {
                weights[index] *= slopes[index].mul_add(x, offsets[index]);
            }
        }
        weights
    }
}

/// The mesh points that represent one key.
#[derive(Clone, Copy)]
enum KeyPosition {
    Exact(usize),
    /// The first point of its cell, and its offset within the cell.
    Interpolated(u32, f64),
}

pub(super) struct Mesh {
    /// The depth of each point.
    pub depths: Vec<f64>,
    /// Whether each point belongs to a dense cell.
    pub is_interpolated: Vec<bool>,
    key_positions: Vec<KeyPosition>,
    basis: Basis,
}

impl Mesh {
    #[inline(always)]
    pub fn new(keys: &[f32]) -> Self {
        let max_key = f64::from(keys.iter().copied().fold(f32::MIN, f32::max));
        let depth = |key: f32| ((max_key - f64::from(key)) / 2.0).min(MAX_DEPTH as f64);
        let mut counts = [0; MAX_DEPTH + 1];
        keys.iter().for_each(|&key| counts[depth(key) as usize] += 1);

        let (mut depths, mut first_points) = (Vec::new(), [None; MAX_DEPTH + 1]);
        for cell in (0..=MAX_DEPTH).filter(|&cell| counts[cell] > MAX_EXACT_KEYS) {
            first_points[cell] = Some(depths.len() as u32);
            depths.extend(POINTS.map(|x| cell as f64 + x));
        }
        let mut is_interpolated = vec![true; depths.len()];
        let position = |depth: f64| match first_points[depth as usize] {
            Some(first) => KeyPosition::Interpolated(first, depth - f64::from(depth as u32)),
            None => {
                depths.push(depth);
                KeyPosition::Exact(depths.len() - 1)
            }
        };
        let key_positions = keys.iter().map(|&key| depth(key)).map(position).collect();
        is_interpolated.resize(depths.len(), false);
        Self { depths, is_interpolated, key_positions, basis: Basis::new() }
    }

    /// The weights that turn Σ value · f(key) over the keys into a sum over the points.
    #[inline(always)]
    pub fn project_values(&self, values: impl Iterator<Item = f64>) -> Vec<f64> {
        let mut sums = vec![0.0; self.depths.len()];
        for (&position, value) in self.key_positions.iter().zip(values) {
            match position {
                KeyPosition::Exact(point) => sums[point] = value,
                KeyPosition::Interpolated(first, x) => {
                    let cell = &mut sums[first as usize..][..ORDER];
                    for (sum, weight) in cell.iter_mut().zip(self.basis.compute_weights(x)) {
                        *sum += value * weight;
                    }
                }
            }
        }
        sums
    }

    /// The value at one key of a function that is known at the points.
    #[inline(always)]
    pub fn interpolate_at(&self, key: usize, function: &[f64]) -> f64 {
        match self.key_positions[key] {
            KeyPosition::Exact(point) => function[point],
            KeyPosition::Interpolated(first, x) => super::compute_dot(
                &function[first as usize..][..ORDER],
                &self.basis.compute_weights(x),
            ),
        }
    }
}
