//! NumPy's `.npy` format: reading one array, and writing arrays alone or into a `.npz` archive.

use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use npyz::{AutoSerialize, DType, NpyHeader, Order, WriteOptions, WriterBuilder};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::archive::{Archive, read_bytes};
use super::array::{Array, Scalar, Value, decode_string};
use super::pickle::Pickle;
use super::{Parsed, require};
use crate::graph::Id;

/// The longest header. NumPy itself stops at 10,000 bytes.
pub(super) const MAX_HEADER_BYTES: u64 = 1 << 14;

/// The header of one array.
pub(super) struct Header {
    /// The element type, such as `<f4`.
    pub descriptor: String,
    pub shape: Vec<usize>,
    is_column_major: bool,
    byte_count: usize,
}

impl Header {
    pub fn from_bytes(bytes: &[u8]) -> Parsed<Self> {
        const STRUCTURED: &str = "is a structured array; save it as plain numbers";
        require!(bytes.starts_with(b"\x93NUMPY"), "is not a NumPy array; save it again");
        // `NpyHeader` trusts the stated length, and recurses into brackets.
        let length = bytes.iter().skip(8).take(if bytes.get(6) == Some(&1) { 2 } else { 4 });
        let length = length.rev().fold(0, |length, &byte| length << 8 | u64::from(byte));
        let brackets =
            bytes.iter().skip(10).take(length as usize).filter(|byte| b"([{".contains(byte));
        require!(length <= MAX_HEADER_BYTES && brackets.count() <= 3, "{STRUCTURED}");
        let mut remainder = bytes;
        let header = NpyHeader::from_reader(&mut remainder)?;
        let DType::Plain(descriptor) = header.dtype() else { return Err(STRUCTURED.into()) };
        let shape = header.shape().iter().map(|&length| usize::try_from(length));
        Ok(Self {
            descriptor: descriptor.to_string(),
            shape: shape.collect::<Result<_, _>>()?,
            is_column_major: header.order() == Order::Fortran,
            byte_count: bytes.len() - remainder.len(),
        })
    }
}

/// Decodes the content of a `.npy` file.
pub(super) fn decode_array(mut bytes: Vec<u8>) -> Parsed<Value> {
    let Header { descriptor, shape, is_column_major, byte_count } = Header::from_bytes(&bytes)?;
    bytes.drain(..byte_count);
    match descriptor.chars().nth(1) {
        Some('O') => {
            Pickle::from_bytes(&bytes).and_then(|pickle| pickle.decode_object_array(pickle.root))
        }
        Some(kind @ ('U' | 'S')) => {
            let size =
                descriptor[2..].parse::<usize>()?.saturating_mul(if kind == 'U' { 4 } else { 1 });
            let total = shape.iter().try_fold(size, |total, &length| total.checked_mul(length));
            require!(
                size > 0 && total == Some(bytes.len()),
                "its text is truncated; save it again"
            );
            let strings = bytes.chunks_exact(size).map(|item| decode_string(&descriptor, item));
            strings.collect::<Parsed<_>>().map(Value::Text)
        }
        _ => Array::new(Scalar::parse_descriptor(&descriptor)?, shape, is_column_major, bytes)
            .map(Value::Dense),
    }
}

pub(super) fn read_array(path: &Path) -> Parsed<Value> {
    decode_array(read_bytes(path)?)
}

/// The array `name` of a `.npz` archive.
pub(super) fn read_member(archive: &mut Archive, name: &str) -> Parsed<Value> {
    let member = format!("{name}.npy");
    require!(archive.has_member(&member), "has no array {name}");
    decode_array(archive.read_member(&member)?)
}

/// Writes one array.
pub(crate) fn write_npy<T: AutoSerialize>(
    writer: impl Write,
    shape: &[usize],
    values: impl IntoIterator<Item = T>,
) -> io::Result<()> {
    let shape: Vec<u64> = shape.iter().map(|&length| length as u64).collect();
    let mut writer = BufWriter::new(writer);
    let mut array =
        WriteOptions::new().default_dtype().shape(&shape).writer(&mut writer).begin_nd()?;
    array.extend(values)?;
    array.finish()?;
    writer.flush()
}

/// Writes arrays into an archive. Equal arrays give equal bytes.
pub(crate) struct NpzWriter<W: Write + Seek>(ZipWriter<W>);

impl<W: Write + Seek> NpzWriter<W> {
    pub fn new(writer: W) -> Self {
        Self(ZipWriter::new(writer))
    }

    fn start_member(&mut self, name: &str, bytes: usize) -> io::Result<()> {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Deflated)
            .compression_level(Some(1))
            .last_modified_time(zip::DateTime::default())
            .large_file(bytes > i32::MAX as usize);
        Ok(self.0.start_file(format!("{name}.npy"), options)?)
    }

    pub fn write_array<T: AutoSerialize>(
        &mut self,
        name: &str,
        shape: &[usize],
        values: impl IntoIterator<Item = T>,
    ) -> io::Result<()> {
        self.start_member(name, shape.iter().product::<usize>() * size_of::<T>())?;
        write_npy(&mut self.0, shape, values)
    }

    /// Text of fixed width, which NumPy reads without a pickle.
    pub fn write_strings(&mut self, name: &str, shape: &[u64], texts: &[String]) -> io::Result<()> {
        let width = texts.iter().map(|text| text.chars().count()).fold(1, usize::max);
        self.start_member(name, 4 * width * texts.len())?;
        let dtype = DType::Plain(format!("<U{width}").parse().map_err(io::Error::other)?);
        let mut writer = BufWriter::new(&mut self.0);
        let mut array =
            WriteOptions::<str>::new().dtype(dtype).shape(shape).writer(&mut writer).begin_nd()?;
        texts.iter().try_for_each(|text| array.push(text))?;
        array.finish()?;
        writer.flush()
    }

    /// Ids as numbers if they all are, and else as text.
    pub fn write_ids(&mut self, name: &str, ids: &[Id]) -> io::Result<()> {
        let number = |id: &Id| if let Id::Number(number) = id { Some(*number) } else { None };
        match ids.iter().map(number).collect::<Option<Vec<_>>>() {
            Some(numbers) => self.write_array(name, &[ids.len()], numbers),
            None => self.write_strings(
                name,
                &[ids.len() as u64],
                &Vec::from_iter(ids.iter().map(Id::to_string)),
            ),
        }
    }

    pub fn write_indices(&mut self, name: &str, indices: &[usize]) -> io::Result<()> {
        self.write_array(name, &[indices.len()], indices.iter().map(|&index| index as i64))
    }

    pub fn finish_archive(self) -> io::Result<()> {
        self.0.finish()?.flush()
    }
}
