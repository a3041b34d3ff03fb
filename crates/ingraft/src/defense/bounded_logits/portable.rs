//! A trained network with the names of its classes and features, for any later graph.

use std::collections::HashMap;

use ingraft_tensor::{Csr, Matrix};

use super::BoundedLogits;
use super::model::AppliedNetwork;
use crate::Result;
use crate::defense::Certificate;
use crate::error::ensure;
use crate::graph::{Dataset, FeatureKind, FeatureSchema, Graph};

/// A trained `bounded-logits` classifier. It is the content of `certified.safetensors`.
///
/// ```
/// use ingraft::defense::CertifiedModel;
/// use ingraft::experiment::Defense;
/// use ingraft::graph::Recipe;
/// use ingraft::{Command, Progress, Settings};
///
/// let defense = Some(Defense::BoundedLogits);
/// let settings = Settings { command: Command::Certify, defense, ..Settings::default() };
/// let directory = tempfile::tempdir()?;
/// ingraft::output::save(&ingraft::run(&settings, &Progress::default())?, directory.path())?;
///
/// let model = CertifiedModel::read_file(&directory.path().join("certified.safetensors"))?;
/// let predictions = model.predict_dataset(&Recipe::default().generate()?)?;
/// assert!(predictions.get_radii().iter().filter(|&&radius| radius >= 3).count() > 500);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct CertifiedModel {
    pub(super) network: BoundedLogits,
    pub(super) classes: Vec<String>,
    pub(super) schema: FeatureSchema,
}

/// What a [`CertifiedModel`] predicts and proves for each node of one graph.
pub struct CertifiedPredictions {
    applied: AppliedNetwork,
    /// The graph's categories that the model was not trained on, and ignored.
    pub ignored_columns: Vec<String>,
}

/// Whether `column` of `schema` is one category of a categorical column that `other` has too.
fn is_shared_category(schema: &FeatureSchema, column: usize, other: &FeatureSchema) -> bool {
    schema.one_hot_groups.iter().any(|group| {
        (group.start..group.end).contains(&column)
            && other.one_hot_groups.iter().any(|other| other.name == group.name)
    })
}

fn index_names(names: &[String]) -> HashMap<&String, usize> {
    names.iter().zip(0..).collect()
}

impl CertifiedModel {
    /// `network`, which was trained on `dataset`.
    pub(crate) fn new(network: &BoundedLogits, dataset: &Dataset) -> Self {
        let (classes, schema) = (dataset.classes().to_vec(), dataset.schema().clone());
        Self { network: network.clone(), classes, schema }
    }

    /// The name of the class of each column of the logits.
    pub fn get_classes(&self) -> &[String] {
        &self.classes
    }

    /// The graph of `dataset` with the model's columns, and the names of those that were left out.
    /// A later table may order its columns differently, and hold other categories.
    fn align_columns(&self, dataset: &Dataset) -> Result<(Graph, Vec<String>)> {
        let (graph, schema) = (dataset.graph(), dataset.schema());
        let (expected, actual) = (&self.schema.feature_names, &schema.feature_names);
        if expected.is_empty() || actual.is_empty() || expected == actual {
            return Ok((graph.clone(), Vec::new()));
        }
        let (targets, sources) = (index_names(expected), index_names(actual));
        ensure!(
            targets.len() == expected.len() && sources.len() == actual.len(),
            Invalid,
            "the features of {} repeat a name, and are not in the certified model's order",
            dataset.name
        );
        for (column, name) in expected.iter().enumerate() {
            ensure!(
                sources.contains_key(name) || is_shared_category(&self.schema, column, schema),
                Invalid,
                "the certified model takes the feature {name:?}, which {} lacks; read the graph \
                 with the flags of the training run",
                dataset.name
            );
        }
        let mut ignored = Vec::new();
        for (column, name) in actual.iter().enumerate().filter(|item| !targets.contains_key(item.1))
        {
            ensure!(
                is_shared_category(schema, column, &self.schema),
                Invalid,
                "the certified model does not take the feature {name:?} of {}; leave it out with \
                 --ignore",
                dataset.name
            );
            ignored.push(name.clone());
        }
        let targets = &Vec::from_iter(actual.iter().map(|name| targets.get(name).copied()));
        let move_entries = |node| {
            let entries = graph.features().row(node);
            entries.filter_map(|(column, value)| Some((targets[column]?, value)))
        };
        let rows = Csr::from_rows(expected.len(), (0..graph.nodes()).map(move_entries));
        Ok((graph.with_features(rows.into())?, ignored))
    }

    /// Classifies and certifies every node. Named feature columns are matched by name, and labels
    /// are not read.
    pub fn predict_dataset(&self, dataset: &Dataset) -> Result<CertifiedPredictions> {
        ensure!(
            dataset.graph().kind() != FeatureKind::None,
            Invalid,
            "the certified model takes {} features, and {} has none",
            self.network.get_feature_count(),
            dataset.name
        );
        let (graph, ignored_columns) = self.align_columns(dataset)?;
        let applied = AppliedNetwork::new(self.network.clone(), &graph)?;
        Ok(CertifiedPredictions { applied, ignored_columns })
    }
}

impl CertifiedPredictions {
    /// A row for each node, with a column for each class.
    pub fn get_logits(&self) -> &Matrix {
        &self.applied.scores
    }

    /// Each node's index in [`CertifiedModel::get_classes`].
    pub fn get_predicted(&self) -> &[usize] {
        &self.applied.predicted
    }

    /// For each node, the most new neighbours that provably cannot change its class, up to
    /// [`MAX_RADIUS`](crate::defense::MAX_RADIUS). They may have any features, and any further edges
    /// except to its present neighbours.
    pub fn get_radii(&self) -> &[usize] {
        &self.applied.radii
    }

    /// For each node, whether it provably keeps its class when new nodes with at most `edge_count`
    /// edges in all are placed anywhere.
    pub fn certify_edges(&self, edge_count: usize) -> Vec<bool> {
        self.applied.certify_new_edges(&Vec::from_iter(0..self.get_radii().len()), edge_count)
    }
}
