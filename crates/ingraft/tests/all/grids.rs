//! Grids' tables and charts, and the experiments that ship.

use std::fs;

use ingraft::experiment::RunGroup;
use ingraft::graph::{Dataset, FeatureKind, Recipe};
use ingraft::grid::{self, CATALOG, Comparison, Grid, Store};
use ingraft::report::tabulate_grid;
use ingraft::{Progress, Settings, io, output};
use tempfile::TempDir;

use super::{generate_tiny_dataset, run_experiment};

#[test]
fn every_shipped_cell_can_be_planned() {
    let dataset = Recipe { classes: 7, ..Recipe::default() }.generate().unwrap();
    let group = RunGroup::new(&dataset);
    for (name, _) in CATALOG {
        for row in grid::find_shipped(name).unwrap().rows {
            assert!(
                group.plan_run(&row).map(drop).map_err(|error| panic!("{name}: {error}")).is_ok()
            );
        }
    }
}

#[test]
fn default_and_explicit_method_share_a_batch() {
    let text = "[settings]\ncommand = 'train'\ngraph = 'cora'\n[[grid]]\nepochs = 5\n\
                [[grid]]\nmethod = ['grace', 'gca']\narchitecture = 'gcn'\n";
    let batches = grid::create_batches(Grid::parse("grid.toml", text).unwrap().cells());
    assert_eq!(Vec::from_iter(batches.iter().map(Vec::len)), [2, 1]);
}

#[test]
fn every_published_figure_has_its_cell() {
    for (table, figures) in
        [(1, 120), (2, 12), (4, 120), (6, 15), (8, 110), (9, 110), (10, 110), (11, 45)]
    {
        let comparison = &Comparison::new(
            grid::find_shipped(&format!("gcba-table{table}")).unwrap(),
            Vec::new(),
        );
        let cells = comparison
            .rows
            .iter()
            .flat_map(|row| comparison.metrics.iter().map(move |metric| (row, metric)));
        assert_eq!(
            cells.filter_map(|(row, metric)| comparison.get_published(row, metric)).count(),
            figures,
            "table {table}"
        );
    }
    let first =
        &tabulate_grid(&Comparison::new(grid::find_shipped("gcba-table1").unwrap(), Vec::new()))
            .rows[0];
    assert_eq!(first[..8], ["cora", "poisoning", "grace", "", "", "", "96.2", "not run"]);
}

/// Runs a grid with every kind of chart, on classes whose names are code in other languages.
fn run_grid_with_special_characters() -> (TempDir, Dataset, Comparison) {
    let (directory, base) =
        (tempfile::tempdir().unwrap(), generate_tiny_dataset(FeatureKind::Binary));
    let labels = Vec::from_iter(
        base.labels().iter().map(|label| label.map(|class| ["<script>", "=1+1", "50%_a"][class])),
    );
    let (dataset, path) =
        (Dataset::new("g", base.graph().clone(), &labels).unwrap(), directory.path().join("g.npz"));
    io::save_dataset(&dataset, &path).unwrap();
    let text = format!(
        r#"seeds = [0, 1, 2]
        chart = [
            {{ kind = "curve", metric = "asr", x = "budget", series = "target_class" }},
            {{ kind = "bars", metric = "asr", x = "target_class", series = "budget" }},
            {{ kind = "heat", metric = "asr", x = "budget", y = "target_class" }},
            {{ kind = "runs" }},
        ]
        [settings]
        command = "backdoor"
        adversary = "natural"
        attack = "lgcb"
        epochs = 3
        graph = {path:?}
        target_class = ["<script>", "=1+1", "50%_a"]
        budget = [0.1, 0.3]"#
    );
    let (grid, out) = (Grid::parse("mine.toml", &text).unwrap(), directory.path().join("out"));
    let store = Store::create(&out, &grid).unwrap();
    grid::run(grid.cells(), &store, &Progress::default()).unwrap();
    output::write_report(&out).unwrap();
    (directory, dataset, Comparison::new(grid, store.entries().unwrap()))
}

#[test]
fn grid_matches_single_runs_and_escapes_text() {
    let (directory, dataset, comparison) = run_grid_with_special_characters();
    let row = comparison.rows.last().unwrap();
    let single_runs = [0, 1, 2].map(|seed| {
        run_experiment(&dataset, &Settings { seed: Some(seed), ..row.settings.clone() })
            .unwrap()
            .record
    });
    assert_eq!(row.records, single_runs);
    let [a, b, c] = single_runs.map(|record| record.metric("asr").unwrap());
    let deviation = (((a - b).powi(2) + (b - c).powi(2) + (a - c).powi(2)) / 6.0).sqrt();
    let estimate = row.estimate("asr").unwrap();
    assert!(
        (estimate.margin.unwrap() - 4.303 * deviation / 3f64.sqrt()).abs() < 1e-9
            && deviation > 0.0
    );

    let [html, csv, tex] = grid::TABLES
        .map(|name| fs::read_to_string(directory.path().join("out").join(name)).unwrap());
    assert!(
        html.contains("&lt;script&gt;")
            && !html.contains("<script")
            && html.matches("<svg").count() == 9
    );
    assert!(csv.contains(",'=1+1,") && !csv.contains(",=1+1"));
    assert!(tex.contains(r"50\%\_a") && tex.contains(r"\textless{}script\textgreater{}"));
}

#[test]
#[ignore = "needs chromium"]
fn report_loads_in_browser_without_requests_or_errors() {
    let (directory, ..) = run_grid_with_special_characters();
    let dom = super::browser::load_page(&directory.path().join("out/report.html"));
    assert!(dom.matches("<svg").count() == 9 && !dom.contains("<script"));
    assert!(dom.contains("default-src 'none'"));
}

#[test]
fn stored_results_match_shipped_experiments() {
    let results = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../../results");
    let stored = grid::CATALOG.iter().filter(|(name, _)| results.join(name).exists());
    assert!(stored.clone().count() >= 2);
    for (name, text) in stored {
        let (store, copy) = Store::open_existing(&results.join(name)).unwrap().unwrap();
        assert_eq!(copy.text, *text);
        let (entries, shipped) = (store.entries().unwrap(), copy.cells());
        assert!(!entries.is_empty());
        assert!(entries.iter().all(|entry| entry.outcome.is_ok() && shipped.contains(&entry.cell)));
    }
}
