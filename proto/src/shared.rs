//! Parts of a job that thousands of other jobs have too, held once.

use std::hash::{Hash, Hasher};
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

/// Not every message can derive this.
impl<T: Message> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.0.encode_to_vec().hash(hasher);
    }
}

/// All that a value has to hash, which for a derived `Hash` is all that it is.
struct Transcript(Vec<u8>);

impl Hasher for Transcript {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.len() as u64
    }
}

/// The values seen lately, by digest: comparing the values themselves would cost more. It decides what
/// shares memory and never what a value is, so one that has been pushed out costs only a copy.
pub struct Recent<T>(Mutex<Vec<([u8; 32], Weak<T>)>>);

impl<T> Recent<T> {
    const SLOTS: usize = 8192;

    pub const fn empty() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    /// The one copy of a value, if that is known. Otherwise this becomes it.
    pub fn share(&self, value: &mut Shared<T>)
    where
        Shared<T>: Hash,
    {
        self.share_by(Self::digest(value), &mut value.0);
    }

    /// The same, for a value that is no message.
    pub fn share_plain(&self, value: &mut Arc<T>)
    where
        T: Hash,
    {
        self.share_by(Self::digest(value), value);
    }

    fn digest(value: &impl Hash) -> [u8; 32] {
        let mut transcript = Transcript(Vec::with_capacity(256));
        value.hash(&mut transcript);
        blake3::hash(&transcript.0).into()
    }

    fn share_by(&self, digest: [u8; 32], value: &mut Arc<T>) {
        let mut slots = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        slots.resize_with(Self::SLOTS, Default::default);
        // Two values that are both in use seldom have the same pair of slots.
        let at = usize::from(u16::from_le_bytes([digest[0], digest[1]])) % (Self::SLOTS / 2) * 2;
        let pair = &mut slots[at..at + 2];
        match pair.iter().filter(|slot| slot.0 == digest).find_map(|slot| slot.1.upgrade()) {
            Some(known) => *value = known,
            None => {
                pair.swap(0, 1);
                pair[0] = (digest, Arc::downgrade(value));
            }
        }
    }
}
