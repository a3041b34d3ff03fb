//! The one description of a run, which flags, JSON and Rust all fill.

use serde::{Deserialize, Serialize};

use super::{
    Attack, Command, Defense, Device, Method, ModelAccess, Precision, Protocol, Scenario, Threat,
};
use crate::attack::backdoor::{Adversary, MaskGradient, Schedule};
use crate::io::{DecimalMark, EdgeFormat, Imputation, ReadOptions, Separator};
use crate::model::{Activation, Architecture, InputScaling, Output};
use crate::threat::TriggerTopology;
use crate::train::Centrality;
use crate::{Error, Result};

/// Every setting is optional, is a flag of the same name, and is left out of JSON when unset.
macro_rules! settings {
    ($($heading:literal { $($(#[$meta:meta])* $name:ident: $type:ty,)* })*) => {
        /// The description of a run. What is unset takes a default, which may depend on the graph.
        ///
        /// A record holds the settings that its run used, with the defaults filled in.
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
        #[serde(default, deny_unknown_fields)]
        pub struct Settings {
            /// What to do.
            #[arg(skip)]
            pub command: Command,
            /// A file, a directory or a data set's name
            #[serde(skip_serializing_if = "Option::is_none")]
            pub graph: Option<String>,
            $($(
                $(#[$meta])*
                #[arg(long, help_heading = $heading)]
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $name: Option<$type>,
            )*)*
        }

        impl Settings {
            /// Fails if a setting is set here and not in `used`.
            pub fn ensure_used_in(&self, used: &Self) -> Result<()> {
                $($(if self.$name.is_some() && used.$name.is_none() {
                    let flag = stringify!($name).replace('_', "-");
                    let problem = format!("--{flag} has no effect on this run; leave it out");
                    return Err(Error::Invalid(problem));
                })*)*
                Ok(())
            }

            /// Takes over those of the `given` settings that are set in `used`.
            pub(super) fn merge_used_settings(&mut self, given: &Self, used: &Self) {
                $($(if given.$name.is_some() && used.$name.is_some() {
                    self.$name.clone_from(&given.$name);
                })*)*
            }
        }
    };
}

/// [`settings`], whose first group is also the fields of [`ReadOptions`].
macro_rules! settings_with_read_options {
    ($heading:literal { $($(#[$meta:meta])* $name:ident: $type:ty,)* } $($groups:tt)*) => {
        settings! { $heading { $($(#[$meta])* $name: $type,)* } $($groups)* }

        impl Settings {
            /// The settings that say how to read the graph's files.
            pub fn get_read_options(&self) -> ReadOptions {
                ReadOptions { $($name: self.$name.clone(),)* }
            }

            /// Only the settings that determine the graph.
            pub fn select_graph_settings(&self) -> Self {
                Self {
                    command: self.command,
                    graph: self.graph.clone(),
                    subgraph: self.subgraph,
                    largest_component: self.largest_component,
                    shift_features: self.shift_features,
                    $($name: self.$name.clone(),)*
                    ..Self::default()
                }
            }
        }
    };
}

settings_with_read_options! {
    "Graph" {
        /// A table with a row for each node, to go with a GRAPH that lists edges
        #[arg(value_name = "FILE")]
        nodes: String,
        /// The features: .npy, a sparse .npz, .mtx, JSON of index lists, a table, or the name of
        /// an array in GRAPH
        #[arg(value_name = "FILE|ARRAY")]
        features: String,
        /// The labels: .npy, a table, or the name of an array in GRAPH
        #[arg(value_name = "FILE|ARRAY")]
        labels: String,
        /// The array in GRAPH that holds the edges [default: by its name or shape]
        #[arg(value_name = "ARRAY")]
        adjacency: String,
        /// The node table's id column, by name or by number from 1, or "none" for the row number
        /// [default: id, or the column that lists the edges' nodes]
        #[arg(value_name = "COLUMN")]
        id_column: String,
        /// Its label column, or "none" [default: label, class, category, target or y]
        #[arg(value_name = "COLUMN")]
        label_column: String,
        /// The labels that mean no label, besides an empty cell [default: NA, NaN, null, -1, -100]
        #[arg(value_name = "LABELS", value_delimiter = ',', allow_hyphen_values = true, action = clap::ArgAction::Set)]
        missing_labels: Vec<String>,
        /// Its numeric feature columns, or "none" [default: all the others that hold numbers]
        #[arg(value_name = "COLUMNS", value_delimiter = ',', action = clap::ArgAction::Set)]
        feature_columns: Vec<String>,
        /// Its columns to encode as one-hot groups of features
        #[arg(value_name = "COLUMNS", value_delimiter = ',', action = clap::ArgAction::Set)]
        categorical_columns: Vec<String>,
        /// Fill empty feature cells. In a categorical column they form a category [default with no
        /// value: median]
        #[arg(value_name = "VALUE", num_args = 0..=1, default_missing_value = "median")]
        impute: Imputation,
        /// Its column of train, validation and test, or "none" [default: split]
        #[arg(value_name = "COLUMN")]
        split_column: String,
        /// The mask columns or arrays of the three sets [default: train_mask and so on]
        #[arg(value_name = "TRAIN,VALIDATION,TEST", value_delimiter = ',', action = clap::ArgAction::Set)]
        masks: Vec<String>,
        /// The edge table's two endpoint columns [default: source and target, or the first two]
        #[arg(value_name = "COLUMNS", value_delimiter = ',', action = clap::ArgAction::Set)]
        edge_columns: Vec<String>,
        /// Its weight column, where 0 means no edge, or "none" [default: weight]
        #[arg(value_name = "COLUMN")]
        weight_column: String,
        /// The layout of the edge table [default: as its first rows show]
        edge_format: EdgeFormat,
        /// Whether the edge table starts with a header [default: as its first row shows]
        #[arg(value_name = "BOOL")]
        header: bool,
        /// Whether the node tables start with a header [default: as their first rows show]
        #[arg(value_name = "BOOL")]
        node_header: bool,
        /// The separator of text tables [default: detected]
        separator: Separator,
        /// The decimal mark of text tables [default: as their numbers show]
        decimal_mark: DecimalMark,
        /// Columns, arrays, sheets and files to leave out, and rows as FILE:LINE
        #[arg(value_name = "NAMES", value_delimiter = ',')]
        ignore: Vec<String>,
    }
    "Graph" {
        /// Use only a connected subgraph of this many nodes
        #[arg(value_name = "NODES")]
        subgraph: usize,
        /// Use only the largest connected component
        #[arg(num_args = 0, default_missing_value = "true")]
        largest_component: bool,
        /// Subtract the smallest feature value from all. With --input-scaling row-sum, this is
        /// PyTorch Geometric's NormalizeFeatures
        #[arg(num_args = 0, default_missing_value = "true")]
        shift_features: bool,
    }
    "Attack" {
        /// The attack [default: gcba for a backdoor, nicki for an injection, targeted for evade,
        /// metattack for poison]
        attack: Attack,
        /// The class that a backdoor or an evasion leads into, or that an injection harms [default: the largest
        /// class, or for an injection the second largest]
        #[arg(value_name = "CLASS", allow_negative_numbers = true)]
        target_class: String,
        /// The attack's own epochs, episodes or generations [default: as published]
        #[arg(value_name = "N")]
        attack_epochs: usize,
        /// greedy and bilevel: shape the attack to get past scan, and for bilevel past label-check
        #[arg(num_args = 0, default_missing_value = "true")]
        evade: bool,
    }
    "Backdoor" {
        /// What the adversary controls
        adversary: Adversary,
        /// The fraction of feature columns that the trigger may change [default: 0.3 for poisoning,
        /// 0.5 for distributed, 0.01 for crafting, 0.15 for natural]
        #[arg(value_name = "EPSILON")]
        budget: f64,
        /// Scales the number of hosts or of crafting nodes [default: 1]
        #[arg(value_name = "FACTOR")]
        data_size: f64,
        /// The nodes of the target class that a crafting or natural adversary knows [default: 10]
        #[arg(value_name = "N")]
        anchors: usize,
        /// gcba: how the gradient passes the top-K mask [default: masked, or dense for natural]
        mask_gradient: MaskGradient,
        /// gcba: what the trigger's sharpness gains in each epoch [default: 0.05, or 1.5 on your own
        /// model's gradients]
        #[arg(value_name = "GAIN")]
        sharpening: f64,
        /// Crafting: the weight of keeping clean embeddings in place [default: 100]
        lambda: f64,
        /// Crafting: the encoder's learning rate [default: 0.0001, or 0.003 for greedy]
        #[arg(value_name = "RATE")]
        crafting_rate: f64,
        /// How trigger nodes are attached [default: single, or shared for a poisoner, except for
        /// distributed, against gca, and against grace on CiteSeer]
        wiring: TriggerTopology,
        /// Poisoning: how the search steps through the hosts [default: together]
        schedule: Schedule,
        /// Poisoning: what the victim sees of the trigger nodes [default: normal]
        scenario: Scenario,
        /// Poisoning: the fraction of the trigger's changes that each planted node leaves out
        /// [default: 0]
        #[arg(value_name = "FRACTION")]
        jitter: f64,
        /// Score at most this many test nodes, and as many validation nodes [default: all, 5000
        /// for evade, 2000 for ugba, or 500 where your own code has to run for each]
        #[arg(value_name = "N")]
        scored_nodes: usize,
        /// Divide each real row by its sum, and leave the trigger as it is
        #[arg(num_args = 0, default_missing_value = "true")]
        normalize_rows: bool,
        /// Try the same trigger against an encoder trained by this other method
        #[arg(value_name = "METHOD")]
        transfer_to: Method,
        /// That encoder's epochs [default: its method's usual number]
        #[arg(value_name = "N")]
        transfer_epochs: usize,
    }
    "Injection" {
        /// The class that injected nodes are labelled with [default: the largest other class]
        #[arg(value_name = "CLASS", allow_negative_numbers = true)]
        base_class: String,
        /// Injected nodes for each test node of the target class [default: 0.07]
        ratio: f64,
        /// The number of injected nodes, in place of --ratio. For evade and certify, those on
        /// each victim [default: 1]
        #[arg(value_name = "N")]
        injected_nodes: usize,
        /// The number of injected edges [default: the mean degree for each node]
        #[arg(value_name = "N")]
        injected_edges: usize,
        /// nicki and bilevel: link only to this many old nodes, drawn from the target class
        /// [default: all, unless that makes too many pairs]
        #[arg(value_name = "N")]
        candidates: usize,
        /// The rules of the attack [default: strict]
        protocol: Protocol,
        /// nicki-hide: how much damage is given up for hiding [default: 1, or 0.1 with --protocol
        /// paper]
        alpha: f64,
        /// NICKI: the width of the generator's networks [default: 128]
        #[arg(value_name = "N")]
        generator_width: usize,
        /// NICKI: the generator's learning rate; 0 gives the best of its untrained draws
        /// [default: 0.002, or 0.01 without sparse features]
        #[arg(value_name = "RATE")]
        generator_rate: f64,
        /// nipa: let the attack choose its nodes' labels
        #[arg(num_args = 0, default_missing_value = "true")]
        free_labels: bool,
        /// Add t-SNE pictures of the features and of DeepWalk embeddings to the report
        #[arg(num_args = 0, default_missing_value = "true")]
        pictures: bool,
        /// The number of fresh models that the damage is measured on [default: 5]
        #[arg(value_name = "N")]
        victims: usize,
    }
    "Evasion" {
        /// Attack only the nodes of this class [default: all outside the target class]
        #[arg(value_name = "CLASS", allow_negative_numbers = true)]
        victim_class: String,
        /// The feature columns that an attacker cannot set, by name or by index from 0. Each holds
        /// its median, or the number after "="
        #[arg(value_name = "COLUMNS", value_delimiter = ',', action = clap::ArgAction::Set)]
        fixed_columns: Vec<String>,
        /// Without gradients: the most evaluations of each victim [default: 200, or 20 behind
        /// bounded-vote or your own defence]
        #[arg(value_name = "N")]
        query_budget: usize,
    }
    "Whole graph" {
        /// The edge flips, as a fraction of the edges. For pgd and tdgia, the edges of new nodes
        /// [default: 0.05]
        #[arg(value_name = "FRACTION")]
        edge_budget: f64,
        /// prbcd and grbcd: the candidate pairs in each epoch [default: 100000, fewer under 125
        /// --attack-epochs, and at least 20 for each flip]
        #[arg(value_name = "N")]
        block_size: usize,
    }
    "Poison" {
        /// file: the graph after another tool's attack
        #[arg(value_name = "FILE")]
        perturbed: String,
        /// Refuse the --perturbed file unless its flips have this hash
        #[arg(value_name = "HASH")]
        perturbed_sha256: String,
        /// ugba: the unlabelled nodes that get a trigger and the target class [default: 40]
        #[arg(value_name = "N")]
        hosts: usize,
    }
    "Your encoder" {
        /// PyTorch Geometric's GCN, GAT or GraphSAGE weights, as .pt or .safetensors [default:
        /// train an encoder]
        #[arg(value_name = "FILE")]
        encoder: String,
        /// Refuse the --encoder file unless it has this hash
        #[arg(value_name = "HASH")]
        encoder_sha256: String,
        /// The start of the encoder's keys, in a file that holds more than the encoder
        #[arg(value_name = "PREFIX")]
        encoder_prefix: String,
        /// The function between its layers
        activation: Activation,
        /// Whether its last layer has that function too
        #[arg(value_name = "BOOL")]
        final_activation: bool,
        /// What an encoder does to a feature row first [default for one trained here: none, or
        /// row-sum for dgi and bgrl]
        input_scaling: InputScaling,
        /// A .npy file of its embeddings of the graph, which ours must match [required, except for
        /// scan and for weights that ingraft wrote]
        #[arg(value_name = "FILE")]
        reference: String,
    }
    "Your own code" {
        /// A supplied model
        model: String,
        /// What its rows mean [default: embeddings, unless they could be predictions]
        model_output: Output,
        /// The index or key of its output, if it returns a tuple or a dictionary
        model_output_key: String,
        /// What attacks may use of it [default: gradients, if it has them]
        model_access: ModelAccess,
        /// A supplied function that trains it, for the attacks that poison training
        fit: String,
        /// The class of each of its score columns [default: the classes in sorted order]
        #[arg(value_name = "CLASSES", value_delimiter = ',', action = clap::ArgAction::Set)]
        class_order: Vec<String>,
        /// A supplied attack, for the attack "custom"
        attack_name: String,
        /// A supplied defence, for the defence "custom"
        defense_name: String,
    }
    "Certificate" {
        /// The injected edges that the second certificate allows [default: 1]
        #[arg(value_name = "N")]
        edges: usize,
    }
    "Audit" {
        /// The threat models that run and are gated [default: all]
        #[arg(value_name = "LIST", value_delimiter = ',', action = clap::ArgAction::Set)]
        threats: Vec<Threat>,
        /// Exit with status 3 if a trigger flips more than this fraction of the victims that the
        /// clean model gets right, and with status 1 if the evidence is inconclusive
        #[arg(value_name = "FRACTION")]
        max_asr: f64,
        /// The same for the accuracy that an injection costs the target class
        #[arg(value_name = "FRACTION")]
        max_drop: f64,
        /// The same for the victims that are lost to edge flips, or to many new nodes
        #[arg(value_name = "FRACTION")]
        max_perturbation_drop: f64,
        /// Also try the defences that need the model trained again
        #[arg(num_args = 0, default_missing_value = "true")]
        retrain: bool,
        /// Audit every class as the target, in turn
        #[arg(num_args = 0, default_missing_value = "true")]
        all_classes: bool,
    }
    "Model" {
        /// The kind of layer [default: gcn]
        architecture: Architecture,
        /// The width of the embeddings, or of a supervised model's hidden layer
        #[arg(value_name = "N")]
        width: usize,
        /// The model's training epochs
        #[arg(value_name = "N")]
        epochs: usize,
        /// The model's learning rate
        #[arg(value_name = "RATE")]
        learning_rate: f64,
        /// The defence [default: none]
        defense: Defense,
        /// jaccard: edges this similar or less are deleted [default: 0, or 0.01 against an
        /// injection]
        #[arg(value_name = "SIMILARITY")]
        jaccard_threshold: f64,
        /// bounded-logits: the new neighbours of each node that training defends against [default: 3]
        #[arg(value_name = "N")]
        penalty_nodes: usize,
        /// bounded-logits: the weight of a teacher's classes on unlabelled nodes, where that of the
        /// labels is 1; 0 trains on the labels alone [default: 1]
        #[arg(value_name = "WEIGHT")]
        distillation_weight: f64,
        /// bounded-logits: the epochs of each stage of training [default: 100]
        #[arg(value_name = "N")]
        defense_epochs: usize,
    }
    "Pre-training" {
        /// How the model is trained [default: grace, or supervised with an attack on the whole graph
        /// or a defence that is a classifier]
        method: Method,
        /// The number of layers
        #[arg(value_name = "N")]
        layers: usize,
        /// The fraction of arcs that each of the two views loses
        #[arg(num_args = 2, value_name = "FRACTION", action = clap::ArgAction::Set)]
        drop_edge: Vec<f64>,
        /// The fraction of feature columns that each view loses
        #[arg(num_args = 2, value_name = "FRACTION", action = clap::ArgAction::Set)]
        drop_feature: Vec<f64>,
        /// grace and gca: the temperature of InfoNCE
        temperature: f64,
        /// grace and gca: contrast each node only with a random batch of this many [default: with
        /// all, or 2048 past 25,000 nodes]
        #[arg(value_name = "N")]
        negatives: usize,
        /// gca: how nodes are ranked [default: degree]
        centrality: Centrality,
        /// cca-ssg: the weight of decorrelation
        gamma: f64,
        /// subsample: the fraction of nodes and columns that an epoch sees [default: 0.6]
        #[arg(value_name = "FRACTION")]
        keep_ratio: f64,
    }
    "Run" {
        /// A .npz or JSON file of train, validation and test nodes, the number from 0 of a split in
        /// the graph's own file, or "random" [default: 0 if your graph has masks, or else random]
        #[arg(value_name = "FILE|N")]
        split: String,
        /// Refuse the --split file unless it has this hash
        #[arg(value_name = "HASH")]
        split_sha256: String,
        /// The seed of every random choice [default: 0]
        seed: u64,
        /// The precision of wide products in training [default: the fastest that the device has]
        precision: Precision,
        /// Where to compute [default: cpu]
        device: Device,
    }
}

impl Settings {
    /// Whether the result depends on a supplied function, of which a record holds only the name.
    pub(crate) fn runs_external_code(&self) -> bool {
        self.model.is_some()
            || self.fit.is_some()
            || self.attack_name.is_some()
            || self.defense_name.is_some()
    }

    /// Whether the user gave a model, its training function or its weights.
    pub(crate) fn has_user_model(&self) -> bool {
        self.model.is_some() || self.fit.is_some() || self.encoder.is_some()
    }
}
