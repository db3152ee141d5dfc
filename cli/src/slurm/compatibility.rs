//! Checks that the end of `docs/compatibility.md` says what the tables of options and fields do.
//!
//! With `BERTH_WRITE_DOCS=1` the test rewrites that part instead.

use std::collections::BTreeMap;
use std::{env, fs};

use berth_slurm::fields::{
    JOB_FIELDS, MANAGED_FIELDS, SACCT_UNKNOWN, SHARE_FIELDS, SINFO_UNKNOWN, SQUEUE_UNKNOWN, Table, Unknown,
};
use berth_slurm::format::{Dialect, SINFO, SPRIO, SQUEUE};
use berth_slurm::getopt::Opt;
use berth_slurm::options::{Effect, JobOption, table};

use super::syntax::{Handling, Syntax};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/compatibility.md");
const MARK: &str =
    "<!-- The rest is generated: BERTH_WRITE_DOCS=1 cargo test --bin berth compatibility -->\n";

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Support {
    Works,
    NoEffect(&'static str),
    Refused(String),
}

type Options = Vec<(Support, String)>;

fn spelled<T>(opt: &Opt<T>) -> String {
    format!("`--{}{}`", opt.long, opt.short.map(|letter| format!(" -{letter}")).unwrap_or_default())
}

fn options<F>(syntax: &Syntax<F>) -> (&'static str, Options) {
    let support = |opt: &Opt<Handling<F>>| match opt.id {
        Handling::Harmless => Support::NoEffect(""),
        Handling::Refused(why) => Support::Refused(why.into()),
        Handling::Own(_) | Handling::Help | Handling::Version | Handling::Clusters => Support::Works,
    };
    (syntax.command, syntax.options.iter().map(|opt| (support(opt), spelled(opt))).collect())
}

fn job_options(table: impl Iterator<Item = &'static JobOption>) -> Options {
    let support = |opt: &JobOption| match opt.id.effect {
        Effect::Sets(_) => Support::Works,
        Effect::Harmless => Support::NoEffect(opt.id.about),
        Effect::Refused { except: [] } => Support::Refused(opt.id.about.into()),
        Effect::Refused { except } => {
            Support::Refused(format!("{} (but for `{}`)", opt.id.about, except.join("`, `")))
        }
    };
    table.map(|opt| (support(opt), spelled(opt))).collect()
}

/// What the three share stands once.
fn submitting() -> Vec<(&'static str, Options)> {
    let [mut common, salloc, srun] =
        [job_options(table::sbatch()), job_options(table::salloc()), job_options(table::srun())];
    common.retain(|option| salloc.contains(option) && srun.contains(option));
    let own = [("sbatch", job_options(table::sbatch())), ("salloc", salloc), ("srun", srun)];
    let mut all = Vec::from(
        own.map(|(name, all)| (name, all.into_iter().filter(|one| !common.contains(one)).collect())),
    );
    all.insert(0, ("sbatch, salloc and srun", common));
    all
}

fn options_section((command, mut options): (&str, Options)) -> String {
    options.sort();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    options.into_iter().for_each(|(support, name)| groups.entry(support).or_default().push(name));
    let row = |(support, names): (Support, Vec<String>)| {
        let verdict = match support {
            Support::Works => "Implemented".into(),
            Support::NoEffect("") => "Accepted, with no effect".into(),
            Support::NoEffect(why) => format!("Accepted, with no effect: {why}"),
            Support::Refused(why) => format!("Refused: {why}"),
        };
        format!("| {} | {} |\n", names.join(", "), verdict.replace('|', "\\|"))
    };
    format!(
        "\n### {command}\n\n| Options | Support |\n| --- | --- |\n{}",
        String::from_iter(groups.into_iter().map(row))
    )
}

fn field_row(
    command: &str,
    fields: impl Iterator<Item = (&'static str, String)>,
    refused: Vec<&str>,
) -> String {
    let (mut unused, mut real): (Vec<_>, Vec<_>) = fields.partition(|(field, _)| *field == "unused");
    let cell = |fields: &mut Vec<(&str, String)>| {
        fields.sort_by_key(|(_, name)| name.to_ascii_lowercase());
        fields.iter().map(|(_, name)| format!("`{}`", name.trim())).collect::<Vec<_>>().join(", ")
    };
    let mut refused = refused.into_iter().map(|name| ("", name.to_owned())).collect();
    format!("| `{command}` | {} | {} | {} |\n", cell(&mut real), cell(&mut unused), cell(&mut refused))
}

fn dialect_row<T: Table>(command: &str, dialect: &Dialect<T>, unknown: &[Unknown]) -> String {
    let fields = dialect.listed().map(|(field, listed)| {
        (
            field,
            listed
                .letters
                .chars()
                .fold(listed.names.to_owned(), |names, letter| format!("{names} %{letter}")),
        )
    });
    field_row(command, fields, unknown.iter().map(|&(_, name)| name).collect())
}

fn generated() -> String {
    let mut commands = submitting();
    commands.extend([
        options(&super::sacct::SYNTAX),
        options(&super::sacctmgr::SYNTAX),
        options(&super::scancel::SYNTAX),
        options(&super::scontrol::SYNTAX),
        options(&super::sdiag::SYNTAX),
        options(&super::seff::SYNTAX),
        options(&super::sinfo::SYNTAX),
        options(&super::sprio::SYNTAX),
        options(&super::squeue::SYNTAX),
        options(&super::sreport::SYNTAX),
        options(&super::sshare::SYNTAX),
        options(&super::sstat::SYNTAX),
    ]);
    let accounted =
        JOB_FIELDS.iter().filter_map(|field| Some((field.name, field.accounted?.names.to_owned())));
    [
        "\n## Options\n".into(),
        commands.into_iter().map(options_section).collect(),
        "\n## Fields\n\n| Command | Implemented | Always as for a feature that is not in use | Refused: not recorded |\n".into(),
        "| --- | --- | --- | --- |\n".into(),
        dialect_row("squeue", &SQUEUE, SQUEUE_UNKNOWN),
        dialect_row("sinfo", &SINFO, SINFO_UNKNOWN),
        dialect_row("sprio", &SPRIO, &[]),
        field_row("sacct", accounted, SACCT_UNKNOWN.split_whitespace().collect()),
        field_row("sshare", SHARE_FIELDS.iter().map(|field| (field.name, field.name.into())), Vec::new()),
        field_row("sacctmgr", MANAGED_FIELDS.iter().map(|field| (field.name, field.name.into())), Vec::new()),
    ]
    .concat()
}

#[test]
fn the_page_agrees_with_the_tables() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (written, rest) = page.split_once(MARK).unwrap();
    if env::var_os("BERTH_WRITE_DOCS").is_some() {
        return fs::write(PAGE, [written, MARK, &generated()].concat()).unwrap();
    }
    assert!(rest == generated(), "docs/compatibility.md is out of date.\n{MARK}");
}
