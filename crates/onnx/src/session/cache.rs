//! What a session keeps for each set of input shapes, and what it lets go.

use std::sync::Arc;

use tremula::Engine;

use super::{Compiled, SessionOptions};
use crate::ArrayView;

/// An engine, with what it was loaded from. It is boxed wherever it goes, to move cheaply.
pub(super) struct Loaded {
    pub compiled: Arc<Compiled>,
    pub engine: Engine,
}

struct Entry {
    compiled: Arc<Compiled>,
    /// The engines that no run is using.
    #[allow(clippy::vec_box)]
    idle: Vec<Box<Loaded>>,
    /// The weights that had to be packed for it, since no other entry had them.
    packed_bytes: usize,
}

/// The entry used last is last.
#[derive(Default)]
pub(super) struct Cache(Vec<Entry>);

impl Cache {
    fn find(&mut self, inputs: &[Option<ArrayView>]) -> Option<&mut Entry> {
        let place = self
            .0
            .iter()
            .rposition(|entry| entry.compiled.suits(inputs))?;
        self.0[place..].rotate_left(1);
        self.0.last_mut()
    }

    fn entry_of(&mut self, compiled: &Arc<Compiled>) -> Option<&mut Entry> {
        self.0
            .iter_mut()
            .rfind(|entry| Arc::ptr_eq(&entry.compiled, compiled))
    }

    pub fn compiled(&mut self, inputs: &[Option<ArrayView>]) -> Option<Arc<Compiled>> {
        Some(self.find(inputs)?.compiled.clone())
    }

    pub fn take_engine(&mut self, inputs: &[Option<ArrayView>]) -> Option<Box<Loaded>> {
        self.find(inputs)?.idle.pop()
    }

    pub fn give_back(&mut self, loaded: Box<Loaded>) {
        if let Some(entry) = self.entry_of(&loaded.compiled) {
            entry.idle.push(loaded);
        }
    }

    /// Frees the working memory of the older engines, before a new one takes its own.
    pub fn release_engines(&mut self, options: &SessionOptions) {
        let mut total = 0usize;
        for entry in self.0.iter_mut().rev() {
            entry.idle.retain(|loaded| {
                total = total.saturating_add(loaded.engine.own_bytes());
                total <= options.max_idle_bytes
            });
        }
    }

    /// Adds `compiled` unless it is here, and forgets the older entries that are over the bounds.
    pub fn record(
        &mut self,
        compiled: &Arc<Compiled>,
        packed_bytes: usize,
        options: &SessionOptions,
    ) {
        match self.entry_of(compiled) {
            Some(entry) => entry.packed_bytes += packed_bytes,
            None => self.0.push(Entry {
                compiled: compiled.clone(),
                idle: Vec::new(),
                packed_bytes,
            }),
        }
        // A large model may always keep two packings, such as one for a prompt and one for a token.
        let largest = self.0.iter().map(|entry| entry.packed_bytes).max();
        let budget = largest
            .unwrap_or(0)
            .saturating_mul(2)
            .max(options.max_packed_bytes);
        let (mut count, mut packed, mut keys) = (0, 0, 0);
        self.0.reverse();
        self.0.retain(|entry| {
            count += 1;
            keys += entry.compiled.key_bytes();
            let was_costly = entry.packed_bytes > options.max_idle_bytes;
            let stays = Arc::ptr_eq(&entry.compiled, compiled)
                || (count <= options.max_shapes && keys <= options.max_idle_bytes || was_costly)
                    && packed + entry.packed_bytes <= budget;
            packed += if stays { entry.packed_bytes } else { 0 };
            stays
        });
        self.0.reverse();
    }
}
