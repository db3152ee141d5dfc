//! What a package holds beside the binary: example configuration, manual pages and completions.

use std::fs;

use crate::harness::{Run, berth, isolated, repository};

#[test]
fn the_example_configurations_are_valid() {
    let examples = fs::read_dir(repository("deploy/examples")).unwrap().map(|entry| entry.unwrap().path());
    for file in examples.chain([repository("deploy/compose/site.toml")]) {
        let verdict = berth().args(["config", "check"]).arg(&file).succeeds();
        assert!(verdict.contains("is valid"), "{}: {verdict}", file.display());
    }
}

#[test]
fn every_command_has_a_page_and_completions() {
    let share = tempfile::tempdir().unwrap();
    berth().arg("generate").arg(share.path()).succeeds();
    let read = |name: String| fs::read_to_string(share.path().join(&name)).expect(&name).replace("\\-", "-");
    let help = berth().arg("--help").succeeds();
    for command in help.lines().last().unwrap().trim().split(", ").chain(["berth"]) {
        let page = read(format!("man/man1/{command}.1"));
        let (_, summary) = page.split_once(&format!("\n{command} - ")).unwrap();
        assert!(summary.starts_with(char::is_uppercase), "{page}");
        assert!(read(format!("zsh/site-functions/_{command}")).contains("--help"), "{command}");
        assert!(read(format!("fish/vendor_completions.d/{command}.fish")).contains("-l help"), "{command}");
    }
    assert!(read("man/man1/berth-cluster-join.1".into()).contains("--replace"));
    assert!(read("man/man1/squeue.1".into()).contains("\\fB-u, --user=USERS\\fR\njobs of these users\n"));
    assert!(read("fish/vendor_completions.d/squeue.fish".into()).contains("-l me -d 'your own jobs'"));

    let offers = |line: &str| {
        let press_tab = r#". "./$1"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
            "_$1" "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
        let mut bash = isolated("bash");
        bash.current_dir(share.path().join("bash-completion/completions"));
        bash.args(["-c", press_tab, "bash"]).args(line.split(' ')).succeeds()
    };
    assert_eq!(offers("sbatch --depe"), "--dependency\n");
    assert_eq!(offers("berth squeue --noh"), "--noheader\n");
    assert_eq!(offers("berth cluster jo"), "join\n");
    assert_eq!(offers("sbatch --bb"), "\n", "a refused option is not offered");
}

#[test]
fn generate_names_the_directory_that_it_cannot_make() {
    assert!(berth().args(["generate", "/dev/null/share"]).fails().contains("/dev/null/share/man/man1"));
}
