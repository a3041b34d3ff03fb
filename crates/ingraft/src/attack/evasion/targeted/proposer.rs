//! Allowed rows for one victim. Behind a similarity defence they also pass its test, by adding the
//! smallest multiple of the similarity's gradient to the slopes that does so.

use ingraft_tensor::{Seed, dot, find_top_k_indices};

use crate::threat::{EvasionInput, MinSimilarity, compute_target_margin};

/// The fewest nodes that serve as examples of the target class.
const MIN_EXAMPLE_COUNT: usize = 10;
/// The bisection steps on the logarithm of the similarity's multiplier.
const BISECTION_STEPS: usize = 8;
/// How far a similarity must exceed its threshold, so that rounding cannot fail it.
const SIMILARITY_MARGIN: f32 = 1e-4;

pub(super) struct Proposer<'a> {
    pub input: &'a EvasionInput<'a>,
    /// The nodes that the model puts in the target class, or comes closest to putting there.
    examples: Vec<usize>,
    /// How far the examples' mean exceeds the graph's in each column, in standard deviations.
    pub contrasts: Vec<f32>,
}

/// `values` at unit length, or zeros if they have no finite length.
pub(super) fn normalize_vector(values: &[f32]) -> Vec<f32> {
    let squares: f64 = values.iter().map(|&value| f64::from(value) * f64::from(value)).sum();
    match squares.sqrt().recip() {
        scale if scale.is_finite() && scale > 0.0 => {
            values.iter().map(|&value| (f64::from(value) * scale) as f32).collect()
        }
        _ => vec![0.0; values.len()],
    }
}

fn is_similar(min_similarity: MinSimilarity, row: &[f32], victim_row: &[f32]) -> bool {
    match min_similarity {
        MinSimilarity::Jaccard(threshold) => {
            // The rows are binary, so their inner products count columns.
            let shared = dot(row, victim_row);
            shared > threshold * (dot(row, row) + dot(victim_row, victim_row) - shared) + 1e-3
        }
        MinSimilarity::Cosine(threshold) => {
            let norms = dot(row, row).sqrt() * dot(victim_row, victim_row).sqrt();
            dot(row, victim_row) > (threshold + SIMILARITY_MARGIN) * norms
        }
    }
}

impl<'a> Proposer<'a> {
    pub fn new(input: &'a EvasionInput<'a>) -> Self {
        let (features, scores) = (input.graph.features(), input.clean_scores.iter_rows());
        let margins = Vec::from_iter(scores.map(|row| compute_target_margin(row, input.target)));
        let predicted_count = margins.iter().filter(|&&margin| margin > 0.0).count();
        let examples = find_top_k_indices(&margins, predicted_count.max(MIN_EXAMPLE_COUNT));
        let (inside, overall) = (
            features.compute_mean_row(examples.iter().copied()),
            features.compute_mean_row(0..features.rows()),
        );
        let mut squares = vec![0.0; features.cols()];
        for (column, value) in (0..features.rows()).flat_map(|node| features.row(node)) {
            squares[column] += f64::from(value).powi(2) / features.rows() as f64;
        }
        let contrasts = (0..features.cols()).map(|column| {
            let deviation = (squares[column] - f64::from(overall[column]).powi(2)).sqrt() as f32;
            if deviation > 0.0 { (inside[column] - overall[column]) / deviation } else { 0.0 }
        });
        Self { input, examples, contrasts: contrasts.collect() }
    }

    fn get_real_row(&self, node: usize) -> Vec<f32> {
        self.input.graph.features().dense_rows(&[node]).as_slice().to_vec()
    }

    /// The allowed `row` of a node on `victim`, moved by `fraction` along `slopes`.
    pub fn move_row(&self, victim: usize, row: &[f32], slopes: &[f32], fraction: f32) -> Vec<f32> {
        let space = &self.input.budget.space;
        let moved = space.move_row(row, slopes, fraction);
        let Some(min_similarity) = self.input.min_similarity else { return moved };
        let victim_row = self.get_real_row(victim);
        if is_similar(min_similarity, &moved, &victim_row) {
            return moved;
        }
        let direction = match min_similarity {
            MinSimilarity::Jaccard(threshold) => {
                Vec::from_iter(victim_row.iter().map(|&x| if x == 0.0 { -threshold } else { 1.0 }))
            }
            MinSimilarity::Cosine(threshold) => {
                let pairs = normalize_vector(&victim_row).into_iter().zip(normalize_vector(&moved));
                pairs.map(|(victim, moved)| victim - threshold * moved).collect()
            }
        };
        let (slopes, direction) = (normalize_vector(slopes), normalize_vector(&direction));
        let (mut exponents, mut accepted) = ((-7.0f32, 5.0), None);
        for _ in 0..BISECTION_STEPS {
            let middle = f32::midpoint(exponents.0, exponents.1);
            let (multiplier, pairs) = (middle.exp(), slopes.iter().zip(&direction));
            let penalized = Vec::from_iter(pairs.map(|(slope, term)| slope + multiplier * term));
            let candidate = space.move_row(row, &penalized, fraction);
            if is_similar(min_similarity, &candidate, &victim_row) {
                (exponents.1, accepted) = (middle, Some(candidate));
            } else {
                exponents.0 = middle;
            }
        }
        accepted.unwrap_or_else(|| self.copy_node(victim))
    }

    /// The best row for `victim` under a score that is linear in the features, with these `slopes`.
    pub fn maximize_slopes(&self, victim: usize, slopes: &[f32]) -> Vec<f32> {
        self.move_row(victim, self.input.budget.space.get_default_row(), slopes, 1.0)
    }

    /// The allowed `row` itself, or one like it if the defence would reject it on `victim`.
    pub fn adapt_row(&self, victim: usize, row: &[f32]) -> Vec<f32> {
        let is_accepted = |minimum| is_similar(minimum, row, &self.get_real_row(victim));
        if self.input.min_similarity.is_none_or(is_accepted) {
            return row.to_vec();
        }
        let pairs = row.iter().zip(self.input.budget.space.get_default_row());
        self.move_row(victim, row, &Vec::from_iter(pairs.map(|(x, default)| x - default)), 1.0)
    }

    /// The allowed row that is nearest to that of `node`.
    pub fn copy_node(&self, node: usize) -> Vec<f32> {
        let space = &self.input.budget.space;
        let projected = space.project_row(&self.get_real_row(node), &self.contrasts);
        projected.unwrap_or_else(|| space.get_default_row().to_vec())
    }

    /// The row of a random example, for `victim`. The most confident examples are the likeliest.
    pub fn draw_example(&self, victim: usize, seed: Seed) -> Vec<f32> {
        let rank = (seed.draw_uniform(victim).powi(2) * self.examples.len() as f32) as usize;
        self.adapt_row(victim, &self.copy_node(self.examples[rank.min(self.examples.len() - 1)]))
    }
}
