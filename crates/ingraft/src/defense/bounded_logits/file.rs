//! `certified.safetensors`: the layers as PyTorch holds them, and the rest as JSON in the metadata.

use std::io::{self, Write};
use std::path::Path;

use ingraft_tensor::{Matrix, Tensor};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{BoundedLogits, CertifiedModel};
use crate::Result;
use crate::error::InFile;
use crate::graph::FeatureSchema;
use crate::model::{
    DenseLayer, DenseStack, Entry, InputScaling, Linear, Nonlinearity, StateDict, write_entries,
};

/// The key of the [`Description`] in the metadata, and that of the layout's version.
const DESCRIPTION_KEY: &str = "bounded_logits";
const VERSION_KEY: &str = "bounded_logits_version";
const VERSION: &str = "1";

#[derive(Serialize, Deserialize)]
struct Description {
    classes: Vec<String>,
    schema: FeatureSchema,
    input_scaling: InputScaling,
    /// One for each layer of the trunk.
    nonlinearities: Vec<Nonlinearity>,
}

/// Takes the tensor `name` out of `dict`. It has `rank` dimensions, and a vector becomes one row.
fn take_tensor(dict: &mut StateDict, name: &str, rank: usize) -> Result<Matrix, String> {
    let (shape, values) = dict.tensors.remove(name).ok_or(format!("has no tensor {name}"))?;
    let is_valid =
        shape.len() == rank && !values.is_empty() && values.iter().all(|value| value.is_finite());
    let cols = shape.last().filter(|_| is_valid);
    let cols = cols.ok_or(format!("{name} is not a tensor of finite floats with rank {rank}"))?;
    Ok(Matrix::from_slice(values.len() / cols, *cols, &values))
}

/// Takes the layer `name` out of `dict`. Its input must have any given `width`.
fn take_layer(
    dict: &mut StateDict,
    name: &str,
    nonlinearity: Nonlinearity,
    width: Option<usize>,
) -> Result<DenseLayer, String> {
    let weight = take_tensor(dict, &format!("{name}.weight"), 2)?.to_transposed();
    let bias = take_tensor(dict, &format!("{name}.bias"), 1)?;
    let center = Some(format!("{name}.center")).filter(|key| dict.tensors.contains_key(key));
    let center = center.map(|key| take_tensor(dict, &key, 1)).transpose()?;
    let mut input_widths = center.iter().map(Matrix::cols).chain(width);
    if bias.cols() != weight.cols() || input_widths.any(|width| width != weight.rows()) {
        return Err(format!("the shapes of the layer {name} do not fit"));
    }
    let linear = Linear { weight: weight.into(), bias: bias.into() };
    Ok(DenseLayer { center: center.map(Tensor::from), linear, nonlinearity })
}

impl CertifiedModel {
    /// Writes the model. Equal models give equal bytes.
    pub fn write_safetensors(&self, writer: impl Write) -> io::Result<()> {
        let BoundedLogits { trunk, self_head, message_head, step_weights } = &self.network;
        let layers =
            trunk.layers.iter().zip(0..).map(|(layer, index)| (format!("trunk.{index}"), layer));
        let heads =
            [("self_head".to_owned(), self_head), ("message_head".to_owned(), message_head)];
        let mut entries = Vec::new();
        for (name, DenseLayer { center, linear, .. }) in layers.chain(heads) {
            entries.push(Entry::from_weight(format!("{name}.weight"), &linear.weight));
            entries.push(Entry::from_vector(format!("{name}.bias"), &linear.bias));
            entries
                .extend(center.iter().map(|row| Entry::from_vector(format!("{name}.center"), row)));
        }
        let step_weights = Tensor::stack_rows(step_weights).transpose();
        entries.push(Entry::from_vector("step_weights".to_owned(), &step_weights));
        let description = serde_json::to_string(&Description {
            classes: self.classes.clone(),
            schema: self.schema.clone(),
            input_scaling: trunk.input_scaling,
            nonlinearities: trunk.layers.iter().map(|layer| layer.nonlinearity).collect(),
        })?;
        let metadata =
            json!({ "format": "pt", VERSION_KEY: VERSION, DESCRIPTION_KEY: description });
        write_entries(writer, &entries, metadata)
    }

    /// Reads what [`write_safetensors`](Self::write_safetensors) wrote, or says what is wrong with it.
    pub fn from_safetensors(bytes: &[u8]) -> Result<Self, String> {
        let dict = &mut StateDict::from_safetensors(bytes)?;
        let version = dict.metadata.get(VERSION_KEY).ok_or(
            "not a certified model; give the certified.safetensors of a run with --defense \
             bounded-logits",
        )?;
        if version != VERSION {
            return Err(format!("has version {version:?}, not {VERSION}; upgrade ingraft"));
        }
        let Description { classes, schema, input_scaling, nonlinearities } =
            serde_json::from_str(dict.metadata.get(DESCRIPTION_KEY).map_or("", String::as_str))
                .map_err(|error| format!("has invalid metadata: {error}"))?;
        let (mut layers, mut width) = (Vec::new(), None);
        for (index, nonlinearity) in nonlinearities.into_iter().enumerate() {
            layers.push(take_layer(dict, &format!("trunk.{index}"), nonlinearity, width)?);
            width = Some(layers[index].linear.weight.cols());
        }
        let first = layers.first().ok_or("has no hidden layer")?;
        let self_head = take_layer(dict, "self_head", Nonlinearity::IDENTITY, width)?;
        let message_head = take_layer(dict, "message_head", Nonlinearity::IDENTITY, width)?;
        let step_weights = take_tensor(dict, "step_weights", 1)?;
        let is_consistent = dict.tensors.is_empty()
            && step_weights.cols() == 2
            && [&self_head, &message_head]
                .iter()
                .all(|head| head.linear.bias.cols() == classes.len())
            && (input_scaling == InputScaling::None || first.center.is_none())
            && schema.matches_width(first.linear.weight.rows());
        if !is_consistent {
            return Err("its tensors do not match its metadata; save the model again".to_owned());
        }
        let step_weights =
            [0, 1].map(|step| Matrix::from_value(1, 1, step_weights[(0, step)]).into());
        let trunk = DenseStack { input_scaling, layers };
        Ok(Self {
            network: BoundedLogits { trunk, self_head, message_head, step_weights },
            classes,
            schema,
        })
    }

    /// Reads a run's `certified.safetensors`.
    pub fn read_file(path: &Path) -> Result<Self> {
        Self::from_safetensors(&std::fs::read(path).in_file(path)?).in_file(path)
    }
}
