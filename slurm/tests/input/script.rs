use berth_slurm::input;
use berth_slurm::script::{Ignored, Script, ScriptError};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{assert_says, seeded};

fn script(file: &[u8]) -> Result<Script, ScriptError> {
    Script::new(input::read(file, 1 << 20).unwrap())
}

fn from_windows(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).into()
}

fn values(text: &str) -> Result<Vec<String>, String> {
    let header = script(text.as_bytes()).unwrap().header("job.sh").map_err(|error| error.to_string())?;
    Ok(header.options.iter().map(|(given, _)| given.text().into_owned()).collect())
}

#[test]
fn a_script_needs_an_interpreter() {
    assert_eq!(script(b"").err(), Some(ScriptError::Empty));
    assert_eq!(script(b" \r\n").err(), Some(ScriptError::Blank));
    assert_eq!(script(b"\n#!/bin/sh\n").err(), Some(ScriptError::NoInterpreter));
    assert_eq!(script(b"\xff\xfe#\0!\0").err(), Some(ScriptError::NoInterpreter));
    assert_eq!(script(b"#!/bin/sh\rtrue\r").err(), Some(ScriptError::BareCarriageReturns));
}

#[test]
fn an_endless_file_is_refused_at_the_limit() {
    assert_says(input::read(std::io::repeat(b'x'), 1 << 20).unwrap_err(), &["limit of 1 MiB"]);
}

#[test]
fn directives_have_quotes_escapes_and_comments() {
    let text =
        "#!/bin/sh\n#SBATCH -J a\\#b --comment=\"x\\\"y #1\" -A '' # -t 1\n#SBATCH-t7#8\n#SBATCH\t-o $HOME\n";
    assert_eq!(values(text).unwrap(), ["a#b", "x\"y #1", "", "7", "$HOME"]);
}

#[test]
fn indented_and_late_directives_are_ignored_and_reported() {
    let text = "#!/bin/sh\n\n  #SBATCH -t 1\n##SBATCH -t 2\n#SBATCH -t 3\nset -e\n#SBATCH --bogus\n";
    assert_eq!(values(text).unwrap(), ["3"]);
    let ignored = script(text.as_bytes()).unwrap().header("job.sh").unwrap().ignored;
    assert_eq!(ignored, [Ignored::Indented(3), Ignored::Late(7, 6)]);
}

#[test]
fn bad_directives_name_their_line() {
    for (line, cause) in [
        ("-J two words", "Invalid directive found in batch script: words"),
        ("—time=5", "typographic dash"),
        ("\u{a0}--time=5", "\\u{a0}--time=5"),
        ("-J \"open", "not closed"),
        ("-J\n#SBATCH --hold", "requires an argument"),
        ("hetjob", "heterogeneous"),
    ] {
        assert_says(
            values(&format!("#!/bin/sh\n\n#SBATCH {line}\n")).unwrap_err(),
            &["job.sh line 3", cause],
        );
    }
}

#[test]
fn text_in_other_encodings_is_no_payload() {
    let clean = script(b"#!/bin/sh\r\n# caf\xe9\r\nawk -F'\x01'\r\ntrue\r\n").unwrap().into_bytes();
    assert_eq!(clean, b"#!/bin/sh\n# caf\xe9\nawk -F'\x01'\ntrue\n");
}

#[test]
fn commands_after_an_exit_in_a_block_are_still_text() {
    let (text, payload) = ("#!/bin/sh\nif false; then\nexit 1\nfi\nexec cat\n", b"\x89PNG\r\n\x1a\n\0\r\n");
    let clean = script(&[&from_windows(text), &payload[..]].concat()).unwrap().into_bytes();
    assert_eq!(clean, [text.as_bytes(), payload].concat());
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_script_from_windows_equals_its_clean_twin(body in "[a-zé#'\\\\ \t\n]{0,60}") {
        let text = format!("#!/bin/sh\n{body}");
        prop_assert_eq!(script(&from_windows(&text)).unwrap().into_bytes(), text.as_bytes());
    }

    #[test]
    fn a_payload_is_left_intact(
        // A line with only a brace could end a function that holds the exit, and so is text.
        pieces in vec(prop_oneof![Just(b"\r\n".to_vec()), vec(prop_oneof![0..b'}', b'~'..], 0..4)], 0..20),
        ending in "exit 0\n(\n?__DATA__\n)?",
    ) {
        let text = format!("#!/bin/sh\nsed '1,/^__DATA__$/d' \"$0\"\n{ending}");
        let payload = [pieces.concat(), b"\0\r\n".to_vec()].concat();
        let clean = [text.as_bytes(), &payload].concat();
        prop_assert_eq!(&script(&[from_windows(&text), payload].concat()).unwrap().into_bytes(), &clean);
        prop_assert_eq!(&script(&clean).unwrap().into_bytes(), &clean);
    }

    #[test]
    fn any_value_can_be_quoted(value in "[a-zé#'\"\\\\ \t$-]{0,12}") {
        let escaped = value.replace('\\', "\\\\").replace('"', "\\\"");
        prop_assert_eq!(values(&format!("#!/bin/sh\n#SBATCH -J \"{escaped}\" # note\n")).unwrap(), [value]);
    }
}
