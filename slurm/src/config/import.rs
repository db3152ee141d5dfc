//! `berth config import`: a `slurm.conf` as berth's TOML, with an account of all that is left out.

use std::path::Path;

use berth_proto::Site;

use super::omissions::Omissions;
use super::{ConfigError, Place, native, read_file, slurm_conf, write};
use crate::text::quoted;

/// Each refusal after the first costs another reading.
const MAX_REFUSALS: usize = 20;

pub struct Import {
    pub site: Site,
    pub toml: String,
    /// Safe to print.
    pub left_out: Vec<String>,
}

/// A waiver is a key, or `Key=word` for one word of a list. The errors are all that need a waiver.
pub fn import(path: &Path, waivers: &[String]) -> Result<Import, Vec<ConfigError>> {
    let file = Place::of(path);
    let text = read_file(&file).map_err(|error| vec![error])?;
    let omissions = Omissions::listed(waivers);
    let site =
        slurm_conf::read(&text, &file, &omissions).map_err(|first| refusals(first, &text, &file, waivers))?;
    if let Some(name) = omissions.unused_waiver() {
        return Err(vec![file.error(format!("there is no setting {} to waive", quoted(name)))]);
    }
    let toml = write::site(&site);
    match native::read(&toml, &Place::of(Path::new("the TOML"))) {
        Ok(again) if again == site => Ok(Import { site, toml, left_out: omissions.into_lines() }),
        Ok(_) => {
            Err(vec![file.error("berth's TOML cannot say all that this does: give berth this file itself")])
        }
        Err(error) => Err(vec![error]),
    }
}

/// Waives each refused setting on trial, so that the operator learns of them all at once.
fn refusals(first: ConfigError, text: &str, file: &Place, waivers: &[String]) -> Vec<ConfigError> {
    let (mut errors, mut waivers) = (vec![first], waivers.to_vec());
    while let Some(key) =
        errors.last().and_then(|error| error.key.clone()).filter(|_| errors.len() < MAX_REFUSALS)
    {
        waivers.push(key);
        match slurm_conf::read(text, file, &Omissions::listed(&waivers)) {
            // One with no key may only follow from what was waived on trial.
            Err(error) if error.key.is_some() => errors.push(error),
            _ => break,
        }
    }
    errors
}
