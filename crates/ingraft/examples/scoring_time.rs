//! Uses the library's components directly: trains an encoder, tries a random trigger on 300
//! victims, and compares the time that takes with one pass over the graph.
//!
//! ```text
//! cargo run --release --example scoring_time cora
//! ```

use std::sync::Arc;
use std::time::{Duration, Instant};

use ingraft::evaluate::backdoor::TriggerEvaluator;
use ingraft::experiment::Artifact;
use ingraft::graph::Split;
use ingraft::tensor::Seed;
use ingraft::threat::{TriggerBase, TriggerSpace, TriggerTopology};
use ingraft::train::{Pipeline, TrainingData};
use ingraft::{Command, Progress, Result, RunContext, Settings};

fn measure_median_time<T>(operation: impl Fn() -> Result<T>) -> Result<Duration> {
    let time_once = |_| {
        let start = Instant::now();
        operation().map(|_| start.elapsed())
    };
    let mut times = (0..51).map(time_once).collect::<Result<Vec<_>>>()?;
    times.sort();
    Ok(times[times.len() / 2])
}

fn main() -> Result<()> {
    let settings = Settings {
        command: Command::Train,
        graph: std::env::args().nth(1),
        epochs: Some(5),
        ..Settings::default()
    };
    let run = ingraft::run(&settings, &Progress::default())?;
    let [Artifact::Graph(dataset), _, Artifact::Encoder(encoder), ..] = &run.artifacts[..] else {
        unreachable!("training gives a graph, a split and an encoder");
    };
    let (graph, seed) = (dataset.graph(), Seed::new(0));
    let split = Split::draw_random(dataset, seed)?;
    let context = &RunContext::new(seed);
    let data = TrainingData::new(graph, [&split.train, &split.validation], dataset.classes().len());
    let pipeline = Pipeline::fit_head(Arc::new(encoder.clone()), &data, context)?.into();
    let space = TriggerSpace::new(graph, 0.15)?;

    let evaluator =
        TriggerEvaluator { space: &space, wiring: TriggerTopology::Single, target: 0, context };
    let (trigger, test_nodes) = (space.sample_trigger(TriggerBase::Zero, seed), &split.test.nodes);
    let victims = Vec::from_iter((0..300).map(|index| test_nodes[index * test_nodes.len() / 300]));

    println!(
        "one pass over the graph: {:.2?}",
        measure_median_time(|| encoder.embed_graph(graph))?
    );
    println!(
        "300 victims, each alone: {:.2?}",
        measure_median_time(|| evaluator.compute_hits(&pipeline, &trigger, &victims))?
    );
    Ok(())
}
