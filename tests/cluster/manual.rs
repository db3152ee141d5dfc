//! The manual's examples run, and its links lead somewhere.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use crate::harness::{BERTH, Cluster, Run, repository};

/// Starts the page's commands, with `berth` on the path and whatever they take for granted in place.
const PROLOGUE: &str = r#"PATH=$PATH_TO_BERTH:$PATH; . "$GIVEN"; set -x"#;

fn pages() -> Vec<PathBuf> {
    let docs = fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    docs.chain(["README.md", "CHANGELOG.md"].map(repository)).collect()
}

/// Each line, with what follows the backticks of the block that it is in.
fn lines(text: &str) -> impl Iterator<Item = (Option<&str>, &str)> {
    let mut block = None;
    text.lines().filter_map(move |line| match line.trim_start().strip_prefix("```") {
        Some(tag) => {
            block = block.xor(Some(tag));
            None
        }
        None => Some((block, line)),
    })
}

fn examples(page: &Path) -> String {
    let text = fs::read_to_string(page).unwrap();
    let commands = lines(&text).filter_map(|(block, line)| match block? {
        "sh test" => Some(line),
        "console test" => line.strip_prefix("$ "),
        _ => None,
    });
    commands.collect::<Vec<_>>().join("\n")
}

/// `~/cluster` is the page's own cluster, which runs already unless the page starts it.
fn follow(page: &Path, script: &str) {
    let cluster = Cluster::unstarted("cluster");
    if !script.contains("berth up") {
        let site = repository("tests/manual/slurm.conf");
        cluster.up_command().args(["--controllers", "1", "--config"]).arg(site).succeeds();
    }
    let output = cluster
        .command("timeout")
        .args(["300", "bash", "-euo", "pipefail", "-c", &format!("{PROLOGUE}\n{script}")])
        .env("HOME", cluster.dir().parent().unwrap())
        .env("PATH_TO_BERTH", Path::new(BERTH).parent().unwrap())
        .env("GIVEN", repository("tests/manual/given.sh"))
        .env("PAGE", page.file_stem().unwrap())
        .output()
        .unwrap();
    assert!(output.status.success(), "{}:\n{}", page.display(), String::from_utf8_lossy(&output.stderr));
}

#[test]
fn the_examples_run() {
    let mut scripts: Vec<_> = pages().into_iter().map(|page| (examples(&page), page)).collect();
    scripts.retain(|(script, _)| !script.is_empty());
    assert!(scripts.len() >= 8, "only {} pages have marked examples", scripts.len());
    thread::scope(|scope| {
        for some in scripts.chunks(4) {
            scope.spawn(move || some.iter().for_each(|(script, page)| follow(page, script)));
        }
    });
}

/// The names that GitHub gives to a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = lines(&text).filter(|(block, line)| block.is_none() && line.starts_with('#'));
    let anchor = |(_, line): (_, &str)| {
        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
    };
    headings.map(anchor).collect()
}

#[test]
fn the_links_resolve() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in pages() {
        let text = fs::read_to_string(&page).unwrap();
        let prose = lines(&text).filter(|(block, _)| block.is_none());
        let targets = prose.flat_map(|(_, line)| line.split("](").skip(1));
        for target in targets.filter_map(|rest| rest.split(')').next()).filter(|to| !to.contains("://")) {
            let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { page.parent().unwrap().join(file) };
            if !file.exists() || !(anchor.is_empty() || anchors(&file).iter().any(|known| known == anchor)) {
                broken.push(format!("{}: {target}", page.display()));
            }
            checked += 1;
        }
    }
    assert!(checked > 0 && broken.is_empty(), "{broken:#?}");
}
