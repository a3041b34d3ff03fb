//! A Markdown summary, for a CI job's page or a pull request.

use std::io::{self, Write};

use super::changes::AuditComparison;
use super::evasion::tabulate_weak_points;
use super::overview::{Overview, build_overview, find_worst_audit};
use super::{Table, tabulate_results};
use crate::Record;

/// Makes `text` literal in GitHub's Markdown, in a paragraph or a table's cell.
fn escape_text(text: &str) -> String {
    let escaped = text.chars().map(|character| match character {
        _ if character.is_control() => " ".to_owned(),
        _ if r"\`*_[]<>|&~#$@".contains(character) => format!("\\{character}"),
        _ => character.to_string(),
    });
    // Both would start an automatic link.
    String::from_iter(escaped).replace("://", "\\://").replace("www.", "www\\.")
}

fn write_table(writer: &mut impl Write, Table { header, rows }: &Table) -> io::Result<()> {
    let format_row = |cells: &Vec<String>| {
        String::from_iter(cells.iter().map(|cell| format!(" {} |", escape_text(cell.trim()))))
    };
    writeln!(writer, "\n|{}\n|{}", format_row(header), "---|".repeat(header.len()))?;
    rows.iter().try_for_each(|row| writeln!(writer, "|{}", format_row(row)))
}

/// Writes the `overview`, and then each of `sections` that has a table.
fn write_document(
    writer: &mut impl Write,
    title: &str,
    overview: &Overview,
    sections: [(&str, Vec<Table>); 2],
) -> io::Result<()> {
    let [title, headline, detail] = [title, &overview.headline, &overview.detail].map(escape_text);
    writeln!(writer, "## {title}\n\n**{headline}** {detail}")?;
    for card in &overview.cards {
        let verdict = card.verdict.map_or_default(|verdict| format!(" ({verdict})"));
        writeln!(writer, "\n### {}{verdict}", escape_text(&card.title))?;
        card.paragraphs.iter().try_for_each(|text| writeln!(writer, "\n{}", escape_text(text)))?;
        card.tables.iter().try_for_each(|table| write_table(writer, table))?;
    }
    for (title, tables) in sections.iter().filter(|section| !section.1.is_empty()) {
        writeln!(writer, "\n### {title}")?;
        tables.iter().try_for_each(|table| write_table(writer, table))?;
    }
    writeln!(writer, "\n<!-- Made by ingraft -->")
}

/// Writes an audit's first screen, its weak points and its verdicts.
pub fn write_markdown(writer: &mut impl Write, record: &Record) -> io::Result<()> {
    let overview =
        build_overview(record).ok_or_else(|| io::Error::other("only an audit has a summary"))?;
    let sections = [
        ("Weak points", find_worst_audit(record).map_or_default(tabulate_weak_points)),
        ("Verdicts", vec![tabulate_results(record)]),
    ];
    write_document(writer, &format!("ingraft audit: {}", record.graph.name), &overview, sections)
}

/// Writes the same of a comparison.
pub fn write_comparison_markdown(
    writer: &mut impl Write,
    comparison: &AuditComparison,
) -> io::Result<()> {
    let sections = [
        ("Inputs", Vec::from_iter(comparison.tabulate_inputs())),
        ("Verdicts", vec![comparison.tabulate_verdicts()]),
    ];
    write_document(writer, &comparison.format_title(), &comparison.build_overview(), sections)
}
