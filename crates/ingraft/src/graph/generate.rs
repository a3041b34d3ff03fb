//! Random graphs with communities, hubs and word features.
//!
//! Edges follow a degree-corrected block model (Karrer and Newman 2011). Each node draws its words
//! from a mixture of its class's topic and a vocabulary that all classes share, both Zipf-like.

use ingraft_tensor::{Csr, Matrix, Seed};
use rand::RngExt;
use rand::distr::weighted::WeightedIndex;
use rand_distr::StandardNormal;
use serde::{Deserialize, Serialize};

use super::{Dataset, FeatureKind, Features, Graph, limits, shuffle_indices};
use crate::error::ensure;
use crate::{Error, Result};

/// The shape of a generated graph. The default is the small graph that an audit runs on when it is
/// given none.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, clap::Args)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// Number of nodes
    #[arg(long, default_value_t = Self::default().nodes)]
    pub nodes: usize,
    /// Number of classes; class 0 is the largest
    #[arg(long, default_value_t = Self::default().classes)]
    pub classes: usize,
    /// Mean number of neighbours
    #[arg(long, default_value_t = Self::default().degree)]
    pub degree: f64,
    /// Fraction of edges that stay inside a class
    #[arg(long, default_value_t = Self::default().homophily)]
    pub homophily: f64,
    /// Weight of the degrees' tail, from 0 (all alike) to 1 (a few huge hubs)
    #[arg(long, default_value_t = Self::default().hubs)]
    pub hubs: f64,
    /// Sort of features; continuous ones are dense and signed
    #[arg(long, default_value_t = Self::default().feature_kind)]
    pub feature_kind: FeatureKind,
    /// Number of feature columns
    #[arg(long, default_value_t = Self::default().features)]
    pub features: usize,
    /// Words drawn for each node, if the features are binary
    #[arg(long, default_value_t = Self::default().words)]
    pub words: usize,
    /// Seed of the random choices
    #[arg(long, default_value_t = Self::default().seed)]
    pub seed: u64,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            nodes: 1000,
            classes: 4,
            degree: 4.0,
            homophily: 0.8,
            hubs: 0.4,
            feature_kind: FeatureKind::Binary,
            features: 600,
            words: 18,
            seed: 0,
        }
    }
}

/// The probability that a word comes from the node's own topic.
const TOPIC_PROBABILITY: f64 = 0.3;

fn build_distribution(weights: impl IntoIterator<Item = f64>) -> Result<WeightedIndex<f64>> {
    WeightedIndex::new(weights)
        .map_err(|_| Error::Invalid("--nodes is too small for --classes".into()))
}

impl Recipe {
    /// Draws the graph.
    pub fn generate(&self) -> Result<Dataset> {
        let Self { nodes, classes, degree, .. } = *self;
        ensure!((1..=nodes).contains(&classes), Invalid, "--classes must be between 1 and --nodes");
        ensure!(
            (0.0..nodes as f64).contains(&degree),
            Invalid,
            "--degree must be from 0 to below --nodes"
        );
        ensure!(
            (0.0..=1.0).contains(&self.homophily),
            Invalid,
            "--homophily must be between 0 and 1"
        );
        ensure!((0.0..=1.0).contains(&self.hubs), Invalid, "--hubs must be between 0 and 1");
        ensure!(
            self.features > 0,
            Invalid,
            "--features must be at least 1; or pass --feature-kind none"
        );
        limits::check_counts(nodes, (nodes as f64 * degree / 2.0) as usize, self.features)?;
        let per_node =
            if self.feature_kind == FeatureKind::Continuous { self.features } else { self.words };
        ensure!(
            per_node <= limits::ARRAY_BYTES / 4 / nodes,
            Invalid,
            "the features would exceed 8 GiB; lower --nodes, --features or --words"
        );

        let (seed, sizes) = (
            Seed::new(self.seed),
            build_distribution((0..classes).map(|class| 1.0 / (class + 4) as f64))?,
        );
        let mut rng = seed.stream("labels").create_rng();
        let labels: Vec<usize> =
            (0..nodes).map(|node| if node < classes { node } else { rng.sample(&sizes) }).collect();
        let features = match self.feature_kind {
            FeatureKind::Binary => Some(self.generate_words(&labels, seed.stream("words"))?),
            FeatureKind::Continuous => {
                Some(self.generate_gaussian_features(&labels, seed.stream("clouds")))
            }
            FeatureKind::None => None,
        };
        let graph =
            Graph::new(nodes, &self.generate_edges(&labels, seed.stream("edges"))?, features)?;
        Dataset::new("generated", graph, &labels.into_iter().map(Some).collect::<Vec<_>>())
    }

    fn generate_edges(&self, labels: &[usize], seed: Seed) -> Result<Vec<(usize, usize)>> {
        let get_degree_weight = |node: usize| {
            f64::from(seed.stream("pull").draw_uniform(node))
                .powf(-self.hubs)
                .min(self.nodes as f64 / 20.0 + 1.0)
        };
        let mut members = vec![Vec::new(); self.classes];
        labels.iter().enumerate().for_each(|(node, &class)| members[class].push(node));
        let all_nodes = build_distribution((0..self.nodes).map(get_degree_weight))?;
        let class_nodes = members
            .iter()
            .map(|nodes| build_distribution(nodes.iter().map(|&node| get_degree_weight(node))));
        let (class_nodes, mut rng) = (class_nodes.collect::<Result<Vec<_>>>()?, seed.create_rng());
        let edge = |index: usize| {
            // Every node starts one edge, so that few are left isolated.
            let from = if index < self.nodes { index } else { rng.sample(&all_nodes) };
            let is_intra_class = self.classes == 1 || rng.random_bool(self.homophily);
            let class = (labels[from]
                + if is_intra_class { 0 } else { rng.random_range(1..self.classes) })
                % self.classes;
            (from, members[class][rng.sample(&class_nodes[class])])
        };
        Ok((0..(self.nodes as f64 * self.degree / 2.0) as usize).map(edge).collect())
    }

    fn generate_words(&self, labels: &[usize], seed: Seed) -> Result<Features> {
        let rank = build_distribution((0..self.features).map(|rank| 1.0 / (rank + 5) as f64))?;
        let vocabulary = shuffle_indices(0..self.features, seed.stream("vocabulary"));
        let mut rng = seed.create_rng();
        let row = |&class: &usize| {
            let mut draw = |_| {
                // A topic is the shared ranking started from another offset.
                let start = if rng.random_bool(TOPIC_PROBABILITY) {
                    (class + 1) * self.features / (self.classes + 1)
                } else {
                    0
                };
                vocabulary[(start + rng.sample(&rank)) % self.features]
            };
            let mut words: Vec<usize> = (0..self.words).map(&mut draw).collect();
            words.sort_unstable();
            words.dedup();
            words.into_iter().map(|word| (word, 1.0))
        };
        Ok(Csr::from_rows(self.features, labels.iter().map(row)).into())
    }

    /// A standard normal distribution around each class's centre. The centres lie about 2.5 apart.
    fn generate_gaussian_features(&self, labels: &[usize], seed: Seed) -> Features {
        let centres = Matrix::draw_uniform(
            self.classes,
            self.features,
            3.0 / (self.features as f32).sqrt(),
            seed,
        );
        let mut rng = seed.stream("noise").create_rng();
        let value = |node: usize, column| {
            centres[(labels[node], column)] + rng.sample::<f32, _>(StandardNormal)
        };
        Matrix::from_fn(self.nodes, self.features, value).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn generated_graph_matches_recipe() {
        let dataset = Recipe { nodes: 4000, degree: 6.0, homophily: 0.7, ..Recipe::default() }
            .generate()
            .unwrap();
        let (graph, labels) = (dataset.graph(), dataset.labels());
        let inside = graph.iter_edges().filter(|&(u, v)| labels[u] == labels[v]).count();
        assert!((inside as f64 / graph.edge_count() as f64 - 0.7).abs() < 0.02);
        assert!((graph.mean_degree() - 6.0).abs() < 0.1);
        assert_eq!(dataset.classes_by_size(), [0, 1, 2, 3]);
    }
}
