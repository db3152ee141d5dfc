//! Reading the files that users name, up to a limit of size.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::hostlist;
use crate::values::ValueError;

/// The most that a file of host names may hold.
const MAX_HOST_FILE_BYTES: usize = 16 << 20;

/// All of `source` without a byte order mark, or an error as soon as it passes `limit` bytes.
pub fn read(source: impl Read, limit: usize) -> io::Result<Vec<u8>> {
    const BOM: &[u8] = "\u{feff}".as_bytes();
    let mut bytes = Vec::with_capacity(8 << 10);
    if source.take(limit as u64 + 1).read_to_end(&mut bytes)? > limit {
        let message = format!("it is larger than the limit of {} MiB", limit >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    if bytes.starts_with(BOM) {
        bytes.drain(..BOM.len());
    }
    Ok(bytes)
}

/// As [`read`], for a file of text.
pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read(File::open(path)?, limit)?).into_owned())
}

/// The names in a file of host lists.
pub fn host_file(path: &str) -> Result<Vec<String>, ValueError> {
    let unreadable =
        |error: io::Error| ValueError::new(path, "a readable file of node names", error.to_string());
    let text = read_text(Path::new(path), MAX_HOST_FILE_BYTES).map_err(unreadable)?;
    let lists: Vec<&str> = text.lines().filter_map(|line| line.split('#').next()).collect();
    hostlist::expand(&lists.join(","))
}

/// The names in a host list or, if the text has a slash, in that file.
pub fn hosts(text: &str) -> Result<Vec<String>, ValueError> {
    if text.contains('/') { host_file(text) } else { hostlist::expand(text) }
}
