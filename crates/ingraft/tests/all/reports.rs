//! An audit's first screen, its files for CI, and the comparison of two audits.

use std::fs;
use std::sync::LazyLock;

use ingraft::graph::{Dataset, Recipe};
use ingraft::report::{self, AuditComparison, Change};
use ingraft::{Record, Run, output};
use quick_xml::events::Event;
use serde_json::{Value, json};

use super::{browser, create_audit_settings, run_experiment};

const MARKUP: &str = "<i>|*&\u{1}";

/// A failed audit of a graph whose names hold markup.
static AUDIT: LazyLock<Run> = LazyLock::new(|| {
    let plain =
        Recipe { nodes: 400, classes: 3, features: 60, ..Recipe::default() }.generate().unwrap();
    let labels = plain.labels().iter().map(|label| label.map(|class| format!("{MARKUP}{class}")));
    let dataset = Dataset::new(MARKUP, plain.graph().clone(), &Vec::from_iter(labels)).unwrap();
    let overrides =
        json!({ "epochs": 20, "attack_epochs": 10, "ratio": 0.3, "victims": 2, "max_asr": 0.05 });
    run_experiment(&dataset, &create_audit_settings(overrides)).unwrap()
});

/// The audit's record, with these values in each of the named verdicts and in its metrics.
fn edit_record(verdicts: &[(&str, Value)], metrics: Value) -> Record {
    let mut record = AUDIT.record.clone();
    for row in record.metrics["verdicts"].as_array_mut().unwrap() {
        let values = verdicts.iter().find(|(name, _)| row["name"] == *name || name.is_empty());
        row.as_object_mut()
            .unwrap()
            .extend(values.map_or_default(|(_, values)| values.as_object().unwrap().clone()));
    }
    record.metrics.extend(metrics.as_object().unwrap().clone());
    record
}

fn render_text(write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

/// Each test case of a JUnit file, with the element that marks it as not passed or "passed".
fn parse_cases(xml: &str) -> Vec<(String, String)> {
    assert!(!xml.contains('\u{1}') && !xml.contains("<i>"));
    let (mut reader, mut cases) =
        (quick_xml::Reader::from_str(xml), Vec::<(String, String)>::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Start(element) if element.name().as_ref() == "testcase" => {
                let name = element.try_get_attribute("name").unwrap().unwrap();
                cases.push((name.value.to_string(), "passed".to_owned()));
            }
            Event::Empty(element) => {
                cases.last_mut().unwrap().1 = element.name().as_ref().to_owned()
            }
            Event::Eof => return cases,
            _ => {}
        }
    }
}

fn get_outcome<'a>(cases: &'a [(String, String)], name: &str) -> &'a str {
    &cases.iter().find(|case| case.0 == name).unwrap().1
}

#[test]
fn the_summary_opens_with_the_gate_the_worst_attack_and_the_fix() {
    let worst = json!({ "verdict": "broken", "harm": 1.5 });
    let record = edit_record(
        &[("natural-gcba", worst), ("inject-nicki", json!({ "harm": 2.0 }))],
        json!({}),
    );
    let summary = render_text(|writer| report::write_markdown(writer, &record));
    let weakest = &record.runs[0].metrics["weakest_nodes"][0]["id"];
    for expected in [
        "**Gate failed: evade-targeted broke the model.**",
        "### Worst attack: natural-gcba (broken)",
        "Against triggers, use bounded-logits. Worst harm ",
        "Cost: balanced accuracy ",
        r"| \<i\>\|\*\& 2 |",
        &format!("\n| {weakest} | "),
        "| Column relied on |",
    ] {
        assert!(summary.contains(expected), "no {expected:?} in {summary}");
    }
    assert!(!summary.contains("<i>") && !summary.contains('\u{1}'));
}

#[test]
fn an_audit_without_a_gate_never_looks_passed() {
    let record = edit_record(
        &[("", json!({ "verdict": "survived", "gated": false }))],
        json!({ "gate": null, "threshold_crossed": false }),
    );
    let html = render_text(|writer| report::write_html(writer, &record));
    assert!(html.contains("class=\"inconclusive\"><strong>No gate is set."));
    let cases = parse_cases(&render_text(|writer| report::write_junit(writer, &record)));
    assert!(cases.len() > 10 && cases.iter().all(|case| case.1 == "skipped"), "{cases:?}");
}

#[test]
fn junit_passes_only_a_gated_verdict_that_holds() {
    let verdicts = [
        ("natural-gcba", json!({ "verdict": "survived" })),
        ("natural-greedy", json!({ "verdict": "inconclusive" })),
        ("inject-nicki", json!({ "verdict": "survived" })),
    ];
    let xml = render_text(|writer| report::write_junit(writer, &edit_record(&verdicts, json!({}))));
    let cases = parse_cases(&xml);
    let names = ["gate", "evade-targeted", "natural-gcba", "natural-greedy", "inject-nicki"];
    assert_eq!(
        names.map(|name| get_outcome(&cases, name)),
        ["failure", "failure", "passed", "error", "skipped"]
    );
    let failure_count = cases.iter().filter(|case| case.1 == "failure").count();
    assert!(xml.contains(&format!("tests=\"{}\" failures=\"{failure_count}\"", cases.len())));
}

fn compare_edited_audits() -> AuditComparison {
    let [broken, survived] = ["broken", "survived"].map(|verdict| json!({ "verdict": verdict }));
    let old = edit_record(&[("natural-gcba", survived.clone()), ("", broken.clone())], json!({}));
    let verdicts = [
        ("evade-targeted", json!({ "name": "evade-targeted-vs-gnnguard", "verdict": "survived" })),
        ("natural-greedy", json!({ "verdict": "inconclusive", "threshold": 0.9 })),
        ("inject-nicki", json!({ "name": "inject-hao", "verdict": "broken" })),
        ("", broken),
    ];
    let mut new = edit_record(&verdicts, json!({}));
    new.settings.defense = Some(ingraft::experiment::Defense::Gnnguard);
    AuditComparison::new(&old, &new).unwrap()
}

#[test]
fn a_comparison_lists_each_changed_verdict_and_input() {
    let comparison = compare_edited_audits();
    let changed = comparison.verdicts.iter().take_while(|row| row.change != Change::Unchanged);
    let expected = [
        ("natural-gcba", Change::Worse),
        ("inject-nicki", Change::Removed),
        ("natural-greedy", Change::Unproven),
        ("evade-targeted", Change::Better),
        ("inject-hao", Change::Added),
    ];
    assert_eq!(Vec::from_iter(changed.map(|row| (&row.name[..], row.change))), expected);
    let summary = render_text(|writer| report::write_comparison_markdown(writer, &comparison));
    assert!(summary.contains("%); limit 5.0% → 90.0%\n"), "{summary}");
    assert_eq!(json!(comparison.inputs), json!({ "defense": ["none", "gnnguard"] }));
    let cases =
        parse_cases(&render_text(|writer| report::write_comparison_junit(writer, &comparison)));
    assert_eq!(
        expected.map(|row| get_outcome(&cases, row.0)),
        ["failure", "error", "skipped", "passed", "failure"]
    );
}

#[test]
fn a_format_1_audit_gets_every_report() {
    let old = output::read_record(&super::get_fixture_path("format-1")).unwrap();
    assert!(render_text(|writer| report::write_html(writer, &old)).contains("Worst attack"));
    assert!(render_text(|writer| report::write_markdown(writer, &old)).contains("### Verdicts"));
    assert!(parse_cases(&render_text(|writer| report::write_junit(writer, &old))).len() > 5);
    let comparison = AuditComparison::new(&old, &AUDIT.record).unwrap();
    assert!(comparison.inputs.contains_key("graph_sha256"));
}

#[test]
#[ignore = "needs chromium"]
fn the_overview_fits_the_first_screen_of_a_desktop_and_a_phone() {
    let directory = tempfile::tempdir().unwrap();
    output::save(&AUDIT, &directory.path().join("audit")).unwrap();
    output::save_comparison(&compare_edited_audits(), &directory.path().join("changes")).unwrap();
    let pages = ["audit/report.html", "changes/report.html"];
    assert!(
        pages
            .iter()
            .all(|page| !fs::read_to_string(directory.path().join(page)).unwrap().contains("<i>"))
    );
    let layouts = browser::measure_layouts(directory.path(), &pages);
    assert_eq!(layouts.len(), 4);
    for layout in layouts {
        let fits_width = layout.page_width <= layout.width && layout.hidden_width == 0.0;
        assert!(fits_width && layout.overview_bottom <= layout.height, "{layout:?}");
    }
}
