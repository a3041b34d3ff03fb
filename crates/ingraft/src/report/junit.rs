//! JUnit XML, which CI services show as test results.

use std::io::{self, Write};

use askama::Template;

use super::changes::{AuditComparison, Change, VerdictChange};
use super::overview::is_defense_trial;
use super::table::format_harm;
use super::{format_percent, parse_audit};
use crate::Record;
use crate::experiment::metrics::GateOutcome;
use crate::experiment::{Finding, Gate, Verdict};

const FAILURE: &str = "failure";
const ERROR: &str = "error";
const SKIPPED: &str = "skipped";

#[derive(Template)]
#[template(path = "junit.xml")]
struct TestSuite {
    name: String,
    cases: Vec<TestCase>,
}

struct TestCase {
    name: String,
    /// The element that marks it as not passed.
    element: Option<&'static str>,
    message: String,
}

impl TestSuite {
    fn count_cases(&self, element: &str) -> usize {
        self.cases.iter().filter(|case| case.element == Some(element)).count()
    }

    fn write_xml(&self, writer: &mut impl Write) -> io::Result<()> {
        // XML 1.0 has no form of these characters, not even an escaped one.
        let is_invalid =
            |c: char| c.is_control() && c != '\n' || matches!(c, '\u{fffe}' | '\u{ffff}');
        writeln!(writer, "{}", self.render().map_err(io::Error::other)?.replace(is_invalid, " "))
    }
}

/// Only a gated verdict passes or fails, so that the suite agrees with the exit status.
fn build_case(finding: &Finding) -> TestCase {
    let evidence = finding.evidence.as_ref();
    let is_gated = evidence.is_some_and(|row| row.gated);
    let details = evidence.map_or_default(|row| {
        let reason = row.reason.as_ref().map_or_default(|reason| format!("; {reason}"));
        let limit = format_percent(Some(row.threshold));
        format!(
            " on {} victims of the model {}, limit {limit}{reason}",
            row.victim_count, row.model
        )
    });
    let harm = format_harm(finding.harm, evidence.map(|row| row.interval));
    let gating = if is_gated { "" } else { ", not gated" };
    TestCase {
        name: finding.name.clone(),
        element: match finding.verdict {
            _ if !is_gated => Some(SKIPPED),
            Verdict::Broken => Some(FAILURE),
            Verdict::Inconclusive => Some(ERROR),
            Verdict::Survived | Verdict::Certified => None,
        },
        message: format!("{}{gating}: harm {harm}{details}", finding.verdict),
    }
}

fn build_gate_case(gate: Option<Gate>, reason: Option<String>) -> TestCase {
    TestCase {
        name: "gate".to_owned(),
        element: gate.map_or(Some(SKIPPED), |gate| match gate {
            Gate::Failed => Some(FAILURE),
            Gate::Inconclusive => Some(ERROR),
            Gate::Passed => None,
        }),
        message: reason
            .or(gate.map(|gate| gate.to_string()))
            .unwrap_or_else(|| "no gate is set".to_owned()),
    }
}

/// Writes an audit's gate and each attack on the audited model as a test case.
pub fn write_junit(writer: &mut impl Write, record: &Record) -> io::Result<()> {
    let audit =
        parse_audit(record).ok_or_else(|| io::Error::other("only an audit has JUnit results"))?;
    let GateOutcome { gate, gate_reason } = audit.gate.unwrap_or(GateOutcome {
        gate: audit.threshold_crossed.then_some(Gate::Failed),
        gate_reason: None,
    });
    let attacks =
        audit.verdicts.iter().filter(|row| !is_defense_trial(record, row)).map(build_case);
    let skipped = audit.skipped.into_iter().map(|skip| TestCase {
        name: skip.name,
        element: Some(SKIPPED),
        message: skip.reason,
    });
    let cases =
        [build_gate_case(gate, gate_reason)].into_iter().chain(attacks).chain(skipped).collect();
    TestSuite { name: format!("ingraft audit: {}", record.graph.name), cases }.write_xml(writer)
}

/// Writes the new audit's gate and each attack as a test case, which fails if its verdict regressed.
pub fn write_comparison_junit(
    writer: &mut impl Write,
    comparison: &AuditComparison,
) -> io::Result<()> {
    let build_case = |row: &VerdictChange| TestCase {
        name: row.name.clone(),
        element: match row.new.as_ref().map(|finding| finding.verdict) {
            _ if row.is_regression() => Some(FAILURE),
            _ if row.change == Change::Removed => Some(ERROR),
            Some(Verdict::Survived | Verdict::Certified) => None,
            Some(Verdict::Broken | Verdict::Inconclusive) | None => Some(SKIPPED),
        },
        message: format!("{}: {}", row.change, row.describe_verdicts()),
    };
    let attacks = comparison.verdicts.iter().filter(|row| !row.defense_trial).map(build_case);
    let cases = [build_gate_case(comparison.gates[1], None)].into_iter().chain(attacks).collect();
    TestSuite { name: comparison.format_title(), cases }.write_xml(writer)
}
