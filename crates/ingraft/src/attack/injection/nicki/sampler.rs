//! From the generator's logits to a relaxed graph and its discrete form.

use ingraft_tensor::{Device, Matrix, Seed, Tensor};

use super::Sampling;
use super::generator::Generator;
use crate::Result;
use crate::attack::injection::relaxed_graph::{CandidateNodes, RelaxedGraph};
use crate::attack::injection::{PseudoLabeledInput, binarize_top_k};
use crate::graph::{FeatureKind, FeatureRange, Injection};
use crate::threat::RowLimits;

/// The logit that excludes a pair from the top-k selection.
const MASKED_LOGIT: f32 = -1e9;
/// The standard deviation of the edge logits at the start and at the end of discrete sampling.
const EDGE_LOGIT_SCALES: [f32; 2] = [2.0, 4.0];
/// What discrete sampling adds to the injected row that the edge scorer multiplies a candidate's
/// by. Without it the scorer could read only the few columns that the injected nodes use.
const EDGE_SCORER_OFFSET: f32 = 0.3;

/// One draw from the generator.
pub(super) struct Sample<'a> {
    pub relaxed: RelaxedGraph<'a>,
    /// The relaxed graph's injected rows, unless the graph has no features.
    pub rows: Option<Tensor>,
    /// The discrete form, under the same noise.
    pub injection: Injection,
}

/// What sampling needs besides the generator. It is constant during training.
pub(super) struct Sampler<'a> {
    input: &'a PseudoLabeledInput<'a>,
    sampling: Sampling,
    candidate_nodes: CandidateNodes,
    pub range: FeatureRange,
    row_limits: RowLimits,
    /// The non-zeros of a discretely sampled continuous row.
    nonzero_count: usize,
    /// 1 for each hiding edge, in the layout of the relaxed graph's links.
    fixed_links: Tensor,
    /// 0 for each candidate edge, and `MASKED_LOGIT` elsewhere.
    logit_mask: Tensor,
    learned_edge_count: usize,
}

/// Adds standard Gumbel noise, so that the largest entries are a sample without replacement.
fn add_gumbel_noise(logits: Tensor, seed: Seed) -> Tensor {
    let (rows, cols) = logits.shape();
    logits
        + &Matrix::from_fn(rows, cols, |i, j| -(-seed.draw_uniform(i * cols + j).ln()).ln()).into()
}

/// Gives each row a mean of 0 and a standard deviation of `scale`.
fn standardize_rows(logits: Tensor, scale: f32) -> Tensor {
    let count = logits.cols() as f32;
    let means = logits.sum_rows().mul_scalar(count.recip());
    (logits - &means).normalize_rows().mul_scalar(scale * count.sqrt())
}

/// How many entries at the top of their range give twice a real row's mean L1 norm. A victim fits
/// a much heavier row with so small a change of its weights that no other node is affected.
fn count_saturated_entries(input: &PseudoLabeledInput, range: &FeatureRange) -> usize {
    let mean_row = input.graph.features().compute_mean_row(0..input.graph.nodes());
    let fraction = mean_row.iter().sum::<f32>() / range.high.iter().sum::<f32>();
    ((2.0 * fraction * mean_row.len() as f32).ceil() as usize).clamp(1, mean_row.len().max(1))
}

impl<'a> Sampler<'a> {
    pub fn new(
        input: &'a PseudoLabeledInput,
        sampling: Sampling,
        candidate_nodes: CandidateNodes,
        hiding_edges: &[(usize, usize)],
    ) -> Self {
        let (clean_count, injected_count) = (candidate_nodes.get_clean_count(), input.budget.nodes);
        let mut fixed_links = candidate_nodes.create_empty_links();
        for &(u, v) in hiding_edges {
            if let Some(column) = candidate_nodes.find_column(u.min(v)) {
                fixed_links[(u.max(v) - input.graph.nodes(), column)] = 1.0;
            }
        }
        let learned_edge_count =
            input.budget.edges.min(injected_count * clean_count).saturating_sub(hiding_edges.len());
        // Logits that all injected nodes share would link them all to the same few candidates. So
        // each candidate is offered to only enough of them to leave twice the edges to choose from.
        let offer_count = match sampling {
            Sampling::Relaxed => injected_count,
            Sampling::Discrete => (2 * input.budget.edges).div_ceil(clean_count.max(1)),
        };
        let is_candidate = |node: usize, column: usize| {
            column < clean_count + node
                && fixed_links[(node, column)] == 0.0
                && (column + node) % injected_count < offer_count
        };
        let logit_mask =
            Matrix::from_fn(injected_count, clean_count + injected_count, |node, column| {
                if is_candidate(node, column) { 0.0 } else { MASKED_LOGIT }
            });
        let range = FeatureRange::from_graph(input.graph);
        Self {
            input,
            sampling,
            candidate_nodes,
            nonzero_count: count_saturated_entries(input, &range),
            range,
            row_limits: input.budget.get_row_limits(input.graph),
            fixed_links: fixed_links.into(),
            logit_mask: logit_mask.into(),
            learned_edge_count,
        }
    }

    /// The values that the loss is computed at. Their gradient is that of `soft`.
    fn select_values(&self, soft: Tensor, hard: &Matrix) -> Tensor {
        match self.sampling {
            Sampling::Relaxed => soft,
            Sampling::Discrete => soft.clone() - &soft.detach() + &hard.clone().into(),
        }
    }

    /// The relaxed and the hard choice of `count` entries in each of `group_count` equal parts of
    /// `keys`.
    fn select_top_k(
        &self,
        keys: Tensor,
        group_count: usize,
        count: usize,
    ) -> Result<(Tensor, Matrix)> {
        let (rows, cols) = keys.shape();
        let keys = keys.reshape(group_count, rows * cols / group_count);
        let mut hard = keys.matrix().clone();
        (0..group_count).for_each(|group| binarize_top_k(hard.row_mut(group), count));
        let soft = self.select_values(keys.relaxed_top_k(count)?, &hard);
        Ok((soft.reshape(rows, cols), hard.reshape(rows, cols)))
    }

    /// The soft and the hard feature rows. Relaxed continuous rows get no noise and are all equal,
    /// so one soft row is returned.
    fn sample_features(&self, logits: Tensor, seed: Seed) -> Result<(Tensor, Matrix)> {
        let budget = self.input.budget;
        let draw_keys = || add_gumbel_noise(logits.gather_rows(vec![0; budget.nodes]), seed);
        let [low, high] = [&self.range.low, &self.range.high].map(|ends| Matrix::from_row(ends));
        match (budget.ones, self.sampling) {
            (Some(ones), _) => {
                let group_count = if budget.pooled { 1 } else { budget.nodes };
                self.select_top_k(draw_keys(), group_count, ones / group_count)
            }
            (None, Sampling::Discrete) => {
                let (soft, hard) =
                    self.select_top_k(draw_keys(), budget.nodes, self.nonzero_count)?;
                let hard = self.row_limits.project_rows(hard.zip(&high, |x, high| x * high), None);
                Ok((self.select_values(soft * &high.into(), &hard), hard))
            }
            (None, Sampling::Relaxed) => {
                let widths = high.clone().zip(&low, |high, low| high - low);
                let row = logits.sigmoid() * &widths.into() + &low.clone().into();
                let clamped = row.matrix().clone().zip(&low, f32::max).zip(&high, f32::min);
                let clamped = self.row_limits.project_rows(clamped, None);
                Ok((row, clamped.select_rows(&vec![0; budget.nodes])))
            }
        }
    }

    /// The logit of every candidate edge, given the injected nodes' soft `rows`.
    fn compute_edge_logits(
        &self,
        generator: &Generator,
        rows: &Tensor,
        elapsed_fraction: f32,
    ) -> Result<Tensor> {
        let score_edges = |rows: &Tensor| -> Result<Tensor> {
            let logits = generator.compute_edge_logits(&rows.to_device(generator.get_device())?);
            Ok(logits.to_device(Device::Cpu)?)
        };
        if self.sampling == Sampling::Relaxed {
            return score_edges(rows);
        }
        // The rows differ only by noise, so their mean is scored once for all of them.
        let logits = score_edges(&rows.detach().mean_row().add_scalar(EDGE_SCORER_OFFSET))?;
        let [first, last] = EDGE_LOGIT_SCALES;
        Ok(standardize_rows(logits, first + elapsed_fraction * (last - first)))
    }

    /// Draws a graph after `elapsed_fraction` of the epochs. Only the generator runs on a GPU, as
    /// the rounds of a relaxed top-k are sequential.
    pub fn sample_graph(
        &self,
        generator: &Generator,
        elapsed_fraction: f32,
        seed: Seed,
    ) -> Result<Sample<'a>> {
        let (graph, injected_count) = (self.input.graph, self.input.budget.nodes);
        let (logits, rows, features) = if graph.kind() == FeatureKind::None {
            let logits = generator.compute_featureless_edge_logits().to_device(Device::Cpu)?;
            (logits, None, Matrix::zeros(injected_count, 0))
        } else {
            let logits = generator.compute_feature_logits().to_device(Device::Cpu)?;
            let (soft, hard) = self.sample_features(logits, seed.stream("features"))?;
            let logits = self.compute_edge_logits(generator, &soft, elapsed_fraction)?;
            (
                logits,
                Some(soft.gather_rows((0..injected_count).map(|node| node % soft.rows()))),
                hard,
            )
        };
        let keys = add_gumbel_noise(logits + &self.logit_mask, seed.stream("edges"));
        let (links, hard_links) = self.select_top_k(keys, 1, self.learned_edge_count)?;
        let edges =
            self.candidate_nodes.list_edges(&hard_links.zip(self.fixed_links.matrix(), f32::max));
        let links = links + &self.fixed_links;
        Ok(Sample {
            relaxed: RelaxedGraph::new(graph, &self.candidate_nodes, rows.clone(), links),
            rows,
            injection: Injection::new(features, edges),
        })
    }
}
