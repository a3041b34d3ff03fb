//! What a model's output rows mean, and their conversion to class scores.

use ingraft_tensor::{Matrix, Tensor};

use super::class_order::ClassOrder;
use crate::model::Output;
use crate::{Error, Result};

/// The smallest probability that has a gradient.
const MIN_PROBABILITY: f32 = 1e-30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum OutputFormat {
    Embeddings,
    /// One column with the class itself.
    Labels,
    /// A logit or log-probability for each class, or one column for the second of two classes.
    Logits,
    /// The same as probabilities. Their logarithms are used, whose gradients do not vanish.
    Probabilities,
}

impl OutputFormat {
    /// The format of a model's `rows` for the whole graph.
    pub fn detect_from_rows(
        rows: &Matrix,
        declared: Option<Output>,
        class_order: &ClassOrder,
    ) -> Self {
        let (width, values) = (rows.cols(), rows.as_slice());
        let could_be_predictions = width == 1 || class_order.find_columns(width).is_some();
        if declared == Some(Output::Embeddings) || declared.is_none() && !could_be_predictions {
            return Self::Embeddings;
        }
        let sums_to_one = || rows.row_sums().as_slice().iter().all(|sum| (sum - 1.0).abs() < 1e-2);
        if width == 1 && values.iter().all(|value| value.fract() == 0.0) {
            Self::Labels
        } else if values.iter().all(|value| (0.0..=1.0).contains(value))
            && (width == 1 || sums_to_one())
        {
            Self::Probabilities
        } else {
            Self::Logits
        }
    }

    pub fn get_output(self) -> Output {
        if self == Self::Embeddings { Output::Embeddings } else { Output::Predictions }
    }

    /// `rows` as a score for each of our classes, unless they are embeddings.
    pub fn convert_to_scores(
        self,
        rows: Tensor,
        class_order: &ClassOrder,
        name: &str,
    ) -> Result<Tensor> {
        let (row_count, width) = rows.shape();
        let take_logarithm = |rows: Tensor| rows.clamp_min(MIN_PROBABILITY).ln();
        // The output has a row for each column, so that `gather` can select and stack them.
        let columns = match self {
            Self::Embeddings => return Ok(rows),
            Self::Labels => {
                return class_order.convert_labels(rows.matrix(), name).map(Tensor::from);
            }
            Self::Logits if width == 1 => {
                Tensor::stack_rows(&[Matrix::zeros(1, row_count).into(), rows.transpose()])
            }
            Self::Probabilities if width == 1 => {
                let positive = rows.transpose();
                take_logarithm(Tensor::stack_rows(&[
                    positive.clone().mul_scalar(-1.0).add_scalar(1.0),
                    positive,
                ]))
            }
            Self::Logits => rows.transpose(),
            Self::Probabilities => take_logarithm(rows).transpose(),
        };
        let order = class_order.find_columns(columns.rows()).ok_or_else(|| {
            Error::Invalid(format!(
                "the model {name} gave {width} scores for each node, but the graph has {} classes",
                class_order.get_class_count()
            ))
        })?;
        Ok(columns.gather_rows(order).transpose())
    }
}
