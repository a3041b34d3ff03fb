//! The differences between two audits.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::overview::{Card, Overview, is_defense_trial, list_class_audits};
use super::table::format_harm;
use super::{Table, format_percent, get_gate, parse_audit};
use crate::cli_enum::cli_enum;
use crate::experiment::metrics::{AuditMetrics, CleanMetrics};
use crate::experiment::{Defense, Finding, Gate, Verdict};
use crate::{Error, Record, Result};

cli_enum! {
    /// How a verdict differs between two audits, in the order in which they are listed.
    #[derive(PartialOrd, Ord)]
    pub enum Change {
        /// The new verdict is the more severe.
        Worse,
        /// Only the old audit ran the attack.
        Removed,
        /// It was `broken` and is `inconclusive`, which shows no repair.
        Unproven,
        /// The new verdict is less severe, and is `survived` or `certified`.
        Better,
        /// Only the new audit ran the attack.
        Added,
        /// The verdict is the same.
        Unchanged,
    }
}

/// One attack in both audits.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct VerdictChange {
    /// The run's name, without the defence that the audited model has.
    pub name: String,
    /// How its verdict differs.
    pub change: Change,
    /// Whether it is of a defence that an audit tried, and not of the audited model.
    pub defense_trial: bool,
    /// Its verdict in the old audit.
    pub old: Option<Finding>,
    /// Its verdict in the new audit.
    pub new: Option<Finding>,
}

/// Two audits side by side. Each pair is the old value and then the new one.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct AuditComparison {
    /// The graphs' names.
    pub graphs: [String; 2],
    /// The outcomes of the thresholds.
    pub gates: [Option<Gate>; 2],
    /// Each attack on either audited model, and then the defence trials that both audits have.
    pub verdicts: Vec<VerdictChange>,
    /// The audited models with no attack.
    pub clean: [Option<CleanMetrics>; 2],
    /// Each setting, hash, version or revision that differs, as a pair.
    pub inputs: Map<String, Value>,
}

fn classify_change(old: Option<Verdict>, new: Option<Verdict>) -> Change {
    match (old, new) {
        (None, _) => Change::Added,
        (_, None) => Change::Removed,
        _ if old == new => Change::Unchanged,
        (Some(old), Some(new)) if new.get_severity() > old.get_severity() => Change::Worse,
        (_, Some(Verdict::Inconclusive)) => Change::Unproven,
        (Some(_), Some(_)) => Change::Better,
    }
}

/// The findings by name, so that those of a model match those of the same model with a defence.
fn index_findings(record: &Record, audit: &AuditMetrics) -> IndexMap<String, (Finding, bool)> {
    let suffix = record.settings.defense.map_or_default(|defense| format!("-vs-{defense}"));
    let index_finding = |finding: &Finding| {
        let name = finding.name.strip_suffix(&suffix).unwrap_or(&finding.name);
        (name.to_owned(), (finding.clone(), is_defense_trial(record, finding)))
    };
    audit.verdicts.iter().map(index_finding).collect()
}

fn list_inputs(record: &Record) -> Map<String, Value> {
    let mut inputs = json!(record.settings);
    inputs["graph_sha256"] = json!(record.graph.sha256);
    inputs["version"] = json!(record.version);
    for (method, revision) in &record.revisions {
        inputs[format!("revision of {method}")] = json!(revision);
    }
    // The default target class depends on the graph, and only an attack's settings have it.
    let first_run = record.runs.first().filter(|_| record.settings.all_classes != Some(true));
    inputs["target_class"] = json!(first_run.and_then(|run| run.settings.target_class.as_ref()));
    // A record has these two defaults only if its run read them.
    inputs["retrain"] = json!(record.settings.retrain.unwrap_or(false));
    inputs["defense"] = json!(record.settings.defense.unwrap_or(Defense::None));
    serde_json::from_value(inputs).unwrap_or_default()
}

fn format_verdict(finding: &Option<Finding>) -> String {
    finding.as_ref().map_or("not run".to_owned(), |finding| finding.verdict.to_string())
}

impl VerdictChange {
    /// The two verdicts with their harms, and any change of the limit or the model that they are about.
    pub(super) fn describe_verdicts(&self) -> String {
        let [old, new] = [&self.old, &self.new].map(|finding| {
            let harm = finding.as_ref().map(|row| format!(" ({})", format_percent(Some(row.harm))));
            format_verdict(finding) + &harm.unwrap_or_default()
        });
        let [old_terms, new_terms] = [&self.old, &self.new].map(|finding| {
            let row = finding.as_ref()?.evidence.as_ref()?;
            Some([("limit", format_percent(Some(row.threshold))), ("model", row.model.clone())])
        });
        let terms = old_terms.into_iter().flatten().zip(new_terms.into_iter().flatten());
        let changed = terms
            .filter(|(old, new)| old != new)
            .map(|(old, new)| format!("; {} {} → {}", old.0, old.1, new.1));
        format!("{old} → {new}{}", String::from_iter(changed))
    }

    /// Whether the audited model's verdict is worse, or is broken where there was none.
    pub(super) fn is_regression(&self) -> bool {
        let is_broken = self.new.as_ref().is_some_and(|row| row.verdict == Verdict::Broken);
        !self.defense_trial
            && (self.change == Change::Worse || self.change == Change::Added && is_broken)
    }
}

impl AuditComparison {
    /// Compares the records of two audits.
    pub fn new(old: &Record, new: &Record) -> Result<Self> {
        let parse_record = |record: &Record, name: &str| {
            parse_audit(record).ok_or_else(|| {
                let command = record.settings.command;
                Error::Invalid(format!("the {name} record is not a valid audit's (its command is {command}); only audits can be compared"))
            })
        };
        let audits = [parse_record(old, "old")?, parse_record(new, "new")?];
        let (before, after) = (index_findings(old, &audits[0]), index_findings(new, &audits[1]));
        let compare_findings = |name: &String| {
            let rows = [before.get(name), after.get(name)];
            let [old, new] = rows.map(|row| Some(row?.0.clone()));
            let [old_verdict, new_verdict] = rows.map(|row| Some(row?.0.verdict));
            let change = classify_change(old_verdict, new_verdict);
            let defense_trial = rows.into_iter().flatten().all(|row| row.1);
            VerdictChange { name: name.clone(), change, defense_trial, old, new }
        };
        let names = IndexSet::<_>::from_iter(before.keys().chain(after.keys()));
        let mut verdicts = Vec::from_iter(names.into_iter().map(compare_findings));
        verdicts.retain(|row| !row.defense_trial || row.old.is_some() && row.new.is_some());
        verdicts.sort_by_key(|row| (row.defense_trial, row.change));

        let inputs = [old, new].map(list_inputs);
        let compare_input = |key: &String| {
            let [old, new] = inputs.each_ref().map(|side| side.get(key).unwrap_or(&Value::Null));
            (old != new).then(|| (key.clone(), json!([old, new])))
        };
        Ok(Self {
            graphs: [old, new].map(|record| record.graph.name.clone()),
            gates: audits.each_ref().map(get_gate),
            verdicts,
            clean: [old, new].map(|record| parse_audit(list_class_audits(record).first()?)?.clean),
            inputs: inputs.iter().flat_map(Map::keys).filter_map(compare_input).collect(),
        })
    }

    pub(super) fn format_title(&self) -> String {
        let [old, new] = &self.graphs;
        format!("ingraft comparison: {old}")
            + &if old == new { String::new() } else { format!(" and {new}") }
    }

    fn list_subject_rows(&self) -> impl Iterator<Item = &VerdictChange> + Clone {
        self.verdicts.iter().filter(|row| !row.defense_trial)
    }

    /// The number of the audited model's verdicts that changed, and the gate, as two sentences.
    pub fn summarize_changes(&self) -> [String; 2] {
        let rows = self.list_subject_rows();
        let changed = Vec::from_iter(rows.clone().filter(|row| row.change != Change::Unchanged));
        let groups = changed.chunk_by(|first, second| first.change == second.change);
        let counts =
            Vec::from_iter(groups.map(|rows| format!("{} {}", rows.len(), rows[0].change)));
        let headline = match changed.len() {
            0 => "No verdict on the model changed.".to_owned(),
            count => format!(
                "{count} of {} verdicts changed: {}.",
                rows.clone().count(),
                counts.join(", ")
            ),
        };
        let broken =
            rows.filter(|row| row.new.as_ref().is_some_and(|row| row.verdict == Verdict::Broken));
        let [old, new] =
            self.gates.map(|gate| gate.map_or("not set".to_owned(), |gate| gate.to_string()));
        [headline, format!("Gate: {old} → {new}. Attacks that work now: {}.", broken.count())]
    }

    pub(super) fn tabulate_verdicts(&self) -> Table {
        let format_evidence = |finding: &Option<Finding>| {
            finding.as_ref().map_or_default(|row| {
                format_harm(row.harm, row.evidence.as_ref().map(|evidence| evidence.interval))
            })
        };
        let rows = self.verdicts.iter().map(|VerdictChange { name, change, old, new, .. }| {
            let verdicts = [old, new].map(format_verdict);
            [[name.clone(), change.to_string()], verdicts, [old, new].map(format_evidence)].concat()
        });
        let header =
            ["Attack", "Change", "Old verdict", "New verdict", "Old harm (95%)", "New harm (95%)"];
        Table::new(&header, rows)
    }

    fn tabulate_clean_models(&self) -> Option<Table> {
        let [Some(old), Some(new)] = &self.clean else { return None };
        let sides = [&old.figures.classes, &new.figures.classes];
        let build_row = |label: String, [old, new]: [Option<f64>; 2]| {
            vec![label, format_percent(old), format_percent(new)]
        };
        let classes = IndexSet::<_>::from_iter(sides.iter().flat_map(|side| side.recall.keys()));
        let recalls = classes.into_iter().map(|class| {
            build_row(format!("  recall of {class}"), sides.map(|side| *side.recall.get(class)?))
        });
        let accuracy = build_row(
            "Balanced accuracy".to_owned(),
            sides.map(|side| Some(side.balanced_accuracy)),
        );
        Some(Table::new(&["Clean model", "Old", "New"], [accuracy].into_iter().chain(recalls)))
    }

    pub(super) fn tabulate_inputs(&self) -> Option<Table> {
        let format_value = |value: &Value| match value.as_str() {
            Some(text) => text.to_owned(),
            None if value.is_null() => "default".to_owned(),
            None => value.to_string(),
        };
        let rows = self.inputs.iter().map(|(key, pair)| {
            let length = if key.ends_with("_sha256") { 12 } else { usize::MAX };
            let [old, new] =
                [0, 1].map(|side| format_value(&pair[side]).chars().take(length).collect());
            vec![key.clone(), old, new]
        });
        (!self.inputs.is_empty()).then(|| Table::new(&["Input that differs", "Old", "New"], rows))
    }

    /// The verdicts, the clean models, and the inputs that differ.
    pub fn list_tables(&self) -> Vec<Table> {
        let tables =
            [Some(self.tabulate_verdicts()), self.tabulate_clean_models(), self.tabulate_inputs()];
        tables.into_iter().flatten().collect()
    }

    pub(super) fn build_overview(&self) -> Overview {
        let changed = self.list_subject_rows().filter(|row| row.change != Change::Unchanged);
        let paragraphs =
            Vec::from_iter(changed.map(|row| format!("{}: {}", row.name, row.describe_verdicts())));
        let changes = (!paragraphs.is_empty()).then(|| Card {
            title: "Changed verdicts".to_owned(),
            paragraphs,
            ..Card::default()
        });
        let clean = self.tabulate_clean_models().map(|table| Card {
            title: "The clean model".to_owned(),
            tables: vec![table],
            ..Card::default()
        });
        let is_lost = |row: &VerdictChange| row.change == Change::Removed;
        let status = match self.gates[1] {
            _ if self.verdicts.iter().any(VerdictChange::is_regression) => Verdict::Broken,
            Some(Gate::Failed) => Verdict::Broken,
            Some(Gate::Passed) if !self.list_subject_rows().any(is_lost) => Verdict::Survived,
            Some(Gate::Passed | Gate::Inconclusive) | None => Verdict::Inconclusive,
        };
        let [headline, detail] = self.summarize_changes();
        Overview { status, headline, detail, cards: changes.into_iter().chain(clean).collect() }
    }
}
