//! Victims with trigger nodes attached, and their outputs.

use ingraft_tensor::{Matrix, Tensor};

use super::{NodeModel, TriggerCountFn};
use crate::error::ensure;
use crate::graph::{Graph, Injection};
use crate::{Progress, Result};

/// The victims that are evaluated alone at a time, to measure the error of sharing a graph.
const VERIFICATION_BLOCK: usize = 8;
/// A victim is evaluated alone if its margin is below this multiple of the largest measured error.
const ERROR_FACTOR: f32 = 3.0;

/// The trigger nodes of each victim. Each is joined to its victim only.
#[derive(Clone, Copy)]
pub enum TriggerLayout {
    /// Copies of one row, in a number that depends on the victim's degree. The rows are one for all
    /// victims, or one for each.
    Copies(TriggerCountFn),
    /// This many nodes with a row each. The rows are those of each victim in turn.
    Distinct(usize),
}

impl TriggerLayout {
    /// The number of trigger nodes of a victim of this `degree`.
    pub fn count_nodes(self, degree: usize) -> usize {
        match self {
            Self::Copies(count) => count(degree),
            Self::Distinct(count) => count,
        }
    }
}

/// How far one victim's trigger may affect another's output, where that saves time. A model may
/// always be more exact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isolation {
    /// Not at all.
    Exact,
    /// Victims that are far apart may share a graph. This is exact for a [local](super::Capabilities::is_local) model.
    Distant,
    /// All victims may share one graph, which suffices for a search direction.
    Joint,
}

/// Victims that are each attacked alone.
#[derive(Clone, Copy)]
pub struct TriggerSites<'a> {
    /// The graph without trigger nodes.
    pub graph: &'a Graph,
    /// The victims.
    pub victims: &'a [usize],
    /// Their trigger nodes.
    pub layout: TriggerLayout,
    /// The precision that the caller needs.
    pub isolation: Isolation,
    /// Receives a step for each query, if the model needs several.
    pub progress: &'a Progress,
}

/// Maps trigger rows to the victims' output rows, with gradients if the model has them.
pub type TriggerForward<'a> = Box<dyn Fn(&Tensor) -> Result<Tensor> + 'a>;

impl TriggerSites<'_> {
    /// The number of trigger nodes of the victim at `index`.
    pub fn count_triggers(&self, index: usize) -> usize {
        self.layout.count_nodes(self.graph.get_degree(self.victims[index]))
    }

    /// For each trigger node of the victim at `index`, its row among `row_count` trigger rows.
    pub fn list_rows(&self, index: usize, row_count: usize) -> Vec<usize> {
        match self.layout {
            TriggerLayout::Copies(_) => vec![index % row_count; self.count_triggers(index)],
            TriggerLayout::Distinct(count) => (index * count..(index + 1) * count).collect(),
        }
    }

    /// Fails unless the victims are in the graph.
    pub(crate) fn check_victims(&self) -> Result<()> {
        check_nodes(self.graph, self.victims)
    }

    /// Fails unless `rows` fit the layout and the graph's features.
    pub(crate) fn check_rows(&self, rows: &Tensor) -> Result<()> {
        let (victim_count, column_count) = (self.victims.len(), self.graph.features().cols());
        let expected = match self.layout {
            TriggerLayout::Copies(_) if rows.rows() == 1 => (1, column_count),
            TriggerLayout::Copies(_) => (victim_count, column_count),
            TriggerLayout::Distinct(count) => (victim_count * count, column_count),
        };
        let actual = rows.shape();
        ensure!(
            actual == expected,
            Invalid,
            "trigger rows have shape {actual:?}, not {expected:?}"
        );
        Ok(())
    }
}

pub(super) fn check_nodes(graph: &Graph, nodes: &[usize]) -> Result<()> {
    let node_count = graph.nodes();
    for &node in nodes {
        ensure!(node < node_count, Invalid, "node {node} is out of range 0..{node_count}");
    }
    Ok(())
}

/// The [`TriggerForward`] that passes one whole graph through `model` for each victim.
pub(crate) fn query_each_victim<'a>(
    model: &'a (impl NodeModel + ?Sized),
    sites @ TriggerSites { graph, victims, progress, .. }: TriggerSites<'a>,
) -> TriggerForward<'a> {
    Box::new(move |rows| {
        sites.check_victims()?;
        sites.check_rows(rows)?;
        let query_victim = |index: Result<usize>| {
            let index = index?;
            let features = rows.matrix().select_rows(&sites.list_rows(index, rows.rows()));
            let edges = (0..features.rows()).map(|node| (victims[index], graph.nodes() + node));
            let triggered = graph.apply_injection(&Injection::new(features, edges.collect()));
            Ok(model.forward_nodes(&triggered, &victims[index..=index])?.into_matrix())
        };
        let outputs = progress.steps(victims.len()).map(query_victim);
        let outputs: Vec<Matrix> = outputs.collect::<Result<_>>()?;
        ensure!(
            outputs.array_windows().all(|[first, second]| first.cols() == second.cols()),
            Invalid,
            "the model's output width must be the same for every graph"
        );
        Ok(stack_outputs(&outputs, victims.len()).into())
    })
}

/// `outputs` as `row_count` rows. A time estimate computes only the first few, which then repeat.
fn stack_outputs(outputs: &[Matrix], row_count: usize) -> Matrix {
    let stacked = Matrix::stack_rows(&Vec::from_iter(outputs));
    stacked.select_rows(&Vec::from_iter((0..row_count).map(|row| row % stacked.rows())))
}

/// The lead of the highest of `scores` over the second.
fn compute_margin(scores: &[f32]) -> f32 {
    let (first, second) = scores.iter().fold((f32::MIN, f32::MIN), |(first, second), &score| {
        (first.max(score), second.max(first.min(score)))
    });
    first - second
}

/// The class that `model` gives each victim with its trigger `rows` alone.
///
/// A model that is not local first evaluates distant victims together. They are then evaluated alone
/// in ascending order of margin, until the margins exceed a multiple of the largest error seen.
pub(crate) fn classify_triggered(
    model: &dyn NodeModel,
    sites: TriggerSites,
    rows: &Matrix,
) -> Result<Vec<usize>> {
    if sites.victims.is_empty() {
        return Ok(Vec::new());
    }
    let compute_scores = |sites, rows: Matrix| {
        Ok::<_, crate::Error>(model.prepare_trigger_forward(sites)?(&rows.into())?.into_matrix())
    };
    let scores =
        compute_scores(TriggerSites { isolation: Isolation::Distant, ..sites }, rows.clone())?;
    let mut classes = scores.argmax_rows();
    if model.get_capabilities().is_local {
        return Ok(classes);
    }
    let margins = Vec::from_iter(scores.iter_rows().map(compute_margin));
    let mut order = Vec::from_iter(0..margins.len());
    order.sort_by(|&first, &second| margins[first].total_cmp(&margins[second]));
    let mut max_error = 0.0f32;
    for (block_index, block) in order.chunks(VERIFICATION_BLOCK).enumerate() {
        if block_index >= 2 && margins[block[0]] > ERROR_FACTOR * max_error {
            break;
        }
        let victims = Vec::from_iter(block.iter().map(|&index| sites.victims[index]));
        let row_indices = block.iter().flat_map(|&index| match sites.layout {
            TriggerLayout::Copies(_) => vec![index % rows.rows()],
            TriggerLayout::Distinct(_) => sites.list_rows(index, rows.rows()),
        });
        let block_sites = TriggerSites { victims: &victims, isolation: Isolation::Exact, ..sites };
        let block_rows = rows.select_rows(&Vec::from_iter(row_indices)).into();
        let exact = model.prepare_trigger_forward(block_sites)?(&block_rows)?.into_matrix();
        for ((&index, row), class) in block.iter().zip(exact.iter_rows()).zip(exact.argmax_rows()) {
            // A shift of all scores changes no margin, so the error is the spread of the differences.
            let differences =
                row.iter().zip(scores.row(index)).map(|(exact, shared)| exact - shared);
            let spread =
                differences.clone().fold(f32::MIN, f32::max) - differences.fold(f32::MAX, f32::min);
            (classes[index], max_error) = (class, max_error.max(spread));
        }
    }
    Ok(classes)
}
