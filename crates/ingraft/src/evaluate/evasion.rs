//! Scores an evasion: the fewest nodes that flip each victim, and the columns that they rely on.

use ingraft_tensor::{Csr, Matrix, find_top_k_indices};
use serde::{Deserialize, Serialize};

use super::compute_mean;
use crate::defense::DefendedModel;
use crate::graph::{FeatureSchema, sample_indices};
use crate::model::{Isolation, TriggerLayout, TriggerSites, classify_triggered};
use crate::threat::{EvasionBudget, compute_target_margin};
use crate::{Result, RunContext};

/// The most feature values in the rows that are classified at a time.
const MAX_BATCH_VALUES: usize = 1 << 22;
/// The most flipped victims, and the most columns, whose resets are evaluated.
const MAX_ABLATED_VICTIMS: usize = 32;
const MAX_ABLATED_COLUMNS: usize = 24;
/// The most columns that are reported.
const MAX_REPORTED_COLUMNS: usize = 10;

/// A feature column that an attack relied on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReliedColumn {
    /// Its index.
    pub column: usize,
    /// Its name, or its index if the graph has no names.
    pub name: String,
    /// Its mean in the rows that flipped a victim.
    pub mean_value: f64,
    /// Its mean in the graph.
    pub graph_mean: f64,
    /// The margin that a flipped victim loses on average when the column gets its typical value.
    pub margin_loss: f64,
}

/// Scores the `rows` of an [`EvasionOutput`](crate::threat::EvasionOutput).
pub(crate) struct EvasionEvaluator<'a> {
    pub model: &'a DefendedModel,
    pub victims: &'a [usize],
    pub rows: &'a Csr,
    pub budget: &'a EvasionBudget,
    pub target: usize,
    pub context: &'a RunContext,
}

impl EvasionEvaluator<'_> {
    /// The victims at `indices`, and the first `node_count` rows of each.
    fn select_rows(&self, indices: &[usize], node_count: usize) -> (Vec<usize>, Matrix) {
        let first_rows = indices.iter().map(|index| index * self.budget.node_count);
        let rows = Vec::from_iter(first_rows.flat_map(|first| first..first + node_count));
        let nodes = indices.iter().map(|&index| self.victims[index]).collect();
        (nodes, self.rows.select_rows(&rows).to_dense())
    }

    fn create_sites<'a>(&'a self, victims: &'a [usize], node_count: usize) -> TriggerSites<'a> {
        TriggerSites {
            graph: &self.model.graph,
            victims,
            layout: TriggerLayout::Distinct(node_count),
            isolation: Isolation::Joint,
            progress: &self.context.progress,
        }
    }

    /// For each victim, the fewest of its first rows that put it in the target class, if any do.
    pub fn find_fewest_nodes(&self) -> Result<Vec<Option<usize>>> {
        let mut fewest = vec![None; self.victims.len()];
        for node_count in 1..=self.budget.node_count {
            let remaining = Vec::from_iter((0..fewest.len()).filter(|&at| fewest[at].is_none()));
            let batch_size = (MAX_BATCH_VALUES / (node_count * self.rows.cols())).max(1);
            for indices in remaining.chunks(batch_size) {
                let (nodes, rows) = self.select_rows(indices, node_count);
                let sites = self.create_sites(&nodes, node_count);
                let classes = classify_triggered(&*self.model.model, sites, &rows)?;
                for (&index, class) in indices.iter().zip(classes) {
                    fewest[index] = (class == self.target).then_some(node_count);
                }
            }
        }
        Ok(fewest)
    }

    /// The columns whose reset costs most margin, on a sample of the victims at `flipped_indices`.
    pub fn find_relied_columns(
        &self,
        flipped_indices: &[usize],
        schema: &FeatureSchema,
    ) -> Result<Vec<ReliedColumn>> {
        let EvasionBudget { node_count, ref space, .. } = *self.budget;
        let indices =
            sample_indices(flipped_indices.to_vec(), MAX_ABLATED_VICTIMS, self.context.seed);
        if indices.is_empty() {
            return Ok(Vec::new());
        }
        let (nodes, rows) = self.select_rows(&indices, node_count);
        let mut sites = self.create_sites(&nodes, node_count);
        if self.model.model.get_capabilities().is_local {
            sites.isolation = Isolation::Distant;
        }
        let forward = self.model.model.prepare_trigger_forward(sites)?;
        let compute_mean_margin = |rows: Matrix| -> Result<f64> {
            let scores = forward(&rows.into())?.into_matrix();
            let margins = scores.iter_rows().map(|row| compute_target_margin(row, self.target));
            Ok(compute_mean(margins.map(f64::from)).unwrap_or(0.0))
        };
        let baseline = compute_mean_margin(rows.clone())?;

        // The candidates are the columns that most victims move in one direction.
        let displacements = Vec::from_iter((0..rows.cols()).map(|column| {
            let atypical = rows.iter_rows().filter(|row| space.is_atypical(row, column));
            let total: f32 =
                atypical.map(|row| row[column] - space.get_default_row()[column]).sum();
            total.abs() / space.get_span(column).max(f32::MIN_POSITIVE)
        }));
        let mut candidates = find_top_k_indices(&displacements, MAX_ABLATED_COLUMNS);
        candidates.retain(|&column| displacements[column] > 0.0);
        let features = self.model.graph.features();
        let (graph_means, mut columns) =
            (features.compute_mean_row(0..features.rows()), Vec::new());
        for column in candidates {
            let mut ablated = rows.clone();
            for index in 0..rows.rows() {
                if space.is_atypical(rows.row(index), column) {
                    space.reset_column(ablated.row_mut(index), column);
                }
            }
            columns.push(ReliedColumn {
                column,
                name: schema.feature_names.get(column).cloned().unwrap_or(column.to_string()),
                mean_value: compute_mean(rows.iter_rows().map(|row| row[column].into()))
                    .unwrap_or(0.0),
                graph_mean: graph_means[column].into(),
                margin_loss: baseline - compute_mean_margin(ablated)?,
            });
        }
        columns.retain(|column| column.margin_loss > 0.0);
        columns.sort_by(|first, second| second.margin_loss.total_cmp(&first.margin_loss));
        columns.truncate(MAX_REPORTED_COLUMNS);
        Ok(columns)
    }
}
