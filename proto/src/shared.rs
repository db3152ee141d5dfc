//! Parts of a job that thousands of other jobs have too, held once.

use std::hash::{DefaultHasher, Hasher};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use prost::bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType};
use prost::{DecodeError, Message};

/// A message that is copied only when it is changed. It is encoded as the message itself.
#[derive(Clone, Debug, Default)]
pub struct Shared<T>(Arc<T>);

/// What `build.rs` makes the types of a `JobSpec`'s messages.
pub(crate) type Resources = Shared<crate::Resources>;
pub(crate) type Process = Shared<crate::Process>;
pub(crate) type Rendezvous = Shared<crate::Rendezvous>;
pub(crate) type Mail = Shared<crate::Mail>;

impl<T: Clone> Shared<T> {
    pub fn into_inner(self) -> T {
        Arc::unwrap_or_clone(self.0)
    }
}

impl<T: PartialEq> PartialEq for Shared<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || self.0 == other.0
    }
}

impl<T> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(value))
    }
}

impl<T> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T: Clone> DerefMut for Shared<T> {
    fn deref_mut(&mut self) -> &mut T {
        Arc::make_mut(&mut self.0)
    }
}

impl<T: Message + Clone> Message for Shared<T> {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.0.encode_raw(buffer);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        T::merge_field(self, tag, wire_type, buffer, context)
    }

    fn encoded_len(&self) -> usize {
        self.0.encoded_len()
    }

    fn clear(&mut self) {
        T::clear(self);
    }
}

/// The values seen lately, by hash. It decides what shares memory and never what a value is, so a
/// collision costs only a copy.
struct Recent<T>(Mutex<Vec<Weak<T>>>);

impl<T: Message + PartialEq> Recent<T> {
    const SLOTS: usize = 8191;

    const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    fn share(&self, value: &mut Arc<T>) {
        let mut hasher = DefaultHasher::new();
        hasher.write(&value.encode_to_vec());
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        slots.resize_with(Self::SLOTS, Weak::new);
        let slot = &mut slots[hasher.finish() as usize % Self::SLOTS];
        match slot.upgrade().filter(|known| known == value) {
            Some(known) => *value = known,
            None => *slot = Arc::downgrade(value),
        }
    }
}

impl crate::JobSpec {
    /// The form in which a job keeps it: sharing all that it can with those of recent jobs.
    pub fn into_shared(mut self) -> Arc<Self> {
        static RESOURCES: Recent<crate::Resources> = Recent::new();
        static PROCESSES: Recent<crate::Process> = Recent::new();
        static MAIL: Recent<crate::Mail> = Recent::new();
        static WHOLE: Recent<crate::JobSpec> = Recent::new();
        self.resources.iter_mut().for_each(|part| RESOURCES.share(&mut part.0));
        self.process.iter_mut().for_each(|part| PROCESSES.share(&mut part.0));
        self.mail.iter_mut().for_each(|part| MAIL.share(&mut part.0));
        self.partitions.shrink_to_fit();
        let mut whole = Arc::new(self);
        WHOLE.share(&mut whole);
        whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::JobSpec;

    #[test]
    fn jobs_share_what_is_equal_and_a_change_to_one_leaves_the_other() {
        let resources = crate::Resources { tasks: 7, ..Default::default() };
        let spec = |name: &str| {
            let made = JobSpec {
                name: name.into(),
                resources: Some(resources.clone().into()),
                ..Default::default()
            };
            JobSpec::decode(&made.encode_to_vec()[..]).unwrap().into_shared()
        };
        let (first, twin, other) = (spec("a"), spec("a"), spec("b"));
        assert!(Arc::ptr_eq(&first, &twin));
        assert!(std::ptr::eq(first.resources.as_deref().unwrap(), other.resources.as_deref().unwrap()));

        let mut changed = JobSpec::clone(&other);
        changed.resources.get_or_insert_default().tasks = 8;
        assert_eq!(first.resources.as_deref(), Some(&resources));
    }
}
