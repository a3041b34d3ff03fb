//! `ingraft predict`: a saved certified model on another graph.

use anyhow::Result;
use ingraft::defense::{CertifiedModel, MAX_RADIUS};
use ingraft::report::Table;
use ingraft::{Error, Settings, output};

use crate::args::Predict;
use crate::{SUCCESS, load_dataset, print, run_uninterrupted};

/// The radii for which the summary counts the nodes.
const COUNTED_RADII: [usize; 3] = [1, 3, 5];

pub fn run_prediction(Predict { graph, classifier, out }: &Predict) -> Result<u8> {
    if let Some(count) = graph.edges.filter(|count| !(1..=MAX_RADIUS).contains(count)) {
        let problem = format!("--edges is {count}; give a number from 1 to {MAX_RADIUS}");
        return Err(Error::Invalid(problem).into());
    }
    let model = CertifiedModel::read_file(classifier)?;
    let (_, dataset) = load_dataset(&Settings { edges: None, ..*graph.clone() })?;
    print::print_graph_summary(&dataset.compute_summary());
    let predictions = model.predict_dataset(&dataset)?;
    if !predictions.ignored_columns.is_empty() {
        let names = print::format_list(&predictions.ignored_columns, 20);
        print::print_stderr(&format!("Ignored categories that are new to the model: {names}."));
    }
    run_uninterrupted(|| {
        output::save_predictions(&model, &dataset, &predictions, graph.edges, out)
    })?;
    let radii = predictions.get_radii();
    let rows = COUNTED_RADII.map(|minimum| {
        let count = radii.iter().filter(|&&radius| radius >= minimum).count();
        vec![
            format!("Nodes with a certified radius of {minimum} or more"),
            format!("{count} of {}", radii.len()),
        ]
    });
    print::print_table(Table { header: Vec::new(), rows: rows.into() })?;
    print::print_line(format!("\nPredictions: {}", out.display()))?;
    Ok(SUCCESS)
}
