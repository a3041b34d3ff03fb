//! GCBA's differentiable form of a trigger.
//!
//! With a latent φ that starts at 0, a sharpness τ that grows, and M the mask of φ's K largest
//! entries:
//!
//! ```text
//! δ = δ₀ + (flipped δ₀ − δ₀) ⊙ M ⊙ σ(τφ)
//! ```
//!
//! The paper says neither how the gradient passes the mask nor how δ is rounded. Both readings of
//! the first are here. For the second, we flip exactly the K masked columns.

use ingraft_tensor::{Adam, Gradients, Matrix, Precision, Seed, Tensor, find_top_k_indices};

use crate::Result;
use crate::cli_enum::cli_enum;
use crate::graph::shuffle_indices;
use crate::threat::{BackdoorInput, Flip, Trigger, TriggerBase, TriggerSpace};

#[cfg(test)]
mod reference;

const LEARNING_RATE: f32 = 0.0015;
const WEIGHT_DECAY: f32 = 0.01;

cli_enum! {
    /// How the gradient passes the mask of the K largest latent entries.
    pub enum MaskGradient {
        /// Only to those entries. A harmful one gives way to an untried one, so the search ends
        /// with K helpful flips
        Masked,
        /// To every entry, with one second moment for all, so that the K most helpful flips rise
        Dense,
    }
}

pub(super) struct Relaxation<'a> {
    space: &'a TriggerSpace,
    base: TriggerBase,
    /// δ₀: one row, or one for each carrier.
    base_rows: Matrix,
    /// The columns in a random order, which breaks ties. `latent` and `gradient_sums` are in this
    /// order.
    columns: Vec<usize>,
    latent: Matrix,
    /// The summed gradient of each column, whose sign says which end of its range helps.
    gradient_sums: Vec<f32>,
    /// The indices in `columns` that the mask selects.
    masked: Vec<usize>,
    gradient: MaskGradient,
    sharpness: f32,
    /// The increment of `sharpness` in each epoch.
    sharpening: f32,
    adam: Adam,
}

impl<'a> Relaxation<'a> {
    pub fn new(
        &BackdoorInput { space, base, carriers, .. }: &BackdoorInput<'a>,
        gradient: MaskGradient,
        sharpening: f32,
        seed: Seed,
    ) -> Self {
        let adam = Adam::with_decoupled_decay(LEARNING_RATE, WEIGHT_DECAY);
        Self {
            space,
            base,
            base_rows: space.build_rows(&Trigger { base, flips: Vec::new() }, carriers),
            columns: shuffle_indices(0..space.get_column_count(), seed),
            latent: Matrix::zeros(1, space.get_column_count()),
            gradient_sums: vec![0.0; space.get_column_count()],
            masked: (0..space.flips()).collect(),
            gradient,
            sharpness: 1.0,
            sharpening,
            adam: if gradient == MaskGradient::Dense {
                adam.with_one_second_moment()
            } else {
                adam
            },
        }
    }

    fn get_flip(&self, index: usize) -> Flip {
        self.space.create_flip(self.columns[index], self.gradient_sums[index] <= 0.0)
    }

    /// For each of `indices` and each row: the index, the matrix entry, the full flip's delta, and
    /// σ(τφ).
    fn iter_relaxed_flips(
        &self,
        indices: &[usize],
    ) -> impl Iterator<Item = (usize, (usize, usize), f32, f32)> {
        indices.iter().flat_map(move |&index| {
            let (flip, fraction) = (
                self.get_flip(index),
                1.0 / (1.0 + (-self.sharpness * self.latent[(0, index)]).exp()),
            );
            let entries = (0..self.base_rows.rows()).map(move |row| (row, flip.column));
            entries.map(move |entry| {
                (
                    index,
                    entry,
                    flip.apply_to_value(self.base_rows[entry]) - self.base_rows[entry],
                    fraction,
                )
            })
        })
    }

    /// The current δ, as a variable.
    pub fn build_relaxed_rows(&self) -> Tensor {
        let mut rows = self.base_rows.clone();
        self.iter_relaxed_flips(&self.masked)
            .for_each(|(_, entry, delta, fraction)| rows[entry] += delta * fraction);
        Tensor::from(rows).variable(Precision::F32)
    }

    /// Takes one step, given the gradients of a loss that was computed from `rows`. The search
    /// for the mask is on the CPU, so this waits for a GPU.
    pub fn update_latent(&mut self, rows: &Tensor, gradients: &Gradients) -> Result<()> {
        let gradient = gradients.get(rows)?.copy_to_host()?;
        let mut latent_gradient = Matrix::zeros(1, self.columns.len());
        // In any order, `columns` holds every index.
        let updated_indices =
            if self.gradient == MaskGradient::Dense { &self.columns } else { &self.masked };
        for (index, entry, delta, fraction) in self.iter_relaxed_flips(updated_indices) {
            latent_gradient[(0, index)] +=
                gradient[entry] * delta * self.sharpness * fraction * (1.0 - fraction);
        }
        self.adam.step_matrix(&mut self.latent, &latent_gradient);
        let sums = gradient.column_sums();
        self.gradient_sums
            .iter_mut()
            .zip(&self.columns)
            .for_each(|(total, &column)| *total += sums[(0, column)]);
        self.masked = find_top_k_indices(self.latent.as_slice(), self.space.flips());
        Ok(())
    }

    pub fn finish_epoch(&mut self) {
        self.sharpness += self.sharpening;
    }

    pub fn into_trigger(self) -> Trigger {
        // A budget of every column leaves the mask nothing to choose, so the sign of φ decides.
        let is_selected = |&&index: &&usize| {
            self.masked.len() < self.columns.len() || self.latent[(0, index)] > 0.0
        };
        Trigger {
            base: self.base,
            flips: self
                .masked
                .iter()
                .filter(is_selected)
                .map(|&index| self.get_flip(index))
                .collect(),
        }
    }
}
