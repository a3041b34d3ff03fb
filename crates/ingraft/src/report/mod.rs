//! Formats records as short tables, and as an HTML page that works offline, and for CI.

mod changes;
mod chart;
mod class_tables;
mod evasion;
mod figures;
mod fixes;
mod grid_figures;
mod grid_table;
mod invocation;
mod junit;
mod markdown;
mod overview;
mod page;
mod perturbation;
mod recommendations;
mod table;

pub use changes::{AuditComparison, Change, VerdictChange};
pub use fixes::list_fix_code;
pub use grid_table::{list_grid_tables, tabulate_grid};
pub(crate) use grid_table::{write_grid_csv, write_grid_latex};
pub use invocation::format_invocation;
pub use junit::{write_comparison_junit, write_junit};
pub use markdown::{write_comparison_markdown, write_markdown};
pub use page::{write_comparison_html, write_grid_html, write_html};
pub use table::{Table, describe_graph, tabulate_results};

use crate::Record;
use crate::evaluate::format_percent;
use crate::experiment::metrics::AuditMetrics;
use crate::experiment::{Gate, Metrics};

/// The metrics of `record`, if it is an audit's.
fn parse_audit(record: &Record) -> Option<AuditMetrics> {
    let Ok(Metrics::Audit(audit)) = record.parse_metrics() else { return None };
    Some(*audit)
}

/// The outcome of an audit's thresholds, if it has any.
fn get_gate(audit: &AuditMetrics) -> Option<Gate> {
    audit.gate.as_ref()?.gate
}

/// A record's tables in reading order. An audit's open with the clean model.
pub fn list_tables(record: &Record) -> Vec<Table> {
    let opening = class_tables::tabulate_clean_model(record).into_iter().flatten();
    let closing = class_tables::tabulate_classes(record)
        .into_iter()
        .chain(evasion::tabulate_victims(record))
        .chain(evasion::tabulate_columns(record))
        .chain(table::tabulate_radii(record));
    opening
        .chain([tabulate_results(record)])
        .chain(closing)
        .chain(fixes::tabulate_fixes(record))
        .collect()
}

/// A run's findings and recommendations, each as a short paragraph.
pub fn list_conclusions(record: &Record) -> (Vec<String>, Vec<String>) {
    let findings = match record.parse_metrics() {
        Ok(Metrics::Audit(audit)) if record.settings.all_classes != Some(true) => {
            return recommendations::summarize_audit(record, &audit);
        }
        Ok(Metrics::Audit(audit)) => Vec::from_iter(recommendations::describe_gate(&audit)),
        Ok(Metrics::Scan(scan)) => recommendations::describe_scan(record, &scan),
        Ok(Metrics::Certify(certify)) => {
            let threat_models = recommendations::describe_threat_models(&certify.threat_models);
            [recommendations::list_caveats(record), threat_models].concat()
        }
        Ok(
            Metrics::Train(_)
            | Metrics::Inject(_)
            | Metrics::Backdoor(_)
            | Metrics::Evade(_)
            | Metrics::Perturbation(_),
        )
        | Err(_) => recommendations::list_caveats(record),
    };
    (findings, Vec::new())
}
