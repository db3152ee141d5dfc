//! The syntax of `slurm.conf`: comments, continued lines, quotes and `Include`.

use std::path::{Path, PathBuf};

use super::omissions::Omissions;
use super::section::Entry;
use super::{ConfigError, MAX_FILE_BYTES, Place};
use crate::text::quoted;

const MAX_INCLUDES: usize = 10_000;
const MAX_INCLUDE_DEPTH: usize = 32;

/// The entries of each line that has any, with included files in their places.
pub(super) fn read(text: &str, file: &Place, omissions: &Omissions) -> Result<Vec<Vec<Entry>>, ConfigError> {
    let mut reader = Reader {
        directory: file.file.parent().unwrap_or(Path::new("")),
        open: file.file.canonicalize().into_iter().collect(),
        lines: Vec::new(),
        cluster_name: String::new(),
        bytes: text.len(),
        includes: 0,
    };
    reader.read(text, file)?;
    reader.lines.iter_mut().for_each(|line| line.retain_mut(|entry| omissions.keeps(entry)));
    reader.lines.retain(|line| !line.is_empty());
    Ok(reader.lines)
}

struct Reader<'a> {
    directory: &'a Path,
    /// The files being read, outermost first.
    open: Vec<PathBuf>,
    lines: Vec<Vec<Entry>>,
    cluster_name: String,
    bytes: usize,
    includes: usize,
}

impl Reader<'_> {
    fn read(&mut self, text: &str, file: &Place) -> Result<(), ConfigError> {
        // To a comment, lines that end in a bare carriage return would all be one.
        if let Some(before) = text.lines().position(|line| line.trim_end().contains('\r')) {
            return Err(file
                .at(before + 1)
                .error("a bare carriage return: save the file with Unix or Windows line ends"));
        }
        let mut physical = text.lines().zip(1..);
        while let Some((first, number)) = physical.next() {
            let mut line = without_comment(first);
            while line.ends_with('\\') {
                line.pop();
                line.extend(physical.next().map(|(next, _)| without_comment(next)));
            }
            let place = file.at(number);
            match line.trim().split_once(char::is_whitespace) {
                Some((word, name)) if word.eq_ignore_ascii_case("include") => {
                    self.include(name.trim(), &place)?
                }
                _ if line.trim().is_empty() => {}
                _ => self.add(entries(&line, &place)?),
            }
        }
        Ok(())
    }

    fn add(&mut self, mut entries: Vec<Entry>) {
        // berth has neither, so the rest of such a line stands or falls with its first key.
        if entries.first().is_some_and(|first| first.is("DownNodes") || first.is("FrontendName")) {
            entries.truncate(1);
        }
        if let Some(entry) = entries.iter().find(|entry| entry.is("ClusterName")) {
            self.cluster_name = entry.value.chars().take(64).collect::<String>().to_ascii_lowercase();
        }
        self.lines.push(entries);
    }

    fn include(&mut self, name: &str, place: &Place) -> Result<(), ConfigError> {
        let refuse =
            |why: &dyn std::fmt::Display| place.error(format!("cannot include {}: {why}", quoted(name)));
        let path = self.directory.join(name.trim_matches('"').replace("%c", &self.cluster_name));
        let identity = path.canonicalize().map_err(|error| refuse(&error))?;
        if self.open.contains(&identity) {
            return Err(refuse(&"it includes itself, directly or through other files"));
        }
        let text = crate::input::read_text(&path, MAX_FILE_BYTES).map_err(|error| refuse(&error))?;
        self.bytes += text.len();
        self.includes += 1;
        if self.bytes > MAX_FILE_BYTES || self.includes > MAX_INCLUDES || self.open.len() > MAX_INCLUDE_DEPTH
        {
            let mib = MAX_FILE_BYTES >> 20;
            return Err(refuse(&format!(
                "the limits are {mib} MiB and {MAX_INCLUDES} files, {MAX_INCLUDE_DEPTH} deep"
            )));
        }
        self.open.push(identity);
        self.read(&text, &Place::of(&path))?;
        self.open.pop();
        Ok(())
    }
}

/// A line up to its first `#`, unless that is written `\#`.
fn without_comment(line: &str) -> String {
    let comment = line.match_indices('#').find(|&(at, _)| !line[..at].ends_with('\\'));
    line[..comment.map_or(line.len(), |(at, _)| at)].trim_end().replace("\\#", "#")
}

fn entries(line: &str, place: &Place) -> Result<Vec<Entry>, ConfigError> {
    let word_end = |text: &str| text.find(char::is_whitespace).unwrap_or(text.len());
    let mut entries = Vec::new();
    let mut rest = line.trim();
    while !rest.is_empty() {
        let word = &rest[..word_end(rest)];
        let pair = rest.split_once('=').map(|(key, after)| (key.trim_end(), after));
        let Some((key, after)) = pair.filter(|(key, _)| !key.is_empty() && word_end(key) == key.len()) else {
            let hint = if word.starts_with('[') { "; a TOML file's name must end in .toml" } else { "" };
            return Err(place.error(format!("{} is not of the form Key=value{hint}", quoted(word))));
        };
        let text = after.trim_start();
        let value;
        (value, rest) = match text.strip_prefix('"') {
            Some(text) => {
                text.split_once('"').ok_or_else(|| place.error("a quotation mark is not closed"))?
            }
            // In "Nodes= Default=YES" the first value is empty.
            None if text.len() < after.len()
                && text[..word_end(text)].contains('=')
                && !entries.is_empty() =>
            {
                ("", text)
            }
            None => text.split_at(word_end(text)),
        };
        entries.push(Entry { key: key.to_owned(), value: value.to_owned(), place: place.clone() });
        rest = rest.trim_start();
    }
    Ok(entries)
}
