//! Weights as safetensors files, under PyTorch Geometric's names.

use std::io::{self, Write};

use ingraft_tensor::{Matrix, Tensor};
use serde_json::{Value, json};

use super::batch_norm::BatchNorm;
use super::encoder::Layer;
use super::{Architecture, Encoder, Linear};

/// A tensor as PyTorch holds it.
pub(crate) struct Entry {
    pub name: String,
    pub shape: Vec<usize>,
    pub values: Matrix,
}

impl Entry {
    pub fn from_weight(name: String, weight: &Tensor) -> Self {
        Self {
            name,
            shape: vec![weight.cols(), weight.rows()],
            values: weight.matrix().to_transposed(),
        }
    }

    pub fn from_vector(name: String, row: &Tensor) -> Self {
        Self { name, shape: vec![row.cols()], values: row.matrix().clone() }
    }
}

/// The name of the tensor `key` of the batch normalisation after layer `index`.
pub(super) fn format_norm_name(index: usize, key: &str) -> String {
    format!("norms.{index}.module.{key}")
}

/// The name of PReLU slope `index` of `slope_count`.
pub(super) fn format_slope_name(index: usize, slope_count: usize) -> String {
    if slope_count == 1 { "act.weight".to_owned() } else { format!("acts.{index}.weight") }
}

/// The safetensors crate writes its metadata in the order of a hash map, so equal weights would not
/// give equal bytes.
pub(crate) fn write_entries(
    mut writer: impl Write,
    entries: &[Entry],
    metadata: Value,
) -> io::Result<()> {
    let (mut header, mut start) = (json!({ "__metadata__": metadata }), 0);
    for Entry { name, shape, values } in entries {
        let end = start + size_of_val(values.as_slice());
        header[name] = json!({ "dtype": "F32", "shape": shape, "data_offsets": [start, end] });
        start = end;
    }
    let header = header.to_string();
    let padded = header.len().next_multiple_of(8);
    writer.write_all(&(padded as u64).to_le_bytes())?;
    write!(writer, "{header:padded$}")?;
    let mut values = entries.iter().flat_map(|entry| entry.values.as_slice());
    values.try_for_each(|value| writer.write_all(&value.to_le_bytes()))
}

impl Encoder {
    /// What PyTorch calls the `state_dict`, in the order of [`get_state`](Self::get_state).
    pub(super) fn list_entries(&self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for (index, layer) in self.layers.iter().enumerate() {
            let name = |key: &str| format!("convs.{index}.{key}");
            let [weight, bias] = if let Layer::Sage(_) = layer {
                ["lin_l.weight", "lin_l.bias"]
            } else {
                ["lin.weight", "bias"]
            };
            entries.push(Entry::from_weight(name(weight), &layer.get_linear().weight));
            entries.push(Entry::from_vector(name(bias), &layer.get_linear().bias));
            match layer {
                Layer::Gcn(_) => {}
                Layer::Sage(sage) => {
                    entries.push(Entry::from_weight(name("lin_r.weight"), &sage.root))
                }
                Layer::Gat(gat) => {
                    for (key, vectors) in ["att_src", "att_dst"].iter().zip(&gat.attention) {
                        let shape = vec![1, vectors.rows(), vectors.cols()];
                        entries.push(Entry {
                            name: name(key),
                            shape,
                            values: vectors.matrix().clone(),
                        });
                    }
                }
            }
        }
        for (index, mut norm) in self.norms.iter().cloned().enumerate() {
            let tensors = BatchNorm::KEYS.into_iter().zip(norm.get_state());
            entries.extend(
                tensors.map(|(key, row)| Entry::from_vector(format_norm_name(index, key), row)),
            );
        }
        for (index, slope) in self.slopes.iter().enumerate() {
            entries.push(Entry::from_vector(format_slope_name(index, self.slopes.len()), slope));
        }
        entries
    }

    /// Writes the weights, with the settings that they do not determine as metadata.
    pub fn write_safetensors(&self, writer: impl Write) -> io::Result<()> {
        let config = self.config();
        let metadata = json!({
            "format": "pt",
            "architecture": config.architecture,
            "heads": if config.architecture == Architecture::Gat { config.heads[0].get_count() } else { 1 }.to_string(),
            "activation": config.activation,
            "final_activation": config.final_activation.to_string(),
            "input_scaling": config.input_scaling,
            "defense": if config.gnnguard { "gnnguard" } else { "none" },
        });
        write_entries(writer, &self.list_entries(), metadata)
    }
}

impl Encoder {
    /// Replaces every weight by what `values` gives for its entry in the `state_dict`.
    pub(super) fn load_entries(
        &mut self,
        mut values: impl FnMut(&Entry) -> Result<Vec<f32>, String>,
    ) -> Result<(), String> {
        let loaded = self.list_entries().into_iter().map(|entry| {
            let matrix =
                Matrix::from_slice(entry.values.rows(), entry.values.cols(), &values(&entry)?);
            Ok(if entry.shape.len() == 2 { matrix.to_transposed() } else { matrix })
        });
        let loaded = loaded.collect::<Result<Vec<Matrix>, String>>()?;
        for (tensor, matrix) in self.get_state().into_iter().zip(loaded) {
            *tensor = matrix.into();
        }
        Ok(())
    }
}

impl Linear {
    /// Writes `weight` and `bias` as `torch.nn.Linear` holds them.
    pub fn write_safetensors(&self, writer: impl Write) -> io::Result<()> {
        let entries = [
            Entry::from_weight("weight".to_owned(), &self.weight),
            Entry::from_vector("bias".to_owned(), &self.bias),
        ];
        write_entries(writer, &entries, json!({ "format": "pt" }))
    }
}
