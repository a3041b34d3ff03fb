//! What a run leaves behind.

use std::sync::Arc;

use ingraft_tensor::{Csr, Matrix};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::registry::find_graph_evasion;
use super::revision::{Revisions, get_revisions};
use super::{Command, Metrics, Settings, Supplied};
use crate::defense::{Certificate, CertificateDetails, CertifiedModel, DefendedModel};
use crate::graph::{Dataset, Split, Summary};
use crate::model::{Classifier, Encoder, Linear};
use crate::{Error, Result};

/// The version of the record's layout.
pub const FORMAT: u32 = 1;

/// The file that holds a run's record.
pub const RECORD: &str = "result.json";
/// The file that holds its report.
pub const REPORT: &str = "report.html";

/// What tells a run of today's code from any other.
pub(crate) fn compute_identity(settings: &Settings, graph: &Summary) -> Value {
    build_identity(env!("CARGO_PKG_VERSION"), settings, graph, &get_revisions(settings, graph))
}

fn build_identity(
    version: &str,
    settings: &Settings,
    graph: &Summary,
    revisions: &Revisions,
) -> Value {
    let parts = [json!(version), json!(settings), json!(graph.sha256)];
    parts.into_iter().chain((!revisions.is_empty()).then(|| json!(revisions))).collect()
}

/// The content of `result.json`. It holds nothing that differs between two runs of one seed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The version of this layout.
    pub format: u32,
    /// The version of ingraft that made it.
    pub version: String,
    /// The revision of each method in the run that is past its first.
    #[serde(default, skip_serializing_if = "Revisions::is_empty")]
    pub revisions: Revisions,
    /// The settings used, with the defaults filled in.
    pub settings: Settings,
    /// The settings that name an object in the caller's memory, and no file. A grid's records have none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub in_memory: Vec<String>,
    /// The graph's counts and hash.
    pub graph: Summary,
    /// The results. Shares lie between 0 and 1, and what is undefined is null.
    pub metrics: Map<String, Value>,
    /// For an audit, the record of each attack, in the order of its verdicts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<Record>,
}

impl Record {
    /// The part of the identity that is known before the run starts.
    pub(crate) fn compute_planned_identity(&self) -> Value {
        build_identity(&self.version, &self.settings, &self.graph, &self.revisions)
    }

    /// What tells this run from another. Of the caller's own code only the results can.
    pub(crate) fn compute_identity(&self) -> Value {
        let known = self.compute_planned_identity();
        if self.settings.runs_external_code() { json!([known, self.metrics]) } else { known }
    }

    /// The inputs that were in the caller's memory, each by the name of its Python keyword.
    pub fn list_memory_inputs(&self) -> Vec<&str> {
        let Settings { graph, model, fit, attack_name, defense_name, .. } = &self.settings;
        // A Rust caller need not name its graph, and functions are in memory in every record.
        let implied = [
            ("graph", graph.is_none() && self.graph.name != "generated"),
            ("model", model.is_some()),
            ("fit", fit.is_some()),
            ("attack", attack_name.is_some()),
            ("defense", defense_name.is_some()),
        ];
        let implied = implied.into_iter().filter(|input| input.1).map(|input| input.0);
        let inputs = self.in_memory.iter().map(String::as_str).chain(implied);
        Vec::from_iter(indexmap::IndexSet::<_>::from_iter(inputs))
    }

    /// Parses `metrics` as the results of the record's command.
    pub fn parse_metrics(&self) -> Result<Metrics> {
        let (command, metrics) = (self.settings.command, &self.metrics);
        let parsed = match command {
            Command::Train => Deserialize::deserialize(metrics).map(Metrics::Train),
            Command::Backdoor => Deserialize::deserialize(metrics).map(Metrics::Backdoor),
            Command::Inject => Deserialize::deserialize(metrics).map(Metrics::Inject),
            Command::Poison => Deserialize::deserialize(metrics).map(Metrics::Perturbation),
            Command::Evade if find_graph_evasion(&self.settings).is_some() => {
                Deserialize::deserialize(metrics).map(Metrics::Perturbation)
            }
            Command::Evade => Deserialize::deserialize(metrics).map(Metrics::Evade),
            Command::Scan => Deserialize::deserialize(metrics).map(Metrics::Scan),
            Command::Certify => Deserialize::deserialize(metrics).map(Metrics::Certify),
            Command::Audit => Deserialize::deserialize(metrics).map(Metrics::Audit),
        };
        parsed.map_err(|error| {
            Error::Invalid(format!("invalid metrics in a record of {command}: {error}"))
        })
    }

    /// A numeric result, if there is one of that name and it is defined.
    pub fn metric(&self, name: &str) -> Option<f64> {
        self.metrics.get(name)?.as_f64()
    }

    /// A result of any other type.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        T::deserialize(self.metrics.get(name)?).ok()
    }
}

/// Something that a run made, besides its record.
#[derive(Clone, Debug)]
pub enum Artifact {
    /// The clean graph, as used.
    Graph(Dataset),
    /// The graph with the injected nodes last.
    Poisoned(Dataset),
    /// The graph after an evasion, with any injected nodes last.
    Perturbed(Dataset),
    /// The split, and further arrays or single numbers by name.
    Split(Split, Vec<(&'static str, Vec<usize>)>, Vec<(&'static str, usize)>),
    /// The encoder; after an attack, the attacked one.
    Encoder(Encoder),
    /// The classifier of its output.
    Classifier(Linear),
    /// The `bounded-logits` classifier.
    CertifiedModel(Arc<CertifiedModel>),
    /// The trigger's feature row.
    Trigger(Matrix),
    /// The victims of an evasion, and the rows of each one's new nodes in turn.
    Triggers(Vec<usize>, Arc<Csr>),
    /// Those victims as rows of text, by the user's ids and labels.
    VictimTable(Vec<Vec<String>>),
    /// Classes of all nodes, or lists of nodes, by name.
    Predictions(Vec<(&'static str, Vec<usize>)>),
    /// The same as rows of text, by the user's ids and labels.
    PredictionTable(Vec<Vec<String>>),
    /// The graph after a defence has removed what it distrusts.
    Cleaned(Dataset),
    /// Any of these as the name and the content of its file.
    File(&'static str, Vec<u8>),
}

impl Artifact {
    /// What reproduces the predictions of `model`: those of its certificate, or else the head of the
    /// undefended `classifier`.
    pub(super) fn from_defended_model(
        dataset: &Dataset,
        model: &DefendedModel,
        classifier: &Classifier,
    ) -> Vec<Self> {
        match model.certificate.as_deref() {
            Some(certificate) => {
                Self::from_certificate(dataset, &model.predicted, certificate, Vec::new())
            }
            None => vec![Self::Classifier(classifier.head.clone())],
        }
    }

    /// The two forms of a certified defence's predictions, and its model if that applies to other
    /// graphs. Each of `sets` lists some nodes in rising order.
    pub(super) fn from_certificate(
        dataset: &Dataset,
        predicted: &[usize],
        certificate: &dyn Certificate,
        sets: Vec<(&'static str, Vec<usize>)>,
    ) -> Vec<Self> {
        let CertificateDetails { votes, radii, network, .. } = certificate.get_details();
        let table = tabulate_predictions(dataset, dataset.classes(), predicted, radii, &sets);
        let arrays = [("predicted", Some(predicted)), ("votes", votes), ("radius", radii)];
        let arrays = arrays.into_iter().filter_map(|(name, values)| Some((name, values?.to_vec())));
        let model = network.map(|network| CertifiedModel::new(network, dataset));
        [Self::Predictions(arrays.chain(sets).collect()), Self::PredictionTable(table)]
            .into_iter()
            .chain(model.map(|model| Self::CertifiedModel(model.into())))
            .collect()
    }
}

/// A header, and a row for each node of `dataset`: its id, the name of its `predicted` class, any
/// radius, and whether it is in each of `sets`, which are in rising order.
pub(crate) fn tabulate_predictions(
    dataset: &Dataset,
    class_names: &[String],
    predicted: &[usize],
    radii: Option<&[usize]>,
    sets: &[(&str, Vec<usize>)],
) -> Vec<Vec<String>> {
    let header = ["id", "predicted"].into_iter().chain(radii.map(|_| "radius"));
    let header = header.chain(sets.iter().map(|set| set.0)).map(str::to_owned).collect();
    let format_row = |(node, &class): (usize, &usize)| {
        [dataset.get_id(node).to_string(), class_names[class].clone()]
            .into_iter()
            .chain(radii.map(|radii| radii[node].to_string()))
            .chain(sets.iter().map(|set| set.1.binary_search(&node).is_ok().to_string()))
            .collect()
    };
    [header].into_iter().chain(predicted.iter().enumerate().map(format_row)).collect()
}

/// A finished run.
#[derive(Clone, Debug)]
pub struct Run {
    /// Its settings and results.
    pub record: Record,
    /// What else it made.
    pub artifacts: Vec<Artifact>,
    /// For an audit, each attack's run under its name.
    pub parts: Vec<(String, Run)>,
}

impl Run {
    /// Fills `in_memory` in each record. A grid does not, since it supplies files to its workers.
    pub(super) fn mark_memory_inputs(&mut self, supplied: &Supplied) {
        let names = supplied.list_named_inputs(&self.record.settings);
        self.record.in_memory = names.into_iter().map(str::to_owned).collect();
        for ((_, part), record) in self.parts.iter_mut().zip(&mut self.record.runs) {
            part.mark_memory_inputs(supplied);
            record.clone_from(&part.record);
        }
    }
}

fn to_json_object(metrics: impl Serialize) -> Result<Map<String, Value>> {
    let object = serde_json::to_value(metrics).and_then(serde_json::from_value);
    object.map_err(|error| Error::Invalid(format!("cannot serialise the metrics: {error}")))
}

/// What a plan hands back.
pub(super) struct PlanOutput {
    pub metrics: Metrics,
    pub artifacts: Vec<Artifact>,
    pub parts: Vec<(String, Run)>,
}

impl PlanOutput {
    pub fn new(metrics: Metrics, artifacts: Vec<Artifact>) -> Self {
        Self { metrics, artifacts, parts: Vec::new() }
    }

    pub fn into_run(self, settings: &Settings, graph: &Summary) -> Result<Run> {
        let record = Record {
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").to_owned(),
            revisions: get_revisions(settings, graph),
            settings: settings.clone(),
            in_memory: Vec::new(),
            graph: graph.clone(),
            metrics: to_json_object(self.metrics)?,
            runs: self.parts.iter().map(|(_, run)| run.record.clone()).collect(),
        };
        Ok(Run { record, artifacts: self.artifacts, parts: self.parts })
    }
}
