//! Everything that is printed. Results go to standard output, and the rest to standard error.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use ingraft::experiment::{FORMAT, SkippedRun};
use ingraft::graph::{Dataset, InputRole, Role, Summary};
use ingraft::report::{self, AuditComparison, Table};
use ingraft::{Record, output};
use serde_json::{Value, json};

/// Names from a user's file must not move the cursor or start a new line.
fn replace_control_characters(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// Prints a line. A closed pipe, as with `head`, is not an error.
pub fn print_line(text: impl Display) -> io::Result<()> {
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Prints a line that is not a result.
pub fn print_stderr(text: &str) {
    // A failure to write to standard error cannot be reported.
    let _ = writeln!(io::stderr(), "{}", replace_control_characters(text));
}

pub fn print_table(table: Table) -> io::Result<()> {
    print_line(format_table(table))
}

/// Tables in columns, with an empty line between them.
pub fn format_tables(tables: Vec<Table>) -> String {
    Vec::from_iter(tables.into_iter().map(format_table)).join("\n\n")
}

fn format_table(Table { header, rows }: Table) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING);
    if !header.is_empty() {
        table.set_header(header);
    }
    table
        .add_rows(rows.iter().map(|row| {
            row.iter().map(|cell| replace_control_characters(cell)).collect::<Vec<_>>()
        }));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 3)));
    table.trim_fmt()
}

pub fn print_graph_summary(graph: &Summary) {
    print_stderr(&format!("{}: {}", graph.name, report::describe_graph(graph)));
    if !graph.notes.is_empty() {
        print_stderr(&format!("On loading: {}.", graph.notes.join(", ")));
    }
}

pub fn print_json(record: &Record) -> io::Result<()> {
    print_line(serde_json::to_string_pretty(record)?)
}

/// What a command prints of a record: its tables, what was skipped, and what to do.
pub fn format_record(record: &Record) -> String {
    let (skipped, (findings, steps)) = (
        record.get::<Vec<SkippedRun>>("skipped").unwrap_or_default(),
        report::list_conclusions(record),
    );
    let skipped = skipped
        .iter()
        .map(|SkippedRun { name, reason, .. }| format!("{name} was skipped: {reason}"));
    let gap = (!findings.is_empty()).then(String::new);
    let steps = steps.iter().zip(1..).map(|(text, number)| format!("{number}. {text}"));
    let code = report::list_fix_code(record);
    let code_gap = (!code.is_empty()).then(String::new);
    let lines = skipped.chain(gap).chain(findings).chain(steps).chain(code_gap).chain(code);
    lines.fold(format_tables(report::list_tables(record)), |text, line| {
        format!("{text}\n{}", replace_control_characters(&line))
    })
}

/// What `report OLD NEW` prints.
pub fn format_comparison(comparison: &AuditComparison) -> String {
    format!(
        "{}\n\n{}",
        format_tables(comparison.list_tables()),
        comparison.summarize_changes().join("\n")
    )
}

pub fn print_record(record: &Record, directory: &Path) -> io::Result<()> {
    print_line(format_record(record))?;
    print_report_path(directory)
}

pub fn print_report_path(directory: &Path) -> io::Result<()> {
    print_line(format!("\nReport: {}", directory.join(output::REPORT).display()))
}

/// The first few of `items`, and the count of the others.
pub fn format_list(items: &[String], max_count: usize) -> String {
    let listed = items[..items.len().min(max_count)].join(", ");
    match items.len().saturating_sub(max_count) {
        0 => listed,
        other_count => format!("{listed} and {other_count} more"),
    }
}

/// For each file, the names of its columns or arrays by role.
fn describe_inputs(inputs: &[InputRole]) -> Vec<(String, String)> {
    let describe_source = |items: &[InputRole]| {
        let mut groups = Vec::<(Role, Vec<String>)>::new();
        for InputRole { name, role, .. } in items {
            match groups.iter_mut().find(|group| group.0 == *role) {
                Some(group) => group.1.push(name.clone()),
                None => groups.push((*role, vec![name.clone()])),
            }
        }
        let lines =
            groups.iter().map(|(role, names)| format!("{role}: {}", format_list(names, 20)));
        let headings =
            [items[0].source.clone()].into_iter().chain(std::iter::repeat(String::new()));
        Vec::from_iter(headings.zip(lines))
    };
    inputs.chunk_by(|a, b| a.source == b.source).flat_map(describe_source).collect()
}

pub fn print_dataset_info(settings: Value, dataset: &Dataset, as_json: bool) -> io::Result<()> {
    let graph = dataset.compute_summary();
    let first_ids = Vec::from_iter((0..graph.nodes.min(5)).map(|node| dataset.get_id(node)));
    if as_json {
        let info = json!({
            "format": FORMAT,
            "settings": settings,
            "metrics": graph,
            "first_ids": first_ids,
            "inputs": *dataset.inputs,
        });
        return print_line(format!("{info:#}"));
    }
    let classes = graph.class_names.iter().zip(&graph.class_sizes);
    let class_sizes = Vec::from_iter(classes.map(|(name, size)| format!("{name}: {size}")));
    let splits = (graph.splits > 0).then(|| format!("{}, for --split N", graph.splits));
    let overview = [
        ("Graph", graph.name.clone()),
        ("Size", report::describe_graph(&graph)),
        ("First ids", Vec::from_iter(first_ids.iter().map(ToString::to_string)).join(", ")),
        ("Classes", format_list(&class_sizes, 50)),
        ("Splits", splits.unwrap_or_default()),
    ];
    let notes =
        graph.notes.iter().enumerate().map(|(index, note)| {
            (if index == 0 { "On loading" } else { "" }.to_owned(), note.clone())
        });
    let rows = (overview.into_iter().map(|(name, value)| (name.to_owned(), value)))
        .chain(describe_inputs(&dataset.inputs))
        .chain(notes)
        .chain([("SHA-256".to_owned(), graph.sha256.clone())])
        .filter(|row| !row.1.is_empty());
    print_table(Table {
        header: Vec::new(),
        rows: rows.map(|(name, value)| vec![name, value]).collect(),
    })
}
