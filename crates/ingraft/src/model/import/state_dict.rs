//! Named tensors from `.safetensors` and `.pt` files. Nothing in a file is ever run.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use half::{bf16, f16};
use pytorch_reader::{DType, PytorchReader};
use safetensors::{Dtype, SafeTensors};
use sha2::{Digest, Sha256};

use crate::error::InFile;
use crate::graph::encode_hex;

/// The most numbers in one tensor.
const MAX_VALUES: usize = 1 << 30;

/// What PyTorch calls a `state_dict`.
#[derive(Clone, Debug, Default)]
pub struct StateDict {
    /// The shape and the values of each tensor. One that holds no floats has no values.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
    /// What a safetensors file says of itself.
    pub metadata: HashMap<String, String>,
}

fn decode_floats(dtype: Dtype, bytes: &[u8]) -> Vec<f32> {
    fn decode_chunks<const N: usize>(bytes: &[u8], decode: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        bytes.as_chunks().0.iter().copied().map(decode).collect()
    }
    #[expect(clippy::wildcard_enum_match_arm, reason = "only floats are weights")]
    match dtype {
        Dtype::F16 => decode_chunks(bytes, |value| f16::from_le_bytes(value).into()),
        Dtype::BF16 => decode_chunks(bytes, |value| bf16::from_le_bytes(value).into()),
        Dtype::F32 => decode_chunks(bytes, f32::from_le_bytes),
        Dtype::F64 => decode_chunks(bytes, |value| f64::from_le_bytes(value) as f32),
        _ => Vec::new(),
    }
}

impl StateDict {
    /// Whether the metadata is that of a file that ingraft wrote, which describes the whole model.
    pub fn is_from_ingraft(&self) -> bool {
        ["architecture", "heads", "activation", "final_activation", "input_scaling", "defense"]
            .iter()
            .all(|&key| self.metadata.contains_key(key))
    }

    /// Reads the content of a safetensors file.
    pub fn from_safetensors(bytes: &[u8]) -> Result<Self, String> {
        let describe_corruption = |_| "not a whole safetensors file; save it again".to_owned();
        let (_, header) = SafeTensors::read_metadata(bytes).map_err(describe_corruption)?;
        let tensors =
            SafeTensors::deserialize(bytes).map_err(describe_corruption)?.tensors().into_iter();
        Ok(Self {
            tensors: tensors
                .map(|(name, view)| {
                    (name, (view.shape().to_vec(), decode_floats(view.dtype(), view.data())))
                })
                .collect(),
            metadata: header.metadata().clone().unwrap_or_default(),
        })
    }

    /// Reads what `torch.save` wrote. Dictionaries inside dictionaries give dotted names.
    fn from_torch(path: &Path) -> Result<Self, String> {
        let describe_corruption = |problem: &dyn std::fmt::Display| {
            format!("not weights that torch.save wrote ({problem}); save model.state_dict()")
        };
        let mut dict = Self::default();
        for (name, tensor) in
            PytorchReader::new(path).map_err(|e| describe_corruption(&e))?.into_tensors()
        {
            #[expect(clippy::wildcard_enum_match_arm, reason = "only floats are weights")]
            let dtype = match tensor.dtype() {
                DType::F16 => Dtype::F16,
                DType::BF16 => Dtype::BF16,
                DType::F32 => Dtype::F32,
                DType::F64 => Dtype::F64,
                _ => Dtype::U8,
            };
            if tensor.num_elements() > MAX_VALUES {
                return Err(format!("{name} is past the limit of {MAX_VALUES} numbers"));
            }
            let values = decode_floats(dtype, &tensor.read().map_err(|e| describe_corruption(&e))?);
            dict.tensors.insert(name, (tensor.shape().to_vec(), values));
        }
        Ok(dict)
    }

    /// Reads a `.safetensors` file, or one that `torch.save` wrote. Also returns its SHA-256.
    pub fn read_file(path: &Path) -> crate::Result<(Self, String)> {
        let bytes = std::fs::read(path).in_file(path)?;
        let dict = match path.extension().is_some_and(|end| end.eq_ignore_ascii_case("safetensors"))
        {
            true => Self::from_safetensors(&bytes),
            false => Self::from_torch(path),
        };
        Ok((dict.in_file(path)?, encode_hex(&Sha256::digest(bytes))))
    }
}
