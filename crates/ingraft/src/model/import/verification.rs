//! Compares an imported encoder with the outputs of the user's own model.

use half::{bf16, f16};
use ingraft_tensor::{Matrix, Module, dot};

use crate::graph::Graph;
use crate::model::Encoder;
use crate::model::probes::find_max_magnitude;

/// The relative error that is allowed for a model in 32-bit floats.
const F32_TOLERANCE: f32 = 1e-4;
/// The same for a 16-bit model, in multiples of its format's epsilon.
const EPSILON_MULTIPLE: f32 = 4.0;

/// The relative error that the narrowest format that holds all the weights explains.
fn compute_tolerance(encoder: &Encoder) -> f32 {
    let weights = encoder.list_weights();
    let is_exact = |round: fn(f32) -> f32| {
        let mut values = weights.iter().flat_map(|weight| weight.matrix().as_slice());
        values.all(|&value| round(value) == value)
    };
    if is_exact(|value| bf16::from_f32(value).into()) {
        EPSILON_MULTIPLE * f32::from(bf16::EPSILON)
    } else if is_exact(|value| f16::from_f32(value).into()) {
        EPSILON_MULTIPLE * f32::from(f16::EPSILON)
    } else {
        F32_TOLERANCE
    }
}

/// The larger of the relative errors in the maximum norm and in the Euclidean norm. The second
/// keeps one very large entry from hiding errors in all the others.
fn compute_relative_error(actual: &Matrix, expected: &Matrix) -> f32 {
    let errors = actual.clone().zip(expected, |actual, expected| actual - expected);
    let compute_norm = |values: &Matrix| dot(values.as_slice(), values.as_slice()).sqrt();
    let ratios = [find_max_magnitude as fn(&Matrix) -> f32, compute_norm]
        .map(|norm| norm(&errors) / norm(expected).max(f32::MIN_POSITIVE));
    ratios[0].max(ratios[1])
}

/// Fails unless `reference` is the encoder's output on `graph`, or its `log_softmax` or `softmax`.
pub(super) fn compare_embeddings(
    encoder: &Encoder,
    graph: &Graph,
    reference: &Matrix,
) -> Result<(), String> {
    let output = encoder.embed_graph(graph).map_err(|_| "the encoder's output is not finite")?;
    let (actual, expected) = (reference.shape(), output.shape());
    if actual != expected || !reference.is_finite() {
        return Err(format!("has shape {actual:?}; give finite embeddings of shape {expected:?}"));
    }
    let log_probabilities = output.clone().log_softmax();
    let error = [output, log_probabilities.clone().exp(), log_probabilities]
        .iter()
        .map(|output| compute_relative_error(output.matrix(), reference))
        .fold(f32::INFINITY, f32::min);
    let tolerance = compute_tolerance(encoder);
    if error <= tolerance {
        return Ok(());
    }
    Err(format!(
        "differs from the imported encoder's embeddings by a relative error of {error:.1e} \
         (tolerance {tolerance:.1e}); check --activation, --final-activation and --input-scaling, \
         and that the model saw each edge both ways, in eval mode, with its layers' default options"
    ))
}
