//! Batched queries against whole graphs, with our own encoders in the place of a user's model.

use ingraft_tensor::{Csr, Precision, Seed};

use super::batches::OuterArcs;
use super::*;
use crate::graph::{FeatureKind, Recipe};
use crate::model::{classify_triggered, query_each_victim};

/// `layer_count` rounds of Â·tanh(·) on the query's own arcs, duplicates and direction included.
/// With `is_symmetric`, Â is normalised by both ends' degrees, as in a GCN.
fn create_function(
    dataset: &Dataset,
    arcs: &[(usize, usize)],
    layer_count: usize,
    is_symmetric: bool,
) -> Arc<QueryFn> {
    let (features, own_arcs) = (dataset.graph().features().clone(), arcs.to_vec());
    Arc::new(move |Query { graph, rows, needs_gradient, .. }| {
        let (all, count) = (Vec::from_iter(0..features.rows()), graph.node_count);
        let unchanged = &graph.nodes.as_ref().unwrap_or(&all)[..count - rows.rows()];
        let listed = graph.arcs.iter().flat_map(|arcs| arcs.iter()).chain(&graph.trigger_arcs);
        let mut arcs = Vec::from_iter(listed.map(|arc| arc.ends.map(|end| end as usize).into()));
        arcs.extend(own_arcs.iter().filter(|_| graph.arcs.is_none()).copied());
        arcs.extend((0..count).map(|node| (node, node)));
        let mut degrees = vec![0.0f32; count];
        arcs.iter().for_each(|&(_, target)| degrees[target] += 1.0);
        let entries = arcs.iter().map(|&(source, target)| {
            let other = degrees[if is_symmetric { source } else { target }];
            (target, source, (other * degrees[target]).sqrt().recip())
        });
        let operator = Arc::new(Csr::from_entries((count, count), entries));
        let rows = Tensor::from(rows).variable(Precision::F32);
        let input = Tensor::stack_rows(&[features.dense_rows(unchanged).into(), rows.clone()]);
        let hidden = input.matmul(&Matrix::draw_uniform(input.cols(), 5, 1.0, Seed::new(0)).into());
        let mut output = (0..layer_count).fold(hidden, |hidden, _| operator.matmul(&hidden.elu()));
        if let Some(nodes) = &graph.output_nodes {
            output = output.gather_rows(nodes.iter().copied());
        }
        let value = output.matrix().clone();
        let vjp =
            move |gradient| Ok(output.clone().backward_from(gradient)?.take_gradient(&rows)?);
        Ok((value, needs_gradient.then(|| Box::new(vjp) as _)))
    })
}

fn generate_dataset() -> Dataset {
    let feature_kind = FeatureKind::Continuous;
    Recipe { nodes: 400, degree: 3.0, features: 6, feature_kind, ..Recipe::default() }
        .generate()
        .unwrap()
}

/// Each edge in one direction, a third of them in both, and some self-loops.
fn list_directed_arcs(graph: &Graph) -> Vec<(usize, usize)> {
    let reversed = graph.iter_edges().step_by(3).map(|(u, v)| (v, u));
    graph.iter_edges().chain(reversed).chain((0..50).map(|node| (node, node))).collect()
}

fn create_model(dataset: &Dataset, function: Arc<QueryFn>) -> ExternalModel {
    let (graph, arcs) = (dataset.graph(), list_directed_arcs(dataset.graph()));
    let interface = ExternalInterface::new("test", dataset, Some(arcs), None, None).unwrap();
    interface.create_model(function, graph).unwrap().calibrate_on_graph(graph, true).unwrap()
}

fn create_sites<'a>(
    graph: &'a Graph,
    victims: &'a [usize],
    progress: &'a Progress,
) -> TriggerSites<'a> {
    let (layout, isolation) = (TriggerLayout::Distinct(2), Isolation::Exact);
    TriggerSites { graph, victims, layout, isolation, progress }
}

#[test]
fn receptive_fields_give_the_outputs_and_gradients_of_whole_graphs() -> Result<()> {
    let (dataset, progress) = (generate_dataset(), Progress::default());
    let (graph, victims) = (dataset.graph(), Vec::from_iter(0..40));
    let filtered = graph.filter_arcs(|_, u, v| (u + v) % 4 != 0);
    for (radius, outer_arcs) in
        [(1, OuterArcs::Inward), (2, OuterArcs::Inward), (2, OuterArcs::All)]
    {
        let function = create_function(
            &dataset,
            &list_directed_arcs(graph),
            radius,
            outer_arcs == OuterArcs::All,
        );
        let model = create_model(&dataset, function);
        assert_eq!(model.field, Some(Field { radius, outer_arcs }));
        assert!(model.has_gradients);
        let whole = Whole(&model);
        for graph in [graph, &filtered] {
            let sites = create_sites(graph, &victims, &progress);
            let rows = Tensor::from(Matrix::draw_uniform(80, 6, 2.0, Seed::new(1)))
                .variable(Precision::F32);
            let (actual, reference) =
                (model.prepare_trigger_forward(sites)?(&rows)?, query_each_victim(&whole, sites));
            let difference =
                actual.matrix().clone().zip(reference(&rows)?.matrix(), |a, b| (a - b).abs());
            assert!(difference.as_slice().iter().all(|&error| error < 1e-4));

            let gradient = actual.sum().backward()?.take_gradient(&rows)?;
            let direction = Matrix::draw_uniform(80, 6, 1.0, Seed::new(2));
            let [ahead, behind] = [1e-2, -1e-2].map(|step| {
                let moved =
                    rows.matrix().clone().zip(&direction, |value, entry| value + step * entry);
                reference(&moved.into()).unwrap().sum().item()
            });
            let (expected, slope) =
                ((ahead - behind) / 2e-2, gradient.row_dots(&direction).sum_entries());
            assert!(
                (slope - expected).abs() < 0.02 * expected.abs().max(1.0),
                "{slope} {expected}"
            );
        }
    }
    Ok(())
}

/// A model that is only ever given whole graphs.
struct Whole<'a>(&'a ExternalModel);

impl NodeModel for Whole<'_> {
    fn get_capabilities(&self) -> Capabilities {
        Capabilities::for_queries(Output::Embeddings)
    }

    fn forward_graph(&self, graph: &Graph) -> Result<Tensor> {
        self.0.forward_graph(graph)
    }
}

#[test]
fn model_without_a_field_is_classified_as_on_whole_graphs() -> Result<()> {
    let (dataset, progress) = (generate_dataset(), Progress::default());
    let (graph, victims) = (dataset.graph(), Vec::from_iter(0..200));
    let model =
        create_model(&dataset, create_function(&dataset, &list_directed_arcs(graph), 12, true));
    assert_eq!(model.field, None);
    // This diffusion carries each trigger far, so that sharing a graph changes many classes.
    let (sites, rows) =
        (create_sites(graph, &victims, &progress), Matrix::draw_uniform(400, 6, 9.0, Seed::new(1)));
    let expected =
        query_each_victim(&Whole(&model), sites)(&rows.clone().into())?.matrix().argmax_rows();
    let shared =
        model.prepare_trigger_forward(TriggerSites { isolation: Isolation::Distant, ..sites })?;
    assert_ne!(shared(&rows.clone().into())?.matrix().argmax_rows(), expected);
    assert_eq!(classify_triggered(&model, sites, &rows)?, expected);
    Ok(())
}

#[test]
fn wrong_or_missing_gradients_are_not_used() {
    let dataset = generate_dataset();
    for factor in [None, Some(0.0), Some(-1.0), Some(f32::NAN)] {
        let function = create_function(&dataset, &list_directed_arcs(dataset.graph()), 2, true);
        let distort = move |query| {
            let (output, vjp) = function(query)?;
            let scale = |(vjp, factor): (Box<VjpFn>, f32)| {
                Box::new(move |gradient| Ok(vjp(gradient)?.map(|entry| factor * entry)))
                    as Box<VjpFn>
            };
            Ok((output, vjp.zip(factor).map(scale)))
        };
        assert!(!create_model(&dataset, Arc::new(distort)).has_gradients, "{factor:?}");
    }
}
