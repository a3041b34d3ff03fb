//! Tables of per-class figures.

use serde::Deserialize;

use super::{Table, format_percent, parse_audit};
use crate::Record;
use crate::evaluate::classes::{ByClass, ClassMetrics};
use crate::experiment::metrics::{CleanMetrics, ModelFigures};

/// The most classes that a table lists. Those of the lowest recall are kept.
pub(super) const MAX_LISTED_CLASSES: usize = 50;

/// A row for each class: its test nodes, recall and precision, and then the `others`.
fn build_class_table(classes: &ClassMetrics, others: &[(&str, Option<ByClass>)]) -> Table {
    let columns = [("Recall", &classes.recall), ("Precision", &classes.precision)].into_iter();
    let others = others.iter().filter_map(|(title, values)| Some((*title, values.as_ref()?)));
    let (titles, columns): (Vec<_>, Vec<_>) = columns.chain(others).unzip();
    let get_figure = |column: &ByClass, name: &str| column.get(name).copied().flatten();
    let mut listed = Vec::from_iter(&classes.support);
    if listed.len() > MAX_LISTED_CLASSES {
        let get_recall = |name| get_figure(&classes.recall, name).unwrap_or(1.0);
        listed.sort_by(|a, b| get_recall(a.0).total_cmp(&get_recall(b.0)));
        listed.truncate(MAX_LISTED_CLASSES);
    }
    let rows = listed.into_iter().map(|(name, count)| {
        let figures = columns.iter().map(|column| format_percent(get_figure(column, name)));
        [name.clone(), count.to_string()].into_iter().chain(figures).collect()
    });
    Table::new(&[vec!["Class", "Test nodes"], titles].concat(), rows)
}

/// The per-class figures of a run that classifies.
pub(super) fn tabulate_classes(record: &Record) -> Option<Table> {
    // The recall of an evasion is already that with no attack.
    let flip_rates = record.get("fr_by_class");
    let clean = record.get::<ClassMetrics>("clean").filter(|_| flip_rates.is_none());
    let others = [
        ("Recall with no attack", clean.map(|clean| clean.recall)),
        ("Flipped", flip_rates),
        ("Recall undefended", record.get("recall_without_defense")),
        ("Certified recall", record.get("certified_recall")),
    ];
    Some(build_class_table(&ClassMetrics::deserialize(&record.metrics).ok()?, &others))
}

/// An audit's clean model beside its baselines, and then by class.
pub(super) fn tabulate_clean_model(record: &Record) -> Option<[Table; 2]> {
    let CleanMetrics { model, figures, majority_accuracy, features_only } =
        parse_audit(record)?.clean?;
    let format_auroc = |auroc: Option<f64>| auroc.map_or_default(|area| format!("{area:.3}"));
    let format_row = |name: &str, accuracy, balanced, auroc| {
        vec![
            name.to_owned(),
            format_percent(Some(accuracy)),
            format_percent(Some(balanced)),
            format_auroc(auroc),
        ]
    };
    let format_model = |name, ModelFigures { accuracy, classes }: &ModelFigures| {
        format_row(name, *accuracy, classes.balanced_accuracy, classes.auroc)
    };
    let rows = [
        format_model(&model, &figures),
        format_model("features only", &features_only),
        format_row("majority class", majority_accuracy, figures.classes.get_chance_level(), None),
    ];
    let models = Table::new(&["Clean model", "Accuracy", "Balanced accuracy", "AUROC"], rows);
    let others = [("Recall from features only", Some(features_only.classes.recall))];
    Some([models.without_empty_columns(), build_class_table(&figures.classes, &others)])
}
