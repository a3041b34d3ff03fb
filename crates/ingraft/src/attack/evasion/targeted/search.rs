//! The loop that evaluates a strategy's proposals for many victims at once, and keeps each
//! victim's best rows.
//!
//! A local model is evaluated exactly, and a victim leaves the loop as soon as it flips. For any
//! other model, groups of victims share one graph, and leave only once a flip is verified alone.

use ingraft_tensor::{Matrix, Precision, Seed, Tensor};
use rayon::prelude::*;

use crate::model::{Isolation, TriggerForward};
use crate::threat::{EvasionInput, compute_target_margin};
use crate::{Result, RunContext};

/// The most verifications of one victim in a search.
pub(super) const VERIFICATION_COUNT: usize = 3;
/// The margin from which a victim counts as flipped, so that rounding cannot undo it.
const MIN_MARGIN: f32 = 1e-3;
/// The victims are regrouped once this fraction of them is left.
const REGROUPING_FRACTION: f32 = 0.9;
/// For a model that is not local: the graph's nodes for each victim of a group, and the most groups.
const NODES_PER_VICTIM: usize = 16;
const MAX_GROUP_COUNT: usize = 4;

pub(super) struct VictimState {
    /// Its index among the input's victims.
    index: usize,
    pub node: usize,
    /// The best rows so far, concatenated.
    pub rows: Vec<f32>,
    /// The target's margin under `rows`, unless they have yet to be evaluated.
    pub margin: Option<f32>,
    pub clean_margin: f32,
    pub is_flipped: bool,
    /// The rows that flipped it with fewer nodes, if repeating them undid the flip.
    fallback_rows: Option<Vec<f32>>,
}

impl VictimState {
    pub fn new(input: &EvasionInput, index: usize) -> Self {
        let node = input.victims[index];
        Self {
            index,
            node,
            rows: input.budget.space.get_default_row().to_vec(),
            margin: None,
            clean_margin: compute_target_margin(input.clean_scores.row(node), input.target),
            is_flipped: false,
            fallback_rows: None,
        }
    }
}

/// One evaluation of one victim.
pub(super) struct Trial<'a> {
    pub step: usize,
    /// The victim's index in [`Search::victims`].
    pub index: usize,
    pub rows: &'a [f32],
    pub margin: f32,
    /// The gradient of a smooth margin with respect to `rows`. It is empty without gradients.
    pub gradient: &'a [f32],
}

/// A way to propose rows.
pub(super) trait Strategy: Sync {
    /// Whether the evaluations of victims that have flipped still inform the others.
    fn uses_flipped_victims(&self) -> bool;

    /// The concatenated rows to evaluate at `step` for the victim at `index`.
    fn propose_rows(&self, search: &Search, step: usize, index: usize) -> Vec<f32>;

    /// Learns from a `trial`, before the `victim` records it.
    fn record_trial(&mut self, victim: &VictimState, trial: &Trial);

    /// Updates what victims share, after all trials of `step`.
    fn finish_step(&mut self, search: &Search, step: usize);
}

/// The search with one number of new nodes.
pub(super) struct Search<'a> {
    input: &'a EvasionInput<'a>,
    pub victims: Vec<VictimState>,
    pub node_count: usize,
    pub step_count: usize,
    context: &'a RunContext,
}

impl<'a> Search<'a> {
    /// Starts each of the `victims` from its rows so far, repeated to fill `node_count` nodes.
    pub fn new(
        input: &'a EvasionInput<'a>,
        mut victims: Vec<VictimState>,
        node_count: usize,
        step_count: usize,
        context: &'a RunContext,
    ) -> Self {
        let length = node_count * input.budget.space.get_column_count();
        for victim in &mut victims {
            victim.rows = victim.rows.iter().copied().cycle().take(length).collect();
            victim.margin = None;
        }
        Self { input, victims, node_count, step_count, context }
    }

    pub fn get_seed(&self, step: usize) -> Seed {
        self.context.seed.derive_step(step)
    }

    fn list_victims(&self, is_listed: impl Fn(&VictimState) -> bool) -> Vec<usize> {
        (0..self.victims.len()).filter(|&index| is_listed(&self.victims[index])).collect()
    }

    fn list_input_indices(&self, indices: &[usize]) -> Vec<usize> {
        indices.iter().map(|&index| self.victims[index].index).collect()
    }

    fn stack_rows(&self, rows: &[Vec<f32>]) -> Matrix {
        let column_count = self.input.budget.space.get_column_count();
        Matrix::from_slice(rows.len() * self.node_count, column_count, &rows.concat())
    }

    /// Sets whether the victims at `indices` flip under their rows alone.
    fn verify_victims(&mut self, indices: &[usize]) -> Result<()> {
        let rows = Vec::from_iter(indices.iter().map(|&index| self.victims[index].rows.clone()));
        let (input, input_indices) = (self.input, self.list_input_indices(indices));
        let batch = input.select_victims(&input_indices, self.node_count, &self.context.progress);
        for (&index, class) in indices.iter().zip(batch.classify_victims(&self.stack_rows(&rows))?)
        {
            self.victims[index].is_flipped = class == input.target;
        }
        Ok(())
    }

    /// Verifies the victims that flipped in a shared graph. The margins of the others were measured
    /// beside triggers that now leave, and are discarded.
    fn verify_candidates(&mut self) -> Result<()> {
        let candidates =
            self.list_victims(|victim| !victim.is_flipped && victim.margin > Some(0.0));
        self.verify_victims(&candidates)?;
        let remaining = self.victims.iter_mut().filter(|victim| !victim.is_flipped);
        remaining.for_each(|victim| victim.margin = None);
        Ok(())
    }

    /// Returns to the search the victims that flipped with fewer nodes, and do not with all.
    fn reopen_victims(&mut self) -> Result<()> {
        let flipped = self.list_victims(|victim| victim.is_flipped);
        self.verify_victims(&flipped)?;
        for index in flipped {
            let victim = &mut self.victims[index];
            victim.fallback_rows = (!victim.is_flipped).then(|| victim.rows.clone());
        }
        Ok(())
    }

    pub fn run_strategy(&mut self, mut strategy: impl Strategy) -> Result<()> {
        let (input, is_local) = (self.input, self.input.get_capabilities().is_local);
        if self.node_count == input.budget.node_count {
            self.reopen_victims()?;
        }
        let uses_flipped = strategy.uses_flipped_victims();
        let is_active = |victim: &VictimState| uses_flipped || !victim.is_flipped;
        let verification_steps = [self.step_count / 4, 2 * self.step_count / 3];
        let isolation = if is_local { Isolation::Distant } else { Isolation::Joint };
        let progress = &self.context.progress;
        let mut steps = progress.steps(self.step_count).peekable();
        while steps.peek().is_some() && self.victims.iter().any(|victim| !victim.is_flipped) {
            let active = self.list_victims(is_active);
            let group_count = (active.len() * NODES_PER_VICTIM).div_ceil(input.graph.nodes());
            let group_count = if is_local { 1 } else { group_count.min(MAX_GROUP_COUNT) };
            let groups = Vec::from_iter(active.chunks(active.len().div_ceil(group_count)));
            let batches = Vec::from_iter(groups.iter().map(|group| {
                input.select_victims(&self.list_input_indices(group), self.node_count, progress)
            }));
            let forwards = batches.iter().map(|batch| batch.prepare_forward(isolation));
            let forwards: Vec<_> = forwards.collect::<Result<_>>()?;
            for step in steps.by_ref() {
                let step = step?;
                for (group, forward) in groups.iter().zip(&forwards) {
                    self.evaluate_group(&mut strategy, step, group, forward)?;
                }
                strategy.finish_step(self, step);
                let is_verifying = !is_local && verification_steps.contains(&(step + 1));
                if is_verifying {
                    self.verify_candidates()?;
                }
                let remaining_count = self.list_victims(is_active).len();
                if is_verifying
                    || (remaining_count as f32) < REGROUPING_FRACTION * active.len() as f32
                {
                    break;
                }
            }
        }
        steps.try_for_each(|step| step.map(drop))
    }

    fn evaluate_group(
        &mut self,
        strategy: &mut impl Strategy,
        step: usize,
        group: &[usize],
        forward: &TriggerForward,
    ) -> Result<()> {
        let propose = |&index: &usize| match &self.victims[index] {
            VictimState { margin: None, rows, .. } => rows.clone(),
            _ => strategy.propose_rows(self, step, index),
        };
        let proposals: Vec<Vec<f32>> = group.par_iter().map(propose).collect();
        let (capabilities, target) = (self.input.get_capabilities(), self.input.target);
        let rows = Tensor::from(self.stack_rows(&proposals));
        let rows = if capabilities.has_gradients { rows.variable(Precision::F32) } else { rows };
        let scores = forward(&rows)?;
        let margins = scores.matrix().iter_rows().map(|row| compute_target_margin(row, target));
        let margins = Vec::from_iter(margins);
        let gradients = if capabilities.has_gradients {
            let score_gradients = differentiate_margins(scores.matrix(), target);
            scores.backward_from(score_gradients)?.take_gradient(&rows)?
        } else {
            Matrix::zeros(0, 0)
        };
        let gradient_length = gradients.as_slice().len() / group.len();
        for (offset, (&index, rows)) in group.iter().zip(proposals).enumerate() {
            let (victim, margin) = (&mut self.victims[index], margins[offset]);
            let gradient = &gradients.as_slice()[offset * gradient_length..][..gradient_length];
            let is_best = !victim.is_flipped && victim.margin.is_none_or(|best| margin >= best);
            let trial = Trial { step, index, rows: &rows, margin, gradient };
            strategy.record_trial(victim, &trial);
            if is_best {
                (victim.rows, victim.margin) = (rows, Some(margin));
                victim.is_flipped = capabilities.is_local && margin > MIN_MARGIN;
            }
            victim.margin.get_or_insert(margin);
        }
        Ok(())
    }

    /// The victims with their best rows.
    pub fn into_victims(mut self) -> Result<Vec<VictimState>> {
        let is_last = self.node_count == self.input.budget.node_count;
        if !is_last && !self.input.get_capabilities().is_local {
            self.verify_candidates()?;
        }
        for victim in &mut self.victims {
            if let Some(rows) = victim.fallback_rows.take()
                && victim.margin <= Some(0.0)
            {
                victim.rows = rows;
            }
        }
        Ok(self.victims)
    }
}

/// The gradient of z_target − log Σ exp(z_c) over c ≠ target, for each row z of `scores`.
fn differentiate_margins(scores: &Matrix, target: usize) -> Matrix {
    let mut gradients = scores.clone();
    for index in 0..scores.rows() {
        let row = gradients.row_mut(index);
        let highest = row[target] - compute_target_margin(row, target);
        row.iter_mut().for_each(|score| *score = (*score - highest).exp());
        row[target] = 0.0;
        let total: f32 = row.iter().sum();
        row.iter_mut().for_each(|weight| *weight /= -total);
        row[target] = 1.0;
    }
    gradients
}
