//! The runs that an audit may make, and which of them each defence meets.

use crate::attack::backdoor::Adversary;
use crate::experiment::resolver::Resolver;
use crate::experiment::{Attack, Command, Job, Settings, Threat};
use crate::{Error, Result};

/// An attack under a name, or why it cannot apply.
pub(super) struct AuditCase {
    pub name: String,
    /// Absent from the entry of a defence for which no attack could run.
    pub threat: Option<Threat>,
    pub job: Result<Job, String>,
    /// If `job` is a brief run, the settings of the full one.
    pub full_settings: Option<Settings>,
}

/// A defence against one kind of attack.
pub(super) struct DefenseEvaluation {
    pub name: String,
    /// For each attack that it applies to: its name, the attack against the defence, and any
    /// adaptive version.
    pub cases_by_attack: Vec<(String, Vec<AuditCase>)>,
}

/// The epochs of an audit's first run of the attack in `settings`, if they are fewer than its
/// default and the user gave none. It is repeated in full unless it breaks the model.
fn get_brief_epochs(settings: &Settings) -> Option<usize> {
    match (settings.attack?, settings.adversary, settings.attack_epochs) {
        (Attack::Prbcd, _, None) => Some(30),
        // The mask never converges. From epoch 75 on, a constant fraction of it is replaced.
        (Attack::Gcba, Some(Adversary::Poisoning), None) => Some(100),
        _ => None,
    }
}

impl AuditCase {
    pub fn new(resolver: &mut Resolver, settings: &Settings) -> Result<Self> {
        let name_parts = [
            Some(
                settings
                    .adversary
                    .map_or(settings.command.to_string(), |adversary| adversary.to_string()),
            ),
            settings.attack.map(|attack| attack.to_string()),
            (settings.evade != resolver.given.evade).then(|| "evading".to_owned()),
            settings
                .defense
                .filter(|defense| defense.is_enabled())
                .map(|defense| format!("vs-{defense}")),
        ];
        let brief_epochs = get_brief_epochs(settings);
        let first_run =
            Settings { attack_epochs: brief_epochs.or(settings.attack_epochs), ..settings.clone() };
        let job = Error::catch_not_applicable(Job::new(&first_run, &resolver.dataset_context))?;
        job.iter().for_each(|job| resolver.merge_used_settings(&job.settings));
        Ok(Self {
            name: Vec::from_iter(name_parts.into_iter().flatten()).join("-"),
            threat: Some(Threat::from_settings(settings)),
            job,
            full_settings: brief_epochs.map(|_| settings.clone()),
        })
    }

    pub fn count_fits(&self) -> [usize; 2] {
        let Ok(job) = &self.job else { return [0, 0] };
        let [poisoned_count, clean_count] = job.plan.count_fits();
        // A brief run may be repeated in full. No attack that calls `fit` can be `survived`, so
        // none is repeated with other seeds.
        [poisoned_count * (1 + usize::from(self.full_settings.is_some())), clean_count]
    }

    /// Whether it is `targeted`, which adapts to any defence.
    pub fn is_evasion(&self) -> bool {
        self.job.as_ref().is_ok_and(|job| job.settings.command == Command::Evade)
    }
}

impl DefenseEvaluation {
    /// The cases to run: `targeted` through the defence, and those of the attack that `rank_attack`
    /// puts highest. It takes an attack's name and cases, and returns `None` if the attack did not run.
    pub fn select_cases(
        &self,
        rank_attack: impl Fn(&str, &[AuditCase]) -> Option<f64>,
    ) -> Vec<&AuditCase> {
        let ranked = self
            .cases_by_attack
            .iter()
            .filter_map(|(attack, cases)| Some((rank_attack(attack, cases)?, attack, cases)));
        let ranked = Vec::from_iter(ranked);
        // Of equally harmful attacks, the first has the weakest threat model.
        let worst = ranked.iter().reduce(|worst, next| if next.0 > worst.0 { next } else { worst });
        let mut selected = Vec::new();
        for &(_, attack, cases) in &ranked {
            let is_worst = worst.is_some_and(|worst| worst.1 == attack);
            selected.extend(cases.iter().filter(|case| is_worst || case.is_evasion()));
        }
        selected
    }

    /// Whether `case` is selected whichever attack is the worst.
    pub fn is_always_selected(&self, case: &AuditCase) -> bool {
        let is_selected_for = |worst: &str| {
            let selected = self.select_cases(|attack, _| Some(f64::from(attack == worst)));
            selected.iter().any(|selected| selected.name == case.name)
        };
        !self.cases_by_attack.is_empty()
            && self.cases_by_attack.iter().all(|(attack, _)| is_selected_for(attack))
    }
}
