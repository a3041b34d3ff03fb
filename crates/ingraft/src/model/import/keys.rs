//! From the keys of any version of PyTorch Geometric to those of the present one.

use std::collections::BTreeMap;

use ingraft_tensor::Matrix;

use super::StateDict;
use crate::model::batch_norm::BatchNorm;
use crate::model::weights::{format_norm_name, format_slope_name};

/// The keys inside a layer, longest first, since some end in others.
const KEYS: [&str; 12] = [
    "lin_src.weight",
    "lin_dst.weight",
    "lin_l.weight",
    "lin_r.weight",
    "lin_l.bias",
    "lin.weight",
    "att_src",
    "att_dst",
    "weight",
    "att_l",
    "att_r",
    "bias",
];
/// GRACE's and GCA's projector, which only training uses.
const PROJECTOR: [&str; 4] = ["fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"];

/// A tensor, with the name that the user knows it by.
#[derive(Clone)]
pub(super) struct NamedTensor {
    pub name: String,
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
}

/// The tensors under the names that ingraft exports.
pub(super) type TensorMap = BTreeMap<String, NamedTensor>;

/// One layer's tensors, under the present version's keys.
pub(super) type LayerTensors = BTreeMap<&'static str, NamedTensor>;

/// The tensors that a prefix selects.
pub(super) struct Selection {
    /// Each layer under its name, by family and then by number.
    pub layers: Vec<(String, LayerTensors)>,
    /// The batch normalisations, in the same order.
    pub norms: Vec<(String, LayerTensors)>,
    /// The PReLUs, in the same order. Each has the one key `weight`.
    pub slopes: Vec<(String, LayerTensors)>,
}

pub(super) fn describe_unknown_tensor(name: &str) -> String {
    format!(
        "has the tensor {name:?}, which no plain GCNConv, GATConv, SAGEConv, BatchNorm or \
         single-slope PReLU has; give a model with other layers as a function in Python, or if the \
         tensor is outside the encoder, select the encoder's keys with --encoder-prefix"
    )
}

/// The layer and the key of a name such as `convs.0.lin.weight` or `conv1.bias`.
fn parse_layer_name(name: &str) -> Option<(&str, &'static str)> {
    KEYS.iter().find_map(|&key| Some((name.strip_suffix(key)?.strip_suffix('.')?, key)))
}

/// The module and the key of `name`, if the module has running statistics.
fn parse_norm_name<'a>(dict: &StateDict, name: &'a str) -> Option<(&'a str, &'a str)> {
    let (module, key) = name.rsplit_once('.')?;
    let is_norm = dict.tensors.contains_key(&format!("{module}.running_mean"));
    // PyTorch Geometric's `BatchNorm` wraps PyTorch's in the attribute `module`.
    is_norm.then(|| (module.strip_suffix(".module").unwrap_or(module), key))
}

/// The modules by family and then by number.
fn sort_modules(modules: BTreeMap<&str, LayerTensors>) -> Vec<(String, LayerTensors)> {
    let mut modules = Vec::from_iter(modules);
    modules.sort_by_key(|&(name, _)| split_number(name));
    modules.into_iter().map(|(name, tensors)| (name.to_owned(), tensors)).collect()
}

/// The family and the number of a layer such as `convs.0` or `conv1`.
fn split_number(layer: &str) -> (&str, Option<usize>) {
    let family = layer.trim_end_matches(|c: char| c.is_ascii_digit());
    (family, layer[family.len()..].parse().ok())
}

/// Turns one layer's older keys into the present ones.
fn convert_legacy_keys(layer: &mut LayerTensors) -> Result<(), String> {
    let is_gat = layer.keys().any(|key| key.starts_with("att_"));
    let copies = ["lin_src.weight", "lin_dst.weight", "lin_l.weight", "lin_r.weight"];
    let renamed = [("att_l", "att_src"), ("att_r", "att_dst"), ("weight", "lin.weight")];
    let copies = copies.into_iter().filter(|_| is_gat).map(|copy| (copy, "lin.weight"));
    for (old, new) in copies.chain(renamed) {
        let Some(mut tensor) = layer.remove(old) else { continue };
        // Before version 2, and in DGL, a GCN's matrix has a row for each input.
        if let ("weight", &[rows, cols]) = (old, &tensor.shape[..]) {
            tensor.values =
                Matrix::from_slice(rows, cols, &tensor.values).to_transposed().as_slice().into();
            tensor.shape.reverse();
        }
        if let Some(other) = layer.get(new).filter(|other| other.values != tensor.values) {
            let (first, second) = (&other.name, &tensor.name);
            return Err(format!(
                "{first} and {second} differ; bipartite layers cannot be imported"
            ));
        }
        layer.insert(new, tensor);
    }
    Ok(())
}

/// The tensors whose names start with `prefix`.
pub(super) fn select_tensors(dict: &StateDict, prefix: &str) -> Result<Selection, String> {
    let [mut layers, mut norms, mut slopes] = [(); 3].map(|()| BTreeMap::<_, LayerTensors>::new());
    for (name, (shape, values)) in &dict.tensors {
        let norm_name = parse_norm_name(dict, name);
        let is_counter = matches!(norm_name, Some((_, "num_batches_tracked")));
        if !name.starts_with(prefix) || is_counter || is_projector(dict, name) {
            continue;
        }
        let size = shape.iter().try_fold(1, |size: usize, &length| size.checked_mul(length));
        if values.is_empty() || size != Some(values.len()) || !values.iter().all(|x| x.is_finite())
        {
            return Err(format!("the tensor {name:?} does not hold finite floats"));
        }
        let tensor =
            NamedTensor { name: name.clone(), shape: shape.clone(), values: values.clone() };
        if let Some((norm, key)) = norm_name {
            let key = BatchNorm::KEYS.into_iter().find(|&known| known == key);
            if key == Some("running_var") && values.iter().any(|&variance| variance < 0.0) {
                return Err(format!("the tensor {name:?} holds a negative variance"));
            }
            if key.is_none_or(|key| norms.entry(norm).or_default().insert(key, tensor).is_some()) {
                return Err(describe_unknown_tensor(name));
            }
            continue;
        }
        let rejected = match parse_layer_name(name) {
            _ if let (Some(module), [1]) = (name.strip_suffix(".weight"), &shape[..]) => {
                slopes.entry(module).or_default().insert("weight", tensor)
            }
            // A dense layer's `weight` looks like an old GCN's, and only its name tells them apart.
            Some((layer, "weight")) if !is_convolution(split_number(layer).0) => Some(tensor),
            Some((layer, key)) => layers.entry(layer).or_default().insert(key, tensor),
            None => Some(tensor),
        };
        if rejected.is_some() {
            return Err(describe_unknown_tensor(name));
        }
    }
    layers.values_mut().try_for_each(convert_legacy_keys)?;
    let [layers, norms, slopes] = [layers, norms, slopes].map(sort_modules);
    Ok(Selection { layers, norms, slopes })
}

fn is_projector(dict: &StateDict, name: &str) -> bool {
    let mut owners = PROJECTOR.iter().filter_map(|key| name.strip_suffix(key));
    owners.any(|owner| dict.tensors.contains_key(&format!("{owner}encoder.conv.0.bias")))
}

impl Selection {
    /// Whether the layers are one family, numbered without gaps.
    pub fn is_consecutive(&self) -> bool {
        self.layers.array_windows().all(|[(before, _), (after, _)]| {
            let ((family, number), next) = (split_number(before), split_number(after));
            number.is_some() && next == (family, number.and_then(|number| number.checked_add(1)))
        })
    }

    /// The first batch normalisation or per-layer PReLU whose number is not that of its layer.
    pub fn find_misnumbered_module(&self) -> Option<&str> {
        let slopes = if self.slopes.len() > 1 { &self.slopes[..] } else { &[] };
        let pairs = self.norms.iter().zip(&self.layers).chain(slopes.iter().zip(&self.layers));
        let mut names = pairs.map(|(module, layer)| (module.0.as_str(), layer.0.as_str()));
        let (module, _) =
            names.find(|(module, layer)| split_number(module).1 != split_number(layer).1)?;
        Some(module)
    }

    /// The first tensor that `prefix` drops from the module that holds the layers.
    pub fn find_dropped_sibling<'a>(&self, dict: &'a StateDict, prefix: &str) -> Option<&'a str> {
        let family = split_number(&self.layers.first()?.0).0.trim_end_matches('.');
        let owner = &family[..family.rfind('.').map_or(0, |dot| dot + 1)];
        dict.tensors.keys().map(String::as_str).find(|name| {
            name.starts_with(owner) && !name.starts_with(prefix) && !is_projector(dict, name)
        })
    }

    /// The tensors under the names that ingraft exports, with the layers in this `order`.
    pub fn rename_tensors(&self, order: &[usize]) -> TensorMap {
        let tensors = order.iter().enumerate().flat_map(|(index, &layer)| {
            let tensors = self.layers[layer].1.iter();
            tensors.map(move |(key, tensor)| (format!("convs.{index}.{key}"), tensor.clone()))
        });
        let mut tensors = TensorMap::from_iter(tensors);
        for (index, (_, norm)) in self.norms.iter().enumerate() {
            let rename = |(key, tensor)| (format_norm_name(index, key), tensor);
            tensors.extend(norm.clone().into_iter().map(rename));
        }
        for (index, slope) in self.slopes.iter().flat_map(|(_, prelu)| prelu.values()).enumerate() {
            tensors.insert(format_slope_name(index, self.slopes.len()), slope.clone());
        }
        tensors
    }
}

fn is_convolution(family: &str) -> bool {
    let family = family.trim_end_matches(['.', '_']).to_lowercase();
    ["conv", "convs", "gc", "gcn", "gcns"].iter().any(|word| family.ends_with(word))
}
