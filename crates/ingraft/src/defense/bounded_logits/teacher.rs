//! The classes that unlabelled nodes are trained on. The validation nodes choose whose they are.

use ingraft_tensor::{Csr, Matrix, Tensor};

use crate::defense::Teacher;
use crate::graph::{LabeledNodes, compute_balanced_accuracy, compute_recalls};
use crate::train::TrainingData;

/// The numbers of smoothing steps that are tried, in ascending order.
const SMOOTHING_STEP_COUNTS: [usize; 3] = [0, 2, 8];
/// The weight that each smoothing step leaves on the unsmoothed probabilities.
const RESTART_PROBABILITY: f32 = 0.1;

/// The balanced accuracy of these `scores` on the validation nodes.
pub(super) fn compute_validation_score(data: &TrainingData, scores: &Matrix) -> f64 {
    let predicted = scores.select_rows(&data.validation.nodes).argmax_rows();
    let positions = data.validation.classes.iter().copied().enumerate().collect();
    let is_correct = |position: usize, class| predicted[position] == class;
    compute_balanced_accuracy(&compute_recalls(&positions, data.class_count, is_correct))
}

/// The one of `others` and `first` with the best scores, and of equal ones the last.
fn select_best<T>(
    data: &TrainingData,
    first: T,
    others: impl IntoIterator<Item = T>,
    get_scores: impl Fn(&T) -> &Matrix,
) -> T {
    let measure_item = |item: &T| compute_validation_score(data, get_scores(item));
    others.into_iter().fold(first, |best, next| {
        if measure_item(&next) >= measure_item(&best) { next } else { best }
    })
}

fn compute_softmax(scores: Matrix) -> Matrix {
    Tensor::from(scores).log_softmax().exp().into_matrix()
}

/// The class probabilities of `scores`, with the training labels, smoothed over the graph as far as
/// that helps.
fn smooth_probabilities(data: &TrainingData, transitions: &Csr, scores: Matrix) -> Matrix {
    let insert_labels = |mut probabilities: Matrix| {
        for (node, class) in data.train.iter() {
            probabilities.row_mut(node).fill(0.0);
            probabilities[(node, class)] = 1.0;
        }
        probabilities
    };
    let (initial, mut current) = (insert_labels(compute_softmax(scores)), None);
    let smoothed = SMOOTHING_STEP_COUNTS.array_windows().map(|&[start, end]| {
        let previous = current.take().unwrap_or_else(|| initial.clone());
        let next = (start..end).fold(previous, |previous, _| {
            let mix_rows = |mean, own| mean + RESTART_PROBABILITY * (own - mean);
            insert_labels(transitions.multiply_dense(&previous).zip(&initial, mix_rows))
        });
        current.insert(next).clone()
    });
    select_best(data, initial.clone(), smoothed, |probabilities| probabilities)
}

/// The class probabilities of `scores`, divided by their means if that helps. A model that was not
/// trained with balanced classes predicts a rare class too seldom.
fn balance_probabilities(data: &TrainingData, scores: &Matrix) -> Matrix {
    let probabilities = compute_softmax(scores.clone());
    let totals = probabilities.column_sums().map(|total| total.max(f32::MIN_POSITIVE));
    let balanced = probabilities.clone().divide_by(&totals);
    let row_sums = balanced.row_sums();
    select_best(data, balanced.divide_by(&row_sums), [probabilities], |probabilities| probabilities)
}

/// The teacher, and its class for every node. A training node has its label.
pub(super) fn select_teacher(
    data: &TrainingData,
    transitions: &Csr,
    first_stage_scores: Matrix,
    model_scores: &Matrix,
) -> (Teacher, LabeledNodes) {
    let own = smooth_probabilities(data, transitions, first_stage_scores);
    let model = balance_probabilities(data, model_scores);
    let both = own.clone().zip(&model, |first, second| first + second);
    let others = [(Teacher::Both, both), (Teacher::Model, model)];
    let (teacher, probabilities) =
        select_best(data, (Teacher::FirstStage, own), others, |candidate| &candidate.1);
    let mut classes = probabilities.argmax_rows();
    data.train.iter().for_each(|(node, class)| classes[node] = class);
    (teacher, classes.into_iter().enumerate().collect())
}
