//! Adam (Kingma and Ba 2015) and AdamW (Loshchilov and Hutter 2019), as PyTorch computes them.

use crate::kernel::formula::Other;
use crate::kernel::operands::{AdamStep, BETAS};
use crate::{Gradients, Matrix, Tensor, TensorError};

/// The optimiser, with β = (0.9, 0.999) and ε = 1e-8.
#[derive(Clone, Debug)]
pub struct Adam {
    rate: f32,
    l2: f32,
    decay: f32,
    shares_second_moment: bool,
    steps: i32,
    /// For each parameter, the first and second moments.
    moments: Vec<Option<[Matrix; 2]>>,
}

impl Adam {
    /// Adam with no weight decay.
    pub fn new(rate: f32) -> Self {
        Self {
            rate,
            l2: 0.0,
            decay: 0.0,
            shares_second_moment: false,
            steps: 0,
            moments: Vec::new(),
        }
    }

    /// Adam that adds `weight_decay` times each weight to its gradient.
    pub fn with_l2(rate: f32, weight_decay: f32) -> Self {
        Self { l2: weight_decay, ..Self::new(rate) }
    }

    /// AdamW, which multiplies each weight by 1 − `rate` · `weight_decay` before the step.
    pub fn with_decoupled_decay(rate: f32, weight_decay: f32) -> Self {
        Self { decay: weight_decay, ..Self::new(rate) }
    }

    /// Gives all entries of a parameter one second moment, so that their steps keep the
    /// proportions of their gradients.
    pub fn with_one_second_moment(self) -> Self {
        Self { shares_second_moment: true, ..self }
    }

    /// Sets the learning rate of the following steps.
    pub fn set_learning_rate(&mut self, rate: f32) {
        self.rate = rate;
    }

    /// Updates `parameters`, which must be in the same order in every call. If one has no gradient,
    /// it fails and updates none.
    pub fn step<'a>(
        &mut self,
        parameters: impl IntoIterator<Item = &'a mut Tensor>,
        gradients: &Gradients,
    ) -> Result<(), TensorError> {
        let updates =
            parameters.into_iter().map(|parameter| Ok((gradients.get(parameter)?, parameter)));
        let updates = updates.collect::<Result<Vec<_>, TensorError>>()?;
        self.steps += 1;
        for (slot, (gradient, parameter)) in updates.into_iter().enumerate() {
            self.update_parameter(slot, parameter.matrix_mut(), gradient);
        }
        Ok(())
    }

    /// Updates a single matrix whose gradient was computed outside the tape.
    pub fn step_matrix(&mut self, parameter: &mut Matrix, gradient: &Matrix) {
        self.steps += 1;
        self.update_parameter(0, parameter, gradient);
    }

    fn update_parameter(&mut self, slot: usize, parameter: &mut Matrix, gradient: &Matrix) {
        if self.moments.len() <= slot {
            self.moments.resize(slot + 1, None);
        }
        let (rows, cols) = parameter.shape();
        let zeros = || [(); 2].map(|()| parameter.allocate_scratch_like().fill_with(0.0));
        let moments = self.moments[slot].get_or_insert_with(zeros);
        let correction = |beta: f64| 1.0 - beta.powi(self.steps);
        let step = AdamStep {
            size: (f64::from(self.rate) / correction(BETAS[0])) as f32,
            spread: correction(BETAS[1]).sqrt().recip() as f32,
            l2: self.l2,
            mean_square: self.shares_second_moment.then(|| {
                let squares = gradient.row_dots(gradient);
                squares.sum_formula::<Other>(&squares).divide_by(&Matrix::from_value(
                    1,
                    1,
                    (rows * cols) as f32,
                ))
            }),
            shrink: 1.0 - self.rate * self.decay,
        };
        step.update_parameter(parameter, gradient, moments);
    }
}
