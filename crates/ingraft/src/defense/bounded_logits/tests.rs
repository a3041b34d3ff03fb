//! The certificates against brute force, and the shortcuts against whole graphs.

use ingraft_tensor::{Matrix, Precision, Seed, Tensor};

use super::model::AppliedNetwork;
use super::{BoundedLogits, CertifiedModel};
use crate::Progress;
use crate::defense::Certificate;
use crate::graph::{Dataset, Graph, Injection};
use crate::model::{
    DenseLayer, DenseStack, Isolation, Linear, NodeModel, Nonlinearity, TriggerLayout,
    TriggerSites, query_each_victim,
};

const NODE_COUNT: usize = 8;
const CLASS_COUNT: usize = 3;
const ALL_NODES: [usize; NODE_COUNT] = [0, 1, 2, 3, 4, 5, 6, 7];
const CLASS_PAIRS: [[usize; 2]; 6] = [[0, 1], [0, 2], [1, 0], [1, 2], [2, 0], [2, 1]];

/// A network whose f is a node's first three features, and whose g is the other three.
fn create_network(step_weights: [f32; 2]) -> BoundedLogits {
    let create_layer = |start: usize, width| {
        let weight = Matrix::from_fn(2 * CLASS_COUNT, width, |i, j| (i == start + j).into());
        let linear = Linear { weight: weight.into(), bias: Matrix::zeros(1, width).into() };
        DenseLayer::new(linear, Nonlinearity::IDENTITY)
    };
    BoundedLogits {
        trunk: DenseStack {
            layers: vec![create_layer(0, 2 * CLASS_COUNT)],
            ..DenseStack::IDENTITY
        },
        self_head: create_layer(0, CLASS_COUNT),
        message_head: create_layer(CLASS_COUNT, CLASS_COUNT),
        step_weights: step_weights.map(|weight| Matrix::from_value(1, 1, weight).into()),
    }
}

/// A random graph with a hub and mostly one class, and a network with weights of either sign.
fn draw_case(trial: u64) -> (Graph, [f32; 2], AppliedNetwork) {
    let (seed, density) = (Seed::new(trial), 0.1 + 0.15 * (trial % 4) as f32);
    let pairs = (0..NODE_COUNT).flat_map(|u| (0..u).map(move |v| (u, v)));
    let edges = pairs.filter(|&(u, v)| {
        seed.draw_uniform(u * NODE_COUNT + v) < if v == 0 { 0.7 } else { density }
    });
    let rows = Matrix::draw_uniform(NODE_COUNT, 2 * CLASS_COUNT, 2.0, seed.stream("rows"))
        .zip(&Matrix::from_row(&[0.5, 0.0, 0.0, 1.5, -0.5, -1.0]), |x, bias| x + bias);
    let graph = Graph::new(NODE_COUNT, &Vec::from_iter(edges), Some(rows.into())).unwrap();
    let weights = [0, 1].map(|step| 2.5 * seed.stream("weights").draw_uniform(step) - 0.7);
    (graph.clone(), weights, AppliedNetwork::new(create_network(weights), &graph).unwrap())
}

/// A row whose message is `sign` for the first of `classes`, and its opposite for the second.
fn create_row([raised, lowered]: [usize; 2], sign: f32) -> Vec<f32> {
    let mut row = vec![0.0; 2 * CLASS_COUNT];
    (row[CLASS_COUNT + raised], row[CLASS_COUNT + lowered]) = (1e6 * sign, -1e6 * sign);
    row
}

fn classify_attacked(
    model: &AppliedNetwork,
    graph: &Graph,
    rows: &[Vec<f32>],
    edges: Vec<(usize, usize)>,
) -> Vec<usize> {
    let rows = Matrix::from_slice(rows.len(), 2 * CLASS_COUNT, &rows.concat());
    let attacked = graph.apply_injection(&Injection::new(rows, edges));
    model.forward_graph(&attacked).unwrap().matrix().argmax_rows()
}

#[test]
fn the_radius_is_sound_and_nearly_exact() {
    // Each new neighbour is joined to all relays, which then decide what it passes on.
    const RELAY_COUNT: usize = 60;
    let (mut safe_count, mut tested_count, mut flipped_count) = (0, 0, 0);
    for (trial, victim) in (0..40).flat_map(|trial| ALL_NODES.map(|victim| (trial, victim))) {
        let (graph, weights, model) = draw_case(trial);
        let list_outcomes = |count: usize| {
            CLASS_PAIRS.map(|classes| {
                let [own, relayed] = weights.map(|weight| create_row(classes, weight.signum()));
                let rows = [vec![own; count], vec![relayed; RELAY_COUNT]].concat();
                let relays = NODE_COUNT + count..NODE_COUNT + rows.len();
                let edges = (NODE_COUNT..NODE_COUNT + count)
                    .flat_map(|new| relays.clone().chain([victim]).map(move |other| (other, new)));
                classify_attacked(&model, &graph, &rows, edges.collect())[victim]
            })
        };
        let (class, radius) = (model.predicted[victim], model.radii[victim]);
        for count in 1..=(radius + 1).min(6) {
            let outcomes = list_outcomes(count);
            let is_flipped = outcomes.iter().any(|&outcome| outcome != class);
            assert!(!is_flipped || count > radius, "trial {trial}, node {victim}, {count} nodes");
            for outcome in outcomes {
                assert_eq!(model.bound_flips(outcome, &[victim], count), Some(vec![true]));
            }
            *(if count > radius { &mut tested_count } else { &mut safe_count }) += 1;
            flipped_count += usize::from(is_flipped);
        }
    }
    assert!(safe_count > 200 && tested_count > 100, "{safe_count}, {tested_count}");
    // The bound is not attained with weights of opposite signs, nor quite with finitely many relays.
    assert!(4 * flipped_count > 3 * tested_count, "{flipped_count} of {tested_count}");
}

#[test]
fn no_placement_of_edges_flips_a_certified_node() {
    let mut certified_count = 0;
    for trial in 0..16 {
        let (graph, _, model) = draw_case(trial);
        for edge_count in 1..=3 {
            let is_certified = model.certify_new_edges(&ALL_NODES, edge_count);
            certified_count += is_certified.iter().filter(|&&is_safe| is_safe).count();
            // Edge i joins new node i, or else the first new node, to an old node or to that first.
            let ends = (0..edge_count).fold(vec![Vec::new()], |placements, index| {
                let extend = |ends: Vec<usize>| {
                    let start = ends.last().copied().unwrap_or(0);
                    let end = NODE_COUNT + usize::from(index > 0);
                    (start..end).map(move |node| [&ends[..], &[node]].concat())
                };
                Vec::from_iter(placements.into_iter().flat_map(extend))
            });
            for (ends, stride) in ends.iter().flat_map(|ends| [(ends, 0), (ends, 1)]) {
                let edges = ends.iter().zip(0..).map(|(&end, i)| (end, NODE_COUNT + stride * i));
                let edges = Vec::from_iter(edges.filter(|(first, second)| first != second));
                for classes in CLASS_PAIRS {
                    let rows = vec![create_row(classes, 1.0); edge_count];
                    let after = classify_attacked(&model, &graph, &rows, edges.clone());
                    for node in ALL_NODES.into_iter().filter(|&node| is_certified[node]) {
                        assert_eq!(after[node], model.predicted[node], "{trial}: {edges:?}");
                    }
                }
            }
        }
    }
    assert!(certified_count > 100, "{certified_count}");
}

/// Only the leaf 1 of a star supports the class of its centre, so an edge there is the worst.
#[test]
fn an_edge_at_a_neighbour_is_bounded_exactly() {
    let (edges, mut placement_dependent_count) =
        (Vec::from_iter((1..NODE_COUNT).map(|leaf| (0, leaf))), 0);
    for lead in (0..100).map(|step| 3.2013 + step as f32 * 0.01) {
        let mut rows = vec![create_row([1, 0], 1.0); NODE_COUNT];
        (rows[0][0], rows[1]) = (lead, create_row([0, 1], 1.0));
        let rows = Matrix::from_slice(NODE_COUNT, 2 * CLASS_COUNT, &rows.concat())
            .map(|x| x.clamp(-20.0, 20.0));
        let graph = Graph::new(NODE_COUNT, &edges, Some(rows.into())).unwrap();
        let model = AppliedNetwork::new(create_network([0.0, 2.0]), &graph).unwrap();
        let after =
            classify_attacked(&model, &graph, &[create_row([1, 0], 1.0)], vec![(1, NODE_COUNT)]);
        if model.predicted[0] == 0 {
            assert_eq!(model.certify_new_edges(&[0], 1), [after[0] == 0], "{lead}");
            placement_dependent_count += usize::from(after[0] != 0 && model.radii[0] > 0);
        }
    }
    assert!(placement_dependent_count > 0);
}

#[test]
fn rounding_and_overflow_give_no_false_certificate() {
    // The lead of class 0 is about one unit of rounding.
    let rows = Matrix::from_row(&[1_000_000.06, 1e6, 0.0, 0.0, 0.0, 0.0]);
    let graph = Graph::new(1, &[], Some(rows.into())).unwrap();
    assert_eq!(AppliedNetwork::new(create_network([1e-3; 2]), &graph).unwrap().radii, [0]);

    let mut network = create_network([1.0; 2]);
    let weight = &mut network.trunk.layers[0].linear.weight;
    *weight = weight.clone().mul_scalar(4.0);
    let rows = Matrix::from_row(&[0.0, 9.0, 0.0, 0.0, 0.0, 0.0]);
    let graph = Graph::new(1, &[], Some(rows.into())).unwrap();
    let model = AppliedNetwork::new(network, &graph).unwrap();
    assert_eq!((model.predicted[0], model.radii[0]), (1, super::MAX_RADIUS));
    assert_eq!(classify_attacked(&model, &graph, &[vec![f32::MAX; 6]], vec![(0, 1)])[0], 1);
}

#[test]
fn trigger_shortcut_equals_whole_graph_queries() -> crate::Result<()> {
    let (graph, _, model) = draw_case(3);
    let (other_graph, ..) = draw_case(4);
    let progress = &Progress::default();
    for (graph, layout, row_count) in [
        (&graph, TriggerLayout::Distinct(3), 3 * NODE_COUNT),
        (&graph, TriggerLayout::Copies(|degree| degree + 1), NODE_COUNT),
        (&other_graph, TriggerLayout::Copies(|_| 1), 1),
    ] {
        let sites = TriggerSites {
            graph,
            victims: &ALL_NODES,
            layout,
            isolation: Isolation::Exact,
            progress,
        };
        let rows = Matrix::draw_uniform(row_count, 2 * CLASS_COUNT, 1.0, Seed::new(0));
        let variable = Tensor::from(rows.clone()).variable(Precision::F32);
        let actual = model.prepare_trigger_forward(sites)?(&variable)?;
        let query_rows = |rows: Matrix| query_each_victim(&model, sites)(&rows.into());
        let errors = actual.detach() - &query_rows(rows.clone())?;
        assert!(errors.matrix().as_slice().iter().all(|error| error.abs() < 1e-5));

        let gradient = actual.sum().backward()?.get(&variable)?[(0, CLASS_COUNT)];
        let [above, below] = [0.01, -0.01].map(|step| {
            let mut rows = rows.clone();
            rows[(0, CLASS_COUNT)] += step;
            query_rows(rows).unwrap().sum().item()
        });
        assert!((gradient - (above - below) / 0.02).abs() < 2e-3 && gradient.abs() > 0.01);
    }
    Ok(())
}

#[test]
fn a_damaged_file_is_an_error() -> crate::Result<()> {
    let (graph, weights, applied) = draw_case(0);
    let dataset = Dataset::new("tiny", graph, &ALL_NODES.map(|node| Some(node % CLASS_COUNT)))?;
    let mut bytes = Vec::new();
    CertifiedModel::new(&create_network(weights), &dataset).write_safetensors(&mut bytes).unwrap();
    let restored = CertifiedModel::from_safetensors(&bytes).unwrap().predict_dataset(&dataset)?;
    assert_eq!(restored.get_logits().as_slice(), applied.scores.as_slice());

    let mut error_count = 0;
    for (index, value) in (0..bytes.len()).flat_map(|index| [b'0', b'7', 0xff].map(|x| (index, x)))
    {
        let mut damaged = bytes.clone();
        damaged[index] = value;
        match CertifiedModel::from_safetensors(&damaged) {
            Ok(model) => drop(model.predict_dataset(&dataset)),
            Err(_) => error_count += 1,
        }
    }
    assert!(error_count > 1000, "{error_count}");
    Ok(())
}
