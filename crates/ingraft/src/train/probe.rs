//! The downstream classifier of GCBA: a softmax layer on a frozen encoder's raw embeddings.
//!
//! Its thousand small steps cannot grow a weight much past 1, so on low-variance embeddings it would stay
//! near the majority class and every attack would be mismeasured. Unlike in the paper, such
//! embeddings are amplified for the fit, and the gain is folded into the weights.

use ingraft_tensor::{Adam, Module, Precision, Tensor};

use crate::graph::{Features, LabeledNodes};
use crate::model::Linear;
use crate::{Result, RunContext};

const EPOCHS: usize = 1000;
const LEARNING_RATE: f32 = 1e-3;
const WEIGHT_DECAY: f32 = 0.1;
/// The standard deviation to which smaller embeddings are scaled up. That of GRACE's on Cora is 0.1.
const MIN_DEVIATION: f32 = 0.07;

fn compute_gain(rows: &Tensor) -> f32 {
    let centred = rows.clone() - &rows.mean_row();
    let deviation =
        (centred.dot(&centred).item() / centred.matrix().as_slice().len() as f32).sqrt();
    (MIN_DEVIATION / deviation).clamp(1.0, 1e6)
}

/// Fits `classes` outputs to the `train` nodes' rows of `embeddings`, by full-batch AdamW.
pub fn fit_probe(
    embeddings: &Features,
    train: &LabeledNodes,
    classes: usize,
    context: &RunContext,
) -> Result<Linear> {
    let (rows, gain) = match embeddings.select_rows(&train.nodes) {
        Features::Dense(rows) => {
            let gain = compute_gain(&rows);
            (Features::Dense(rows.mul_scalar(gain)), gain)
        }
        sparse => (sparse, 1.0),
    };
    let mut probe = Linear::new(rows.cols(), classes, context.seed).to_trainable(Precision::F32);
    let mut adam = Adam::with_decoupled_decay(LEARNING_RATE, WEIGHT_DECAY);
    for _ in 0..EPOCHS {
        let gradients =
            (rows.matmul(&probe.weight) + &probe.bias).cross_entropy(&train.classes).backward()?;
        adam.step(probe.parameters_mut(), &gradients)?;
    }
    let Linear { weight, bias } = probe.to_frozen();
    Ok(Linear { weight: weight.mul_scalar(gain), bias })
}

#[cfg(test)]
mod tests {
    use ingraft_tensor::{Matrix, Seed};

    use super::*;

    #[test]
    fn low_variance_embeddings_are_classified_correctly() {
        let train: LabeledNodes = (0..40).map(|node| (node, usize::from(node % 4 == 0))).collect();
        let rows = Tensor::from(Matrix::from_fn(40, 64, |node, column| {
            1e-4 * f32::from(column % 2 == train.classes[node])
        }));
        assert_eq!(
            fit_probe(&Features::Dense(rows.clone()), &train, 2, &RunContext::new(Seed::new(0)))
                .unwrap()
                .classify_rows(&rows),
            train.classes
        );
    }
}
