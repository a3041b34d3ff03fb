//! PyTorch Geometric's `Data`, or a dictionary of tensors, as `torch.save` writes it.
//!
//! The file is a zip archive: `data.pkl` describes the tensors, and `data/<key>` holds each storage.

use std::cell::RefCell;
use std::rc::Rc;

use super::{Class, DAMAGED, Object, ObjectId, Pickle};
use crate::io::archive::Archive;
use crate::io::array::{Array, NamedArray, Scalar, Value, build_coo, build_csc, build_csr};
use crate::io::{Parsed, require};

/// The number of bytes that a tensor may always have, even as a broadcast view of less storage.
const MAX_BROADCAST_BYTES: usize = 64 << 20;

pub(super) fn resolve_class(package: &str, name: &str) -> Option<Class> {
    Some(match (package, name) {
        ("torch", "_rebuild_tensor_v2") => Class::Tensor,
        ("torch", "_rebuild_sparse_tensor") => Class::SparseTensor,
        ("torch", "Size" | "_get_layout") => Class::Wrapper,
        ("torch", "BoolStorage") => Class::Storage("b1"),
        ("torch", "ByteStorage") => Class::Storage("u1"),
        ("torch", "CharStorage") => Class::Storage("i1"),
        ("torch", "ShortStorage") => Class::Storage("i2"),
        ("torch", "IntStorage") => Class::Storage("i4"),
        ("torch", "LongStorage") => Class::Storage("i8"),
        ("torch", "BFloat16Storage") => Class::Storage("bfloat16"),
        ("torch", "HalfStorage") => Class::Storage("f2"),
        ("torch", "FloatStorage") => Class::Storage("f4"),
        ("torch", "DoubleStorage") => Class::Storage("f8"),
        ("torch_geometric", "Data" | "GlobalStorage" | "DataEdgeAttr" | "DataTensorAttr") => {
            Class::Wrapper
        }
        _ => return None,
    })
}

/// A strided view of one storage.
struct TensorView {
    descriptor: &'static str,
    storage_key: String,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

struct Checkpoint {
    archive: RefCell<Archive>,
    /// The top-level directory, with its slash.
    root: String,
    pickle_bytes: Vec<u8>,
}

impl Pickle<'_> {
    fn decode_view(&self, id: ObjectId) -> Parsed<TensorView> {
        let Some((Class::Tensor, &[storage, offset, shape, strides, ..])) = self.get_call(id)
        else {
            return Err("is not a tensor".into());
        };
        let &[_, class, key, ..] = self.get_items(storage)? else { return Err(DAMAGED.into()) };
        let Object::Class(Class::Storage(descriptor)) = self.objects[class.0] else {
            return Err(DAMAGED.into());
        };
        let rank = self.get_items(shape)?.len();
        require!(rank <= 8 && rank == self.get_items(strides)?.len(), "{DAMAGED}");
        Ok(TensorView {
            descriptor,
            storage_key: self.get_text(key)?.to_owned(),
            offset: self.decode_index(offset)?,
            shape: self.decode_indices(shape)?,
            strides: self.decode_indices(strides)?,
        })
    }

    /// The single argument of a `torch.Size` or of a layout.
    fn get_wrapped(&self, id: ObjectId) -> Parsed<ObjectId> {
        match self.get_call(id) {
            Some((Class::Wrapper, &[argument])) => Ok(argument),
            _ => Err(DAMAGED.into()),
        }
    }

    /// The dictionary of the saved graph's attributes.
    fn find_attributes(&self) -> Parsed<ObjectId> {
        let graph = match self.get_items(self.root) {
            Ok(&[only]) => only,
            // `InMemoryDataset` saves `(data, slices, ...)`, without slices for a single graph.
            Ok(&[data, slices, ..]) if matches!(self.objects[slices.0], Object::None) => data,
            Ok(_) => return Err("holds several graphs; save one Data object".into()),
            Err(_) => self.root,
        };
        match self.get_attribute(graph, "_store") {
            Ok(store) => self.get_attribute(store, "_mapping"),
            // Before version 2, the attributes were the object's state.
            Err(_) => Ok(self.get_state(graph).unwrap_or(graph)),
        }
    }
}

impl Checkpoint {
    fn read_dense(&self, pickle: &Pickle, id: ObjectId) -> Parsed<Array> {
        let TensorView { descriptor, storage_key, offset, shape, strides } =
            pickle.decode_view(id)?;
        let storage =
            self.archive.borrow_mut().read_member(&format!("{}data/{storage_key}", self.root))?;
        let scalar = Scalar::parse_descriptor(descriptor)?;
        let byte_count = scalar.compute_byte_count(&shape)?;
        require!(
            byte_count <= storage.len().max(MAX_BROADCAST_BYTES),
            "is a broadcast view beyond the limit of 64 MB; save tensor.contiguous()"
        );
        let mut bytes = Vec::with_capacity(byte_count);
        for mut flat_index in 0..byte_count / scalar.size {
            let mut position = offset;
            for (&length, &stride) in shape.iter().zip(&strides).rev() {
                position = position.saturating_add((flat_index % length).saturating_mul(stride));
                flat_index /= length;
            }
            let element = storage.chunks_exact(scalar.size).nth(position);
            bytes.extend(element.ok_or("extends past its storage; the file is damaged")?);
        }
        Array::new(scalar, shape, false, bytes)
    }

    fn read_sparse(&self, pickle: &Pickle, layout: &str, parts: &[ObjectId]) -> Parsed<Value> {
        let decode_shape = |size| pickle.decode_indices(pickle.get_wrapped(size)?);
        let read_dense = |id| self.read_dense(pickle, id);
        let matrix = match (layout, parts) {
            ("torch.sparse_coo", &[indices, values, size, ..]) => {
                let [rows, columns] = &read_dense(indices)?.to_index_rows()?[..] else {
                    return Err("is not a matrix".into());
                };
                build_coo(&decode_shape(size)?, [rows, columns], read_dense(values)?.iter_values())
            }
            ("torch.sparse_csr" | "torch.sparse_csc", &[indptr, indices, values, size]) => {
                let build = if layout.ends_with("csr") { build_csr } else { build_csc };
                let arrays = [read_dense(indptr)?, read_dense(indices)?, read_dense(values)?];
                build(&decode_shape(size)?, arrays.each_ref())
            }
            _ => Err(format!("has the layout {layout}; save it as COO or CSR").into()),
        };
        matrix.map(Value::Sparse)
    }

    fn read_value(&self, id: ObjectId) -> Parsed<Value> {
        let pickle = Pickle::from_bytes(&self.pickle_bytes)?;
        match (&pickle.objects[id.0], pickle.get_call(id)) {
            (Object::Integer(number), _) => {
                Array::from_values(Vec::new(), [*number as f64]).map(Value::Dense)
            }
            (Object::List(items), _) => pickle.decode_ids(items),
            (_, Some((Class::Tensor, _))) => self.read_dense(&pickle, id).map(Value::Dense),
            (_, Some((Class::SparseTensor, &[layout, parts]))) => {
                let layout = pickle.get_text(pickle.get_wrapped(layout)?)?;
                self.read_sparse(&pickle, layout, pickle.get_items(parts)?)
            }
            _ => pickle.decode_matrix(id),
        }
    }
}

pub(in crate::io) fn list_arrays(mut archive: Archive) -> Parsed<Vec<NamedArray>> {
    let members = archive.list_members();
    let root = members.iter().find_map(|name| name.strip_suffix("data.pkl"));
    let root = root.ok_or("has no data.pkl; save it with torch.save of PyTorch 1.6 or later")?;
    let byte_order = archive.read_member(&format!("{root}byteorder")).unwrap_or_default();
    require!(byte_order != b"big", "is big-endian; save it on a little-endian machine");
    let pickle_bytes = archive.read_member(&format!("{root}data.pkl"))?;
    let checkpoint =
        Rc::new(Checkpoint { archive: archive.into(), root: root.to_owned(), pickle_bytes });
    let pickle = Pickle::from_bytes(&checkpoint.pickle_bytes)?;
    let create_array = |&[key, id]: &[ObjectId; 2]| {
        let (view, checkpoint) = (pickle.decode_view(id).ok(), checkpoint.clone());
        Ok(NamedArray {
            name: pickle.get_text(key)?.chars().take(200).collect(),
            is_boolean: view.as_ref().is_some_and(|view| view.descriptor == "b1"),
            shape: view.map_or_default(|view| view.shape),
            load: Box::new(move || checkpoint.read_value(id)),
        })
    };
    let entries = pickle.get_entries(pickle.find_attributes()?)?.iter();
    entries
        .filter(|entry| !matches!(pickle.objects[entry[1].0], Object::None))
        .map(create_array)
        .collect()
}
