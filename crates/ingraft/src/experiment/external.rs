//! What settings name and no file holds.

use std::collections::HashMap;
use std::sync::Arc;

use ingraft_tensor::Matrix;

use crate::attack::AttackMethod;
use crate::defense::{DefenseFn, DefenseMethod};
use crate::graph::Dataset;
use crate::model::{BindFn, FitFn, ModelFn, QueryFn, StateDict};
use crate::threat::{Backdoor, GraphEvasion, Poisoning};
use crate::{Error, Result, Settings};

/// Values and functions in memory, each under the name by which a setting refers to it. A name that
/// is here is not looked for on disk.
///
/// ```
/// use std::sync::Arc;
///
/// use ingraft::experiment::{Attack, Defense, Supplied};
/// use ingraft::graph::{Graph, Recipe};
/// use ingraft::{Command, Experiment, Progress, Settings};
///
/// // A defence that drops every edge.
/// let mut supplied = Supplied::default();
/// supplied.defenses.insert("alone".into(), Arc::new(|graph, _known| {
///     Ok((Graph::new(graph.nodes(), &[], Some(graph.features().clone()))?, Vec::new()))
/// }));
/// let settings = Settings {
///     command: Command::Inject,
///     attack: Some(Attack::Random),
///     defense: Some(Defense::Custom),
///     defense_name: Some("alone".into()),
///     ..Settings::default()
/// };
/// let experiment = Experiment::with(&settings, Recipe::default().generate()?, supplied)?;
/// let record = experiment.run(&Progress::default())?.record;
/// assert!(record.metric("accuracy_clean") < record.metric("accuracy_without_defense"));
/// # Ok::<(), ingraft::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct Supplied {
    /// For `graph`, in a grid.
    pub graphs: HashMap<String, Dataset>,
    /// For `encoder`, each with the hash that the record is to show.
    pub encoders: HashMap<String, (StateDict, String)>,
    /// For `reference`.
    pub references: HashMap<String, Matrix>,
    /// For `split`: the training, validation and test nodes.
    pub splits: HashMap<String, [Vec<usize>; 3]>,
    /// For `model`: functions of a graph.
    pub models: HashMap<String, Arc<ModelFn>>,
    /// For `model`: those with gradients, or with arcs of their own.
    pub query_models: HashMap<String, Arc<BindFn<QueryFn>>>,
    /// For `fit`.
    pub trainers: HashMap<String, Arc<BindFn<FitFn>>>,
    /// For `attack_name`, in `inject`.
    pub injections: HashMap<String, Arc<dyn AttackMethod<Poisoning>>>,
    /// For `attack_name`, in `backdoor`.
    pub backdoors: HashMap<String, Arc<dyn AttackMethod<Backdoor>>>,
    /// For `attack_name`, in `evade`.
    pub perturbations: HashMap<String, Arc<dyn AttackMethod<GraphEvasion>>>,
    /// For `defense_name`: functions that clean a graph.
    pub defenses: HashMap<String, Arc<DefenseFn>>,
    /// For `defense_name`: defences that act at any stage.
    pub defense_methods: HashMap<String, Arc<dyn DefenseMethod>>,
}

impl Supplied {
    /// The inputs of a run with these `settings` that are here, each by the name of its Python keyword.
    pub(super) fn list_named_inputs(&self, settings: &Settings) -> Vec<&'static str> {
        fn contains_name<T>(values: &HashMap<String, T>, name: &Option<String>) -> bool {
            name.as_ref().is_some_and(|name| values.contains_key(name))
        }
        let Settings { model, attack_name, defense_name, .. } = settings;
        let inputs = [
            ("graph", contains_name(&self.graphs, &settings.graph)),
            ("encoder", contains_name(&self.encoders, &settings.encoder)),
            ("reference", contains_name(&self.references, &settings.reference)),
            ("split", contains_name(&self.splits, &settings.split)),
            (
                "model",
                contains_name(&self.models, model) || contains_name(&self.query_models, model),
            ),
            ("fit", contains_name(&self.trainers, &settings.fit)),
            (
                "attack",
                contains_name(&self.injections, attack_name)
                    || contains_name(&self.backdoors, attack_name)
                    || contains_name(&self.perturbations, attack_name),
            ),
            (
                "defense",
                contains_name(&self.defenses, defense_name)
                    || contains_name(&self.defense_methods, defense_name),
            ),
        ];
        inputs.into_iter().filter(|input| input.1).map(|input| input.0).collect()
    }
}

/// The entry of `values` that a `setting` names.
pub(super) fn find_supplied<T: Clone>(
    values: &HashMap<String, T>,
    setting: &str,
    name: &Option<String>,
) -> Result<T> {
    let name = name.as_deref().unwrap_or_default();
    values.get(name).cloned().ok_or_else(|| {
        Error::Invalid(format!(
            "the {setting} {name:?} is your own function, which only Python or Rust can supply"
        ))
    })
}
