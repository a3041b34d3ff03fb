//! The revision of each method, which is part of a grid cell's hash.
//!
//! Raise a method's number whenever its results change for the same settings, data and seed, so
//! that no grid reuses a stale cell. A method that is not listed is at revision 1, which adds
//! nothing to a hash.

use std::collections::BTreeMap;

use super::{Attack, Command, Defense, Protocol, Settings};
use crate::attack::backdoor::Adversary;
use crate::evaluate::stealth::MAX_SEARCH_COUNT;
use crate::graph::{FeatureKind, Summary};

/// Revision numbers by method name.
pub type Revisions = BTreeMap<String, u32>;

/// A method is a command, an attack, a defence or a training method under its name in the settings,
/// or a shared part that [`list_methods`] names.
const REVISIONS: &[(&str, u32)] = &[
    ("audit", 8),
    ("baseline-rows", 2),
    ("bilevel-search", 2),
    ("bounded-vote", 2),
    ("continuous-feature-budget", 2),
    ("defended-training", 2),
    ("distributed", 3),
    ("linear-surrogate", 2),
    ("nicki-features", 3),
    ("poisoning-harm", 2),
    ("sampled-stealth", 2),
    ("scan", 2),
    ("trigger-node-scan", 4),
    ("ugba", 3),
];

/// The methods that a run with these settings may use.
fn list_methods(used: &Settings, graph: &Summary) -> Vec<String> {
    let command = used.command;
    // An audit runs every method, so each of their revisions is one of the audit too.
    if command == Command::Audit {
        return REVISIONS.iter().map(|&(name, _)| name.to_owned()).collect();
    }
    // Revision 2 of `scan` changed only imported and very narrow encoders.
    let scans_weights =
        used.adversary == Some(Adversary::Crafting) && used.width.is_none_or(|width| width <= 16);
    let has_row_limits =
        used.protocol == Some(Protocol::Strict) && graph.feature_kind == FeatureKind::Continuous;
    let is_defended = command == Command::Train && used.defense.is_some_and(Defense::is_enabled);
    let uses_attack = |attacks: &[Attack]| used.attack.is_some_and(|used| attacks.contains(&used));
    let has_features = graph.feature_kind != FeatureKind::None;
    let poisons_graph = used.adversary == Some(Adversary::Poisoning);
    let scans_poisoned_graph = poisons_graph || command == Command::Inject;
    let revised_parts = [
        ("baseline-rows", has_features && uses_attack(&[Attack::Random, Attack::Preferential])),
        (
            "bilevel-search",
            uses_attack(&[Attack::Bilevel])
                && (graph.feature_kind == FeatureKind::Continuous || used.evade == Some(true)),
        ),
        ("linear-surrogate", graph.features == 16 && uses_attack(&[Attack::Afgsm, Attack::Gani])),
        ("nicki-features", has_features && uses_attack(&[Attack::Nicki, Attack::NickiHide])),
        ("poisoning-harm", poisons_graph),
        (
            "sampled-stealth",
            command == Command::Inject && used.injected_nodes > Some(MAX_SEARCH_COUNT),
        ),
        ("trigger-node-scan", command == Command::Scan || (has_features && scans_poisoned_graph)),
    ];
    let parts = revised_parts.into_iter().filter(|part| part.1).map(|part| part.0.to_owned());
    let methods = [
        Some(command.to_string()),
        used.attack.map(|attack| attack.to_string()),
        used.defense.map(|defense| defense.to_string()),
        used.method.map(|method| method.to_string()),
        used.transfer_to.map(|method| method.to_string()),
        (command == Command::Certify && used.defense != Some(Defense::BoundedLogits))
            .then(|| Defense::BoundedVote.to_string()),
        scans_weights.then(|| Command::Scan.to_string()),
        has_row_limits.then(|| "continuous-feature-budget".to_owned()),
        is_defended.then(|| "defended-training".to_owned()),
    ];
    methods.into_iter().flatten().chain(parts).collect()
}

/// The revisions past the first among the methods of a run that has `used` these settings.
pub(super) fn get_revisions(used: &Settings, graph: &Summary) -> Revisions {
    let methods = list_methods(used, graph);
    let revisions = REVISIONS.iter().map(|&(name, revision)| (name.to_owned(), revision));
    revisions.filter(|(name, _)| methods.contains(name)).collect()
}
