use std::collections::HashSet;
use std::ffi::OsString;

use berth_proto::{JobSpec, Process, memory::Kind};
use berth_slurm::getopt::{Item, Parser};
use berth_slurm::options::{self, Effect, Export, Options, Source, table};
use berth_slurm::script::Script;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{assert_says, seeded};

fn words(line: &str) -> Vec<OsString> {
    line.split_whitespace().map(OsString::from).collect()
}

fn variables(line: &str) -> Vec<(OsString, OsString)> {
    line.split_whitespace()
        .filter_map(|pair| pair.split_once('='))
        .map(|(k, v)| (k.into(), v.into()))
        .collect()
}

fn spec(directives: &str, environment: &str, flags: &str) -> Result<JobSpec, Box<dyn std::error::Error>> {
    let mut given =
        Script::new(format!("#!/bin/sh\n#SBATCH {directives}\n").into())?.header("job.sh")?.options;
    given.extend(options::from_environment(table::sbatch(), "SBATCH_", &variables(environment)));
    for item in Parser::new(table::sbatch(), words(flags)) {
        if let Item::Option(flag) = item? {
            given.push((flag, Source::CommandLine));
        }
    }
    let mut options = Options::default();
    given.iter().try_for_each(|(given, source)| options.apply(given, source))?;
    options.settle()?;
    Ok(options.request("job.sh", Process::default()).spec.unwrap())
}

#[test]
fn a_flag_beats_a_variable_which_beats_a_directive() {
    let spec =
        spec("-J d -t 1 -A d", "SBATCH_JOB_NAME=v SBATCH_TIMELIMIT=2 SBATCH_ACCOUNT=", "-J f").unwrap();
    assert_eq!((spec.name.as_str(), spec.time_limit_s, spec.account.as_str()), ("f", 120, "d"));
}

#[test]
fn a_variable_for_a_flag_follows_slurms_rule() {
    for (value, requeue) in
        [("", Some(false)), ("yes", Some(false)), ("2", Some(false)), ("0", None), ("no", None)]
    {
        assert_eq!(spec("", &format!("SBATCH_NO_REQUEUE={value}"), "").unwrap().requeue, requeue);
    }
}

#[test]
fn memory_is_asked_for_in_one_way_by_each_source() {
    let memory = spec("--mem=1G", "", "--mem-per-cpu=2G").unwrap().resources.unwrap().memory.unwrap();
    assert_eq!(memory.kind, Some(Kind::PerCpuMb(2048)));
    assert_says(
        spec("--mem=1G\n#SBATCH --mem-per-cpu=2G", "", "").unwrap_err(),
        &["line 3", "mutually exclusive"],
    );
}

#[test]
fn gpus_are_asked_for_in_any_of_slurms_ways() {
    let asked = |directives: &str, flags: &str| {
        let asked = spec(directives, "", flags).unwrap().resources.unwrap();
        let gres = asked.gres.iter().map(|g| format!(" {}:{}:{}/{:?}", g.name, g.r#type, g.count, g.per()));
        format!("{} tasks{}", asked.tasks, gres.collect::<String>())
    };
    assert_eq!(asked("", "--gres=gpu,gres/lustre:1k"), "0 tasks gpu::1/Node lustre::1024/Node");
    assert_eq!(asked("--gres=gpu:2", "--gres=none"), "0 tasks");
    assert_eq!(asked("--gres=gpu:2,nic", "--gpus-per-node=a100:4"), "0 tasks nic::1/Node gpu:a100:4/Node");
    assert_eq!(asked("--gpus-per-node=4", "--gres=nic"), "0 tasks gpu::4/Node nic::1/Node");
    assert_eq!(asked("-G 2", "-G 0"), "0 tasks");
    assert_eq!(asked("", "-G 3 --ntasks-per-gpu=2"), "6 tasks gpu::3/Job");
    assert_eq!(asked("", "-n 4 --ntasks-per-gpu=2"), "4 tasks gpu::2/Job");
    assert_eq!(asked("", "-N 2 --gres=gpu:2 --ntasks-per-gpu=2"), "8 tasks gpu::2/Node");
    for (flags, cause) in [
        ("--gres=gpu:-1", "'gpu:-1' is not a generic resource"),
        ("--gres=gpu:1.5", "'gpu:1.5' is not a generic resource"),
        ("--gres=gpu:9G", "under 4G"),
        ("--gpus=", "a count of GPUs"),
        ("-n 3 --ntasks-per-gpu=2", "--ntasks must be"),
        ("--ntasks-per-gpu=2", "needs a count"),
        ("--mem-per-gpu=1G", "need a request for GPUs"),
        ("-G 1 -c 2 --cpus-per-gpu=2", "mutually exclusive"),
        ("-L matlab:x", "Invalid license specification"),
    ] {
        assert_says(spec("", "", flags).unwrap_err(), &[cause]);
    }
}

#[test]
fn a_hint_gives_way_to_a_count_of_threads_unless_its_source_is_stronger() {
    let threads =
        |directives, flags| spec(directives, "", flags).unwrap().resources.unwrap().threads_per_core;
    assert_eq!(threads("", "--threads-per-core=2 --hint=nomultithread"), 2);
    assert_eq!(threads("", "--hint=nomultithread --threads-per-core=2"), 2);
    assert_eq!(threads("--threads-per-core=2", "--hint=nomultithread"), 1);
    assert_eq!(threads("--hint=compute_bound", "--hint=multithread"), 0);
}

#[test]
fn mistakes_in_spelling_are_explained() {
    for (flags, message) in [
        ("--partiton=x", "unrecognized option '--partiton=x' (did you mean '--partition'?)"),
        ("--ti=3", "option '--ti=3' is ambiguous; possibilities: '--time' '--time-min'"),
        ("-Y", "invalid option -- 'Y'"),
        ("--time", "option '--time' requires an argument"),
        ("-Ht", "option requires an argument -- 't'"),
        ("--hold=1", "option '--hold' doesn't allow an argument"),
        ("–-time=1", "'–-time=1' has a typographic dash where an option needs '-' or '--'"),
    ] {
        assert_eq!(spec("", "", flags).unwrap_err().to_string(), message);
    }
}

#[test]
fn a_bad_value_names_its_source() {
    assert_says(
        spec("-t abc", "", "-t 5").unwrap_err(),
        &["Invalid --time specification", "job.sh line 2", "'abc'"],
    );
    assert_says(
        spec("", "SBATCH_MEM_PER_NODE=x", "").unwrap_err(),
        &["Invalid --mem ", "SBATCH_MEM_PER_NODE"],
    );
    assert_says(spec("", "", "-n 0").unwrap_err(), &["Invalid numeric value \"0\" for --ntasks."]);
}

#[test]
fn what_is_not_implemented_is_refused_by_name() {
    for opt in table::sbatch() {
        let Effect::Refused { except } = opt.id.effect else { continue };
        let value = if opt.id.placeholder.is_empty() { "" } else { "=2" };
        let error = spec("", "", &format!("--{}{value}", opt.long)).unwrap_err();
        assert_says(error, &[&format!("--{} is not supported", opt.long), opt.id.about]);
        for value in except {
            assert_eq!(spec("", "", &format!("--{}={value}", opt.long)).unwrap(), spec("", "", "").unwrap());
        }
    }
}

#[test]
fn no_name_letter_or_variable_is_in_the_table_twice() {
    let mut seen = HashSet::new();
    for opt in table::sbatch() {
        let names = opt.aliases.iter().chain([&opt.long]).chain(opt.id.variables).map(ToString::to_string);
        names
            .chain(opt.short.map(String::from))
            .for_each(|name| assert!(seen.insert(name.clone()), "{name}"));
    }
}

#[test]
fn export_chooses_the_variables() {
    let exported = |list: &str, file: Option<&[u8]>| {
        let submitter = variables("A=old B=b HOME=/h PATH=/nowhere SLURM_X=1");
        let entries = Export::parse(list.as_bytes()).unwrap().environment(&submitter, file);
        let entries = String::from_utf8(entries).unwrap();
        let mut entries: Vec<_> = entries.split_terminator('\0').collect();
        entries.sort_unstable();
        entries.join(" ")
    };
    assert_eq!(exported("all", None), "A=old B=b HOME=/h PATH=/nowhere SLURM_X=1");
    assert_eq!(exported("NONE", None), "SLURM_EXPORT_ENV=NONE SLURM_X=1");
    assert_eq!(exported("B,C='x,y',D", None), "B=b C='x,y' SLURM_EXPORT_ENV=B,C='x,y',D SLURM_X=1");
    assert_eq!(
        exported("ALL,A=x=y", None),
        "A=x=y B=b HOME=/h PATH=/nowhere SLURM_EXPORT_ENV=ALL,A=x=y SLURM_X=1"
    );
    assert_eq!(exported("ALL", Some(b"F=1\n2\0")), "F=1\n2 SLURM_X=1");
    for list in ["", "NONE,A", "=1"] {
        assert!(Export::parse(list.as_bytes()).is_err(), "{list}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn every_spelling_of_an_option_means_the_same(name in "[a-z=-]{1,8}") {
        for form in ["-J@", "-J @", "-QJ@", "--job-name=@", "--job-name @", "--job=@", "-J x --jo @"] {
            let flags = form.replace('@', &name);
            prop_assert_eq!(&spec("", "", &flags).unwrap().name, &name);
            prop_assert_eq!(&spec(&flags, "", "").unwrap().name, &name);
        }
    }

    #[test]
    fn directives_mean_what_flags_do(flags in vec("-[tcnNpaH]|--(mem|nice|ex|mem-per-cpu|b|d)=?|[0-9]{1,3}|[-:=G]", 0..4)) {
        let flags = flags.join(" ");
        match spec(&flags, "", "") {
            Ok(from_directives) => prop_assert_eq!(from_directives, spec("", "", &flags).unwrap()),
            Err(error) => assert_says(error, &["job.sh line 2"]),
        }
    }
}
