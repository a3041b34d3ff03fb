//! An audit's candidate fixes as tables, and the code that applies the recommended ones.

use super::class_tables::MAX_LISTED_CLASSES;
use super::{Table, format_percent, parse_audit};
use crate::evaluate::classes::ByClass;
use crate::experiment::metrics::ModelFigures;
use crate::experiment::{Defense, Finding, Fix};
use crate::output::CERTIFIED_MODEL;
use crate::{Command, Record};

/// One column of a comparison.
struct Column<'a> {
    title: String,
    balanced_accuracy: f64,
    recall: &'a ByClass,
    /// The rows below the recalls.
    cells: [String; 5],
}

impl<'a> Column<'a> {
    fn from_fix(fix: &'a Fix) -> Self {
        let format_fraction =
            |fraction: Option<f64>| fraction.map_or_default(|x| format_percent(Some(x)));
        let deployment = match fix.defense.is_enabled() {
            false => "",
            true if fix.recommended => "recommended",
            true if fix.deployable => "possible",
            true => "no export",
        };
        Self {
            title: if fix.defense.is_enabled() {
                fix.defense.to_string()
            } else {
                "undefended".to_owned()
            },
            balanced_accuracy: fix.balanced_accuracy,
            recall: &fix.recall,
            cells: [
                format_fraction(fix.targeted_fr),
                format_percent(Some(fix.worst_harm)),
                format_fraction(fix.certified_accuracy),
                fix.verdict.to_string(),
                deployment.to_owned(),
            ],
        }
    }

    /// No trigger can move a model that ignores the edges.
    fn from_features_only(ModelFigures { accuracy, classes }: &'a ModelFigures) -> Self {
        let [zero, accuracy] = [0.0, *accuracy].map(|fraction| format_percent(Some(fraction)));
        Self {
            title: "features only".to_owned(),
            balanced_accuracy: classes.balanced_accuracy,
            recall: &classes.recall,
            cells: [zero.clone(), zero, accuracy, String::new(), String::new()],
        }
    }
}

fn tabulate_columns(title: &str, harm_label: &str, columns: &[Column]) -> Table {
    let build_row = |label: &str, format_cell: &dyn Fn(&Column) -> String| {
        Vec::from_iter([label.to_owned()].into_iter().chain(columns.iter().map(format_cell)))
    };
    let recalls = columns[0].recall.keys().take(MAX_LISTED_CLASSES).map(|class| {
        let format_recall =
            |column: &Column| format_percent(column.recall.get(class).copied().flatten());
        build_row(&format!("  recall of {class}"), &format_recall)
    });
    let labels =
        ["Flipped by targeted", harm_label, "Right and certified", "Verdict", "Deployment"];
    let others = labels.iter().enumerate();
    let others =
        others.map(|(index, label)| build_row(label, &|column| column.cells[index].clone()));
    let rows =
        [build_row("Balanced accuracy", &|column| format_percent(Some(column.balanced_accuracy)))]
            .into_iter()
            .chain(recalls)
            .chain(others.filter(|row| row[1..].iter().any(|cell| !cell.is_empty())));
    Table { header: build_row(title, &|column| column.title.clone()), rows: rows.collect() }
}

/// For each kind of attack, a column for the undefended model and for each fix.
pub(super) fn tabulate_fixes(record: &Record) -> Vec<Table> {
    let Some(audit) = parse_audit(record) else { return Vec::new() };
    let tabulate_group = |fixes: &[Fix]| {
        let mut columns = Vec::from_iter(fixes.iter().map(Column::from_fix));
        if fixes[0].against == Command::Inject {
            return tabulate_columns("Fixes for injections", "Worst drop in accuracy", &columns);
        }
        columns.extend(
            audit.clean.iter().map(|clean| Column::from_features_only(&clean.features_only)),
        );
        tabulate_columns("Fixes for triggers", "Worst flip rate", &columns)
    };
    audit
        .fixes
        .chunk_by(|first, second| first.against == second.against)
        .map(tabulate_group)
        .collect()
}

/// The Python lines that apply `fix`, and the command that does. They hold none of the user's text.
fn write_fix_code(fix: &Fix, audit: &Record) -> Option<(Vec<String>, String)> {
    let index = audit
        .get::<Vec<Finding>>("verdicts")?
        .iter()
        .position(|finding| finding.name == fix.run)?;
    let used = &audit.runs.get(index)?.settings;
    Some(match fix.defense {
        Defense::BoundedLogits => {
            // A run's name is made of the names of attacks and defences.
            let path = format!("AUDIT_DIRECTORY/{}/{CERTIFIED_MODEL}", fix.run);
            let source = match audit.settings.runs_external_code() {
                true => "result".to_owned(),
                false => format!("ingraft.CertifiedModel.read({path:?})"),
            };
            let lines = vec![
                format!("module = {source}.to_torch()"),
                "torch.save(module, \"certified.pt\")  # loads where ingraft is not installed".to_owned(),
                "logits = module(data.x, data.edge_index)  # on any later graph".to_owned(),
            ];
            (lines, format!("ingraft predict NEW_GRAPH --classifier {path} --out predictions.csv"))
        }
        Defense::Jaccard => {
            let threshold = used.jaccard_threshold?;
            (
                vec![format!("data = ingraft.jaccard(data, threshold={threshold:?})  # before training, and before each prediction")],
                format!("ingraft data clean GRAPH --defense jaccard --jaccard-threshold {threshold} --out cleaned.npz"),
            )
        }
        Defense::LabelCheck => (
            vec!["data = ingraft.label_check(data)  # before training; it trusts the validation mask".to_owned()],
            "ingraft data clean GRAPH --defense label-check --out cleaned.npz  # needs masks, or --split".to_owned(),
        ),
        Defense::None
        | Defense::Subsample
        | Defense::Gnnguard
        | Defense::BoundedVote
        | Defense::GnnguardPaper
        | Defense::SoftMedianGdc
        | Defense::AdversarialTraining
        | Defense::Rigbd
        | Defense::Custom => return None,
    })
}

/// The lines of code that apply the fixes which an audit recommends.
pub fn list_fix_code(record: &Record) -> Vec<String> {
    let fixes = parse_audit(record).map_or_default(|audit| audit.fixes);
    let mut lines = Vec::new();
    for fix in fixes.iter().filter(|fix| fix.recommended) {
        let Some((python, shell)) = write_fix_code(fix, record) else { continue };
        lines.extend((!lines.is_empty()).then(String::new));
        lines.push(format!("# To apply {} in Python:", fix.defense));
        lines.extend(python);
        lines.push(format!("# Or in a shell: {shell}"));
    }
    lines
}
