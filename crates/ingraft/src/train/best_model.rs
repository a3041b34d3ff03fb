//! The best weights of a training run, and early stopping.
//!
//! The state is 1 × 1 matrices on the model's device, and a condition is 0 or 1, so that a GPU never
//! waits for the host to decide.

use ingraft_tensor::{Matrix, Tensor};

use crate::{Error, Result};

/// Gives every tensor of a model.
type StateFn<Model> = fn(&mut Model) -> Vec<&mut Tensor>;

pub(super) struct BestModel<Model> {
    get_state: StateFn<Model>,
    weights: Vec<Tensor>,
    lowest_loss: Tensor,
    max_correct_count: Tensor,
    epochs_since_improvement: Tensor,
    /// Training ends when `epochs_since_improvement` reaches this.
    early_stopping_epochs: f32,
}

fn to_scalar(value: f32) -> Tensor {
    Matrix::from_value(1, 1, value).into()
}

fn mark_greater(left: &Tensor, right: &Tensor) -> Tensor {
    left.matrix().clone().mark_greater(right.matrix()).into()
}

fn replace_if(condition: &Tensor, kept: Tensor, new: &Tensor) -> Result<Tensor> {
    let result = kept.into_matrix().replace_where(condition.matrix(), new.matrix());
    result.check()?;
    Ok(result.into())
}

/// Every tensor of `model`, as constants.
fn copy_state<Model: Clone>(model: &Model, get_state: StateFn<Model>) -> Vec<Tensor> {
    get_state(&mut model.clone()).into_iter().map(|tensor| tensor.detach()).collect()
}

impl<Model: Clone> BestModel<Model> {
    pub fn new(
        model: &Model,
        get_state: StateFn<Model>,
        early_stopping_epochs: Option<usize>,
    ) -> Self {
        Self {
            get_state,
            weights: copy_state(model, get_state),
            lowest_loss: to_scalar(f32::INFINITY),
            max_correct_count: to_scalar(0.0),
            epochs_since_improvement: to_scalar(-1.0),
            early_stopping_epochs: early_stopping_epochs.map_or(f32::MAX, |n| n.max(1) as f32),
        }
    }

    /// Keeps `model` if its validation `scores` have the best loss or the best accuracy so far.
    pub fn update_with_scores(
        self,
        model: &Model,
        scores: Tensor,
        classes: &[usize],
    ) -> Result<Self> {
        let loss = scores.cross_entropy(classes);
        let correct_count = Tensor::from(scores.matrix().count_correct(classes));
        self.keep_if_improved(model, loss, correct_count)
    }

    /// Keeps `model` if its `loss` is the lowest so far.
    pub fn update_with_loss(self, model: &Model, loss: Tensor) -> Result<Self> {
        self.keep_if_improved(model, loss, to_scalar(0.0))
    }

    /// Epochs after the early stop are ignored, so the result does not depend on when that is noticed.
    fn keep_if_improved(self, model: &Model, loss: Tensor, correct_count: Tensor) -> Result<Self> {
        let is_eligible = mark_greater(&to_scalar(f32::INFINITY), &loss)
            * &mark_greater(&to_scalar(self.early_stopping_epochs), &self.epochs_since_improvement);
        let is_lower = mark_greater(&self.lowest_loss, &loss) * &is_eligible;
        let is_more_accurate = mark_greater(&correct_count, &self.max_correct_count) * &is_eligible;
        let is_improvement = is_lower.clone() + &is_more_accurate;
        let keep = |(kept, new)| replace_if(&is_improvement, kept, &new);
        let epochs_since_improvement = self.epochs_since_improvement.add_scalar(1.0);
        Ok(Self {
            weights: self
                .weights
                .into_iter()
                .zip(copy_state(model, self.get_state))
                .map(keep)
                .collect::<Result<_>>()?,
            lowest_loss: replace_if(&is_lower, self.lowest_loss, &loss)?,
            max_correct_count: replace_if(
                &is_more_accurate,
                self.max_correct_count,
                &correct_count,
            )?,
            epochs_since_improvement: replace_if(
                &is_improvement,
                epochs_since_improvement,
                &to_scalar(0.0),
            )?,
            ..self
        })
    }

    /// Waits for the device.
    pub fn has_stopped(&self) -> Result<bool> {
        Ok(self.epochs_since_improvement.matrix().copy_to_host()?.item()
            >= self.early_stopping_epochs)
    }

    /// `model` with the best weights. Fails if no epoch had a finite loss.
    pub fn restore_weights(self, model: &Model) -> Result<Model> {
        if !self.lowest_loss.matrix().copy_to_host()?.is_finite() {
            return Err(Error::Diverged);
        }
        let mut restored = model.clone();
        for (tensor, best) in (self.get_state)(&mut restored).into_iter().zip(self.weights) {
            *tensor = best;
        }
        Ok(restored)
    }
}
