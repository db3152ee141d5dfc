//! `berth generate`: manual pages and shell completions, from the tables that the commands parse with.

use std::fs;
use std::path::{Path, PathBuf};

use clap::CommandFactory;
use clap_complete::{Generator, Shell};
use clap_mangen::roff::{Roff, bold, roman};

use super::error::{At, Result};
use crate::slurm::description::{self, Description, option_line};

const PAGES: &str = "man/man1";
const COMPLETIONS: [(Shell, &str); 3] = [
    (Shell::Bash, "bash-completion/completions"),
    (Shell::Zsh, "zsh/site-functions"),
    (Shell::Fish, "fish/vendor_completions.d"),
];

pub fn run(share: &Path) -> Result<()> {
    let (berth, slurm) = (super::Command::command(), description::all());
    let pages = directory(share, PAGES)?;
    clap_mangen::generate_to(berth.clone(), &pages).at(&pages)?;
    for description in &slurm {
        let file = pages.join(format!("{}.1", description.command));
        fs::write(&file, page(description)).at(&file)?;
        complete(description.to_clap(), share)?;
    }
    complete(berth.subcommands(slurm.iter().map(Description::to_clap)), share)
}

fn directory(share: &Path, name: &str) -> Result<PathBuf> {
    let dir = share.join(name);
    fs::create_dir_all(&dir).at(&dir).map(|()| dir)
}

fn complete(mut command: clap::Command, share: &Path) -> Result<()> {
    let name = command.get_name().to_owned();
    for (shell, dir) in COMPLETIONS {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut command, name.as_str(), &mut script);
        let file = if shell == Shell::Bash { name.clone() } else { shell.file_name(&name) };
        let file = directory(share, dir)?.join(file);
        fs::write(&file, script).at(&file)?;
    }
    Ok(())
}

fn page(description: &Description) -> String {
    let (command, mut lines) = (description.command, description.help.lines());
    let usage = lines.next().unwrap_or_default().trim_start_matches("Usage: ").trim_start_matches(command);
    let mut roff = Roff::new();
    roff.control("TH", [command, "1", "\"\"", concat!("berth ", env!("CARGO_PKG_VERSION"))]);
    roff.control("SH", ["NAME"]).text([roman(format!("{command} - {}", description.summary()))]);
    roff.control("SH", ["SYNOPSIS"]).text([bold(command), roman(usage)]);
    roff.control("SH", ["DESCRIPTION"]);
    for paragraph in lines.collect::<Vec<_>>().split(|line| line.is_empty()) {
        add_paragraph(&mut roff, paragraph);
    }
    if !description.refused.is_empty() {
        roff.control("SH", ["REFUSED OPTIONS"]);
    }
    for &(long, why) in &description.refused {
        roff.control("TP", []).text([bold(format!("--{long}"))]).text([roman(why)]);
    }
    roff.control("SH", ["SEE ALSO"]).text([bold("berth"), roman("(1)")]);
    roff.render()
}

/// Options become a list, and prose is filled. What is laid out with spaces stays as it is.
fn add_paragraph(roff: &mut Roff, lines: &[&str]) {
    let (text, options) = lines.split_at(lines.iter().take_while(|line| option_line(line).is_none()).count());
    if !text.is_empty() {
        let is_table = text.iter().any(|line| line.contains("  "));
        roff.control("PP", []).control(if is_table { "nf" } else { "fi" }, []);
        for &line in text {
            roff.text([roman(line)]);
        }
        roff.control("fi", []);
    }
    for line in options {
        match option_line(line) {
            Some((names, meaning)) => roff.control("TP", []).text([bold(names)]).text([roman(meaning)]),
            None => roff.text([roman(line.trim_start())]),
        };
    }
}
