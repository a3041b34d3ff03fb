//! Results that the runs on one graph share.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, Mutex, PoisonError};

use sha2::{Digest, Sha256};

use crate::{Result, RunContext};

/// A hash of all that a result depends on besides the graph: the settings that its builder read, and
/// its other inputs or their keys.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct CacheKey([u8; 32]);

struct KeyHasher(Sha256);

impl Hasher for KeyHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.clone().finalize().iter().fold(0, |hash, &byte| hash << 8 | u64::from(byte))
    }
}

impl CacheKey {
    /// The key of a result that also depends on `input`.
    pub fn with_input(self, input: impl Hash) -> Self {
        let mut hasher = KeyHasher(Sha256::new());
        (self, input).hash(&mut hasher);
        Self(hasher.0.finalize().into())
    }

    /// The same for an `input` that holds floating-point numbers.
    pub fn with_serialized(self, input: impl serde::Serialize) -> Self {
        self.with_input(serde_json::json!(input).to_string())
    }

    /// The key of a result that also depends on the seed, device and precision of `context`.
    pub fn with_context(self, context: &RunContext) -> Self {
        self.with_input((context.seed, context.device, context.select_precision(context.device)))
    }
}

/// A configured method, with the key of its configuration.
#[derive(Clone)]
pub(super) struct Keyed<T> {
    pub value: T,
    pub key: CacheKey,
}

type Entry = Arc<Mutex<Option<Box<dyn Any + Send>>>>;

#[derive(Default)]
pub(super) struct ResultCache(Mutex<HashMap<(TypeId, CacheKey), Entry>>);

impl ResultCache {
    /// A cache that starts with the entries of this one.
    pub fn fork_entries(&self) -> Self {
        Self(Mutex::new(self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()))
    }

    /// The result of `compute`, which runs only the first time. A concurrent call with the same `key`
    /// waits for the first.
    pub fn get_or_compute<T: Clone + Send + 'static>(
        &self,
        key: CacheKey,
        compute: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let lock_entries = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let entry = lock_entries().entry((TypeId::of::<T>(), key)).or_default().clone();
        let mut entry = entry.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(value) = entry.as_ref().and_then(|value| value.downcast_ref()) {
            return Ok(T::clone(value));
        }
        let value = compute()?;
        *entry = Some(Box::new(value.clone()));
        Ok(value)
    }
}
