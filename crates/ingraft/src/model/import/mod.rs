//! Encoders from PyTorch Geometric's weights. The user gives the settings that the weights do not determine.

mod keys;
mod state_dict;
mod verification;

use std::path::Path;

use clap::ValueEnum;
use ingraft_tensor::{Matrix, Seed};

use super::weights::Entry;
use super::{Activation, Architecture, Encoder, EncoderConfig, Heads, InputScaling};
use crate::error::InFile;
use crate::graph::Graph;
use keys::{Selection, TensorMap};
pub use state_dict::StateDict;

/// The most layers of which every order is tried against a reference.
const MAX_PERMUTED_LAYERS: usize = 5;

/// The settings that an encoder's weights do not determine. A file that ingraft wrote needs none.
#[derive(Clone, Debug, Default)]
pub struct Import {
    /// The start of the encoder's keys, if there are others too.
    pub prefix: Option<String>,
    /// The function between layers.
    pub activation: Option<Activation>,
    /// Whether the last layer has it too.
    pub final_activation: Option<bool>,
    /// What is done to feature rows first.
    pub input_scaling: Option<InputScaling>,
}

/// The kind of layer, the features that the first takes, and each one's width and heads.
fn infer_shapes(
    tensors: &TensorMap,
) -> Result<(Architecture, usize, Vec<usize>, Vec<Heads>), String> {
    let get = |index: usize, key: &str| tensors.get(&format!("convs.{index}.{key}"));
    let (architecture, key) = match (get(0, "att_src"), get(0, "lin_l.weight")) {
        (Some(_), _) => (Architecture::Gat, "lin.weight"),
        (_, Some(_)) => (Architecture::Sage, "lin_l.weight"),
        _ => (Architecture::Gcn, "lin.weight"),
    };
    let (mut widths, mut heads) = (Vec::new(), Vec::new());
    for (index, weight) in (0..).map_while(|index| get(index, key)).enumerate() {
        let (name, shape) = (&weight.name, &weight.shape);
        let &[outputs, inputs] = &shape[..] else {
            return Err(format!("{name} has shape {shape:?}, and should be a matrix"));
        };
        match widths.last() {
            None => widths.push(inputs),
            Some(&given) if given == inputs => {}
            Some(given) => return Err(format!("{name} takes {inputs} inputs, but gets {given}")),
        }
        let count = get(index, "att_src").and_then(|tensor| tensor.shape.get(1).copied());
        let count = count.filter(|count| outputs % count == 0).unwrap_or(1);
        // Only the bias shows whether the heads are averaged.
        let bias = get(index, "bias").map(|bias| bias.values.len());
        if count > 1 && bias.is_none() {
            return Err(format!("{name} has no bias to show whether its heads are averaged"));
        }
        let is_averaged = count > 1 && bias == Some(outputs / count);
        widths.push(if is_averaged { outputs / count } else { outputs });
        heads.push(if is_averaged { Heads::Averaged(count) } else { Heads::Joined(count) });
    }
    match widths.split_first() {
        Some((&features, widths)) => Ok((architecture, features, widths.into(), heads)),
        None => Err("holds no layers of GCNConv, GATConv or SAGEConv, such as \
                     convs.0.lin.weight or conv1.lin.weight"
            .to_owned()),
    }
}

/// The value of `key` in the file's metadata, or else the `user_value`.
fn resolve_setting<T: PartialEq>(
    dict: &StateDict,
    key: &str,
    parse: impl Fn(&str) -> Option<T>,
    user_value: Option<T>,
) -> Result<Option<T>, String> {
    let Some(text) = dict.metadata.get(key) else { return Ok(user_value) };
    match (parse(text), user_value) {
        (None, _) => Err(format!("its metadata gives {key} the unknown value {text:?}")),
        (Some(stated), Some(user_value)) if stated != user_value => {
            Err(format!("its metadata says that {key} is {text}; leave that flag out"))
        }
        (stated, _) => Ok(stated),
    }
}

/// Every order of `count` indices, the ascending one first.
fn list_permutations(count: usize) -> Vec<Vec<usize>> {
    (0..count).fold(vec![Vec::new()], |orders, next| {
        let insert =
            |order: &Vec<usize>, index| [&order[..index], &[next], &order[index..]].concat();
        let positions = || (0..=next).rev();
        orders.iter().flat_map(|order| positions().map(move |index| insert(order, index))).collect()
    })
}

/// Returns `encoder` if it takes the features of `graph`.
pub(crate) fn check_feature_count(encoder: Encoder, graph: &Graph) -> Result<Encoder, String> {
    match (encoder.get_feature_count(), graph.features().cols()) {
        (expected, actual) if expected == actual => Ok(encoder),
        (expected, actual) => Err(format!(
            "takes {expected} features and the graph has {actual}; give the graph that it was \
             trained for"
        )),
    }
}

impl Import {
    /// Reads an encoder from a `.safetensors` file, or from one that `torch.save` wrote.
    pub fn read_file(&self, path: &Path) -> crate::Result<Encoder> {
        self.load_encoder(&StateDict::read_file(path)?.0).in_file(path)
    }

    /// The encoder with these weights, or what is wrong with them. The names alone must show that
    /// nothing stands between its layers.
    pub fn load_encoder(&self, dict: &StateDict) -> Result<Encoder, String> {
        let selection = keys::select_tensors(dict, self.get_prefix())?;
        let order = Vec::from_iter(0..selection.layers.len());
        match self.describe_ambiguity(dict, &selection) {
            Some(problem) => Err(format!("{problem}; give --reference to prove the import")),
            None => self.build_encoder(dict, &selection, &order),
        }
    }

    /// The encoder with these weights whose embeddings of `graph` are `reference`. That proves the
    /// order of the layers, and that no tensor between them was dropped. The outer error is a
    /// fault in the weights, and the inner one a mismatch.
    pub fn find_verified_encoder(
        &self,
        dict: &StateDict,
        graph: &Graph,
        reference: &Matrix,
    ) -> Result<Result<Encoder, String>, String> {
        let selection = keys::select_tensors(dict, self.get_prefix())?;
        let layer_count = selection.layers.len();
        let orders = match selection.is_consecutive() || layer_count > MAX_PERMUTED_LAYERS {
            true => vec![Vec::from_iter(0..layer_count)],
            false => list_permutations(layer_count),
        };
        let (mut fault, mut mismatch) = (None, None);
        for order in orders {
            let encoder = self.build_encoder(dict, &selection, &order);
            match encoder.and_then(|encoder| check_feature_count(encoder, graph)) {
                Ok(encoder) => match verification::compare_embeddings(&encoder, graph, reference) {
                    Ok(()) => return Ok(Ok(encoder)),
                    Err(problem) => mismatch = mismatch.or(Some(problem)),
                },
                Err(problem) => fault = fault.or(Some(problem)),
            }
        }
        let mismatch = mismatch.ok_or_else(|| fault.unwrap_or_default())?;
        Ok(Err(match self.describe_ambiguity(dict, &selection) {
            Some(problem) => format!("{mismatch}; also, {problem}"),
            None => mismatch,
        }))
    }

    fn get_prefix(&self) -> &str {
        self.prefix.as_deref().unwrap_or_default()
    }

    /// Why the selected layers may not be the whole model in its order, if they may not.
    fn describe_ambiguity(&self, dict: &StateDict, selection: &Selection) -> Option<String> {
        if let Some(name) = selection.find_dropped_sibling(dict, self.get_prefix()) {
            return Some(format!(
                "--encoder-prefix drops the tensor {name:?}, which may belong between the layers"
            ));
        }
        let names = Vec::from_iter(selection.layers.iter().map(|layer| layer.0.as_str()));
        if !selection.is_consecutive() {
            return Some(format!(
                "the layers {} are not numbered consecutively, so other modules may stand between \
                 them",
                names.join(", ")
            ));
        }
        let module = selection.find_misnumbered_module()?;
        Some(format!("the number of {module} does not show which layer it follows"))
    }

    /// The encoder whose layers are those of `selection` in this `order`.
    fn build_encoder(
        &self,
        dict: &StateDict,
        selection: &Selection,
        order: &[usize],
    ) -> Result<Encoder, String> {
        fn parse_enum<T: ValueEnum>(text: &str) -> Option<T> {
            T::from_str(text, true).ok()
        }
        let mut tensors = selection.rename_tensors(order);
        let (architecture, features, widths, heads) = infer_shapes(&tensors)?;
        let is_guarded =
            |text: &str| ["none", "gnnguard"].contains(&text).then_some(text != "none");
        let settings = (
            resolve_setting(dict, "activation", parse_enum, self.activation)?,
            resolve_setting(
                dict,
                "final_activation",
                |text| text.to_lowercase().parse().ok(),
                self.final_activation,
            )?,
            resolve_setting(dict, "input_scaling", parse_enum, self.input_scaling)?,
        );
        let (Some(activation), Some(final_activation), Some(input_scaling)) = settings else {
            let missing = [
                (settings.0.is_none(), "--activation relu|prelu|elu"),
                (settings.1.is_none(), "--final-activation true|false"),
                (settings.2.is_none(), "--input-scaling none|row-sum"),
            ];
            let flags = Vec::from_iter(missing.iter().filter(|flag| flag.0).map(|flag| flag.1));
            return Err(format!("weights cannot tell how they are used; add {}", flags.join(" ")));
        };
        let slope_count = selection.slopes.len();
        if activation != Activation::Prelu
            && let Some((module, _)) = selection.slopes.first()
        {
            return Err(format!("{module}.weight is a PReLU's slope; use --activation prelu"));
        }
        let gnnguard = resolve_setting(dict, "defense", is_guarded, None)?.unwrap_or(false);
        let config = EncoderConfig {
            architecture,
            widths,
            heads,
            activation,
            final_activation,
            slope_per_layer: slope_count > 1,
            batch_norm_count: selection.norms.len(),
            input_scaling,
            gnnguard,
        };
        if config.slope_per_layer && slope_count != config.count_activations() {
            return Err(format!(
                "has {slope_count} PReLU slopes for {} activations; check --final-activation",
                config.count_activations()
            ));
        }
        let mut encoder =
            Encoder::new(&config, features, Seed::new(0)).map_err(|error| error.to_string())?;
        encoder.load_entries(|Entry { name, shape, .. }| match tensors.remove(name) {
            Some(tensor) if tensor.shape == *shape => Ok(tensor.values),
            Some(tensor) => {
                Err(format!("{} has shape {:?}, not {shape:?}", tensor.name, tensor.shape))
            }
            // A layer made with `bias=False` has none.
            None if name.ends_with("bias") => Ok(vec![0.0; shape[0]]),
            // Nor does a batch normalisation made with `affine=False` have a weight.
            None if name.ends_with(".module.weight") => Ok(vec![1.0; shape[0]]),
            None => Err(format!("lacks the tensor {name}")),
        })?;
        tensors
            .values()
            .next()
            .map_or(Ok(encoder), |unused| Err(keys::describe_unknown_tensor(&unused.name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn export_encoder(encoder: &Encoder) -> Vec<u8> {
        let mut bytes = Vec::new();
        encoder.write_safetensors(&mut bytes).unwrap();
        bytes
    }

    fn create_config(architecture: Architecture, batch_norm_count: usize) -> EncoderConfig {
        let heads = match architecture {
            Architecture::Gat => vec![Heads::Joined(2), Heads::Averaged(3)],
            Architecture::Gcn | Architecture::Sage => vec![Heads::Joined(1); 2],
        };
        EncoderConfig {
            architecture,
            widths: vec![4, 4],
            heads,
            activation: Activation::Prelu,
            final_activation: batch_norm_count == 2,
            slope_per_layer: batch_norm_count == 2,
            batch_norm_count,
            input_scaling: InputScaling::RowSum,
            gnnguard: true,
        }
    }

    #[test]
    fn exported_encoder_round_trips() {
        for &architecture in Architecture::value_variants() {
            for batch_norm_count in 0..=2 {
                let config = create_config(architecture, batch_norm_count);
                let mut encoder = Encoder::new(&config, 5, Seed::new(3)).unwrap();
                for (index, tensor) in encoder.get_state().into_iter().enumerate() {
                    *tensor = tensor.clone().add_scalar(0.1 * index as f32);
                }
                let bytes = export_encoder(&encoder);
                let dict = StateDict::from_safetensors(&bytes).unwrap();
                let mut imported = Import::default().load_encoder(&dict).unwrap();
                assert_eq!(*imported.config(), config);
                for (actual, expected) in imported.get_state().iter().zip(encoder.get_state()) {
                    assert_eq!(actual.matrix(), expected.matrix());
                }

                assert!(StateDict::from_safetensors(&bytes[..bytes.len() - 1]).is_err());
                let conflict = Import { activation: Some(Activation::Relu), ..Import::default() };
                assert!(conflict.load_encoder(&dict).unwrap_err().contains("activation is prelu"));
            }
        }
    }

    #[test]
    fn invalid_batch_norms_and_slopes_are_rejected() {
        let encoder = Encoder::new(&create_config(Architecture::Gcn, 2), 5, Seed::new(0)).unwrap();
        let valid = StateDict::from_safetensors(&export_encoder(&encoder)).unwrap();
        for (name, values, expected) in [
            ("norms.0.module.running_var", vec![-1.0; 4], "negative variance"),
            ("norms.0.module.running_var", vec![1.0; 3], "has shape [3], not [4]"),
            ("norms.0.module.scale", vec![1.0; 4], "has the tensor \"norms.0.module.scale\""),
            ("norms.2.running_mean", vec![0.0; 4], "3 batch normalisations for 2 layers"),
            ("input_norm.running_mean", vec![0.0; 5], "the number of input_norm"),
            ("acts.2.weight", vec![0.1], "3 PReLU slopes for 2 activations"),
        ] {
            let mut dict = valid.clone();
            dict.tensors.insert(name.to_owned(), (vec![values.len()], values));
            let message = Import::default().load_encoder(&dict).unwrap_err();
            assert!(message.contains(expected), "{name}: {message}");
        }
    }
}
