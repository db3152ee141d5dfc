//! Which cluster version a message needs, judged by the fields and values that it holds.
//!
//! prost drops what it does not know, so a message must never reach a daemon that is older than it.

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint, encode_key, encode_varint};
use tonic::Status;

use crate::{QueryRequest, Sealed, WriteRequest};

include!(concat!(env!("OUT_DIR"), "/versions.rs"));

/// The version of a daemon or a state that names none.
pub const FIRST_VERSION: u32 = 1;

/// A field, or a value of an enum, and the version that brought it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Need {
    pub version: u32,
    pub name: &'static str,
    /// It is passed on to the agents of compute nodes.
    pub for_nodes: bool,
}

#[derive(Clone, Copy)]
enum Holds {
    Plain,
    Message(u16),
    Enum(u16),
}

pub trait Versioned: Message + Default {
    #[doc(hidden)]
    const TYPE: u16;

    /// All that the message holds and `version` lacks, outermost first. Free at the newest version.
    fn beyond(&self, version: u32) -> Vec<Need> {
        let mut needs = Vec::new();
        if version < NEWEST_VERSION {
            collect(Self::TYPE, &self.encode_to_vec(), version, &mut needs);
        }
        needs
    }

    /// The message without the fields that `version` lacks, as a daemon of that version would read it.
    fn pared_to(self, version: u32) -> Self {
        if version >= NEWEST_VERSION {
            return self;
        }
        Self::decode(&pare(Self::TYPE, &self.encode_to_vec(), version)[..]).unwrap_or(self)
    }
}

struct Field<'a> {
    number: u32,
    /// Without its key or length.
    body: &'a [u8],
    whole: &'a [u8],
}

/// The fields of a message that prost has just encoded.
fn fields(mut rest: &[u8]) -> impl Iterator<Item = Field<'_>> {
    std::iter::from_fn(move || {
        let start = rest;
        let (number, wire_type) = (!rest.is_empty()).then(|| decode_key(&mut rest))?.ok()?;
        let length = match wire_type {
            WireType::Varint => 1 + rest.iter().position(|byte| byte & 0x80 == 0)?,
            WireType::LengthDelimited => decode_varint(&mut rest).ok()? as usize,
            WireType::ThirtyTwoBit => 4,
            WireType::SixtyFourBit => 8,
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        let body = rest.split_off(..length)?;
        Some(Field { number, body, whole: &start[..start.len() - rest.len()] })
    })
}

fn collect(owner: u16, bytes: &[u8], version: u32, needs: &mut Vec<Need>) {
    for Field { number, mut body, .. } in fields(bytes) {
        let Some((need, holds)) = member(owner, number.into()) else { continue };
        needs.extend(Some(need).filter(|need| need.version > version));
        match holds {
            Holds::Plain => {}
            Holds::Message(inner) => collect(inner, body, version, needs),
            Holds::Enum(choice) => {
                let values =
                    std::iter::from_fn(|| (!body.is_empty()).then(|| decode_varint(&mut body))?.ok());
                let known = values.filter_map(|value| member(choice, value.cast_signed()));
                needs.extend(known.map(|(need, _)| need).filter(|need| need.version > version));
            }
        }
    }
}

fn pare(owner: u16, bytes: &[u8], version: u32) -> Vec<u8> {
    let mut kept = Vec::new();
    for field in fields(bytes) {
        match member(owner, field.number.into()) {
            Some((need, _)) if need.version > version => {}
            Some((_, Holds::Message(inner))) => {
                let body = pare(inner, field.body, version);
                encode_key(field.number, WireType::LengthDelimited, &mut kept);
                encode_varint(body.len() as u64, &mut kept);
                kept.extend(body);
            }
            _ => kept.extend(field.whole),
        }
    }
    kept
}

impl Sealed {
    /// None for a request that every version understands.
    fn around(request: &impl Versioned) -> Option<Self> {
        let need = request.beyond(FIRST_VERSION).into_iter().rev().max_by_key(|need| need.version)?;
        Some(Self { version: need.version, need: need.name.into(), request: request.encode_to_vec().into() })
    }

    fn open<T: Versioned>(self) -> Result<T, Status> {
        if self.version > NEWEST_VERSION {
            return Err(self.too_new());
        }
        T::decode(self.request).map_err(|error| Status::invalid_argument(error.to_string()))
    }

    /// The answer of a daemon that is too old for the request.
    pub fn too_new(&self) -> Status {
        Status::failed_precondition(format!(
            "the request uses {}, which needs version {}: this host's agent, or a controller, has yet to be \
             upgraded",
            self.need, self.version
        ))
    }
}

impl WriteRequest {
    /// In the form in which it is sent. The id stays outside, since the agent corrects its time.
    pub fn seal(self) -> Self {
        match Sealed::around(&self) {
            Some(sealed) => Self { id: self.id, sealed: Some(sealed), ..Self::default() },
            None => self,
        }
    }

    pub fn unseal(&mut self) -> Result<(), Status> {
        if let Some(sealed) = self.sealed.take() {
            *self = Self { id: self.id, ..sealed.open()? };
        }
        Ok(())
    }
}

impl QueryRequest {
    /// In the form in which it is sent.
    pub fn seal(self) -> Self {
        Sealed::around(&self).map_or(self, |sealed| Self { sealed: Some(sealed), ..Self::default() })
    }

    pub fn unseal(&mut self) -> Result<(), Status> {
        if let Some(sealed) = self.sealed.take() {
            *self = sealed.open()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::*;

    fn names(message: &impl Versioned, version: u32) -> Vec<&'static str> {
        message.beyond(version).into_iter().map(|need| need.name).collect()
    }

    fn site(retired: bool) -> Site {
        let node = |name: &str, retired| NodeDef { name: name.into(), retired, ..Default::default() };
        Site { nodes: vec![node("n1", false), node("n2", retired)], ..Default::default() }
    }

    fn founding(retired: bool) -> Command {
        let action =
            Some(command::Action::Configure(Configure { site: Some(site(retired)), creator_uid: 7 }));
        let request = Some(RequestId { high: u64::MAX, low: 1, issued_ms: -1, key: None });
        Command { time_ms: -5, request, action, ..Default::default() }
    }

    #[test]
    fn a_new_field_is_found_at_any_depth_and_only_when_set() {
        assert_eq!(names(&founding(false), 1), [""; 0]);
        assert_eq!(names(&founding(true), 1), ["NodeDef.retired"]);
        assert_eq!(names(&founding(true), 2), [""; 0]);
        assert_eq!(founding(true).pared_to(1), founding(false));
        assert_eq!(founding(true).pared_to(2), founding(true));
    }

    #[test]
    fn only_a_new_request_is_sealed_and_a_newer_one_is_refused_by_name() {
        let write = |kind| WriteRequest {
            id: Some(RequestId::default()),
            kind: Some(write_request::Kind::Change(Change { kind: Some(kind) })),
            ..Default::default()
        };
        let old = write(change::Kind::Release(JobRefs::default()));
        assert_eq!(old.clone().seal(), old);

        let new = write(change::Kind::Reconfigure(site(false).into()));
        let mut sent = new.clone().seal();
        assert_eq!(sent.clone().pared_to(1), WriteRequest { id: new.id, ..Default::default() });
        let mut newer = sent.clone();
        newer.sealed.as_mut().unwrap().version = NEWEST_VERSION + 1;
        assert!(newer.unseal().unwrap_err().message().contains("uses Change.reconfigure"));
        sent.unseal().unwrap();
        assert_eq!(sent, new);
    }

    /// Without its list, what a release had would share a version with what came after it.
    #[test]
    fn every_release_has_its_list_of_fields() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        let changes = std::fs::read_to_string(root.join("../CHANGELOG.md")).unwrap();
        let releases: Vec<_> = changes.lines().filter_map(|line| line.strip_prefix("## ")).collect();
        assert!(releases.iter().any(|title| title.starts_with(env!("CARGO_PKG_VERSION"))));
        for title in releases.into_iter().filter(|&title| title != "Unreleased") {
            let version = title.split_once(", cluster version ").expect("a release names its version").1;
            assert!(root.join(format!("versions/{version}.txt")).exists(), "{title} has no list");
        }
    }
}
