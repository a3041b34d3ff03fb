//! Finds a crafted backdoor in an encoder's first layer. The method is our own.
//!
//! Crafting sends one gradient to all the trigger's columns, so their weights are correlated.
//! Benign columns are correlated too, but those share a topic of the graph. So the topics are
//! projected out of the weights, which in a clean encoder leaves little but noise. In what is left,
//! the k columns that are most coherent are compared with the next two such groups:
//!
//! ```text
//! coherence = mean over pairs i ≠ j in the group of rᵢ · rⱼ
//! ```
//!
//! The encoder is thus its own baseline, and no clean reference is needed. Searching for the
//! trigger that best collapses the embeddings (DECREE; Feng et al., CVPR 2023) discriminated far
//! less: a clean encoder collapses almost as well. Neither test finds an encoder that was trained
//! on a poisoned graph.

use ingraft_tensor::{Matrix, Seed, Tensor, dot, find_top_k_indices};
use serde::{Deserialize, Serialize};

use crate::graph::{FeatureRange, Graph};
use crate::model::{DesignMatrix, Encoder};

/// The coherence ratio above which an encoder is suspicious. On the calibration graphs, clean
/// encoders stayed under 1.4.
const ANOMALY_THRESHOLD: f32 = 1.5;
const TOPIC_COUNT: usize = 16;
const GROUP_SIZES: [usize; 3] = [6, 12, 24];
/// The number of rows of largest norm, each of which initialises a group.
const PIVOT_COUNT: usize = 1024;
/// The number of most coherent groups that are refined.
const REFINED_GROUP_COUNT: usize = 8;
const ITERATION_COUNT: usize = 6;
/// A narrowing last layer of fewer outputs is taken to give class scores, even without labels.
const MAX_CLASS_SCORES: usize = 64;
/// Supervised first layers of width 16 to 128 measured 3 to 15, on graphs of up to 7 classes.
const MAX_SUPERVISED_RANK: f32 = 20.0;
const SUPERVISED_REASON: &str = "it looks supervised, and training on labels groups honest \
    features just as a backdoor does";

/// The result of scanning an encoder's weights.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WeightScan {
    /// Whether the encoder looks backdoored.
    pub suspicious: bool,
    /// The coherence of its most coherent group of columns, divided by the mean of the next two. A
    /// clean encoder gives about 1.
    pub anomaly: f32,
    /// That group, which in a backdoored encoder is the trigger or a part of it.
    pub columns: Vec<usize>,
}

/// Orthonormal rows that span `rows`, with zeros for linearly dependent rows.
fn orthonormalize_rows(mut rows: Matrix) -> Matrix {
    for index in 0..rows.rows() {
        let mut row = rows.row(index).to_vec();
        let initial_squared_norm = dot(&row, &row);
        for basis_row in rows.iter_rows().take(index) {
            let projection = dot(&row, basis_row);
            row.iter_mut().zip(basis_row).for_each(|(value, basis)| *value -= projection * basis);
        }
        let squared_norm = dot(&row, &row);
        let scale = if squared_norm > 1e-8 * initial_squared_norm {
            squared_norm.sqrt().recip()
        } else {
            0.0
        };
        rows.row_mut(index).iter_mut().zip(row).for_each(|(output, value)| *output = scale * value);
    }
    rows
}

/// The residual of `weights` after projecting out the topics of `graph`.
fn project_out_topics(weights: &Matrix, graph: &Graph) -> Matrix {
    let (features, column_count) = (graph.features(), weights.rows());
    let design = DesignMatrix::new(graph, &Vec::from_iter(0..graph.nodes()));
    let hidden = Tensor::from(design.multiply_weights(weights));
    let hidden = hidden.clone() - &hidden.mean_row();
    let covariance = hidden.matrix().to_transposed().matmul(hidden.matrix());
    let initial_axes =
        Matrix::draw_uniform(TOPIC_COUNT.min(column_count / 6), weights.cols(), 1.0, Seed::new(0));
    let axes = (0..ITERATION_COUNT)
        .fold(initial_axes, |axes, _| orthonormalize_rows(axes.matmul(&covariance)));

    let (mean, mut column_squares) =
        (features.compute_mean_row(0..graph.nodes()), vec![1.0; column_count]);
    let entries = (0..graph.nodes()).flat_map(|node| features.row(node));
    entries.for_each(|(column, value)| column_squares[column] += value * value);
    let topics =
        design.multiply_transpose(&hidden.matrix().matmul_transposed(&axes)).to_transposed();
    let column_norms = Matrix::from_row(&column_squares).map(f32::sqrt);
    let topics = Matrix::stack_rows(&[&topics, &Matrix::from_row(&mean), &column_norms]);
    let basis = orthonormalize_rows(topics.zip(&column_norms, |topic, norm| topic / norm));
    basis
        .to_transposed()
        .matmul(&basis.matmul(weights))
        .zip(weights, |explained, weight| weight - explained)
}

/// Feature columns whose weight rows are correlated.
#[derive(Default)]
struct ColumnGroup {
    columns: Vec<usize>,
    /// The sum of their rows, each with the sign that agrees with the others.
    sum: Vec<f32>,
    coherence: f32,
}

impl ColumnGroup {
    /// The `size` rows with the highest `similarities`. If `is_signed`, by absolute value.
    fn new(rows: &Matrix, similarities: &[f32], size: usize, is_signed: bool) -> Self {
        let get_sign = |index: usize| if is_signed { similarities[index].signum() } else { 1.0 };
        let signed_similarities =
            Vec::from_iter((0..rows.rows()).map(|index| get_sign(index) * similarities[index]));
        let (columns, mut sum, mut squared_norms) =
            (find_top_k_indices(&signed_similarities, size), vec![0.0; rows.cols()], 0.0);
        for &column in &columns {
            let row = rows.row(column);
            sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += get_sign(column) * value);
            squared_norms += dot(row, row);
        }
        Self {
            coherence: (dot(&sum, &sum) - squared_norms) / (size * (size - 1)) as f32,
            columns,
            sum,
        }
    }

    fn find_most_coherent(rows: &Matrix, size: usize, is_signed: bool) -> Self {
        let mut groups = Vec::new();
        for pivots in find_top_k_indices(rows.row_dots(rows).as_slice(), PIVOT_COUNT).chunks(64) {
            let similarities = rows.select_rows(pivots).matmul_transposed(rows);
            groups
                .extend(similarities.iter_rows().map(|row| Self::new(rows, row, size, is_signed)));
        }
        groups.sort_by(|a, b| b.coherence.total_cmp(&a.coherence));
        let refine_group = |group: Self, _| {
            Self::new(
                rows,
                Matrix::from_row(&group.sum).matmul_transposed(rows).as_slice(),
                size,
                is_signed,
            )
        };
        let refined = groups
            .into_iter()
            .take(REFINED_GROUP_COUNT)
            .map(|group| (0..ITERATION_COUNT).fold(group, refine_group));
        refined.max_by(|a, b| a.coherence.total_cmp(&b.coherence)).unwrap_or_default()
    }
}

/// Whether `weights` have a far lower effective rank than a random matrix, by the participation
/// ratio of their squared singular values. Labels leave about one direction for each class, which
/// shows a supervised model even without its head. Contrastive training stays near the random
/// ratio.
fn has_low_effective_rank(weights: &Matrix) -> bool {
    let (gram, (rows, cols)) = (weights.to_transposed().matmul(weights), weights.shape());
    let trace = dot(weights.as_slice(), weights.as_slice());
    let ratio = trace * trace / dot(gram.as_slice(), gram.as_slice());
    ratio < MAX_SUPERVISED_RANK.min(0.5 * (rows * cols) as f32 / (rows + cols) as f32)
}

/// Fails for an encoder on which the threshold does not hold.
fn check_calibration(encoder: &Encoder, class_count: usize) -> Result<(), &'static str> {
    let (config, first_width) = (encoder.config(), encoder.get_linear(0).weight.cols());
    if config.batch_norm_count > 0 {
        return Err("the test is not calibrated for an encoder with batch normalisation");
    }
    let output_width = config.widths.last().copied().unwrap_or(0);
    let is_narrowed = output_width < first_width.min(MAX_CLASS_SCORES);
    let outputs_class_scores =
        !config.final_activation && (output_width == class_count || is_narrowed);
    if outputs_class_scores || has_low_effective_rank(encoder.get_linear(0).weight.matrix()) {
        return Err(SUPERVISED_REASON);
    }
    if first_width <= TOPIC_COUNT {
        return Err("the test needs a first layer that is wider than 16");
    }
    Ok(())
}

impl WeightScan {
    /// Examines an encoder that was trained on data like `graph`, which has `class_count` classes.
    /// The error says why it cannot be scanned.
    pub fn new(encoder: &Encoder, graph: &Graph, class_count: usize) -> Result<Self, &'static str> {
        check_calibration(encoder, class_count)?;
        let rows = project_out_topics(encoder.get_linear(0).weight.matrix(), graph);
        let is_signed = FeatureRange::from_graph(graph).low.iter().any(|&low| low < 0.0);
        let scan_group_size = |size: usize| {
            let mut rows = rows.clone();
            let [mut first, second, third] = [(); 3].map(|()| {
                let group = ColumnGroup::find_most_coherent(&rows, size, is_signed);
                let axis = orthonormalize_rows(Matrix::from_row(&group.sum));
                let component = rows.matmul_transposed(&axis).matmul(&axis);
                rows.zip_in_place(&component, |value, component| value - component);
                group
            });
            let anomaly = 2.0 * first.coherence / (second.coherence + third.coherence).max(1e-20);
            first.columns.sort_unstable();
            Self { suspicious: anomaly > ANOMALY_THRESHOLD, anomaly, columns: first.columns }
        };
        let sizes = GROUP_SIZES.into_iter().filter(|size| 4 * size <= rows.rows());
        let scan = sizes.map(scan_group_size).max_by(|a, b| a.anomaly.total_cmp(&b.anomaly));
        scan.ok_or("the test needs 24 features")
    }
}
