//! The search with gradients: several starts, since a model may saturate or normalise its input.
//!
//! From each start it takes long steps along the running mean of the victim's gradient. Between
//! starts it refines the best rows by short steps, which shrink whenever one fails.

use super::proposer::{Proposer, normalize_vector};
use super::search::{Search, Strategy, Trial, VictimState};

/// The decay of the running means of the gradient.
const MOMENTUM: f32 = 0.8;
/// The range of a refining step, as a fraction of the way to the linear optimum.
const MIN_RADIUS: f32 = 0.04;
const INITIAL_RADIUS: f32 = 0.4;

#[derive(Clone, Copy, PartialEq)]
enum Move {
    /// Start from the columns that distinguish the target class.
    StartFromContrast,
    /// Start from the optimum of all victims' mean gradient.
    StartFromMeanGradient,
    /// Start from real rows of the target class.
    StartFromExample,
    /// Start from the victim's row, which passes a similarity test that the attack does not know.
    StartFromVictim,
    /// Start from the rows that gained most for another victim.
    StartFromDonor,
    /// Go this fraction of the way to the optimum of the running mean.
    Explore(f32),
    Refine,
}

/// Each move with its number of steps. The schedule repeats until the steps run out.
const SCHEDULE: [(Move, usize); 17] = [
    (Move::StartFromContrast, 1),
    (Move::Explore(1.0), 6),
    (Move::Refine, 6),
    (Move::StartFromExample, 1),
    (Move::Explore(1.0), 2),
    (Move::Explore(0.4), 4),
    (Move::StartFromMeanGradient, 1),
    (Move::Explore(0.4), 4),
    (Move::StartFromDonor, 4),
    (Move::Refine, 6),
    (Move::StartFromVictim, 1),
    (Move::Explore(0.3), 5),
    (Move::StartFromDonor, 3),
    (Move::Refine, 4),
    (Move::StartFromExample, 1),
    (Move::Explore(0.4), 3),
    (Move::Refine, 7),
];

/// The move at `step`. Step 0 evaluates the rows that the search began with.
fn get_move(step: usize) -> Move {
    let mut moves =
        SCHEDULE.iter().flat_map(|&(entry, count)| std::iter::repeat_n(entry, count)).cycle();
    let period: usize = SCHEDULE.iter().map(|entry| entry.1).sum();
    step.checked_sub(1).and_then(|step| moves.nth(step % period)).unwrap_or(Move::Refine)
}

#[derive(Clone, Default)]
struct Trajectory {
    /// The last rows of the current start, and the running mean of the gradient since that start.
    rows: Vec<f32>,
    momentum: Vec<f32>,
    /// The gradient at the best rows, plus those at the refinements that failed since.
    refinement_slopes: Vec<f32>,
    radius: f32,
}

pub(super) struct GradientStrategy<'a> {
    proposer: &'a Proposer<'a>,
    trajectories: Vec<Trajectory>,
    /// The running mean of the gradient over all victims and rows.
    mean_gradient: Vec<f32>,
    /// The victims in descending order of the margin that they have gained.
    donors: Vec<usize>,
}

/// Sets `mean` to `decay · mean + term`.
fn accumulate_vector(mean: &mut Vec<f32>, decay: f32, term: &[f32]) {
    mean.resize(term.len(), 0.0);
    mean.iter_mut().zip(term).for_each(|(mean, term)| *mean = decay * *mean + term);
}

impl<'a> GradientStrategy<'a> {
    pub fn new(proposer: &'a Proposer<'a>, search: &Search) -> Self {
        Self {
            proposer,
            trajectories: vec![Trajectory::default(); search.victims.len()],
            mean_gradient: vec![0.0; proposer.contrasts.len()],
            donors: Vec::from_iter(0..search.victims.len()),
        }
    }
}

impl Strategy for GradientStrategy<'_> {
    fn uses_flipped_victims(&self) -> bool {
        false
    }

    fn propose_rows(&self, search: &Search, step: usize, index: usize) -> Vec<f32> {
        let (proposer, victim, seed) =
            (self.proposer, &search.victims[index], search.get_seed(step));
        let (trajectory, node) = (&self.trajectories[index], victim.node);
        let (column_count, next_move) = (self.mean_gradient.len(), get_move(step));
        let propose_row = |row_index: usize| {
            let columns = row_index * column_count..(row_index + 1) * column_count;
            let move_row = |rows: &[f32], slopes: &[f32], fraction| {
                proposer.move_row(node, &rows[columns.clone()], &slopes[columns.clone()], fraction)
            };
            match next_move {
                Move::StartFromContrast => proposer.maximize_slopes(node, &proposer.contrasts),
                Move::StartFromMeanGradient => proposer.maximize_slopes(node, &self.mean_gradient),
                Move::StartFromExample => proposer.draw_example(node, seed.derive_step(row_index)),
                Move::StartFromVictim => proposer.copy_node(node),
                Move::StartFromDonor => {
                    let rank =
                        (seed.draw_uniform(node).powi(3) * 0.5 * self.donors.len() as f32) as usize;
                    proposer.adapt_row(node, &search.victims[self.donors[rank]].rows[columns])
                }
                Move::Explore(fraction) => {
                    move_row(&trajectory.rows, &trajectory.momentum, fraction)
                }
                Move::Refine => {
                    move_row(&victim.rows, &trajectory.refinement_slopes, trajectory.radius)
                }
            }
        };
        Vec::from_iter((0..search.node_count).map(propose_row)).concat()
    }

    fn record_trial(&mut self, victim: &VictimState, trial: &Trial) {
        let (trajectory, gradient) =
            (&mut self.trajectories[trial.index], normalize_vector(trial.gradient));
        let last_move = get_move(trial.step);
        for row in gradient.chunks(self.mean_gradient.len()) {
            accumulate_vector(&mut self.mean_gradient, 1.0, row);
        }
        let decay = if matches!(last_move, Move::Explore(_)) { MOMENTUM } else { 0.0 };
        accumulate_vector(&mut trajectory.momentum, decay, &gradient);
        trial.rows.clone_into(&mut trajectory.rows);
        if victim.margin.is_none_or(|best| trial.margin > best) {
            trajectory.refinement_slopes = gradient;
            if last_move != Move::Refine || victim.margin.is_none() {
                trajectory.radius = INITIAL_RADIUS;
            }
        } else if last_move == Move::Refine {
            accumulate_vector(&mut trajectory.refinement_slopes, 1.0, &gradient);
            let halved = trajectory.radius / 2.0;
            trajectory.radius = if halved < MIN_RADIUS { 2.0 * INITIAL_RADIUS } else { halved };
        }
    }

    fn finish_step(&mut self, search: &Search, _: usize) {
        self.mean_gradient.iter_mut().for_each(|mean| *mean *= MOMENTUM);
        let compute_gain = |index: usize| {
            let victim = &search.victims[index];
            victim.margin.map_or(0.0, |margin| margin - victim.clean_margin)
        };
        self.donors.sort_by(|&first, &second| compute_gain(second).total_cmp(&compute_gain(first)));
    }
}
