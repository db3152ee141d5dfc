//! `#PBS` lines, as the `sbatch` options that Slurm makes of them.

use std::ffi::OsString;

use super::directives::{error, from_words, split_words};
use super::{Header, Ignored, Script};
use crate::options::OptionError;
use crate::values::{parse_count, parse_number, parse_umask, split_list};

/// Slurm stops looking after this many commands.
const MAX_COMMANDS: usize = 100;

const RENAMED: [(char, &str); 10] = [
    ('a', "begin"),
    ('A', "account"),
    ('e', "error"),
    ('J', "array"),
    ('M', "mail-user"),
    ('N', "job-name"),
    ('o', "output"),
    ('p', "nice"),
    ('q', "partition"),
    ('t', "array"),
];

/// One line's options, and its parts that Slurm takes without any effect.
#[derive(Default)]
struct Line {
    options: Vec<OsString>,
    idle: Vec<String>,
    default_memory: Option<OsString>,
    umask: Option<u32>,
}

impl Script {
    /// `name` stands for the script in messages.
    pub fn pbs_header(&self, name: &str) -> Result<Header, OptionError> {
        let (mut header, mut commands) = (Header::default(), 0);
        for (text, number) in self.bytes.split(|&byte| byte == b'\n').zip(1..) {
            commands += usize::from(!text.is_empty() && !text.starts_with(b"#"));
            if commands > MAX_COMMANDS {
                break;
            }
            let Some(text) =
                text.strip_prefix(b"#PBS").filter(|text| text.trim_ascii_start().starts_with(b"-"))
            else {
                continue;
            };
            let line = Line::parse(text).map_err(|cause| error(name, number, format!("#PBS {cause}")))?;
            header.options.extend(from_words(name, number, line.options)?);
            header.default_memory.0.extend(from_words(name, number, Vec::from_iter(line.default_memory))?);
            header.umask = line.umask.or(header.umask);
            header.ignored.extend(line.idle.into_iter().map(|what| Ignored::Idle(number, what)));
        }
        Ok(header)
    }
}

impl Line {
    fn parse(text: &[u8]) -> Result<Self, String> {
        let words = split_words(text).ok_or("has a quotation mark that is not closed")?;
        let mut words = words.iter().map(|word| word.to_string_lossy().into_owned());
        let mut line = Self::default();
        while let Some(word) = words.next() {
            let mut letters = word.chars();
            let (Some('-'), Some(letter)) = (letters.next(), letters.next()) else {
                return Err(format!("has {word:.40?}, which is neither an option nor an option's value"));
            };
            match (letter, letters.as_str()) {
                ('h', "") => line.options.push("--hold".into()),
                // A job gets the whole environment anyway.
                ('V', "") => {}
                ('z', "") => line.idle.push(word),
                (_, "") if "aAcCejJklmMNopqrStuvW".contains(letter) => {
                    line.take(letter, &words.next().ok_or_else(|| format!("{word} needs a value"))?)?
                }
                (_, value) => line.take(letter, value)?,
            }
        }
        Ok(line)
    }

    fn set(&mut self, option: &str, value: impl std::fmt::Display) {
        self.options.push(format!("--{option}={value}").into());
    }

    fn take(&mut self, letter: char, value: &str) -> Result<(), String> {
        match (letter, RENAMED.iter().find(|(own, _)| *own == letter)) {
            (_, Some((_, option))) => self.set(option, value),
            ('l', _) => split_list(value).try_for_each(|item| self.resource(item))?,
            ('m', _) => {
                let kinds = [('a', "FAIL"), ('b', "BEGIN"), ('e', "END"), ('n', "NONE")];
                let kind = |letter| kinds.iter().find(|kind| kind.0 == letter).map(|kind| kind.1);
                let kinds: Option<Vec<_>> = value.chars().map(kind).collect();
                self.set("mail-type", kinds.ok_or("-m takes the letters a, b, e and n")?.join(","));
            }
            ('v', _) => self.set("export", format_args!("ALL,{value}")),
            ('W', _) => match value.split_once('=') {
                Some(("depend", list)) => self.set("dependency", list),
                Some(("umask", mask)) => {
                    let mask = parse_umask(mask).map_err(|cause| format!("-W umask: {cause}"))?;
                    self.umask = Some(mask);
                }
                _ => self.idle.push(format!("-W {value}")),
            },
            // Both streams go to one file unless -e is given.
            ('j', _) if value == "oe" => {}
            ('r', _) if value == "n" => self.options.push("--no-requeue".into()),
            ('r', _) if value == "y" => self.options.push("--requeue".into()),
            ('c' | 'C' | 'j' | 'k' | 'S' | 'u', _) => self.idle.push(format!("-{letter} {value}")),
            _ => return Err(format!("-{letter} is not supported")),
        }
        Ok(())
    }

    fn resource(&mut self, item: &str) -> Result<(), String> {
        let (key, value) = item.split_once('=').unwrap_or((item, ""));
        match key {
            "walltime" | "cput" | "pcput" => self.set("time", value),
            "mem" => self.set("mem", value),
            "pmem" => self.default_memory = Some(format!("--mem-per-cpu={value}").into()),
            "file" => self.set("tmp", value),
            "ncpus" => self.set("mincpus", value),
            "mpiprocs" => self.set("ntasks-per-node", value),
            "naccelerators" => self.set("gres", format_args!("gpu:{value}")),
            "nice" => self.set("nice", value),
            "proc" => self.set("constraint", value),
            "nodes" => self.nodes(value).map_err(|cause| format!("-l nodes: {cause}"))?,
            "select" => self.select(value).map_err(|cause| format!("-l select: {cause}"))?,
            _ => self.idle.push(format!("-l {item}")),
        }
        Ok(())
    }

    /// `2:ppn=4:gpus=1+n7:ppn=4`.
    fn nodes(&mut self, value: &str) -> Result<(), crate::values::ValueError> {
        let (mut nodes, mut tasks, mut names) = (0_u64, 0_u64, Vec::new());
        for group in value.split('+') {
            let (mut count, mut each) = (1, 0);
            for (part, at) in group.split(':').zip(0..) {
                match part.split_once('=') {
                    Some(("ppn", text)) => each = parse_count(text)?,
                    Some(("gpus", text)) => self.set("gres", format_args!("gpu:{text}")),
                    None if at == 0 && part.starts_with(|c: char| c.is_ascii_digit()) => {
                        count = parse_count(part)?
                    }
                    None if at == 0 => names.push(part),
                    _ => self.idle.push(format!("-l nodes=...:{part}")),
                }
            }
            nodes += u64::from(count);
            tasks = tasks.saturating_add(u64::from(count) * u64::from(each));
        }
        self.set("nodes", nodes);
        if tasks > 0 {
            self.set("ntasks", tasks);
        }
        if !names.is_empty() {
            self.set("nodelist", names.join(","));
        }
        Ok(())
    }

    /// `2:ncpus=8:mpiprocs=4:mem=1gb`.
    fn select(&mut self, value: &str) -> Result<(), crate::values::ValueError> {
        let (nodes, rest) = value.split_once(':').unwrap_or((value, ""));
        self.set("nodes", parse_count(nodes)?);
        let (mut cpus, mut tasks) = (0, 0);
        for part in rest.split(':').filter(|part| !part.is_empty()) {
            match part.split_once('=') {
                Some(("ncpus", text)) => cpus = parse_count(text)?,
                Some(("mpiprocs", text)) => {
                    tasks = parse_number(text, 1..=u32::from(u16::MAX))?;
                    self.set("ntasks-per-node", tasks);
                }
                Some(("mem", text)) => self.set("mem", text),
                _ => self.idle.push(format!("-l select=...:{part}")),
            }
        }
        if cpus > 0 {
            self.set("mincpus", cpus);
        }
        if tasks > 0 && cpus > tasks && cpus.is_multiple_of(tasks) {
            self.set("cpus-per-task", cpus / tasks);
        }
        Ok(())
    }
}
