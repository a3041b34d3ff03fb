//! The search without gradients: Thompson sampling on a linear model that all victims share.
//!
//! Two queries of one victim v, whose rows differ by d in units of each column's range, give
//!
//! ```text
//! (difference of the margins) / s_v  =  (w + w_c) · d + noise
//! ```
//!
//! where s_v is the victim's sensitivity and c its clean class. A diagonal Kalman filter estimates
//! w and w_c, from a prior of the columns that distinguish the target class. A query maximises a
//! sample of those slopes, either from scratch or in a short step from the victim's best rows.
//!
//! If the model gives only classes, only victims near the boundary show a difference, so those that
//! have flipped are still queried.

use ingraft_tensor::Seed;

use super::proposer::{Proposer, normalize_vector};
use super::search::{Search, Strategy, Trial, VictimState};

/// The root mean square of the prior slopes, and the variance of the shared and the class slopes.
const PRIOR_SCALE: f32 = 0.7;
const SHARED_VARIANCE: f32 = 1.0;
const CLASS_VARIANCE: f32 = 0.2;
/// The variance of an observation's noise, for each unit of |d|².
const NOISE_VARIANCE: f32 = 1.0;
/// The fraction of the steps that only explores, and the standard deviation that it begins by adding.
const EXPLORATION_FRACTION: f32 = 0.4;
const EXPLORATION_NOISE: f32 = 1.5;
/// The standard deviation that a short step adds, for the ways in which its victim differs.
const LOCAL_NOISE: f32 = 0.6;

#[derive(Clone, Copy, PartialEq)]
enum Move {
    /// The optimum of the mean slopes.
    Exploit,
    /// The optimum of sampled slopes.
    Sample,
    /// A short step from the best rows, along sampled slopes.
    Refine,
    /// Real rows of the target class.
    Example,
    /// The victim's row, which passes a similarity test that the attack does not know.
    Victim,
}

#[derive(Clone, Copy)]
struct Slope {
    mean: f32,
    variance: f32,
}

#[derive(Clone, Default)]
struct History {
    /// The index of its class's slopes.
    class_index: usize,
    /// The last query, with its margin.
    previous: Option<(Vec<f32>, f32)>,
    /// The sums of the squared differences of its margins, and of |d|².
    squared_differences: f32,
    squared_distances: f32,
}

pub(super) struct QueryStrategy<'a> {
    proposer: &'a Proposer<'a>,
    /// The reciprocal of each column's range, or 0 if it is fixed.
    column_scales: Vec<f32>,
    shared_slopes: Vec<Slope>,
    class_slopes: Vec<Vec<Slope>>,
    histories: Vec<History>,
    step_count: usize,
    has_only_classes: bool,
}

impl<'a> QueryStrategy<'a> {
    pub fn new(proposer: &'a Proposer<'a>, search: &Search) -> Self {
        let (input, column_count) = (proposer.input, proposer.contrasts.len());
        let nodes = Vec::from_iter(search.victims.iter().map(|victim| victim.node));
        let scores = input.clean_scores.select_rows(&nodes);
        let mut classes = indexmap::IndexSet::new();
        let histories = Vec::from_iter(scores.argmax_rows().into_iter().map(|class| History {
            class_index: classes.insert_full(class).0,
            ..History::default()
        }));
        let prior_scale = PRIOR_SCALE * (column_count as f32).sqrt();
        let prior = normalize_vector(&proposer.contrasts).into_iter();
        let spans = (0..column_count).map(|column| input.budget.space.get_span(column));
        let class_prior = Slope { mean: 0.0, variance: CLASS_VARIANCE };
        Self {
            proposer,
            column_scales: spans
                .map(|span| if span > 1e-30 { span.recip() } else { 0.0 })
                .collect(),
            shared_slopes: prior
                .map(|slope| Slope { mean: prior_scale * slope, variance: SHARED_VARIANCE })
                .collect(),
            class_slopes: vec![vec![class_prior; column_count]; classes.len()],
            histories,
            step_count: search.step_count,
            has_only_classes: (input.clean_scores.as_slice().iter())
                .all(|&score| score == 0.0 || score == 1.0),
        }
    }

    /// The part of the exploration that is left at `step`, from 1 to 0.
    fn compute_exploration(&self, step: usize) -> f32 {
        (1.0 - step as f32 / (EXPLORATION_FRACTION * self.step_count as f32)).max(0.0)
    }

    fn get_move(&self, step: usize) -> Move {
        match step {
            _ if step % 8 == 1 || step + 1 == self.step_count => Move::Exploit,
            _ if step % 32 == 2 => Move::Example,
            3 => Move::Victim,
            _ if self.has_only_classes || self.compute_exploration(step) > 0.0 => Move::Sample,
            _ if step.is_multiple_of(4) => Move::Sample,
            _ => Move::Refine,
        }
    }

    /// The slopes of the victim at `index`. With `noise` they are sampled, at that much more
    /// standard deviation than the estimate has.
    fn draw_slopes(&self, index: usize, noise: Option<f32>, seed: Seed) -> Vec<f32> {
        let class_slopes = &self.class_slopes[self.histories[index].class_index];
        let draw_slope = |(column, (shared, class)): (usize, (&Slope, &Slope))| {
            let deviation = noise.map_or(0.0, |noise| {
                // This is logistic noise of unit variance, whose tails reach every column.
                let uniform = seed.draw_uniform(column).clamp(1e-6, 1.0 - 1e-6);
                let variance = shared.variance + class.variance + noise * noise;
                0.55 * (uniform / (1.0 - uniform)).ln() * variance.sqrt()
            });
            (shared.mean + class.mean + deviation) * self.column_scales[column]
        };
        self.shared_slopes.iter().zip(class_slopes).enumerate().map(draw_slope).collect()
    }

    /// Updates the slopes, given that `trial` differs from these `rows` and their `margin`.
    fn update_slopes(&mut self, trial: &Trial, rows: &[f32], margin: f32) {
        let mut differences = vec![0.0; self.column_scales.len()];
        for (new, old) in trial.rows.chunks(differences.len()).zip(rows.chunks(differences.len())) {
            let pairs = differences.iter_mut().zip(new.iter().zip(old));
            pairs.for_each(|(difference, (new, old))| *difference += new - old);
        }
        let changed = differences.into_iter().enumerate().filter(|entry| entry.1 != 0.0);
        let changes = Vec::from_iter(changed.map(|(at, x)| (at, x * self.column_scales[at])));
        let (history, gain) = (&mut self.histories[trial.index], trial.margin - margin);
        let squared_distance: f32 = changes.iter().map(|change| change.1 * change.1).sum();
        history.squared_differences += gain * gain;
        history.squared_distances += squared_distance;
        let sensitivity = (history.squared_differences / history.squared_distances).sqrt();
        if !sensitivity.is_normal() || !squared_distance.is_normal() {
            return;
        }
        let mut tables = [&mut self.shared_slopes, &mut self.class_slopes[history.class_index]];
        let (mut residual, mut variance) = (gain / sensitivity, NOISE_VARIANCE * squared_distance);
        for (table, &(column, change)) in
            tables.iter().flat_map(|table| changes.iter().map(move |change| (table, change)))
        {
            residual -= table[column].mean * change;
            variance += table[column].variance * change * change;
        }
        for table in &mut tables {
            for &(column, change) in &changes {
                let slope = &mut table[column];
                let kalman_gain = slope.variance * change / variance;
                slope.mean += kalman_gain * residual;
                slope.variance *= 1.0 - kalman_gain * change;
            }
        }
    }
}

impl Strategy for QueryStrategy<'_> {
    fn uses_flipped_victims(&self) -> bool {
        self.has_only_classes
    }

    fn propose_rows(&self, search: &Search, step: usize, index: usize) -> Vec<f32> {
        let (proposer, victim, next_move) =
            (self.proposer, &search.victims[index], self.get_move(step));
        let (node, seed) = (victim.node, search.get_seed(step).derive_step(victim.node));
        let noise = EXPLORATION_NOISE * self.compute_exploration(step);
        let propose_row = |(row_index, row): (usize, &[f32])| {
            let draw_slopes = |noise| self.draw_slopes(index, noise, seed.derive_step(row_index));
            match next_move {
                Move::Exploit => proposer.maximize_slopes(node, &draw_slopes(None)),
                Move::Sample => proposer.maximize_slopes(node, &draw_slopes(Some(noise))),
                Move::Refine => {
                    let fraction = 0.05 + 0.6 * seed.draw_uniform(row_index).powi(2);
                    proposer.move_row(node, row, &draw_slopes(Some(LOCAL_NOISE)), fraction)
                }
                Move::Example => proposer.draw_example(node, seed.derive_step(row_index)),
                Move::Victim => proposer.copy_node(node),
            }
        };
        let rows = victim.rows.chunks(self.column_scales.len()).enumerate();
        Vec::from_iter(rows.map(propose_row)).concat()
    }

    fn record_trial(&mut self, victim: &VictimState, trial: &Trial) {
        let current = (trial.rows.to_vec(), trial.margin);
        let previous = self.histories[trial.index].previous.replace(current);
        match (victim.margin, previous) {
            (Some(margin), _) if self.get_move(trial.step) == Move::Refine => {
                self.update_slopes(trial, &victim.rows, margin);
            }
            (Some(_), Some((rows, margin))) => self.update_slopes(trial, &rows, margin),
            _ => {}
        }
    }

    fn finish_step(&mut self, _: &Search, _: usize) {}
}
