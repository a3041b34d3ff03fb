//! AFGSM: *Scalable Attack on Graph Data by Injecting Vicious Nodes* (Wang et al. 2020), in the
//! adaptive, class-level form that NICKI is compared with.
//!
//! For each injected node a, the linear surrogate W is trained again. Each target node v has the
//! attack direction w_v = W[:, its best other class] − W[:, target], and w is their sum. The node
//! takes the columns with the largest positive w that co-occur pairwise, and the neighbours that
//! score best on
//!
//! ```text
//! x_j · w / √(d_a d̃_j)  +  Σ over target nodes v in N[j] of x_a · w_v / √d̃_j      (d̃ = degree + 1)
//! ```
//!
//! The single-target method always links to its target, so here the target nodes rank first. The
//! features are ones even on a continuous graph, where they may leave their columns' range.

use ingraft_tensor::{Csr, Matrix, dot, find_top_k_indices};
use rand::RngExt;

use super::PseudoLabeledInput;
use super::linear::LinearSurrogate;
use crate::attack::AttackMethod;
use crate::graph::Perturbation;
use crate::threat::{Poisoning, PoisoningInput};
use crate::{Result, RunContext};

/// Up to `count` columns with the largest positive `column_gains`. Each co-occurs in some clean row
/// with every column selected before it.
fn select_columns(rows: &Csr, column_gains: &[f32], count: usize) -> Vec<usize> {
    let (mut selected, mut cooccurrence_counts) = (Vec::new(), vec![0; column_gains.len()]);
    for column in find_top_k_indices(column_gains, column_gains.len())
        .into_iter()
        .take_while(|&column| column_gains[column] > 0.0)
    {
        if selected.len() < count && cooccurrence_counts[column] == selected.len() {
            for (other, _) in rows.get_transpose().row(column).flat_map(|(node, _)| rows.row(node))
            {
                cooccurrence_counts[other] +=
                    usize::from(cooccurrence_counts[other] == selected.len());
            }
            selected.push(column);
        }
    }
    selected
}

pub(crate) struct Afgsm;

impl AttackMethod<Poisoning> for Afgsm {
    fn run_attack(&self, input: &PoisoningInput, context: &RunContext) -> Result<Perturbation> {
        let input = &PseudoLabeledInput::new(input)?;
        let (budget, target, rows) =
            (input.budget, input.target, input.graph.features().to_sparse());
        let (mut degrees, mut rng) =
            (vec![0; budget.nodes], context.seed.stream("degrees").create_rng());
        (0..budget.edges).for_each(|edge| {
            degrees[if edge < budget.nodes { edge } else { rng.random_range(0..budget.nodes) }] += 1
        });

        let mut injection = input.create_empty_injection();
        for step in context.progress.steps(budget.nodes) {
            let (degree, surrogate) = (
                degrees[step?],
                LinearSurrogate::fit_on_injection(input, &injection, &context.as_single_step())?,
            );
            let (graph, weights) = (&surrogate.graph, &surrogate.weights);
            let mut scores = surrogate.compute_scores().select_rows(&input.target_nodes);
            (0..scores.rows()).for_each(|index| scores[(index, target)] = f32::MIN);
            let runner_up_classes = scores.argmax_rows();
            // w = W · `contrast`
            let mut contrast = vec![0.0; input.class_count];
            runner_up_classes.iter().for_each(|&runner_up| contrast[runner_up] += 1.0);
            contrast[target] = -(runner_up_classes.len() as f32);

            let column_gains: Vec<f32> = weights
                .iter_rows()
                .take(input.get_column_count())
                .map(|row| dot(row, &contrast))
                .collect();
            let mut row = Matrix::zeros(1, input.get_column_count());
            let columns = select_columns(&rows, &column_gains, input.get_mean_nonzero_count());
            columns.iter().for_each(|&column| row[(0, column)] = 1.0);
            let injected_scores = weights.select_rows(&columns).column_sums();

            let compute_feature_gain = |row: &[f32]| dot(row, &contrast) / (degree as f32).sqrt();
            let mut gains: Vec<f32> =
                surrogate.project_features().iter_rows().map(compute_feature_gain).collect();
            for (&target_node, &runner_up) in input.target_nodes.iter().zip(&runner_up_classes) {
                graph.iter_neighbours(target_node).chain([target_node]).for_each(|node| {
                    gains[node] += injected_scores[(0, runner_up)] - injected_scores[(0, target)]
                });
            }
            gains
                .iter_mut()
                .enumerate()
                .for_each(|(node, gain)| *gain /= ((graph.get_degree(node) + 1) as f32).sqrt());
            let (mut ranked, is_target_node) =
                (find_top_k_indices(&gains, gains.len()), |node: &usize| {
                    input.target_nodes.binary_search(node).is_ok()
                });
            ranked.retain(|node| is_target_node(node) || gains[*node] > 0.0);
            ranked.sort_by_key(|node| !is_target_node(node));
            injection.edges.extend(
                ranked.into_iter().take(degree).map(|neighbour| (neighbour, graph.nodes())),
            );
            injection.features = Matrix::stack_rows(&[&injection.features, &row]);
        }
        Ok(injection.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selected_columns_cooccur_pairwise() {
        let rows = [vec![0, 1], vec![0, 2], vec![0, 3, 4], vec![1, 3]];
        let rows = Csr::from_rows(5, rows.map(|row| row.into_iter().map(|column| (column, 1.0))));
        assert_eq!(select_columns(&rows, &[5.0, 4.0, 3.0, 2.0, -1.0], 9), [0, 1, 3]);
        assert_eq!(select_columns(&rows, &[5.0, 4.0, 3.0, 2.0, -1.0], 2), [0, 1]);
    }
}
