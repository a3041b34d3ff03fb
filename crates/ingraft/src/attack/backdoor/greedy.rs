//! `greedy`: backdoors with smaller triggers and less damage than GCBA's. The methods are our own.
//!
//! - **Natural.** The loss is the cross-entropy of a surrogate classifier, so the size of the
//!   trigger's effect counts as well as its direction. The hard trigger goes through the encoder
//!   and every column gets a gradient. The next trigger is the K columns with the largest gain
//!   under the running mean gradient.
//! - **Crafting.** The same search prefers columns that real nodes seldom use, so that training the
//!   encoder to respond to them affects few nodes. That cross-entropy joins GCBA's loss. Every
//!   node's embedding is preserved, not only the crafting set's, which takes unlabelled data that
//!   GCBA's adversary does not use.
//! - **Poisoning.** The trigger is the K columns that best discriminate the target class.
//!
//! A trigger starts from the zero row. Against a similarity filter it starts from the victim's own
//! row, and only ever adds to it.
//!
//! To evade `scan`, the crafting adversary freezes the first layer, and the poisoner gives each
//! trigger node another part of the trigger, no larger than a real row.

use ingraft_tensor::{Matrix, Module, Precision, Tensor, find_top_k_indices};

use super::Adversary;
use super::crafting::{CraftingConfig, TriggerSource};
use super::gcba::compute_backdoor_loss;
use super::k_medoids::cluster_by_k_medoids;
use crate::attack::AttackMethod;
use crate::graph::{Features, sample_indices};
use crate::model::{Encoder, Linear, Output};
use crate::threat::{Backdoor, BackdoorInput, BackdoorOutput, Flip, Trigger, TriggerBase};
use crate::train::probe;
use crate::{Result, RunContext};

/// The decay of the gradient's running mean.
const MOMENTUM: f32 = 0.9;
/// The maximum number of nodes whose embeddings are preserved, which bounds the cost of an epoch.
const MAX_PRESERVED_NODES: usize = 10_000;
/// The surrogate classifier's loss at which a backdoor counts as implanted.
const TARGET_LOSS: f32 = 0.03;

pub(crate) struct Greedy {
    /// The iterations of the trigger search, which a poisoner does not have.
    pub iteration_count: usize,
}

impl AttackMethod<Backdoor> for Greedy {
    fn run_attack(&self, input: &BackdoorInput, context: &RunContext) -> Result<BackdoorOutput> {
        let column_costs = match input.adversary {
            Adversary::Poisoning => return Ok(select_distinctive_flips(input).into()),
            Adversary::Crafting => compute_column_norms(input.space.features()),
            Adversary::Natural => Matrix::from_value(1, input.space.get_column_count(), 1.0),
        };
        Ok(optimize_trigger(input, self.iteration_count, &column_costs, context)?.into())
    }
}

/// The trigger that gains most on a score that is linear in the features, with weights
/// `coefficients`.
pub(super) fn select_top_flips(
    input: &BackdoorInput,
    base: TriggerBase,
    coefficients: &[f32],
) -> Trigger {
    let select_flip = |(column, &coefficient): (usize, &f32)| {
        let Flip { to: high, otherwise: low, .. } = input.space.create_flip(column, true);
        let to = if coefficient < 0.0 && low < 0.0 { low } else { high };
        (coefficient * to, Flip { column, to, otherwise: to })
    };
    let (gains, flips): (Vec<f32>, Vec<Flip>) =
        coefficients.iter().enumerate().map(select_flip).unzip();
    Trigger {
        base,
        flips: find_top_k_indices(&gains, input.space.flips())
            .into_iter()
            .map(|column| flips[column])
            .collect(),
    }
}

/// The trigger of the columns whose mean over the anchors most exceeds their mean over all nodes.
fn select_distinctive_flips(input: &BackdoorInput) -> Trigger {
    let features = input.space.features();
    let (anchor_mean, overall_mean) = (
        features.compute_mean_row(input.anchors.iter().copied()),
        features.compute_mean_row(0..features.rows()),
    );
    let differences = anchor_mean
        .iter()
        .zip(overall_mean)
        .map(|(anchor_mean, overall_mean)| anchor_mean - overall_mean);
    select_top_flips(input, input.base, &Vec::from_iter(differences))
}

/// √(1 + Σ x²) for each column. A flip is distinctive if it is large relative to this.
fn compute_column_norms(features: &Features) -> Matrix {
    let mut squares = Matrix::from_value(1, features.cols(), 1.0);
    for (column, value) in (0..features.rows()).flat_map(|node| features.row(node)) {
        squares[(0, column)] += value * value;
    }
    squares.map(f32::sqrt)
}

/// A classifier like the downstream user's, from no labels but the anchors. Its last class
/// represents the target: the visible nodes most similar to the anchors. The others are clusters of
/// the rest.
fn fit_surrogate_classifier(input: &BackdoorInput, context: &RunContext) -> Result<Linear> {
    if let Some(classifier) = input.surrogate_classifier.get() {
        return Ok(classifier.clone());
    }
    let class_count = input.class_count;
    let embeddings = input.model.forward_nodes(input.graph, &input.list_visible_nodes())?;
    let directions = (embeddings.clone() - &embeddings.mean_row()).normalize_rows();
    let (carrier_count, visible_count) = (input.carriers.len(), embeddings.rows());
    let similarities = directions.matrix().matmul_transposed(
        directions.gather_rows(carrier_count..visible_count).mean_row().matrix(),
    );
    let ranked = find_top_k_indices(&similarities.as_slice()[..carrier_count], carrier_count);
    // The nodes ranked between `similar` and `dissimilar` are ambiguous, and are excluded.
    let (similar, dissimilar) = (
        &ranked[..carrier_count / class_count],
        &ranked[(2 * carrier_count / class_count).min(carrier_count / 2)..],
    );
    let clusters = cluster_by_k_medoids(&directions.matrix().select_rows(dissimilar), class_count);
    let targets = similar
        .iter()
        .copied()
        .chain(carrier_count..visible_count)
        .map(|index| (index, class_count));
    let classifier = probe::fit_probe(
        &Features::Dense(embeddings),
        &dissimilar.iter().copied().zip(clusters).chain(targets).collect(),
        class_count + 1,
        context,
    )?;
    Ok(input.surrogate_classifier.get_or_init(|| classifier).clone())
}

/// Retrains the clean encoder for `trigger`.
pub(crate) fn craft_encoder(
    config: &CraftingConfig,
    input: &BackdoorInput,
    trigger: &Trigger,
    context: &RunContext,
) -> Result<Encoder> {
    let classifier = fit_surrogate_classifier(input, context)?.to_device(context.device)?;
    let target_labels = vec![input.class_count; input.carriers.len()];
    let [anchor_mean, carrier_mean] = [input.anchors, input.carriers].map(|nodes| {
        input.model.forward_nodes(input.graph, nodes).map(|rows| rows.normalize_rows().mean_row())
    });
    // A victim keeps part of its own class, so the target direction extrapolates past the anchors.
    let direction = (anchor_mean?.mul_scalar(2.0) - &carrier_mean?)
        .normalize_rows()
        .to_device(context.device)?;
    let to_scalar = |value| Matrix::from_value(1, 1, value);
    let mut weight = Tensor::from(to_scalar(1.0));
    let compute_loss = |triggered: Tensor, _: &Tensor| {
        let cross_entropy = classifier.forward(&triggered).cross_entropy(&target_labels);
        // The weight of the backdoor rises against that of the clean embeddings until the
        // cross-entropy reaches `TARGET_LOSS`.
        let is_failing = cross_entropy.matrix().clone().mark_greater(&to_scalar(TARGET_LOSS));
        let factor = to_scalar(0.9).replace_where(&is_failing, &to_scalar(1.1));
        weight = (Tensor::from(factor) * &weight).clamp_min(1.0).clamp_max(1e3);
        (cross_entropy + &compute_backdoor_loss(triggered, &direction)) * &weight
    };
    let preserved =
        sample_indices(0..input.graph.nodes(), MAX_PRESERVED_NODES, context.seed.stream("held"));
    config.retrain_encoder(input, &preserved, TriggerSource::Fixed(trigger), compute_loss, context)
}

/// The best trigger that the search visits, with each column's gradient divided by its entry in
/// `column_costs`.
fn optimize_trigger(
    input: &BackdoorInput,
    iteration_count: usize,
    column_costs: &Matrix,
    context: &RunContext,
) -> Result<Trigger> {
    let (classifier, target) = match input.model.get_capabilities().output {
        Output::Predictions => (Linear::create_identity(input.class_count), input.target_class),
        Output::Embeddings => (fit_surrogate_classifier(input, context)?, input.class_count),
    };
    let target_labels = vec![target; input.carriers.len()];
    let query_progress = context.progress.as_single_step();
    let forward = input.prepare_carrier_forward(&query_progress)?;

    let (mut trigger, mut momentum) =
        (select_distinctive_flips(input), Matrix::zeros(1, input.space.get_column_count()));
    let mut best = (f32::MAX, trigger.clone());
    for iteration in context.progress.steps(iteration_count) {
        let rows =
            Tensor::from(input.space.build_rows(&trigger, input.carriers)).variable(Precision::F32);
        let loss = classifier.forward(&forward(&rows)?).cross_entropy(&target_labels);
        // Skip iteration 0: the initial trigger ignores `column_costs`.
        if iteration? > 0 && loss.item() < best.0 {
            best = (loss.item(), trigger);
        }
        let gradient = loss.backward()?.take_gradient(&rows)?;
        momentum.zip_in_place(
            &gradient.column_sums().zip(column_costs, |derivative, cost| derivative / cost),
            |previous, derivative| MOMENTUM * previous - derivative,
        );
        trigger = select_top_flips(input, input.base, momentum.as_slice());
    }
    Ok(best.1)
}
