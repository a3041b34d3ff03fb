//! Class-specific poisoning by node injection.
//!
//! The attacker adds a few nodes to the training set, all labelled with the base class, and joins
//! them to the graph. A classifier that is then trained from scratch should fail on the target
//! class. The old nodes, edges and labels never change.

use ingraft_tensor::Matrix;

use super::{Budget, BudgetUsage, ThreatModel};
use crate::Result;
use crate::error::ensure;
use crate::graph::{Graph, Injection, LabeledNodes, Perturbation};
use crate::train::TrainingData;

/// The threat model of `inject`.
pub struct Poisoning;

/// A classification task as an attacker knows it: with no test labels.
#[derive(Clone, Copy)]
pub struct PoisoningInput<'a> {
    /// The clean graph.
    pub graph: &'a Graph,
    /// The training nodes.
    pub train: &'a LabeledNodes,
    /// The validation nodes.
    pub validation: &'a LabeledNodes,
    /// The number of classes.
    pub class_count: usize,
    /// The class that is to be harmed.
    pub target: usize,
    /// The class that the injected nodes are labelled with.
    pub base: usize,
    /// What may be added.
    pub budget: Budget,
    /// It trains a model, so it is called only for an attack that asks.
    pub(crate) pseudo_labeler: &'a (dyn Fn(&PoisoningInput) -> Result<PseudoLabels> + Sync),
}

/// The attacker's estimate of the labels that it does not know.
#[derive(Clone)]
pub struct PseudoLabels {
    /// The class of every node: known for training nodes, and predicted for the others.
    pub labels: Vec<usize>,
    /// The nodes outside the training set that are assigned to the target class, in ascending order.
    pub target_nodes: Vec<usize>,
}

impl ThreatModel for Poisoning {
    type Budget = Budget;
    type Input<'a> = PoisoningInput<'a>;
    type Output = Perturbation;

    fn check_budget(input: &PoisoningInput, output: &Perturbation) -> Result<BudgetUsage> {
        let flip_count = output.edge_flips.len();
        ensure!(flip_count == 0, OverBudget, "{flip_count} edge flips, of 0 allowed");
        let is_within_feature_budget =
            input.budget.check_injection(input.graph, &output.injection)?;
        let class_count = input.class_count;
        for class in input.get_injected_labels(&output.injection) {
            ensure!(
                class < class_count,
                OverBudget,
                "a new node's class {class} is out of range 0..{class_count}"
            );
        }
        Ok(BudgetUsage { is_within_feature_budget })
    }
}

impl PoisoningInput<'_> {
    /// The labels that a GCN predicts after training on the clean graph.
    pub fn get_pseudo_labels(&self) -> Result<PseudoLabels> {
        (self.pseudo_labeler)(self)
    }

    /// The number of columns in an injected node's row.
    pub fn get_column_count(&self) -> usize {
        self.graph.get_injected_column_count()
    }

    /// The injection of no node.
    pub fn create_empty_injection(&self) -> Injection {
        Injection::new(Matrix::zeros(0, self.get_column_count()), Vec::new())
    }

    /// The classes of the injected nodes.
    pub(crate) fn get_injected_labels(&self, injection: &Injection) -> Vec<usize> {
        injection.labels.clone().unwrap_or_else(|| vec![self.base; injection.node_count()])
    }

    /// The training nodes, with the injected ones.
    pub(crate) fn extend_training_nodes(&self, injection: &Injection) -> LabeledNodes {
        let injected = (self.graph.nodes()..).zip(self.get_injected_labels(injection));
        self.train.iter().chain(injected).collect()
    }

    /// What the victim trains on after `injection`.
    pub(crate) fn build_training_data(&self, injection: &Injection) -> TrainingData {
        let labels = [&self.extend_training_nodes(injection), self.validation];
        TrainingData::new(&self.graph.apply_injection(injection), labels, self.class_count)
    }
}

impl PseudoLabels {
    /// `predicted` has a class for every node of `input`.
    pub(crate) fn new(input: &PoisoningInput, predicted: Vec<usize>) -> Result<Self> {
        let (mut is_unlabeled, mut labels) = (vec![true; predicted.len()], predicted);
        for (node, class) in input.train.iter() {
            (labels[node], is_unlabeled[node]) = (class, false);
        }
        let is_target = |&node: &usize| is_unlabeled[node] && labels[node] == input.target;
        let target_nodes = Vec::from_iter((0..labels.len()).filter(is_target));
        ensure!(
            !target_nodes.is_empty(),
            NotApplicable,
            "a clean model puts no node in the target class, so there is nothing to harm; choose \
             another --target-class"
        );
        Ok(Self { labels, target_nodes })
    }

    /// Gives the attacker the `test` labels, as NICKI's authors do. This is a leak, for comparison
    /// with them.
    pub(crate) fn with_oracle(mut self, input: &PoisoningInput, test: &LabeledNodes) -> Self {
        for (node, class) in input.validation.iter().chain(test.iter()) {
            self.labels[node] = class;
        }
        Self { target_nodes: test.filter_classes(|class| class == input.target).nodes, ..self }
    }
}
