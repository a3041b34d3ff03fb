//! The figures in the tables of *Graph Contrastive Backdoor Attacks* (Zhang, Chen, Lin, Jia and Wu,
//! ICML 2023), as printed, and the reasons to doubt some of them.

use crate::Settings;
use crate::experiment::Scenario;

const FIGURES: &str = include_str!("gcba_published.csv");

/// The adversary, method, variant and graph that the paper lists a row under.
fn get_row_key(table: u32, row: &Settings) -> [String; 4] {
    fn format_choice(choice: Option<impl ToString>, default: &str) -> String {
        choice.map_or(default.to_owned(), |choice| choice.to_string())
    }
    let variant = match row.scenario.filter(|&scenario| scenario != Scenario::Normal) {
        Some(scenario) => scenario.to_string(),
        None => format_choice(row.attack, if row.adversary.is_some() { "gcba" } else { "clean" }),
    };
    let adversary =
        if table == 11 { "unspecified".to_owned() } else { format_choice(row.adversary, "none") };
    [
        adversary,
        format_choice(row.method, "grace"),
        variant,
        format_choice(row.graph.as_ref(), "").to_lowercase(),
    ]
}

/// What `table` gives for a `metric` of a row, as a fraction.
pub(super) fn find_figure(table: u32, row: &Settings, metric: &str) -> Option<f64> {
    let [adversary, method, variant, graph] = get_row_key(table, row);
    let metric = if metric == "accuracy_drop" { "ad" } else { metric };
    let expected = [&table.to_string(), &adversary, &method, &variant, "", &graph, metric];
    let matches = |line: &&str| {
        line.split(',')
            .zip(expected)
            .all(|(cell, expected)| expected.is_empty() || cell.eq_ignore_ascii_case(expected))
    };
    let line = FIGURES.lines().filter(|_| !graph.is_empty()).find(matches)?;
    Some(line.rsplit(',').next()?.trim().parse::<f64>().ok()? / 100.0)
}

/// Why the published figures of a row are doubtful, if they are.
pub(super) fn find_caveat(table: u32, row: &Settings) -> Option<&'static str> {
    let [adversary, method, variant, graph] = get_row_key(table, row);
    Some(match (table, &*adversary, &*method, &*variant, &*graph) {
        (4, "poisoning" | "natural", "gca", ..)
        | (4, "natural", "cca-ssg", ..)
        | (4, "poisoning", "cca-ssg", _, "citeseer") => {
            "The paper's figures repeat its GCN ones exactly."
        }
        (1 | 4 | 8..=10, "poisoning", _, _, "dblp") => {
            "The paper's ASR and FR imply that its classifier already put most victims in the target class."
        }
        (1 | 9, "crafting", "gca", "gcba", "blogcatalog") => {
            "The paper's FR is 86.6 in Table 1 and 88.6 in Table 9."
        }
        (1 | 10, "poisoning", "cca-ssg", "gcba", "flickr") => {
            "The paper's AD is -0.6 in Table 1 and 0.6 in Table 10."
        }
        _ => return None,
    })
}
