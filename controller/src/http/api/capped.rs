//! Lists and objects of JSON that are refused as soon as they have too many members, each of which takes
//! far more memory than text.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{Deserializer, Error, MapAccess, SeqAccess, Visitor};

const MAX_MEMBERS: usize = 100_000;

fn gather<T, C: FromIterator<T>, E: Error>(mut next: impl FnMut() -> Result<Option<T>, E>) -> Result<C, E> {
    let members = std::iter::from_fn(|| next().transpose()).enumerate();
    let too_many = || E::custom(format!("a list or an object may have {MAX_MEMBERS} members at most"));
    members.map(|(count, member)| if count < MAX_MEMBERS { member } else { Err(too_many()) }).collect()
}

struct List;

impl<'de> Visitor<'de> for List {
    type Value = Vec<String>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list of strings")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        gather(|| list.next_element::<String>())
    }
}

struct Object;

impl<'de> Visitor<'de> for Object {
    type Value = BTreeMap<String, String>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object of strings")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        gather(|| object.next_entry::<String, String>())
    }
}

pub fn list<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<String>, D::Error> {
    json.deserialize_seq(List)
}

pub fn object<'de, D: Deserializer<'de>>(json: D) -> Result<BTreeMap<String, String>, D::Error> {
    json.deserialize_map(Object)
}
