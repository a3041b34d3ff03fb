//! The variables of MATLAB's level 5 files.

use flate2::read::ZlibDecoder;

use super::array::{Array, NamedArray, Scalar, Value, build_csc};
use super::inflate::{check_size, inflate_stream};
use super::{Parsed, require};

const DAMAGED: &str = "the MAT file is truncated or damaged; download it again";
const MATRIX_TAG: usize = 14;
const COMPRESSED_TAG: usize = 15;
const SPARSE_CLASS: usize = 5;
const LAST_NUMERIC_CLASS: usize = 15;
const LOGICAL_FLAG: usize = 0x200;
const COMPLEX_FLAG: usize = 0x800;

/// A sequence of tagged data elements.
struct Elements<'a>(&'a [u8]);

impl<'a> Elements<'a> {
    fn read_bytes(&mut self, length: usize) -> Parsed<&'a [u8]> {
        Ok(self.0.split_off(..length).ok_or(DAMAGED)?)
    }

    fn read_word(&mut self) -> Parsed<usize> {
        Ok(u32::from_le_bytes(self.read_bytes(4)?.try_into()?) as usize)
    }

    /// The next element's tag and content.
    fn read_element(&mut self) -> Parsed<(usize, &'a [u8])> {
        let tag = self.read_word()?;
        // Content of up to four bytes has its length in the upper half of the tag.
        if tag >> 16 != 0 {
            return Ok((tag & 0xffff, self.read_bytes(4)?.get(..tag >> 16).ok_or(DAMAGED)?));
        }
        let length = self.read_word()?;
        let content = self.read_bytes(length)?;
        if tag != COMPRESSED_TAG {
            self.read_bytes((length.next_multiple_of(8) - length).min(self.0.len()))?;
        }
        Ok((tag, content))
    }

    /// The next element's numbers. MATLAB stores them in the smallest type that holds them.
    fn read_array(&mut self, shape: Option<Vec<usize>>) -> Parsed<Array> {
        let (tag, bytes) = self.read_element()?;
        let types = ["", "i1", "u1", "i2", "u2", "i4", "u4", "f4", "", "f8", "", "", "i8", "u8"];
        let scalar = Scalar::parse_descriptor(types.get(tag).unwrap_or(&""))?;
        Array::new(scalar, shape.unwrap_or(vec![bytes.len() / scalar.size]), true, bytes.to_vec())
    }
}

fn decode_variable(flags: usize, shape: &[usize], mut content: Elements) -> Parsed<Value> {
    let class = flags & 0xff;
    require!(
        (SPARSE_CLASS..=LAST_NUMERIC_CLASS).contains(&class) && flags & COMPLEX_FLAG == 0,
        "is not a matrix of real numbers"
    );
    if class != SPARSE_CLASS {
        return content.read_array(Some(shape.to_vec())).map(Value::Dense);
    }
    let (indices, indptr) = (content.read_array(None)?, content.read_array(None)?);
    let data = match flags & LOGICAL_FLAG {
        0 => content.read_array(None)?,
        // MATLAB tags a logical matrix's bytes as doubles. Every stored entry is true.
        _ => Array::from_values(indices.shape().to_vec(), indices.iter_values().map(|_| 1.0))?,
    };
    build_csc(shape, [&indptr, &indices, &data]).map(Value::Sparse)
}

pub(super) fn list_arrays(bytes: &[u8]) -> Parsed<Vec<NamedArray>> {
    require!(
        bytes.get(124..128) == Some(b"\0\x01IM"),
        "is not a little-endian MAT file of level 5; save it with -v7"
    );
    let (mut file, mut arrays, mut total_size) = (Elements(&bytes[128..]), Vec::new(), 0);
    while !file.0.is_empty() {
        let inflated;
        let (mut tag, mut content) = file.read_element()?;
        if tag == COMPRESSED_TAG {
            inflated = inflate_stream(content.len(), || ZlibDecoder::new(content))?;
            (tag, content) = Elements(&inflated).read_element()?;
        }
        require!(tag == MATRIX_TAG, "{DAMAGED}");
        total_size += content.len() as u64;
        check_size(bytes.len(), total_size)?;
        let mut parts = Elements(content);
        let flags = Elements(parts.read_element()?.1).read_word()?;
        // An opaque object, such as a string or a table, has its name in place of a shape.
        let is_opaque = flags & 0xff > LAST_NUMERIC_CLASS + 1;
        let shape = if is_opaque { Vec::new() } else { parts.read_array(None)?.to_indices()? };
        let name = String::from_utf8_lossy(parts.read_element()?.1).into_owned();
        let (data, data_shape) = (parts.0.to_vec(), shape.clone());
        let load = Box::new(move || decode_variable(flags, &data_shape, Elements(&data)));
        // The element without a name holds MATLAB's own subsystem data.
        if !name.is_empty() {
            arrays.push(NamedArray { name, shape, is_boolean: flags & LOGICAL_FLAG != 0, load });
        }
    }
    Ok(arrays)
}
