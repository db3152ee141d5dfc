//! The envelope around everything that berth writes itself: version, length and CRC-32, then the body.

use std::fmt::Display;
use std::io::Read;

use berth_proto::{FIRST_VERSION, NEWEST_VERSION};
use bincode::config::Config;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

pub(crate) const HEADER_BYTES: usize = 12;

pub(crate) fn seal(body: &[u8]) -> Vec<u8> {
    seal_as(FIRST_VERSION, body)
}

/// A release that lacks this cluster version refuses the frame.
pub(crate) fn seal_as(version: u32, body: &[u8]) -> Vec<u8> {
    // Bodies are entries and records, which messages limit to far less than 4 GiB.
    let length = body.len() as u32;
    [&version.to_le_bytes(), &length.to_le_bytes(), &checksum(version, body).to_le_bytes(), body].concat()
}

/// Covers the version too, which tells a newer format from a damaged one.
fn checksum(version: u32, body: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&version.to_le_bytes());
    hasher.update(body);
    hasher.finalize()
}

/// The length of the whole frame that begins with `start`.
pub(crate) fn length(start: &[u8]) -> Option<usize> {
    let length = u32::from_le_bytes(*start.get(4..)?.first_chunk()?);
    HEADER_BYTES.checked_add(length as usize)
}

/// Reads one frame, and returns its body. `what` names it in errors.
pub(crate) fn open(mut input: impl Read, what: impl Display) -> Result<Vec<u8>> {
    let mut header = [[0; 4]; 3];
    input.read_exact(header.as_flattened_mut()).map_err(|error| Error::damaged(&what, error))?;
    let [version, length, expected] = header.map(u32::from_le_bytes);
    // A damaged length must not decide how much is allocated.
    let mut body = Vec::with_capacity(length.min(1 << 20) as usize);
    input.take(length.into()).read_to_end(&mut body).map_err(|error| Error::damaged(&what, error))?;
    if body.len() != length as usize || checksum(version, &body) != expected {
        return Err(Error::damaged(what, "its checksum does not match"));
    }
    check_version(version, what).map(|()| body)
}

pub(crate) fn check_version(found: u32, what: impl Display) -> Result<()> {
    let newer = || Error::Version { what: what.to_string(), found, ours: NEWEST_VERSION };
    (found <= NEWEST_VERSION).then_some(()).ok_or_else(newer)
}

fn layout() -> impl Config {
    bincode::config::standard().with_little_endian().with_fixed_int_encoding().with_limit::<4096>()
}

/// Seals a small value whose fields are frozen.
pub(crate) fn seal_value(value: &impl Serialize) -> Result<Vec<u8>> {
    let body = bincode::serde::encode_to_vec(value, layout());
    Ok(seal(&body.map_err(|error| Error::Halted(error.to_string()))?))
}

pub(crate) fn open_value<T: DeserializeOwned>(input: &[u8], what: impl Display) -> Result<T> {
    let decoded = bincode::serde::decode_from_slice(&open(input, &what)?, layout());
    Ok(decoded.map_err(|error| Error::damaged(what, error))?.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_frozen() {
        assert_eq!(seal(b"berth"), b"\x01\0\0\0\x05\0\0\0\x57\xca\x37\x41berth");
    }

    #[test]
    fn every_flipped_bit_and_every_cut_is_damage() {
        let frame = seal(b"berth");
        assert_eq!(open(&frame[..], "it").unwrap(), b"berth");
        for bit in 0..frame.len() * 8 {
            let mut flipped = frame.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(matches!(open(&flipped[..], "it"), Err(Error::Damaged { .. })), "bit {bit}");
            assert!(matches!(open(&frame[..bit / 8], "it"), Err(Error::Damaged { .. })), "cut at {bit}");
        }
        assert!(matches!(open(&[0; 64][..], "it"), Err(Error::Damaged { .. })));
    }

    #[test]
    fn another_version_is_refused_by_name() {
        assert_eq!(open(&seal_as(NEWEST_VERSION, b"berth")[..], "the mark").unwrap(), b"berth");
        let error = open(&seal_as(99, b"berth")[..], "the mark").unwrap_err();
        assert!(error.to_string().starts_with("the mark has format version 99, and this release reads"));
    }
}
