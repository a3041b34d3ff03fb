//! Measures how far a graph neural network can be subverted by injected nodes, and what stops it.
//!
//! One [`Settings`] value describes a run, and [`run`] carries it out. With no `graph`, as here, a
//! small generated one is used. The examples cut the epochs short.
//!
//! # Poison a class
//!
//! ```
//! use ingraft::{Command, Progress, Settings};
//!
//! let settings = Settings { command: Command::Inject, attack_epochs: Some(3), ..Settings::default() };
//! let run = ingraft::run(&settings, &Progress::default())?;
//! assert!(run.record.metric("target_accuracy_clean") > Some(0.7));
//! # Ok::<(), ingraft::Error>(())
//! ```
//!
//! # Train an encoder, then backdoor, scan and certify it
//!
//! ```
//! use ingraft::attack::backdoor::Adversary;
//! use ingraft::experiment::{Attack, Method};
//! use ingraft::{Command, Progress, Settings};
//!
//! let run = |settings| ingraft::run(&settings, &Progress::default());
//! let (method, width, epochs) = (Some(Method::CcaSsg), Some(64), Some(20));
//! let trained = run(Settings { command: Command::Train, method, width, epochs, ..Settings::default() })?;
//! let directory = tempfile::tempdir()?;
//! ingraft::output::save(&trained, directory.path())?;
//!
//! let encoder = Some(directory.path().join("encoder.safetensors").display().to_string());
//! let examine = |command| Settings { command, encoder: encoder.clone(), ..Settings::default() };
//! let (adversary, attack) = (Some(Adversary::Natural), Some(Attack::Greedy));
//! let attacked = run(Settings { adversary, attack, ..examine(Command::Backdoor) })?.record;
//! assert!(attacked.metric("asr") > attacked.metric("asr_random_trigger"));
//!
//! assert_eq!(run(examine(Command::Scan))?.record.get("suspicious"), Some(false));
//! assert!(run(examine(Command::Certify))?.record.metric("certified_accuracy") > Some(0.5));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Audit a graph that is in memory
//!
//! ```
//! use ingraft::experiment::Finding;
//! use ingraft::graph::{Dataset, Graph};
//! use ingraft::tensor::Matrix;
//! use ingraft::{Experiment, Progress, Settings};
//!
//! // Two rings, of the even and of the odd nodes.
//! let edges = Vec::from_iter((0..200).map(|node| (node, (node + 2) % 200)));
//! let features = Matrix::from_fn(200, 10, |node, column| (node % 10 == column).into());
//! let labels = Vec::from_iter((0..200).map(|node| Some(["even", "odd"][node % 2])));
//! let dataset = Dataset::new("rings", Graph::new(200, &edges, Some(features.into()))?, &labels)?;
//!
//! let settings = Settings { epochs: Some(3), attack_epochs: Some(3), ..Settings::default() };
//! let record = Experiment::new(&settings, dataset)?.run(&Progress::default())?.record;
//! let findings: Vec<Finding> = record.get("verdicts").unwrap_or_default();
//! assert!(findings.iter().any(|finding| finding.name == "inject-bilevel"));
//! # Ok::<(), ingraft::Error>(())
//! ```
//!
//! # Run a grid
//!
//! ```
//! use ingraft::Progress;
//! use ingraft::grid::{self, Comparison, Grid, Store};
//!
//! let text = "seeds = [0, 1]\n[settings]\ncommand = 'inject'\nattack = ['random', 'afgsm']";
//! let (grid, directory) = (Grid::parse("attacks.toml", text)?, tempfile::tempdir()?);
//! let store = Store::create(directory.path(), &grid)?;
//! grid::run(grid.cells(), &store, &Progress::default())?;
//! let comparison = Comparison::new(grid, store.entries()?);
//! for row in &comparison.rows {
//!     println!("{}: {:?}", row.label("attack"), row.estimate("target_drop"));
//!     assert_eq!(row.records.len(), 2);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Further
//!
//! [`Supplied`](experiment::Supplied) brings in your own model, attack or defence. The parts can also
//! be used alone. Data flows through them in this order, and each uses only those before it:
//! [`graph`], [`io`], [`model`], [`train`], [`defense`], [`threat`], [`attack`], [`evaluate`], [`experiment`],
//! [`grid`], [`report`], [`output`].
//!
//! The library prints nothing. Work runs on the current rayon pool, and on one machine a run gives
//! the same bytes at any thread count.

// A new variant must fail to compile wherever it needs a decision.
#![deny(clippy::wildcard_enum_match_arm)]

pub mod attack;
mod cli_enum;
mod context;
pub mod defense;
pub mod doctor;
mod error;
pub mod evaluate;
pub mod experiment;
pub mod graph;
pub mod grid;
pub mod io;
pub mod model;
pub mod output;
mod progress;
pub mod report;
pub mod threat;
pub mod train;
mod workers;

/// Compiles and runs the examples of the guide to extending the library.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/architecture.md")]
struct ArchitectureGuide;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/records.md")]
struct RecordGuide;

pub use context::RunContext;
pub use error::{Error, Result};
pub use experiment::{Command, Experiment, Record, Run, Settings, load, run};
pub use ingraft_tensor as tensor;
pub use progress::{Progress, Step};
