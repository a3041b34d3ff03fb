//! Pickled NumPy arrays and scalars, and SciPy's sparse matrices.

use ingraft_tensor::Csr;

use super::{Class, DAMAGED, Object, ObjectId, Pickle};
use crate::graph::Id;
use crate::io::array::{
    Array, Scalar, Value, build_coo, build_csc, build_csr, convert_to_integer, decode_string,
};
use crate::io::{Parsed, require};

/// The maximum ratio of decoded text to pickle size. A pickle can refer to one string repeatedly.
const MAX_TEXT_EXPANSION: usize = 200;

impl Pickle<'_> {
    /// A dtype's descriptor, such as `<f4`.
    fn decode_descriptor(&self, dtype: ObjectId) -> Parsed<String> {
        let (Some((Class::Dtype, &[code, ..])), &[_, byte_order, ..]) =
            (self.get_call(dtype), self.get_items(self.get_state(dtype)?)?)
        else {
            return Err(DAMAGED.into());
        };
        let parts = [self.get_text(byte_order)?, self.get_text(code)?];
        require!(parts.iter().all(|part| part.len() < 16), "{DAMAGED}");
        Ok(parts.concat())
    }

    /// A Python or NumPy scalar as an id or a label, with `None` for `None` and NaN.
    fn decode_id(&self, id: ObjectId) -> Parsed<Option<Id>> {
        match (&self.objects[id.0], self.get_call(id)) {
            (Object::None, _) => Ok(None),
            (Object::Integer(number), _) => Ok(Some(Id::Number(*number))),
            (Object::Float(value), _) if value.is_nan() => Ok(None),
            (Object::Float(value), _) => {
                let number =
                    convert_to_integer(*value).ok_or(format!("{value} is not an integer"))?;
                Ok(Some(Id::Number(number)))
            }
            (_, Some((Class::Scalar, &[dtype, bytes]))) => {
                let (descriptor, bytes) = (self.decode_descriptor(dtype)?, self.get_bytes(bytes)?);
                if descriptor.contains(['U', 'S']) {
                    return decode_string(&descriptor, &bytes);
                }
                let array = Array::new(
                    Scalar::parse_descriptor(&descriptor)?,
                    Vec::new(),
                    false,
                    bytes.into(),
                )?;
                Ok(array.to_ids()?.pop().flatten())
            }
            _ => decode_string("S", self.get_literal(id)?),
        }
    }

    pub fn decode_index(&self, id: ObjectId) -> Parsed<usize> {
        match self.decode_id(id)? {
            Some(Id::Number(number)) => {
                Ok(usize::try_from(number).map_err(|_| format!("{number} is not an index"))?)
            }
            _ => Err("expected an integer".into()),
        }
    }

    pub fn decode_indices(&self, id: ObjectId) -> Parsed<Vec<usize>> {
        self.get_items(id)?.iter().map(|&item| self.decode_index(item)).collect()
    }

    pub fn decode_array(&self, id: ObjectId) -> Parsed<Array> {
        let (shape, dtype, is_column_major, bytes) = match self.get_call(id) {
            Some((Class::ArrayFromBuffer, &[bytes, dtype, shape, order])) => {
                (shape, dtype, self.get_text(order)? == "F", bytes)
            }
            Some((Class::Array, _)) => match *self.get_items(self.get_state(id)?)? {
                [_, shape, dtype, order, bytes] => {
                    (shape, dtype, self.decode_index(order)? != 0, bytes)
                }
                _ => return Err(DAMAGED.into()),
            },
            _ => return Err("expected a NumPy array".into()),
        };
        let scalar = Scalar::parse_descriptor(&self.decode_descriptor(dtype)?)?;
        Array::new(
            scalar,
            self.decode_indices(shape)?,
            is_column_major,
            self.get_bytes(bytes)?.into(),
        )
    }

    fn decode_sparse(&self, id: ObjectId, class: Class) -> Parsed<Csr> {
        let decode_attribute = |name| self.decode_array(self.get_attribute(id, name)?);
        let (shape, data) =
            (self.decode_indices(self.get_attribute(id, "_shape")?)?, decode_attribute("data")?);
        if class != Class::Coo {
            let build = if class == Class::Csr { build_csr } else { build_csc };
            return build(
                &shape,
                [&decode_attribute("indptr")?, &decode_attribute("indices")?, &data],
            );
        }
        // SciPy 1.13 replaced `row` and `col` with `coords`.
        let [rows, columns] =
            match self.get_attribute(id, "coords").and_then(|id| self.get_items(id)) {
                Ok(&[rows, columns]) => [rows, columns].map(|id| self.decode_array(id)),
                _ => ["row", "col"].map(decode_attribute),
            };
        build_coo(&shape, [&rows?.to_indices()?, &columns?.to_indices()?], data.iter_values())
    }

    /// A numeric array or a sparse matrix.
    pub fn decode_matrix(&self, id: ObjectId) -> Parsed<Value> {
        match self.get_call(id) {
            Some((class @ (Class::Csr | Class::Csc | Class::Coo), _)) => {
                self.decode_sparse(id, class).map(Value::Sparse)
            }
            _ => self.decode_array(id).map(Value::Dense),
        }
    }

    /// The scalars of a list as ids or labels.
    pub(super) fn decode_ids(&self, items: &[ObjectId]) -> Parsed<Value> {
        let mut text_size = 0;
        let decode_item = |&item: &ObjectId| {
            let id = self.decode_id(item)?;
            text_size += if let Some(Id::Text(text)) = &id { text.len() } else { 0 };
            require!(
                text_size <= MAX_TEXT_EXPANSION * self.input_length,
                "repeats its text beyond the limit"
            );
            Ok(id)
        };
        items.iter().map(decode_item).collect::<Parsed<_>>().map(Value::Text)
    }

    /// An array of Python objects: one sparse matrix, or ids or labels.
    pub fn decode_object_array(&self, id: ObjectId) -> Parsed<Value> {
        let items = self.get_items(*self.get_items(self.get_state(id)?)?.get(4).ok_or(DAMAGED)?)?;
        match *items {
            [only] if self.get_call(only).is_some_and(|call| call.0 != Class::Scalar) => {
                self.decode_matrix(only)
            }
            _ => self.decode_ids(items),
        }
    }
}
