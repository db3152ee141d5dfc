//! The files behind the standard streams of a batch job or a task: Slurm's defaults and file name patterns.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use berth_proto as pb;
use berth_state::MAX_PATH_BYTES;

/// What `%a` gives where there is no one task: Slurm's "no value".
const NO_TASK: u32 = u32::MAX - 1;
/// Slurm pads no wider than this.
const MAX_WIDTH: usize = 10;

/// The absolute paths of a job's standard streams.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Streams {
    pub stdin: PathBuf,
    pub stdout: PathBuf,
    pub stderr: PathBuf,
}

impl Streams {
    /// `node` runs the script. Until that is known, `%N` stays as written.
    pub fn of(job: &pb::Job, node: Option<&str>) -> Self {
        let unset = pb::Process::default();
        let process = job.spec.as_ref().and_then(|spec| spec.process.as_deref()).unwrap_or(&unset);
        let resolve = |pattern: &[u8]| {
            if pattern.eq_ignore_ascii_case(b"none") {
                return PathBuf::from("/dev/null");
            }
            let name = expand(pattern, job, node, None);
            Path::new(OsStr::from_bytes(&process.work_dir)).join(OsStr::from_bytes(&name))
        };
        let default: &[u8] = if job.array_id == 0 { b"slurm-%j.out" } else { b"slurm-%A_%a.out" };
        let stdin = resolve(if process.stdin.is_empty() { b"none" } else { &process.stdin });
        let stdout = resolve(if process.stdout.is_empty() { default } else { &process.stdout });
        let stderr = if process.stderr.is_empty() { stdout.clone() } else { resolve(&process.stderr) };
        Self { stdin, stdout, stderr }
    }
}

/// One task of a step.
#[derive(Clone, Copy)]
pub struct Task {
    pub step: u32,
    pub node_index: u32,
    pub rank: u32,
}

/// Where one of a step's streams goes, by the value of `--input`, `--output` or `--error`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route<'a> {
    Client,
    Nowhere,
    /// This rank's goes to the client, and the others' nowhere.
    OneTask(u32),
    /// The client opens the file.
    OneFile(&'a [u8]),
    /// Each task or node has a file.
    Files(&'a [u8]),
}

impl<'a> Route<'a> {
    pub fn of(pattern: &'a [u8]) -> Self {
        let at = |number, node| {
            expand(
                pattern,
                &pb::Job::default(),
                Some(node),
                Some(Task { step: 0, node_index: number, rank: number }),
            )
        };
        match (pattern, str::from_utf8(pattern).ok().and_then(crate::values::number)) {
            (_, Some(rank)) => Self::OneTask(rank),
            (b"" | b"-" | b"all", _) => Self::Client,
            (b"/dev/null", _) => Self::Nowhere,
            _ if at(0, "a") == at(1, "b") => Self::OneFile(pattern),
            _ => Self::Files(pattern),
        }
    }
}

/// The absolute path that a pattern gives for a task on `node`.
pub fn of_task(pattern: &[u8], work_dir: &[u8], job: &pb::JobNames, node: &str, task: Task) -> PathBuf {
    let job = pb::Job {
        id: job.id,
        array_id: job.array_id,
        task: job.task,
        owner: Some(pb::User { name: job.user.clone(), ..Default::default() }),
        // A node can rename its jobs, and must not lead `srun` to another directory.
        spec: Some(pb::JobSpec { name: job.name.replace('/', "_"), ..Default::default() }),
        ..Default::default()
    };
    let name = expand(pattern, &job, Some(node), Some(task));
    Path::new(OsStr::from_bytes(work_dir)).join(OsStr::from_bytes(&name))
}

/// The patterns for a step's input, output and errors.
pub fn patterns(process: &pb::Process) -> [&[u8]; 3] {
    [
        &process.stdin,
        &process.stdout,
        if process.stderr.is_empty() { &process.stdout } else { &process.stderr },
    ]
}

/// Replaces the `%` symbols of a pattern. An unknown symbol stays, and a backslash anywhere turns all off.
/// A name that has grown too long to open grows no further.
fn expand(pattern: &[u8], job: &pb::Job, node: Option<&str>, task: Option<Task>) -> Vec<u8> {
    let literal = pattern.contains(&b'\\');
    let mut name = Vec::with_capacity(pattern.len() + 16);
    let mut rest = pattern;
    while let Some((&byte, tail)) = rest.split_first().filter(|_| name.len() <= MAX_PATH_BYTES) {
        rest = tail;
        if byte == b'\\' {
            name.extend(rest.split_off_first());
        } else if byte == b'%'
            && !literal
            && let Some((value, tail)) = symbol(rest, job, node, task)
        {
            name.extend_from_slice(value.as_bytes());
            rest = tail;
        } else {
            name.push(byte);
        }
    }
    name
}

/// The value of the symbol that `text` starts with, and what follows it.
fn symbol<'a>(
    text: &'a [u8],
    job: &pb::Job,
    node: Option<&str>,
    task: Option<Task>,
) -> Option<(String, &'a [u8])> {
    let (digits, text) = text.split_at(text.iter().position(|byte| !byte.is_ascii_digit())?);
    let width = digits.iter().fold(0, |width, digit| (width * 10 + usize::from(digit - b'0')).min(MAX_WIDTH));
    let padded = |number: u64| format!("{number:0width$}");
    let (letter, rest) = text.split_first()?;
    let value = match letter {
        b'%' => "%".to_owned(),
        b'A' if job.array_id != 0 => padded(job.array_id),
        b'J' => padded(job.id) + &task.map(|task| format!(".{}", task.step)).unwrap_or_default(),
        b'A' | b'j' => padded(job.id),
        b'a' => padded(job.task.unwrap_or(NO_TASK).into()),
        b'n' => padded(task.map_or(0, |task| task.node_index.into())),
        b't' => padded(task.map_or(0, |task| task.rank.into())),
        b's' => task.map_or_else(|| "batch".to_owned(), |task| padded(task.step.into())),
        b'N' => node?.split('.').next()?.to_owned(),
        b'u' => job.owner.as_ref()?.name.clone(),
        b'x' => job.spec.as_ref()?.name.clone(),
        _ => return None,
    };
    Some((value, rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(stdout: &str) -> pb::Job {
        let process = pb::Process { work_dir: "/w%j".into(), stdout: stdout.into(), ..Default::default() };
        pb::Job {
            id: 14,
            owner: Some(pb::User { name: "ada".into(), ..Default::default() }),
            spec: Some(pb::JobSpec {
                name: "fit%j".into(),
                process: Some(process.into()),
                ..Default::default()
            }),
            ..Default::default()
        }
    }

    #[test]
    fn patterns_expand_as_in_slurm() {
        for (pattern, path) in [
            ("", "/w%j/slurm-14.out"),
            ("none", "/dev/null"),
            ("/logs/%x-%4u.%N", "/logs/fit%j-ada.n1"),
            ("/%A_%a_%J_%s_%t_%n", "/14_4294967294_14_batch_0_0"),
            ("/%3t_%5j_%99999999999999999999999j", "/000_00014_0000000014"),
            ("/100%%_%q_%", "/100%_%q_%"),
            (r"/q_\%j_%j", "/q_%j_%j"),
            (r"/r_\\%j", r"/r_\%j"),
        ] {
            let streams = Streams::of(&job(pattern), Some("n1.example.org"));
            assert_eq!(streams.stdout, Path::new(path), "{pattern}");
            assert_eq!(streams.stderr, streams.stdout);
            assert_eq!(streams.stdin, Path::new("/dev/null"));
        }
    }

    #[test]
    fn a_pattern_grows_only_until_it_cannot_be_opened() {
        let length = Streams::of(&job(&"%x".repeat(100_000)), None).stdout.as_os_str().len();
        assert!((MAX_PATH_BYTES..MAX_PATH_BYTES + 20).contains(&length), "{length}");
    }

    #[test]
    fn a_jobs_name_leads_a_step_to_no_other_directory() {
        let job = pb::JobNames { name: "../a".into(), ..Default::default() };
        let path = of_task(b"%x.%s", b"/w", &job, "", Task { step: 2, node_index: 0, rank: 0 });
        assert_eq!(path, Path::new("/w/.._a.2"));
    }

    #[test]
    fn an_array_task_is_named_by_array_and_index() {
        let task = pb::Job { array_id: 9, task: Some(3), ..job("") };
        assert_eq!(Streams::of(&task, None).stdout, Path::new("/w%j/slurm-9_3.out"));
    }

    #[test]
    fn the_node_stays_a_symbol_until_it_is_known() {
        assert_eq!(Streams::of(&job("/%N-%j"), None).stdout, Path::new("/%N-14"));
    }
}
