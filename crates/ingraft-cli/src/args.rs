//! The command line. A run's flags are the library's settings, of which each command shows its own.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Arg, Args, FromArgMatches, Subcommand, ValueEnum};
use ingraft::experiment::Device;
use ingraft::graph::Recipe;
use ingraft::grid::Shard;
use ingraft::{Command, Settings};

pub enum Request {
    Compute(Box<Settings>, Options),
    Data(Data),
    Doctor(Doctor),
    Grid(Grids),
    Help(Help),
    Predict(Predict),
}

#[derive(Args)]
pub struct Predict {
    /// The certified.safetensors of a run with --defense bounded-logits
    #[arg(long, value_name = "FILE")]
    pub classifier: PathBuf,
    /// The CSV file to write, with each node's id, class and certified radius
    #[arg(long, value_name = "FILE")]
    pub out: PathBuf,
    #[command(flatten)]
    pub graph: Box<Settings>,
}

#[derive(Args)]
pub struct Doctor {
    /// With cuda, fail if there is no GPU to use
    #[arg(long)]
    pub device: Option<Device>,
    /// Print JSON in place of the table
    #[arg(long)]
    pub json: bool,
}

/// The flags that change no result.
#[derive(Args)]
#[command(next_help_heading = "Run")]
pub struct Options {
    /// Threads to use; the results are the same for any number [default: all cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// Where the files go [default: a new directory under runs/]
    #[arg(long, value_name = "DIRECTORY")]
    pub out: Option<PathBuf>,
    /// Print the run's record in place of the table
    #[arg(long)]
    pub json: bool,
}

/// Which part of a grid to run, and how.
#[derive(Args)]
pub struct Selection {
    /// Only these graphs
    #[arg(long, value_name = "NAMES", value_delimiter = ',', num_args = 1..)]
    pub datasets: Vec<String>,
    /// Use this many seeds, counting from 0
    #[arg(long, value_name = "N")]
    pub seeds: Option<u64>,
    /// Use this one seed
    #[arg(long, conflicts_with = "seeds")]
    pub seed: Option<u64>,
    /// Run only part I of N, as one task of a job array
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// List the cells with their estimated times, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Where to compute [default: cpu]
    #[arg(long)]
    pub device: Option<Device>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Grids {
    /// Repeat a run from its result.json, or run or resume the grid in an experiment file
    Run {
        /// A record (.json), or a TOML file; `ingraft reproduce NAME --print` shows examples
        file: PathBuf,
        #[command(flatten)]
        selection: Selection,
    },
    /// Run a table or a figure of the papers, beside the published values
    Reproduce {
        /// Which one; with none, they are listed
        name: Option<String>,
        /// Print its experiment file, to edit and to run
        #[arg(long, requires = "name")]
        print: bool,
        #[command(flatten)]
        selection: Selection,
    },
    /// Write a directory's report again from its records, or compare two audits
    Report {
        /// The directory of a grid or of a run; with NEW, the old audit's directory or record
        #[arg(value_name = "DIRECTORY|OLD")]
        directory: PathBuf,
        /// The new audit's directory or record
        new: Option<PathBuf>,
        /// Where the comparison's files go [default: a new directory under runs/]
        #[arg(long, value_name = "DIRECTORY", requires = "new")]
        out: Option<PathBuf>,
        /// Print the comparison as JSON in place of the tables
        #[arg(long, requires = "new")]
        json: bool,
    },
}

#[derive(Subcommand)]
pub enum Help {
    /// Print the completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Print a man page
    Man {
        /// The command that it describes, such as `audit` or `data info` [default: ingraft itself]
        #[arg(value_name = "COMMAND")]
        words: Vec<String>,
    },
}

#[derive(Subcommand)]
pub enum Data {
    /// Show how a graph is read: its counts, its classes and the role of each column
    Info {
        #[command(flatten)]
        graph: Box<Settings>,
        /// Print JSON in place of the table
        #[arg(long)]
        json: bool,
    },
    /// Write a graph as a .npz file, or as a directory of tables
    Convert {
        #[command(flatten)]
        graph: Box<Settings>,
        /// A .npz file, or a directory
        #[arg(long, value_name = "PATH")]
        out: PathBuf,
        /// Print JSON in place of the table
        #[arg(long)]
        json: bool,
    },
    /// Write a graph without what --defense jaccard or label-check removes
    Clean {
        #[command(flatten)]
        graph: Box<Settings>,
        /// A .npz file, or a directory
        #[arg(long, value_name = "PATH")]
        out: PathBuf,
        /// Print JSON in place of the table
        #[arg(long)]
        json: bool,
    },
    /// Download named data sets now, and print their directories
    Fetch {
        /// cora, citeseer, pubmed, dblp, blogcatalog, flickr, polblogs or reddit
        #[arg(required = true)]
        names: Vec<String>,
    },
    /// Write a random graph with communities and word features
    Generate {
        /// A .npz file, or a directory for tables
        #[arg(long, value_name = "PATH")]
        out: PathBuf,
        #[command(flatten)]
        recipe: Recipe,
        /// Print JSON in place of the table
        #[arg(long)]
        json: bool,
    },
}

/// Whether a command's help lists a flag. The library refuses any that has no effect.
fn is_flag_listed(command: Command, flag: &Arg) -> bool {
    match flag.get_help_heading() {
        _ if command == Command::Audit
            && ["attack", "adversary"].contains(&flag.get_id().as_str()) =>
        {
            false
        }
        _ if command == Command::Evade
            && ["injected_nodes", "injected_edges", "protocol", "scored_nodes", "model_access"]
                .contains(&flag.get_id().as_str()) =>
        {
            true
        }
        _ if command == Command::Certify && flag.get_id() == "injected_nodes" => true,
        _ if command == Command::Poison
            && ["victims", "protocol", "scored_nodes"].contains(&flag.get_id().as_str()) =>
        {
            true
        }
        Some("Whole graph") => matches!(command, Command::Evade | Command::Poison | Command::Audit),
        Some("Poison") => command == Command::Poison,
        Some("Evasion") => matches!(command, Command::Evade | Command::Audit),
        Some("Attack") => !matches!(command, Command::Train | Command::Scan | Command::Certify),
        Some("Your own code") => false,
        Some("Certificate") => command == Command::Certify,
        Some("Backdoor") => matches!(command, Command::Backdoor | Command::Audit),
        Some("Injection") => matches!(command, Command::Inject | Command::Audit),
        Some("Audit") => command == Command::Audit,
        Some("Your encoder") => !matches!(command, Command::Inject | Command::Poison),
        Some("Pre-training") => {
            !matches!(command, Command::Inject | Command::Poison | Command::Scan)
        }
        Some("Model") => command != Command::Scan,
        _ => true,
    }
}

fn build_subcommand(command: Command) -> clap::Command {
    let about =
        command.to_possible_value().and_then(|value| value.get_help().cloned()).unwrap_or_default();
    let flags = Settings::augment_args(clap::Command::new(command.to_string())).mut_args(|flag| {
        let is_required = match flag.get_id().as_str() {
            "graph" => command != Command::Audit,
            "adversary" => command == Command::Backdoor,
            _ => false,
        };
        let is_shown = is_flag_listed(command, &flag);
        flag.required(is_required).hide(!is_shown)
    });
    Options::augment_args(flags).about(about).long_about(None)
}

/// Hides all settings but those that read the graph and the `others`.
fn show_graph_flags(command: clap::Command, others: &[&str]) -> clap::Command {
    command.mut_args(|flag| match (flag.get_id().as_str(), flag.get_help_heading()) {
        ("graph", _) => flag.required(true),
        ("json" | "out", _) | (_, Some("Graph")) => flag,
        (name, _) if others.contains(&name) => flag,
        _ => flag.hide(true),
    })
}

/// The definition of every command and flag, from which help, completions and man pages come.
pub fn build_program() -> clap::Command {
    let commands = [
        Command::Audit,
        Command::Train,
        Command::Backdoor,
        Command::Inject,
        Command::Evade,
        Command::Poison,
        Command::Scan,
        Command::Certify,
    ];
    let data = Data::augment_subcommands(clap::Command::new("data"))
        .about("Inspect, convert, clean, generate and download graphs")
        .mut_subcommand("info", |command| show_graph_flags(command, &[]))
        .mut_subcommand("convert", |command| show_graph_flags(command, &[]))
        .mut_subcommand("clean", |command| {
            show_graph_flags(command, &["defense", "jaccard_threshold", "split"])
        });
    let predict = Predict::augment_args(clap::Command::new("predict"))
        .about("Classify and certify the nodes of a graph with a saved bounded-logits model")
        .long_about(None);
    let doctor = Doctor::augment_args(clap::Command::new("doctor"))
        .about("Show what hardware was found, and whether it computes correctly");
    let program = clap::Command::new("ingraft")
        .subcommands(commands.map(build_subcommand))
        .subcommand(show_graph_flags(predict, &["classifier", "edges"]));
    let program = Grids::augment_subcommands(program)
        .subcommand(data.subcommand_required(true).arg_required_else_help(true))
        .subcommand(doctor);
    Help::augment_subcommands(program)
        .version(env!("CARGO_PKG_VERSION"))
        .about(
            "Measure how far a graph neural network can be subverted by injected nodes, and \
            what stops it",
        )
        .subcommand_required(true)
        .arg_required_else_help(true)
}

/// Reads the arguments, or exits with a message.
pub fn parse_arguments(arguments: impl IntoIterator<Item = OsString>) -> Request {
    let root_matches = &build_program().get_matches_from(arguments);
    let (name, matches) = root_matches.subcommand().expect("clap requires a subcommand");
    let request = match Command::from_str(name, false) {
        Ok(command) => Settings::from_arg_matches(matches).and_then(|settings| {
            Ok(Request::Compute(
                Box::new(Settings { command, ..settings }),
                Options::from_arg_matches(matches)?,
            ))
        }),
        Err(_) if name == "data" => Data::from_arg_matches(matches).map(Request::Data),
        Err(_) if name == "predict" => Predict::from_arg_matches(matches).map(Request::Predict),
        Err(_) if name == "doctor" => Doctor::from_arg_matches(matches).map(Request::Doctor),
        Err(_) if Help::has_subcommand(name) => {
            Help::from_arg_matches(root_matches).map(Request::Help)
        }
        Err(_) => Grids::from_arg_matches(root_matches).map(Request::Grid),
    };
    request.unwrap_or_else(|error| error.exit())
}
