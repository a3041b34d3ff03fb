//! `ingraft scan`: look for trigger nodes in a graph, and for a backdoor in an encoder.

use super::Plan;
use super::dataset_context::DatasetContext;
use super::encoder_source::ImportedEncoder;
use super::metrics::{Metrics, ScanMetrics};
use super::record::PlanOutput;
use super::registry::ConfiguredDefense;
use super::resolver::Resolver;
use crate::defense::scan::{WeightScan, find_trigger_nodes};
use crate::{Result, RunContext};

pub(super) struct Scan(Option<ImportedEncoder>);

impl Scan {
    pub fn new(resolver: &mut Resolver) -> Result<Self> {
        ImportedEncoder::read_if_named(resolver, &ConfiguredDefense::create_disabled()).map(Self)
    }
}

impl Plan for Scan {
    fn estimate_memory(&self, dataset_context: &DatasetContext) -> usize {
        self.0.as_ref().map_or(0, |imported| {
            imported.encoder.config().estimate_memory(dataset_context.dataset.graph())
        })
    }

    fn run_plan(
        &self,
        dataset_context: &DatasetContext,
        context: &RunContext,
    ) -> Result<PlanOutput> {
        let (graph, progress) = (dataset_context.dataset.graph(), &context.progress);
        let trigger_nodes =
            progress.run_stage("scanning the graph", || Ok(find_trigger_nodes(graph)))?;
        let class_count = dataset_context.summary.classes;
        let scan_weights = |imported: &ImportedEncoder| {
            let scan = || Ok(WeightScan::new(&imported.encoder, graph, class_count));
            progress.run_stage("scanning the weights", scan)
        };
        let scan = self.0.as_ref().map(scan_weights).transpose()?;
        let weights_skipped =
            scan.as_ref().and_then(|scan| scan.as_ref().err()).map(|&reason| reason.to_owned());
        let weights = scan.and_then(Result::ok);
        let metrics = ScanMetrics {
            suspicious: !trigger_nodes.is_empty()
                || weights.as_ref().is_some_and(|scan| scan.suspicious),
            flagged_nodes: trigger_nodes
                .iter()
                .map(|&node| dataset_context.dataset.get_id(node))
                .collect(),
            weights,
            weights_skipped,
        };
        Ok(PlanOutput::new(Metrics::Scan(metrics), Vec::new()))
    }
}
