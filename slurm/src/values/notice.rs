//! How a job or its owner is told of things: signals and mail.

use berth_proto::{MailType, Warning};
use nix::sys::signal::Signal;

use super::{ValueError, number, split_list};

const MAX_SIGNAL: u32 = 64;
const DEFAULT_WARNING_S: u16 = 60;

/// `10`, `USR1` or `SIGUSR1`, in either case.
pub fn parse_signal(text: &str) -> Result<u32, ValueError> {
    let upper = text.to_ascii_uppercase();
    let named = || format!("SIG{}", upper.strip_prefix("SIG").unwrap_or(&upper)).parse::<Signal>().ok();
    let signal =
        number(text).filter(|number| (1..=MAX_SIGNAL).contains(number)).or_else(|| Some(named()? as u32));
    signal
        .ok_or_else(|| ValueError::new(text, "a signal", "use a name such as USR1, or a number from 1 to 64"))
}

/// `[{R|B}:]SIGNAL[@SECONDS]`. `R` concerns reservations that wait for jobs, which none here does.
pub fn parse_warning(text: &str) -> Result<Warning, ValueError> {
    let invalid = || ValueError::new(text, "a warning", "use [B:]SIGNAL[@SECONDS], with up to 65535 seconds");
    let (flags, rest) = text.split_once(':').unwrap_or(("", text));
    let (signal, before) =
        rest.split_once('@').map_or((rest, Some(DEFAULT_WARNING_S)), |(signal, s)| (signal, number(s)));
    let before = before.filter(|_| flags.chars().all(|flag| "BbRr".contains(flag))).ok_or_else(invalid)?;
    Ok(Warning {
        signal: parse_signal(signal)?,
        before_s: before.into(),
        to_script: flags.contains(['B', 'b']),
    })
}

pub fn parse_mail_types(text: &str) -> Result<Vec<i32>, ValueError> {
    use MailType::{Begin, End, Fail, InvalidDepend, Requeue};
    let invalid = || {
        let advice = "use NONE, ALL, or some of BEGIN, END, FAIL, REQUEUE, INVALID_DEPEND, TIME_LIMIT[_90|_80|_50] and ARRAY_TASKS";
        ValueError::new(text, "a list of events", advice)
    };
    split_list(text).next().ok_or_else(invalid)?;
    let mut types = Vec::new();
    for word in split_list(&text.to_ascii_uppercase()) {
        match word {
            "NONE" => return Ok(Vec::new()),
            "ALL" => types.extend([Begin, End, Fail, InvalidDepend, Requeue]),
            // There are no burst buffers to stage out.
            "STAGE_OUT" => {}
            _ => types.push(MailType::from_str_name(&format!("MAIL_TYPE_{word}")).ok_or_else(invalid)?),
        }
    }
    types.sort_unstable();
    types.dedup();
    Ok(types.into_iter().map(Into::into).collect())
}
