//! Amounts of memory, in MiB. As in Slurm, `G`, `GB` and `GiB` all mean 1024 MiB.

use super::{ValueError, number};

/// An exbibyte: sums over a whole cluster's nodes and CPUs are the caller's to check.
const MAX_MB: u128 = 1 << 40;

/// Reads `4096`, `4g`, `4GB`, `512K` or `1.5G`. Fractions are exact, and the result rounds up.
pub fn parse_memory(text: &str) -> Result<u64, ValueError> {
    let invalid = |advice| ValueError::new(text, "a size", advice);
    let (kib, scale) =
        kib(text).ok_or_else(|| invalid("use a number with K, M, G or T, as in 500M or 1.5G"))?;
    match kib.div_ceil(scale * 1024) {
        mb @ ..=MAX_MB => Ok(mb as u64),
        _ => Err(invalid("the largest is 1024P")),
    }
}

/// The amount in KiB, as a numerator and a denominator.
fn kib(text: &str) -> Option<(u128, u128)> {
    let amount = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let shift = match text[amount.len()..].to_ascii_lowercase().as_str() {
        "k" | "kb" | "kib" => 0,
        "" | "m" | "mb" | "mib" => 10,
        "g" | "gb" | "gib" => 20,
        "t" | "tb" | "tib" => 30,
        "p" | "pb" | "pib" => 40,
        _ => return None,
    };
    let (whole, fraction) = amount.split_once('.').unwrap_or((amount, ""));
    let digits: u64 = number(&format!("{whole}{fraction}"))?;
    let scale = 10u64.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    Some((u128::from(digits) << shift, u128::from(scale)))
}

/// In the largest unit that divides it: `500M`, `4G`, `0`.
pub fn format_memory(mb: u64) -> String {
    if mb == 0 {
        return "0".to_owned();
    }
    let units = [(30, 'P'), (20, 'T'), (10, 'G')];
    let (shift, unit) =
        units.into_iter().find(|&(shift, _)| mb.trailing_zeros() >= shift).unwrap_or((0, 'M'));
    format!("{}{unit}", mb >> shift)
}
