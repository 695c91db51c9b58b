//! Times that a stream reports later, for profiles.

use std::sync::Arc;
use std::time::Instant;

use crate::sync::OnceBox;

/// A moment that is known once a stream has got to it. Clones are the same moment.
#[derive(Clone, Default)]
pub struct Timestamp(Arc<OnceBox<Instant>>);

impl Timestamp {
    /// This moment.
    pub fn now() -> Self {
        let timestamp = Self::default();
        timestamp.set();
        timestamp
    }

    /// Says that the moment has come.
    pub fn set(&self) {
        self.0.get_or_init(Instant::now);
    }

    /// The moment, if it has come.
    pub fn get(&self) -> Option<Instant> {
        self.0.get().copied()
    }
}

impl std::fmt::Debug for Timestamp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Timestamp").field(&self.get()).finish()
    }
}
