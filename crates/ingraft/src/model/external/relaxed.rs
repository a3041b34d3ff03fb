//! A relaxed graph as a query of the user's model, whose candidate edges are arcs of weight 0.

use std::sync::Arc;

use ingraft_tensor::{Csr, Tensor};

use super::ExternalModel;
use super::arcs::create_arc;
use super::operation::QueryOp;
use crate::Result;
use crate::model::{RelaxedGraph, create_ones};

impl ExternalModel {
    /// Returns `None` if the model's settings allow no gradients.
    pub(super) fn query_relaxed(&self, relaxed: &RelaxedGraph) -> Result<Option<Tensor>> {
        if !self.has_gradients {
            return Ok(None);
        }
        let (graph, (pairs, changes)) = (relaxed.get_graph(), relaxed.get_changes());
        let (mut query, changed_rows) = self.translator.translate_graph(graph);
        query.node_count = relaxed.count_nodes();
        let ends = pairs.iter().map(|&(u, v)| (u as usize, v as usize));
        let added = ends.filter(|&(u, v)| !graph.has_edge(u, v));
        let arcs = added.flat_map(|(u, v)| [create_arc(u, v, None), create_arc(v, u, None)]);
        let loops = (graph.nodes()..query.node_count)
            .filter_map(|node| self.translator.create_self_loop(node));
        query.trigger_arcs = arcs.chain(loops).collect();

        let has_weights =
            changes.is_tracked() || changes.matrix().as_slice().iter().any(|&change| change != 1.0);
        let weights = has_weights.then(|| {
            let old_arcs = self.translator.get_arcs(graph);
            let selected_pairs = old_arcs.arcs.iter().chain(&query.trigger_arcs).map(|arc| {
                let [u, v] = arc.ends;
                pairs.binary_search(&(u.min(v), u.max(v))).ok().map(|index| (index, 1.0))
            });
            let selection = Arc::new(Csr::from_rows(pairs.len(), selected_pairs));
            let mut initial = create_ones(selection.rows()).into_matrix();
            for (arc, weight) in
                query.trigger_arcs.iter().zip(&mut initial.as_mut_slice()[old_arcs.arcs.len()..])
            {
                *weight = f32::from(arc.ends[0] == arc.ends[1]);
            }
            selection.matmul(changes) + &initial.into()
        });
        let rows = Tensor::stack_rows(&[changed_rows.into(), relaxed.get_new_rows().clone()]);
        let inputs = Vec::from_iter([&rows].into_iter().chain(&weights));
        let keeps_activations = inputs.iter().any(|input| input.is_tracked());
        let operation =
            QueryOp::new(&self.name, &self.function, &Arc::new(query), keeps_activations);
        let output = Tensor::apply_custom_op(operation, &inputs)?;
        self.format.convert_to_scores(output, &self.class_order, &self.name).map(Some)
    }
}
