//! The trigger: a real feature row with a limited number of its columns changed.
//!
//! GCBA flips bits. On real-valued features a flip moves a column to the largest or the smallest
//! value that it has in the clean graph, which on binary features is the same thing.

use ingraft_tensor::{Matrix, Seed};

use crate::Result;
use crate::cli_enum::cli_enum;
use crate::error::ensure;
use crate::graph::{FeatureKind, FeatureRange, Features, Graph, sample_indices};
use crate::model::TriggerCountFn;

cli_enum! {
    /// How trigger nodes are attached.
    pub enum TriggerTopology {
        /// One trigger node for each host or victim
        Single,
        /// One trigger node for all the poisoner's hosts together
        Shared,
        /// One trigger node for every four neighbours of a host or victim, and at least one
        QuarterDegree,
    }
}

/// The row that a trigger starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TriggerBase {
    /// All zeros.
    Zero,
    /// The row of one node of the graph.
    Node(usize),
    /// The row of whichever node the trigger is attached to, so as to look like its neighbour.
    Victim,
}

/// A change to one column.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flip {
    /// The column.
    pub column: usize,
    /// Its new value.
    pub to: f32,
    /// Its new value where the base row already holds `to`.
    pub otherwise: f32,
}

/// A base row and the changes to it.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    /// The row that it starts from.
    pub base: TriggerBase,
    /// The changes.
    pub flips: Vec<Flip>,
}

/// The triggers that an adversary may choose from.
#[derive(Clone, Debug)]
pub struct TriggerSpace {
    features: Features,
    range: FeatureRange,
    flips: usize,
}

impl TriggerTopology {
    pub(crate) fn get_count_fn(self) -> TriggerCountFn {
        match self {
            Self::Single | Self::Shared => |_| 1,
            Self::QuarterDegree => |degree| (degree / 4).max(1),
        }
    }

    /// The trigger nodes for `hosts`: the index in `hosts` of each one's host, and their edges.
    pub(crate) fn attach_to_hosts(
        self,
        graph: &Graph,
        hosts: &[usize],
    ) -> (Vec<usize>, Vec<(usize, usize)>) {
        let first_trigger_node = graph.nodes();
        if self == Self::Shared {
            return (vec![0], hosts.iter().map(|&host| (host, first_trigger_node)).collect());
        }
        let repeat_host_index = |(index, &host): (usize, &usize)| {
            std::iter::repeat_n(index, self.get_count_fn()(graph.get_degree(host)))
        };
        let host_indices: Vec<usize> =
            hosts.iter().enumerate().flat_map(repeat_host_index).collect();
        let edges = host_indices
            .iter()
            .zip(first_trigger_node..)
            .map(|(&index, node)| (hosts[index], node))
            .collect();
        (host_indices, edges)
    }
}

impl Flip {
    pub(crate) fn apply_to_value(self, value: f32) -> f32 {
        if value == self.to { self.otherwise } else { self.to }
    }
}

impl TriggerSpace {
    /// The triggers for `graph` that change at most a fraction `budget` of its columns.
    pub fn new(graph: &Graph, budget: f64) -> Result<Self> {
        ensure!(
            graph.kind() != FeatureKind::None,
            NotApplicable,
            "a trigger is a feature row, and this graph has no features"
        );
        let column_count = graph.features().cols();
        let flips = (budget * column_count as f64).round() as usize;
        ensure!(
            flips > 0,
            Invalid,
            "--budget {budget} of {column_count} features rounds to none; raise it to {:.2e} or \
             more",
            1.0 / column_count as f64
        );
        Ok(Self {
            features: graph.features().clone(),
            range: FeatureRange::from_graph(graph),
            flips: flips.min(column_count),
        })
    }

    /// The maximum number of columns that a trigger may change.
    pub fn flips(&self) -> usize {
        self.flips
    }

    /// The number of columns.
    pub fn get_column_count(&self) -> usize {
        self.features.cols()
    }

    /// The graph's features, in the units that triggers are in.
    pub(crate) fn features(&self) -> &Features {
        &self.features
    }

    /// The range of each column.
    pub(crate) fn get_range(&self) -> &FeatureRange {
        &self.range
    }

    /// The flip of `column` that prefers the top of its range, or the bottom.
    pub fn create_flip(&self, column: usize, upward: bool) -> Flip {
        let (low, high) = (self.range.low[column], self.range.high[column]);
        if upward {
            Flip { column, to: high, otherwise: low }
        } else {
            Flip { column, to: low, otherwise: high }
        }
    }

    /// As many flips as are allowed, at random. This is GCBA's baseline B2.
    pub fn sample_trigger(&self, base: TriggerBase, seed: Seed) -> Trigger {
        let columns = sample_indices(0..self.get_column_count(), self.flips, seed).into_iter();
        Trigger {
            base,
            flips: columns
                .map(|column| self.create_flip(column, seed.draw_uniform(column) < 0.5))
                .collect(),
        }
    }

    /// `row` as the fewest changes to the zero row or to a node's.
    pub fn find_nearest_trigger(&self, row: &[f32]) -> Result<Trigger> {
        let (actual_count, column_count) = (row.len(), self.get_column_count());
        ensure!(
            actual_count == column_count,
            OverBudget,
            "the trigger has {actual_count} features, not {column_count}"
        );
        // How many more columns differ from a node's row than from the zero row.
        let count_extra_changes = |node: usize| -> isize {
            let compare_entry = |(column, value)| {
                isize::from(row[column] != value) - isize::from(row[column] != 0.0)
            };
            self.features.row(node).map(compare_entry).sum()
        };
        let node = (0..self.features.rows())
            .min_by_key(|&node| count_extra_changes(node))
            .filter(|&node| count_extra_changes(node) < 0);
        let mut trigger =
            Trigger { base: node.map_or(TriggerBase::Zero, TriggerBase::Node), flips: Vec::new() };
        let base_row = self.build_rows(&trigger, &[]);
        let changed = row.iter().enumerate().filter(|&(column, &to)| to != base_row[(0, column)]);
        trigger.flips.extend(changed.map(|(column, &to)| Flip { column, to, otherwise: to }));
        self.check_trigger(&trigger).map(|()| trigger)
    }

    /// Fails unless `trigger` is in this space.
    pub fn check_trigger(&self, trigger: &Trigger) -> Result<()> {
        let (flip_count, max_flips) = (trigger.flips.len(), self.flips);
        ensure!(
            flip_count <= max_flips,
            OverBudget,
            "{flip_count} columns changed, of {max_flips} allowed"
        );
        if let TriggerBase::Node(node) = trigger.base {
            let node_count = self.features.rows();
            ensure!(
                node < node_count,
                OverBudget,
                "trigger base node {node} is out of range 0..{node_count}"
            );
        }
        for &Flip { column, to, otherwise } in &trigger.flips {
            let is_in_range = column < self.get_column_count()
                && self.range.contains_value(column, to)
                && self.range.contains_value(column, otherwise);
            ensure!(
                is_in_range,
                OverBudget,
                "the flip of column {column} to {to} (otherwise {otherwise}) is out of range"
            );
        }
        Ok(())
    }

    /// The trigger's row; or, if it starts from the victim's, a row for each of `victims`.
    pub(crate) fn build_rows(&self, trigger: &Trigger, victims: &[usize]) -> Matrix {
        let mut rows = match trigger.base {
            TriggerBase::Zero => Matrix::zeros(1, self.get_column_count()),
            TriggerBase::Node(node) => self.features.dense_rows(&[node]),
            TriggerBase::Victim => self.features.dense_rows(victims),
        };
        for row in 0..rows.rows() {
            trigger.flips.iter().for_each(|flip| {
                rows[(row, flip.column)] = flip.apply_to_value(rows[(row, flip.column)])
            });
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_space(values: &[f32]) -> TriggerSpace {
        let graph = Graph::new(3, &[], Some(Matrix::from_slice(3, 3, values).into())).unwrap();
        TriggerSpace::new(&graph, 0.7).unwrap()
    }

    #[test]
    fn binary_columns_are_inverted_in_each_victim() {
        let space = create_space(&[1., 0., 0., 0., 1., 0., 1., 1., 0.]);
        let trigger = Trigger {
            base: TriggerBase::Victim,
            flips: vec![space.create_flip(0, true), space.create_flip(2, false)],
        };
        assert_eq!(space.build_rows(&trigger, &[0, 1]).as_slice(), [0., 0., 1., 1., 1., 1.]);
    }

    #[test]
    fn nearest_trigger_uses_the_closest_base_row_within_the_budget() {
        let space = create_space(&[0.5, -2., 3., 1., 4., 3., -1., 9., 3.]);
        let find_base = |row: [f32; 3]| {
            space.find_nearest_trigger(&row).ok().map(|trigger| (trigger.base, trigger.flips.len()))
        };
        assert_eq!(find_base([1., 5., 3.]), Some((TriggerBase::Node(1), 1)));
        assert_eq!(find_base([0., 5., 0.]), Some((TriggerBase::Zero, 1)));
        assert_eq!(find_base([1., 50., 3.]), None);
        assert!(space.find_nearest_trigger(&[1.0]).is_err());
    }

    #[test]
    fn continuous_columns_flip_to_a_range_bound() {
        let space = create_space(&[0.5, -2., 3., 1., 4., 3., -1., 9., 3.]);
        let mut trigger = Trigger {
            base: TriggerBase::Node(1),
            flips: vec![space.create_flip(0, true), space.create_flip(1, false)],
        };
        assert_eq!(space.build_rows(&trigger, &[]).as_slice(), [-1., -2., 3.]);
        assert!(space.check_trigger(&trigger).is_ok());
        trigger.flips[1].to = 9.5;
        assert!(space.check_trigger(&trigger).is_err());
        trigger.flips = (0..3).map(|column| space.create_flip(column, true)).collect();
        assert!(space.check_trigger(&trigger).is_err());
    }
}
