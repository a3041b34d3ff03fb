//! `poison --attack file`: the edges of a graph that another tool perturbed.

use std::collections::HashMap;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::repeat::ensure_hash;
use super::resolver::{Resolver, take};
use crate::attack::AttackMethod;
use crate::error::InFile;
use crate::graph::{Dataset, FeatureKind, Graph, Id, Perturbation, encode_hex};
use crate::threat::{EdgePoisoning, EdgePoisoningInput};
use crate::{Error, Result, RunContext};

pub(super) struct StoredFlips(Vec<(usize, usize)>);

/// For each node of `perturbed`, its index in `clean`. A file with ids may omit isolated nodes.
fn match_nodes(clean: &Dataset, perturbed: &Dataset) -> Result<Vec<usize>, String> {
    let (actual, expected) = (perturbed.graph().nodes(), clean.graph().nodes());
    let Some(ids) = perturbed.ids() else {
        let problem = format!(
            "has {actual} nodes, and the clean graph {expected}; if it is of the largest component, add --largest-component"
        );
        return if actual == expected { Ok((0..expected).collect()) } else { Err(problem) };
    };
    let indices =
        HashMap::<Id, usize>::from_iter((0..expected).map(|node| (clean.get_id(node), node)));
    let by_id =
        ids.iter().map(|id| indices.get(id).copied().ok_or(id)).collect::<Result<Vec<_>, _>>();
    let to_index = |id: &Id| match id {
        Id::Number(number) => usize::try_from(*number).ok().filter(|&index| index < expected),
        Id::Text(_) => None,
    };
    by_id.or_else(|unknown| {
        ids.iter()
            .map(to_index)
            .collect::<Option<_>>()
            .ok_or(format!("has the node {unknown}, which the clean graph lacks"))
    })
}

/// The flips that turn `clean` into `perturbed`. It fails if anything but edges differs.
fn find_flips(clean: &Dataset, perturbed: &Dataset) -> Result<Vec<(usize, usize)>, String> {
    let (nodes, graph) = (match_nodes(clean, perturbed)?, perturbed.graph());
    let get_label = |dataset: &'_ Dataset, node: usize| {
        dataset.labels()[node].map(|class| dataset.classes()[class].clone())
    };
    for (index, &node) in nodes.iter().enumerate() {
        let has_other_row = graph.kind() != FeatureKind::None
            && !graph.features().row(index).eq(clean.graph().features().row(node));
        let has_other_label =
            get_label(perturbed, index).is_some_and(|label| Some(label) != get_label(clean, node));
        if has_other_row || has_other_label {
            let part = if has_other_row { "features" } else { "label" };
            return Err(format!(
                "changes the {part} of node {}; only edges may differ",
                clean.get_id(node)
            ));
        }
    }
    let edges = Vec::from_iter(graph.iter_edges().map(|(u, v)| (nodes[u], nodes[v])));
    let matched =
        Graph::new(clean.graph().nodes(), &edges, None).map_err(|error| error.to_string())?;
    Ok(clean.graph().list_edge_flips(&matched))
}

impl StoredFlips {
    /// Reads `--perturbed`. Also returns the budget, which by default is what the file uses.
    pub fn read_file(resolver: &mut Resolver) -> Result<(Self, usize)> {
        let missing =
            || Error::Invalid("--attack file needs --perturbed, the graph after the attack".into());
        let name = take!(resolver.perturbed).ok_or_else(missing)?;
        let path = Path::new(&name);
        let flips =
            find_flips(resolver.dataset, &crate::io::read_dataset(path, &Default::default())?)
                .in_file(path)?;
        let hash = encode_hex(&Sha256::digest(format!("{flips:?}")));
        let expected = take!(resolver.perturbed_sha256, hash.clone());
        ensure_hash("perturbed", &format!("the perturbed graph {name}"), &expected, &hash)?;
        let flip_count = flips.len();
        let limit = if resolver.given.edge_budget.is_some() {
            resolver.read_flip_count()?
        } else {
            flip_count
        };
        if flip_count > limit {
            return Err(format!("flips {flip_count} edges, and --edge-budget allows {limit}"))
                .in_file(path);
        }
        Ok((Self(flips), limit))
    }
}

impl AttackMethod<EdgePoisoning> for StoredFlips {
    fn run_attack(&self, input: &EdgePoisoningInput, _: &RunContext) -> Result<Perturbation> {
        Ok(Perturbation::from_edge_flips(&input.data.graph, self.0.clone()))
    }
}
