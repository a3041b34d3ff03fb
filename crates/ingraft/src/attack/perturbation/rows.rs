//! The search for the features of new nodes whose edges are fixed.

use ingraft_tensor::{Matrix, Precision, Tensor};
use rayon::prelude::*;

use super::damage::Damage;
use crate::graph::Injection;
use crate::model::RelaxedGraph;
use crate::threat::{PerturbationBudget, RowConstraint, RowSpace};
use crate::{Error, Progress, Result};

/// The decay of the running mean of the gradient.
const MOMENTUM: f32 = 0.8;
/// The first and the last step, as fractions of the way to the optimum of that mean.
const STEP_FRACTIONS: [f32; 2] = [1.0, 0.05];

pub(super) fn get_row_constraint(budget: &PerturbationBudget) -> Result<&RowConstraint> {
    budget.rows.as_ref().ok_or_else(|| Error::Invalid("the budget allows no new node".into()))
}

pub(super) struct RowSearch<'a> {
    pub damage: &'a Damage<'a>,
    pub step_count: usize,
    pub progress: &'a Progress,
}

impl RowSearch<'_> {
    /// Gives `injection` the most damaging of its rows and of those that `update` returns. That takes
    /// the step's index, the current rows and their gradient.
    pub fn ascend_rows(
        &self,
        injection: &mut Injection,
        mut update: impl FnMut(usize, &Matrix, Matrix) -> Matrix,
    ) -> Result<()> {
        let (mut rows, mut max_damage) = (injection.features.clone(), f32::MIN);
        for step in self.progress.steps(self.step_count) {
            let (step, variable) = (step?, Tensor::from(rows).variable(Precision::F32));
            let graph = RelaxedGraph::from_injection(
                &self.damage.input.data.graph,
                variable.clone(),
                &injection.edges,
            )?;
            let (damage, gradient) = self.damage.compute_gradient(&graph, &variable)?;
            if damage > max_damage {
                (max_damage, injection.features) = (damage, variable.matrix().clone());
            }
            rows = update(step, variable.matrix(), gradient);
        }
        Ok(())
    }

    /// [`ascend_rows`](Self::ascend_rows) within `space`. Most of its columns are discrete, so each
    /// step goes part of the way to the best row for the running mean of the gradient.
    pub fn ascend_real_rows(&self, injection: &mut Injection, space: &RowSpace) -> Result<()> {
        let mut momentum = Matrix::zeros(injection.node_count(), space.get_column_count());
        self.ascend_rows(injection, |step, rows, gradient| {
            let [first, last] = STEP_FRACTIONS;
            let fraction = first * (last / first).powf(step as f32 / self.step_count as f32);
            momentum.zip_in_place(&gradient, |mean, slope| MOMENTUM * mean + slope);
            let move_row = |index| space.move_row(rows.row(index), momentum.row(index), fraction);
            let moved: Vec<Vec<f32>> = (0..rows.rows()).into_par_iter().map(move_row).collect();
            Matrix::from_slice(rows.rows(), rows.cols(), &moved.concat())
        })
    }
}

/// `row_count` copies of the default row of `space`.
pub(super) fn repeat_default_row(space: &RowSpace, row_count: usize) -> Matrix {
    Matrix::from_row(space.get_default_row()).select_rows(&vec![0; row_count])
}
