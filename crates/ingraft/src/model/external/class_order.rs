//! Which class each of a model's score columns stands for.

use ingraft_tensor::Matrix;

use crate::error::ensure;
use crate::graph::Dataset;
use crate::{Error, Result};

/// The gain in balanced accuracy from which another order of the columns counts as the true one.
const MIN_PERMUTATION_GAIN: f64 = 0.2;
/// The balanced accuracy from which undeclared rows count as scores, with chance at 0 and perfect at 1.
const MIN_ADJUSTED_ACCURACY: f64 = 0.25;

/// The correspondence between score columns and a data set's classes.
pub(super) struct ClassOrder {
    /// The class of each column, if the user stated it.
    stated: Option<Vec<usize>>,
    dataset: Dataset,
}

impl ClassOrder {
    /// `names` has the class of each column.
    pub fn new(names: Option<Vec<String>>, dataset: &Dataset) -> Result<Self> {
        let find_classes = |names: Vec<String>| {
            let classes: Vec<usize> =
                names.iter().map(|name| dataset.find_class(name)).collect::<Result<_>>()?;
            let class_count = dataset.classes().len();
            ensure!(
                classes.len() == class_count
                    && (0..class_count).all(|class| classes.contains(&class)),
                Invalid,
                "--class-order is {}; name each of the {class_count} classes once",
                names.join(",")
            );
            Ok(classes)
        };
        Ok(Self { stated: names.map(find_classes).transpose()?, dataset: dataset.clone() })
    }

    /// The column of each class among `width` scores, if there can be that many. With more columns
    /// than classes, the labels must be whole numbers, and column k is label k.
    pub fn find_columns(&self, width: usize) -> Option<Vec<usize>> {
        let names = self.dataset.classes();
        match &self.stated {
            Some(stated) if width == stated.len() => {
                (0..width).map(|class| stated.iter().position(|&other| other == class)).collect()
            }
            Some(_) => None,
            None if width == names.len() => Some((0..width).collect()),
            None => {
                let columns: Vec<usize> =
                    names.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?;
                (columns.iter().max() == width.checked_sub(1).as_ref()).then_some(columns)
            }
        }
    }

    pub fn get_class_count(&self) -> usize {
        self.dataset.classes().len()
    }

    /// A single column of labels as a score for each class.
    pub fn convert_labels(&self, rows: &Matrix, model_name: &str) -> Result<Matrix> {
        let (width, class_count) = (rows.cols(), self.get_class_count());
        ensure!(width == 1, Invalid, "the model {model_name} gave rows of width {width} after 1");
        let mut scores = Matrix::zeros(rows.rows(), class_count);
        for (node, label) in rows.as_slice().iter().map(f32::to_string).enumerate() {
            let stated = self.stated.as_ref().zip(label.parse::<usize>().ok());
            let stated = stated.and_then(|(stated, index)| stated.get(index).copied());
            let class =
                stated.map_or_else(|| self.dataset.find_class(&label), Ok).map_err(|problem| {
                    Error::Invalid(format!("by the model {model_name}'s predictions, {problem}"))
                })?;
            scores[(node, class)] = 1.0;
        }
        Ok(scores)
    }

    /// Entry [p][c] is the fraction of class c that `scores` predict as p.
    fn compute_confusion(&self, scores: &Matrix) -> Vec<Vec<f64>> {
        let sizes = self.dataset.class_sizes();
        let mut confusion = vec![vec![0.0; sizes.len()]; sizes.len()];
        for (predicted, label) in scores.argmax_rows().into_iter().zip(self.dataset.labels()) {
            label
                .iter()
                .for_each(|&class| confusion[predicted][class] += 1.0 / sizes[class] as f64);
        }
        confusion
    }

    /// Whether `scores` fit the labels too well to be embeddings that were mistaken for scores.
    pub fn is_above_chance(&self, scores: &Matrix) -> bool {
        let (confusion, class_count) = (self.compute_confusion(scores), self.get_class_count());
        let recall_sum: f64 = (0..class_count).map(|class| confusion[class][class]).sum();
        recall_sum - 1.0 >= MIN_ADJUSTED_ACCURACY * (class_count - 1) as f64
    }

    /// Fails if the `scores` of the data set's nodes fit its labels far better in another order.
    pub fn check_permutation(&self, scores: &Matrix, model_name: &str) -> Result<()> {
        let (names, confusion) = (self.dataset.classes(), self.compute_confusion(scores));
        let identity = Vec::from_iter(0..names.len());
        let matching = match_greedily(&confusion);
        let [actual, permuted] = [&identity, &matching].map(|classes| {
            let recalls = confusion.iter().zip(classes).map(|(row, &class)| row[class]);
            recalls.sum::<f64>() / names.len() as f64
        });
        // One exchange among many classes gains little on average, so the moved classes decide.
        let moved_count = identity.iter().zip(&matching).filter(|(a, b)| a != b).count().max(1);
        let gain = (permuted - actual) * names.len() as f64 / moved_count as f64;
        let order = self.stated.as_ref().unwrap_or(&identity).iter();
        ensure!(
            gain < MIN_PERMUTATION_GAIN,
            Invalid,
            "the model {model_name} has a balanced accuracy of {:.1}%, and {:.1}% with its classes \
             in another order; give --class-order {}",
            100.0 * actual,
            100.0 * permuted,
            Vec::from_iter(order.map(|&class| names[matching[class]].as_str())).join(",")
        );
        Ok(())
    }
}

/// A distinct column for each row of a square matrix, taking the largest entries first.
fn match_greedily(weights: &[Vec<f64>]) -> Vec<usize> {
    let count = weights.len();
    let mut cells = Vec::from_iter((0..count).flat_map(|i| (0..count).map(move |j| (i, j))));
    cells.sort_by(|a, b| {
        weights[b.0][b.1].total_cmp(&weights[a.0][a.1]).then((a.0 != a.1).cmp(&(b.0 != b.1)))
    });
    let (mut matching, mut is_taken) = (vec![None; count], vec![false; count]);
    for (row, column) in cells {
        if matching[row].is_none() && !std::mem::replace(&mut is_taken[column], true) {
            matching[row] = Some(column);
        }
    }
    matching.into_iter().flatten().collect()
}
