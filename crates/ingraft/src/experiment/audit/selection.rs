//! The attacks and defences that an audit runs.

use clap::ValueEnum;

use crate::attack::backdoor::Adversary;
use crate::experiment::registry::{AuditStage, EDGE_BUDGET, get_defense_spec};
use crate::experiment::{Attack, Command, Defense, Settings, Threat};

/// Whether `defense` applies to the attack in `settings`.
pub(super) fn is_defense_applicable(defense: Defense, settings: &Settings) -> bool {
    get_defense_spec(defense).threats.contains(&Threat::from_settings(settings))
}

/// The defences that the audits of `stage` try, each with the group of attacks that it applies to.
pub(super) fn list_defenses(stage: AuditStage) -> impl Iterator<Item = (Command, Defense)> {
    let commands = [(Command::Backdoor, Threat::Natural), (Command::Inject, Threat::Injection)];
    commands.into_iter().flat_map(move |(command, threat)| {
        let is_tried = move |defense: &&Defense| {
            get_defense_spec(**defense).get_evaluation(threat).audit_stage == Some(stage)
        };
        Defense::value_variants().iter().filter(is_tried).map(move |&defense| (command, defense))
    })
}

/// Our own attack for `adversary`. `greedy`'s poisoner is no test of poisoning, because its trigger
/// works on a clean encoder too.
fn select_strong_backdoor(adversary: Adversary) -> Attack {
    if adversary.poisons_graph() { Attack::Distributed } else { Attack::Greedy }
}

/// The settings of each attack under `threats`, and of any adaptive version for the given defence.
/// The model's size and training describe the encoder.
pub(super) fn list_attacks(given: &Settings, threats: &[Threat]) -> Vec<Settings> {
    // An audit's `injected_nodes` is the budget of its injections. A trigger is one node.
    let trigger_settings = Settings { injected_nodes: None, ..given.clone() };
    let evasion = Settings {
        command: Command::Evade,
        adversary: None,
        attack: Some(Attack::Targeted),
        // A defence must not change which model is audited.
        method: Some(given.method.unwrap_or_default()),
        ..trigger_settings.clone()
    };
    let has_own_model = get_defense_spec(given.defense.unwrap_or(Defense::None)).trainer.is_some();
    let perturbations = [Attack::Prbcd, Attack::Tdgia].map(|attack| Settings {
        attack: Some(attack),
        method: evasion.method.filter(|_| !has_own_model),
        edge_budget: Some(given.edge_budget.unwrap_or(EDGE_BUDGET)),
        injected_edges: None,
        ..evasion.clone()
    });
    let adversaries = [Adversary::Natural, Adversary::Crafting, Adversary::Poisoning];
    let backdoors = adversaries.into_iter().flat_map(|adversary| {
        [Attack::Gcba, select_strong_backdoor(adversary)].map(|attack| Settings {
            command: Command::Backdoor,
            adversary: Some(adversary),
            attack: Some(attack),
            ..trigger_settings.clone()
        })
    });
    let injections = [Attack::Nicki, Attack::Bilevel].map(|attack| Settings {
        command: Command::Inject,
        adversary: None,
        attack: Some(attack),
        width: None,
        epochs: None,
        learning_rate: None,
        ..given.clone()
    });
    let drop_inapplicable_defense = |settings: Settings| Settings {
        defense: settings.defense.filter(|&defense| is_defense_applicable(defense, &settings)),
        ..settings
    };
    let attacks = [evasion].into_iter().chain(backdoors).chain(injections).chain(perturbations);
    let mut attacks = Vec::from_iter(attacks.map(drop_inapplicable_defense));
    attacks.retain(|settings| threats.contains(&Threat::from_settings(settings)));
    for adaptive in Vec::from_iter(attacks.iter().filter_map(get_adaptive_attack)) {
        if !attacks.contains(&adaptive) {
            attacks.push(adaptive);
        }
    }
    attacks
}

/// The attack that is designed against the defence in `settings`, if that is another one.
pub(super) fn get_adaptive_attack(settings: &Settings) -> Option<Settings> {
    let evaluation =
        get_defense_spec(settings.defense?).get_evaluation(Threat::from_settings(settings));
    let adaptive = evaluation.adaptive_attack?;
    let (attack, evade) = (adaptive.attack, adaptive.evades.then_some(true).or(settings.evade));
    // An evasion adapts by itself, but its rows are smaller than those of the natural backdoor.
    let (command, adversary) = match settings.command == Command::Evade {
        true => (Command::Backdoor, Some(Adversary::Natural)),
        false => (settings.command, settings.adversary),
    };
    let attack = match adversary {
        Some(adversary) if attack == Attack::Greedy => select_strong_backdoor(adversary),
        Some(_) | None => attack,
    };
    Some(Settings { command, adversary, attack: Some(attack), evade, ..settings.clone() })
        .filter(|adaptive| adaptive != settings)
}
