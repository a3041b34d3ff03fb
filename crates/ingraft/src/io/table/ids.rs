//! A set of ids that numbers them in insertion order.

use std::ops::Deref;

use rustc_hash::FxHashMap;

use crate::graph::Id;

/// Numbers below this are looked up by index. Hashing them took most of the time of loading.
const MAX_DIRECT_ID: usize = 1 << 24;

#[derive(Clone, Default)]
pub(in crate::io) struct Ids {
    list: Vec<Id>,
    /// For each small number, one more than its index in the list, or 0.
    direct: Vec<u32>,
    hashed: FxHashMap<Id, u32>,
}

#[inline]
fn get_slot(id: &Id) -> Option<usize> {
    let Id::Number(number) = id else { return None };
    usize::try_from(*number).ok().filter(|&slot| slot < MAX_DIRECT_ID)
}

impl Ids {
    #[inline]
    pub fn get_index(&self, id: &Id) -> Option<usize> {
        let index_plus_one =
            get_slot(id).map_or_else(|| self.hashed.get(id), |slot| self.direct.get(slot));
        (*index_plus_one? as usize).checked_sub(1)
    }

    pub fn contains_id(&self, id: &Id) -> bool {
        self.get_index(id).is_some()
    }

    /// The index of `id`, and whether it is new.
    pub fn insert_id(&mut self, id: Id) -> (usize, bool) {
        if let Some(index) = self.get_index(&id) {
            return (index, false);
        }
        let index_plus_one = self.list.len() as u32 + 1;
        match get_slot(&id) {
            Some(slot) => {
                self.direct.resize(self.direct.len().max(slot + 1), 0);
                self.direct[slot] = index_plus_one;
            }
            None => drop(self.hashed.insert(id.clone(), index_plus_one)),
        }
        self.list.push(id);
        (self.list.len() - 1, true)
    }

    pub fn into_list(self) -> Vec<Id> {
        self.list
    }
}

impl Deref for Ids {
    type Target = [Id];

    fn deref(&self) -> &[Id] {
        &self.list
    }
}

impl FromIterator<Id> for Ids {
    fn from_iter<I: IntoIterator<Item = Id>>(ids: I) -> Self {
        let mut set = Self::default();
        ids.into_iter().for_each(|id| _ = set.insert_id(id));
        set
    }
}
