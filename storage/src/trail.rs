//! The state after each of a run of entries. Replicas apply entries in batches of their own, so without
//! this they might never publish a state that they could compare.

use std::sync::{Arc, Mutex, Weak};

use crate::{Published, lock};

/// Each state holds on to whatever later entries replace.
const MOST_STATES: usize = 4096;

/// States are kept for as long as this is.
pub struct Trail(Mutex<Vec<Arc<Published>>>);

#[derive(Default)]
pub(crate) struct Trails(Vec<Weak<Trail>>);

impl Trails {
    pub fn begin(&mut self, first: Arc<Published>) -> Arc<Trail> {
        let trail = Arc::new(Trail(Mutex::new(vec![first])));
        self.0.push(Arc::downgrade(&trail));
        trail
    }

    pub fn extend(&mut self, next: impl Fn() -> Published) {
        self.0.retain(|trail| trail.strong_count() > 0);
        for trail in self.0.iter().filter_map(Weak::upgrade) {
            let mut states = lock(&trail.0);
            if states.len() < MOST_STATES {
                states.push(Arc::new(next()));
            }
        }
    }

    pub fn find(&self, index: u64) -> Option<Arc<Published>> {
        let within = |trail: Arc<Trail>| lock(&trail.0).iter().find(|state| state.index == index).cloned();
        self.0.iter().filter_map(Weak::upgrade).find_map(within)
    }
}
