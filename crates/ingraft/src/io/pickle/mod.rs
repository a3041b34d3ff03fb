//! A reader of Python pickles that treats them as data and executes nothing.
//!
//! It supports protocols 2 to 5, plain containers, and the arrays of NumPy, SciPy and PyTorch. A
//! call in the pickle is only recorded, and a pickle that names any other global is refused.
//! Objects are stored in one list and refer to each other by index, so nesting causes no recursion.

#![expect(clippy::wildcard_enum_match_arm, reason = "any other kind of object is an error")]

mod numpy;
mod torch;
mod unpickler;

use std::borrow::Cow;

use super::Parsed;
pub(super) use torch::list_arrays as list_torch_arrays;

const DAMAGED: &str = "is not a complete pickle; download it again";

/// The index of an object.
#[derive(Clone, Copy)]
pub(super) struct ObjectId(usize);

/// The globals that a pickle may name.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Array,
    /// Protocol 5's form of an array.
    ArrayFromBuffer,
    Scalar,
    Dtype,
    Csr,
    Csc,
    Coo,
    Dict,
    List,
    /// Protocol 2's form of bytes: a string to encode as Latin-1.
    Latin1Bytes,
    Tensor,
    SparseTensor,
    /// A tensor's storage, with its element type.
    Storage(&'static str),
    /// An object of which only the arguments or the state matter.
    Wrapper,
}

enum Object<'a> {
    None,
    Integer(i64),
    Float(f64),
    /// Bytes, or text in UTF-8.
    Bytes(&'a [u8]),
    /// A list, a tuple or a set.
    List(Vec<ObjectId>),
    /// Alternating keys and values.
    Dict(Vec<ObjectId>),
    Class(Class),
    Instance {
        class: Class,
        arguments: ObjectId,
        state: Option<ObjectId>,
    },
}

pub(super) struct Pickle<'a> {
    objects: Vec<Object<'a>>,
    input_length: usize,
    pub root: ObjectId,
}

fn resolve_class(module: &[u8], name: &[u8]) -> Parsed<Class> {
    let (module, name) = (String::from_utf8_lossy(module), String::from_utf8_lossy(name));
    let package = module.split('.').next().unwrap_or_default();
    let class = match (package, &*name) {
        ("numpy", "_reconstruct" | "ndarray" | "matrix") => Some(Class::Array),
        ("numpy", "_frombuffer") => Some(Class::ArrayFromBuffer),
        ("numpy", "scalar") => Some(Class::Scalar),
        ("numpy", "dtype") => Some(Class::Dtype),
        ("scipy", "csr_matrix" | "csr_array") => Some(Class::Csr),
        ("scipy", "csc_matrix" | "csc_array") => Some(Class::Csc),
        ("scipy", "coo_matrix" | "coo_array") => Some(Class::Coo),
        ("collections", "defaultdict" | "OrderedDict") => Some(Class::Dict),
        ("__builtin__" | "builtins", "list") => Some(Class::List),
        ("__builtin__" | "builtins", "bytes") | ("_codecs", "encode") => Some(Class::Latin1Bytes),
        _ => torch::resolve_class(package, &name),
    };
    let path = format!("{module}.{name}");
    Ok(class
        .ok_or(format!("the pickle names {path:?}, which is not plain data; save it as .npz"))?)
}

impl<'a> Pickle<'a> {
    pub fn from_bytes(input: &'a [u8]) -> Parsed<Self> {
        unpickler::unpickle_bytes(input)
    }

    /// The items of a list, a tuple or a set.
    pub fn get_items(&self, id: ObjectId) -> Parsed<&[ObjectId]> {
        match &self.objects[id.0] {
            Object::List(items) => Ok(items),
            _ => Err("expected a list".into()),
        }
    }

    /// The `[key, value]` pairs of a dictionary.
    pub fn get_entries(&self, id: ObjectId) -> Parsed<&[[ObjectId; 2]]> {
        match &self.objects[id.0] {
            Object::Dict(items) => Ok(items.as_chunks().0),
            _ => Err("expected a dictionary".into()),
        }
    }

    fn get_literal(&self, id: ObjectId) -> Parsed<&'a [u8]> {
        match self.objects[id.0] {
            Object::Bytes(bytes) => Ok(bytes),
            _ => Err("expected bytes or text".into()),
        }
    }

    fn get_text(&self, id: ObjectId) -> Parsed<&'a str> {
        Ok(str::from_utf8(self.get_literal(id)?)?)
    }

    fn get_bytes(&self, id: ObjectId) -> Parsed<Cow<'a, [u8]>> {
        match self.get_call(id) {
            Some((Class::Latin1Bytes, [])) => Ok(Cow::default()),
            Some((Class::Latin1Bytes, [text, ..])) => {
                Ok(self.get_text(*text)?.chars().map(u8::try_from).collect::<Result<_, _>>()?)
            }
            _ => self.get_literal(id).map(Cow::Borrowed),
        }
    }

    /// The class and the arguments of an instance.
    fn get_call(&self, id: ObjectId) -> Option<(Class, &[ObjectId])> {
        let Object::Instance { class, arguments, .. } = self.objects[id.0] else { return None };
        Some((class, self.get_items(arguments).ok()?))
    }

    fn get_state(&self, id: ObjectId) -> Parsed<ObjectId> {
        match self.objects[id.0] {
            Object::Instance { state: Some(state), .. } => Ok(state),
            _ => Err(DAMAGED.into()),
        }
    }

    /// An attribute in the state of an instance.
    fn get_attribute(&self, id: ObjectId, name: &str) -> Parsed<ObjectId> {
        let is_match =
            |entry: &&[ObjectId; 2]| self.get_text(entry[0]).is_ok_and(|key| key == name);
        let entry = self.get_entries(self.get_state(id)?)?.iter().find(is_match);
        Ok(entry.ok_or(format!("a pickled object has no attribute {name}"))?[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pickle_that_would_execute_code_is_refused_by_name() {
        for malicious in
            [&b"\x80\x02cos\nsystem\nU\x02ls\x85R."[..], b"\x80\x04\x8c\x02os\x8c\x06system\x93."]
        {
            assert!(Pickle::from_bytes(malicious).err().unwrap().to_string().contains("os.system"));
        }
    }

    #[test]
    fn deep_nesting_needs_no_recursion() {
        let nested = [&b"\x80\x02)"[..], &[0x85; 1_000_000], b"."].concat();
        let pickle = Pickle::from_bytes(&nested).unwrap();
        assert_eq!(pickle.get_items(pickle.root).unwrap().len(), 1);
        assert!(Pickle::from_bytes(&[b'('; 1001]).err().unwrap().to_string().contains("the limit"));
    }
}
