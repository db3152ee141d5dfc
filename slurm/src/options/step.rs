//! The options of `srun` and `salloc` that `sbatch` lacks, and the step that they describe.

use std::ffi::OsString;

use berth_proto::{self as pb, BindTo, Mpi, Per};

use super::row::{harmless, put, refused, sets};
use super::{Given, JobOption, Options, Problem, Source, from_environment, set, table};
use crate::values::{ValueError, parse_bool, parse_job_ref, parse_number, parse_signal, split_list};

/// The most CPUs that a list for `--cpu-bind` may name.
const MAX_CPU: u32 = 1023;

#[derive(Debug, Default)]
pub struct StepOptions {
    spec: pb::StepSpec,
    pub(super) program: pb::Program,
    /// Programs for `srun` itself to run, before and after the step.
    pub prolog: Vec<u8>,
    pub epilog: Vec<u8>,
    pub job: Option<pb::JobRef>,
    /// Give up unless the resources are there within this many seconds.
    pub immediate_s: Option<u32>,
    pub kill_on_bad_exit: bool,
    /// End the step this long after its first task.
    pub wait_s: u32,
    pub multi_prog: bool,
    pub pty: bool,
    pub quit_on_interrupt: bool,
    pub list_mpi: bool,
    pub no_shell: bool,
    /// For `salloc`'s command, when its allocation is taken away.
    pub kill_signal: Option<u32>,
}

const COPYING: &str = "berth copies no files to nodes";

/// Shared by both commands.
pub(super) static ALLOCATION: &[JobOption] = &[
    sets("immediate", "[=SECONDS]", "give up unless the resources are free by then", |o, given| {
        let seconds = given.value.as_ref().map_or(Ok(1), |_| parse_number(&given.text(), 0..=u32::MAX))?;
        put(&mut o.step.immediate_s, Some(seconds).filter(|&seconds| seconds > 0))
    })
    .short('I')
    .variables(&["IMMEDIATE"]),
    refused("x11", "[=NODES]", "berth does not forward X11"),
];

pub(super) static SALLOC: &[JobOption] = &[
    sets("kill-command", "[=SIGNAL]", "the signal for the command when the job is ended", |o, given| {
        put(&mut o.step.kill_signal, given.value.as_ref().map(|_| parse_signal(&given.text())).transpose()?)
    })
    .short('K')
    .variables(&["KILL_CMD"]),
    sets("no-shell", "", "exit once the allocation is made, and leave it", |o, _| {
        put(&mut o.step.no_shell, true)
    }),
    harmless("no-bell", "", "the bell never rings").variables(&["NO_BELL"]),
    refused("bell", "", "the bell never rings").variables(&["BELL"]),
];

/// A row here replaces any of the same name.
pub(super) static SRUN: &[JobOption] = &[
    sets("cpu-bind", "TYPE", "bind tasks to threads, cores, sockets or none", cpu_bind)
        .also(&["cpu_bind"])
        .variables(&["CPU_BIND"]),
    sets("disable-status", "", "the same as --quit-on-interrupt", |o, _| {
        put(&mut o.step.quit_on_interrupt, true)
    })
    .short('X')
    .variables(&["DISABLE_STATUS"]),
    sets("epilog", "PROGRAM", "run this here after the step", |o, given| {
        put(&mut o.step.epilog, hook(given))
    })
    .variables(&["EPILOG"]),
    sets("exact", "", "take only the CPUs that the tasks need", |o, _| put(&mut o.step.spec.exact, true))
        .variables(&["EXACT"]),
    sets("jobid", "JOB", "run in this job", |o, given| {
        put(&mut o.step.job, Some(parse_job_ref(&given.text())?))
    }),
    sets("kill-on-bad-exit", "[=0|1]", "end the step when a task fails", |o, given| {
        put(&mut o.step.kill_on_bad_exit, given.value.is_none() || parse_bool(&given.text())?)
    })
    .short('K')
    .variables(&["KILL_BAD_EXIT"]),
    sets("label", "", "start each line of output with its rank", |o, _| put(&mut o.step.program.label, true))
        .short('l')
        .variables(&["LABELIO"]),
    sets("mpi", "TYPE", "offer only pmi2, pmix or none", mpi).variables(&["MPI_TYPE"]),
    sets("multi-prog", "", "the command is a file with a command for each rank", |o, _| {
        put(&mut o.step.multi_prog, true)
    }),
    sets("overlap", "", "share resources with the job's other steps", |o, _| {
        put(&mut o.step.spec.overlap, true)
    })
    .variables(&["OVERLAP"]),
    sets("preserve-env", "", "leave SLURM_NNODES and SLURM_NTASKS as the job's", |o, _| {
        put(&mut o.step.program.preserve_counts, true)
    })
    .short('E'),
    sets("prolog", "PROGRAM", "run this here before the step", |o, given| {
        put(&mut o.step.prolog, hook(given))
    })
    .variables(&["PROLOG"]),
    sets("pty", "", "give task 0 a terminal", |o, _| put(&mut o.step.pty, true)),
    sets("quit-on-interrupt", "", "end the step at the first Ctrl-C", |o, _| {
        put(&mut o.step.quit_on_interrupt, true)
    }),
    sets("relative", "N", "pass over the job's first N nodes", |o, given| {
        put(&mut o.step.spec.relative, parse_number(&given.text(), 0..=u32::MAX)?)
    })
    .short('r'),
    sets("task-epilog", "PROGRAM", "run this after each task", |o, given| {
        put(&mut o.step.program.task_epilog, hook(given))
    })
    .variables(&["TASK_EPILOG"]),
    sets("task-prolog", "PROGRAM", "run this before each task", |o, given| {
        put(&mut o.step.program.task_prolog, hook(given))
    })
    .variables(&["TASK_PROLOG"]),
    sets("unbuffered", "", "pass output on without waiting for its line to end", |o, _| {
        put(&mut o.step.program.unbuffered, true)
    })
    .short('u')
    .variables(&["UNBUFFEREDIO"]),
    sets("wait", "SECONDS", "end the step this long after its first task", |o, given| {
        put(&mut o.step.wait_s, parse_number(&given.text(), 0..=u32::MAX)?)
    })
    .short('W')
    .variables(&["WAIT"]),
    harmless("slurmd-debug", "LEVEL", "nodes log to their own files"),
    harmless("threads", "N", "srun needs no thread for a node").short('T'),
    refused("bcast", "[=PATH]", COPYING),
    refused("bcast-exclude", "PATHS", COPYING),
    refused("compress", "[=TYPE]", COPYING),
    refused("het-group", "GROUPS", "a job has one shape"),
    refused("no-allocate", "", "tasks run only in a job").short('Z'),
    refused("no-kill", "[=off]", "a step ends when one of its nodes fails: give it to sbatch or salloc")
        .short('k')
        .except(&["off", "no"]),
    refused("resv-ports", "[=N]", "berth reserves no ports"),
    refused("send-libs", "[=yes|no]", COPYING).except(&["no"]),
];

/// The variables for options whose rows name them otherwise, or not at all.
const OWN_VARIABLES: [(&str, &str); 13] = [
    ("SLURM_NNODES", "nodes"),
    ("SLURM_NPROCS", "ntasks"),
    ("SLURM_NTASKS", "ntasks"),
    ("SLURM_NTASKS_PER_NODE", "ntasks-per-node"),
    ("SLURM_DEPENDENCY", "dependency"),
    ("SLURM_EXPORT_ENV", "export"),
    ("SLURM_REMOTE_CWD", "chdir"),
    ("SLURM_STDERRMODE", "error"),
    ("SLURM_STDINMODE", "input"),
    ("SLURM_STDOUTMODE", "output"),
    ("SLURM_STEP_GRES", "gres"),
    ("SRUN_CPUS_PER_TASK", "cpus-per-task"),
    ("SRUN_EXPORT_ENV", "export"),
];

/// The options that variables set for `srun`, less those that would contradict the command line's.
///
/// In a job, most variables describe that job, and ask nothing of a step.
pub fn srun_variables(
    environment: &[(OsString, OsString)],
    flags: &[(Given, Source)],
    in_job: bool,
) -> Vec<(Given, Source)> {
    let has = |longs: &[&str]| flags.iter().any(|(given, _)| longs.contains(&given.opt.long));
    let value = |name: &str| environment.iter().find(|(known, value)| known == name && !value.is_empty());
    let is_for_steps = |long: &str| {
        ["distribution", "overcommit", "gpus-per-task", "gpu-bind", "mem-bind", "immediate", "open-mode"]
            .contains(&long)
            || SRUN.iter().any(|opt| opt.long == long)
    };
    let mut found = from_environment(table::srun(), "SLURM_", environment);
    found.retain(|(given, _)| !in_job || is_for_steps(given.opt.long));
    found.extend(OWN_VARIABLES.into_iter().filter_map(|(name, long)| {
        let given =
            Given { value: Some(value(name)?.1.clone()), opt: table::srun().find(|opt| opt.long == long)? };
        Some((given, Source::Variable(name.into())))
    }));
    let counts_by_node = has(&["ntasks-per-node"]) || value("SLURM_NTASKS_PER_NODE").is_some();
    found.retain(|(given, _)| match given.opt.long {
        "ntasks" => {
            !(has(&["ntasks-per-node", "ntasks-per-gpu"])
                || counts_by_node && has(&["nodes", "nodelist", "exclude"]))
        }
        "ntasks-per-node" => !has(&["ntasks", "ntasks-per-gpu"]),
        "nodes" => !has(&["nodelist", "nodefile"]),
        "gpus-per-task" => !has(&["gres", "gpus", "gpus-per-node", "ntasks-per-gpu"]),
        _ => true,
    });
    // A step takes as many of the job's nodes as it has tasks for.
    for (given, _) in found.iter_mut().filter(|(given, _)| in_job && given.opt.long == "nodes") {
        given.value = Some(format!("1-{}", given.text()).into());
    }
    found
}

impl Options {
    /// The step that the options ask for. `alone` is for one whose job was made from the same options.
    pub fn step_spec(&self, alone: bool, program: pb::Program) -> Result<pb::StepSpec, Problem> {
        let mut resources = self.resources.clone();
        if alone {
            resources.gres.retain(|gres| gres.per() == Per::Task);
            (resources.min_nodes, resources.max_nodes, resources.memory) = (1, u32::MAX, None);
        } else if resources.cpus_per_gpu != 0 {
            return Err(Problem::Unsupported("--cpus-per-gpu is for jobs: give a step --cpus-per-task"));
        }
        let pb::Process { stdin, stdout, stderr, append, .. } = self.process.clone();
        let pb::Program { commands, environment, process, terminal, .. } = program;
        let process = process.map(|process| pb::Process { stdin, stdout, stderr, append, ..process });
        let (own, numbered) = (self.step.program.clone(), self.step.multi_prog);
        let names_gpus =
            self.applied.iter().any(|(long, _)| ["gres", "gpus", "gpus-per-node"].contains(long));
        Ok(pb::StepSpec {
            exact: self.step.spec.exact || (resources.exclusive && !alone),
            without_gpus: names_gpus && !alone,
            time_limit_s: if alone { 0 } else { self.spec.time_limit_s },
            resources: Some(resources),
            program: Some(pb::Program { commands, environment, process, terminal, numbered, ..own }),
            ..self.step.spec.clone()
        })
    }

    pub fn appends(&self) -> bool {
        self.process.append
    }

    /// What `--job-name` gave, or else `default`.
    pub fn name_or<'a>(&'a self, default: &'a str) -> &'a str {
        if self.spec.name.is_empty() { default } else { &self.spec.name }
    }
}

fn hook(given: &Given) -> Vec<u8> {
    if given.bytes().eq_ignore_ascii_case(b"none") { Vec::new() } else { given.bytes().into() }
}

fn mpi(options: &mut Options, given: &Given) -> Result<(), Problem> {
    match given.text().as_ref() {
        "list" => put(&mut options.step.list_mpi, true),
        name => put(&mut options.step.program.mpi, parse_mpi(name)?.into()),
    }
}

/// The value of `--mpi` or `MpiDefault`.
pub fn parse_mpi(name: &str) -> Result<Mpi, ValueError> {
    match name.to_ascii_lowercase().as_str() {
        "none" => Ok(Mpi::None),
        "pmi2" | "pmi1" | "pmi" => Ok(Mpi::Pmi),
        name if name == "pmix" || name.starts_with("pmix_v") => Ok(Mpi::Pmix),
        _ => Err(ValueError::new(name, "a type of MPI", "use pmix, pmi2 or none")),
    }
}

pub(super) fn overcommit(options: &mut Options, _: &Given) -> Result<(), Problem> {
    options.step.spec.overcommit = true;
    put(&mut options.resources.overcommit, true)
}

pub(super) fn distribution(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let text = given.text().to_ascii_lowercase();
    let (nodes, within) =
        text.strip_suffix(",nopack").unwrap_or(&text).split_once(':').unwrap_or((&text, "*"));
    if !within.split(':').all(|level| matches!(level, "*" | "block")) || text.ends_with(",pack") {
        return Err(Problem::Unsupported("tasks are spread over their nodes, and take CPUs there in blocks"));
    }
    options.step.spec.plane = match nodes.trim_end_matches(",nopack") {
        "block" | "*" => 0,
        "cyclic" => 1,
        "arbitrary" => return Err(Problem::Unsupported("use block, cyclic or plane=N")),
        other => match other.strip_prefix("plane=") {
            Some(size) => set::count(&Given { opt: given.opt, value: Some(size.into()) })?,
            None => {
                return Err(ValueError::new(&text, "a distribution", "use block, cyclic or plane=N").into());
            }
        },
    };
    put(&mut options.resources.distribution, text)
}

fn cpu_bind(options: &mut Options, given: &Given) -> Result<(), Problem> {
    let (text, mut binding) = (given.text().to_ascii_lowercase(), pb::CpuBinding::default());
    let (words, list) = text.split_once([':', '=']).unwrap_or((&text, ""));
    let invalid = || {
        ValueError::new(
            &text,
            "a binding",
            "use none, threads, cores, sockets, map_cpu:LIST or mask_cpu:LIST",
        )
    };
    for word in
        split_list(words).chain(split_list(list).filter(|item| ["v", "verbose", "q", "quiet"].contains(item)))
    {
        let to = match word {
            "q" | "quiet" | "v" | "verbose" => {
                binding.verbose = word.starts_with('v');
                continue;
            }
            "no" | "none" => BindTo::None,
            "rank" | "thread" | "threads" => BindTo::Threads,
            "core" | "cores" => BindTo::Cores,
            "socket" | "sockets" => BindTo::Sockets,
            "map_cpu" | "mask_cpu" => {
                let items = split_list(list).filter(|item| !item.starts_with(['v', 'q']));
                let lists = items.map(|item| cpu_lists(item, word == "mask_cpu")).collect::<Option<Vec<_>>>();
                binding.lists = lists.filter(|lists| !lists.is_empty()).ok_or_else(invalid)?.concat();
                BindTo::List
            }
            _ => return Err(invalid().into()),
        };
        binding.set_to(to);
    }
    put(&mut options.step.program.cpu_binding, Some(binding))
}

/// A CPU's number, or a mask in hexadecimal, with `*N` for as many tasks.
pub(super) fn cpu_lists(item: &str, is_mask: bool) -> Option<Vec<pb::CpuList>> {
    let (item, tasks) = item.split_once('*').unwrap_or((item, "1"));
    let cpus: Vec<u32> = match (is_mask, item.strip_prefix("0x")) {
        (true, digits) => {
            let digits = digits
                .unwrap_or(item)
                .chars()
                .rev()
                .map(|digit| digit.to_digit(16))
                .collect::<Option<Vec<_>>>()?;
            (0..)
                .zip(digits.iter().flat_map(|digit| [1, 2, 4, 8].map(|bit| digit & bit)))
                .filter(|&(_, bit)| bit != 0)
                .map(|(cpu, _)| cpu)
                .collect()
        }
        (false, Some(digits)) => vec![u32::from_str_radix(digits, 16).ok()?],
        (false, None) => vec![item.parse().ok()?],
    };
    cpus.last().filter(|&&cpu| cpu <= MAX_CPU)?;
    Some(vec![pb::CpuList { cpus }; parse_number(tasks, 1..=MAX_CPU).ok()? as usize])
}
