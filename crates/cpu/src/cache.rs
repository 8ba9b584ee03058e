//! Packed and folded weights, shared between compilations.

use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use rustc_hash::FxHashMap;
use tremula_graph::Bytes;

use crate::memory::Memory;

/// Constants up to this size are known by their contents, since importers make them afresh.
const KNOWN_BY_CONTENTS: usize = 4096;

/// A digest of how some data is made from constants. It is wide enough never to collide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Recipe([u64; 2]);

impl Recipe {
    pub fn of(parts: impl Hash) -> Self {
        Self([0u8, 1].map(|half| {
            let mut hasher = DefaultHasher::new();
            (half, &parts).hash(&mut hasher);
            hasher.finish()
        }))
    }

    pub fn of_constant(bytes: &Bytes) -> Self {
        match bytes.len() <= KNOWN_BY_CONTENTS {
            true => Self::of(&**bytes),
            false => Self::of(bytes.identity()),
        }
    }
}

/// What one load computed.
pub struct Slab {
    pub memory: Memory,
    /// A recipe may hold a constant's address, which must not be reused while the result lives.
    pub _ingredients: Vec<Bytes>,
}

/// One result within a slab. Its memory goes with it, though other loads may keep its neighbours.
pub struct Piece {
    pub slab: Arc<Slab>,
    pub bytes: Range<usize>,
}

impl Drop for Piece {
    fn drop(&mut self) {
        // SAFETY: the pieces of a slab lie apart, and whatever reads one holds it.
        unsafe { self.slab.memory.release(self.bytes.clone()) };
    }
}

type Entries = FxHashMap<Recipe, Weak<Piece>>;

/// Lets compilations that use the same constants share what they pack or fold from them.
///
/// Clones are one cache. Constants are the same if they hold the same [`Bytes`]. An entry lasts as
/// long as some executable or engine uses it, so the cache needs no bound.
#[derive(Clone, Default)]
pub struct WeightCache {
    entries: Arc<Mutex<Entries>>,
    bytes_added: Arc<AtomicUsize>,
}

impl WeightCache {
    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The bytes that all loads so far have packed or folded because they were not here.
    pub fn bytes_added(&self) -> usize {
        self.bytes_added.load(Ordering::Relaxed)
    }

    pub(crate) fn find(&self, recipe: Recipe) -> Option<Arc<Piece>> {
        self.entries().get(&recipe)?.upgrade()
    }

    pub(crate) fn add(&self, pieces: &FxHashMap<Recipe, Arc<Piece>>) {
        let mut entries = self.entries();
        entries.retain(|_, piece| piece.strong_count() > 0);
        for (&recipe, piece) in pieces {
            self.bytes_added
                .fetch_add(piece.bytes.len(), Ordering::Relaxed);
            entries.insert(recipe, Arc::downgrade(piece));
        }
    }
}

impl fmt::Debug for WeightCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WeightCache of {} entries", self.entries().len())
    }
}
