//! `berth demo`: runs real jobs through the loss of the leader, and checks what became of each.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use berth_client::{Local, SOCKET_VARIABLE};
use berth_proto as pb;
use nix::sys::signal::{Signal, kill};

use super::error::{At, Error, Result};
use super::layout::{Daemon, Layout};
use super::{down, interrupt, pid_file, status, up};

const SITE: &str = "ClusterName=demo
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
NodeName=node[1-2] CPUs=3 RealMemory=4000
PartitionName=demo Nodes=node[1-2] Default=YES State=UP
";
/// The CPUs above, and so how many jobs run at once.
const SLOTS: usize = 6;
const JOBS_BEFORE: usize = 9;
const JOBS_AFTER: usize = 9;
const PATIENCE: Duration = Duration::from_secs(60);

macro_rules! say {
    ($($text:tt)*) => { writeln!(io::stdout(), $($text)*)? };
}

pub fn run() -> Result<()> {
    interrupt::catch()?;
    let dir = tempfile::Builder::new().prefix("berth-demo.").tempdir()?;
    let config = dir.path().join("slurm.conf");
    fs::write(&config, SITE).at(&config)?;
    let arguments = up::Arguments { config: Some(config), ..Default::default() };
    let mut demo = Demo { layout: Layout::new(Some(dir.path().into()))?, exit_codes: BTreeMap::new() };

    say!("berth is a batch scheduler that takes Slurm's commands. Three controllers each keep a copy of");
    say!("the job queue, and one of them leads. This demo kills the leader while jobs are running.");
    say!("\n1. Start a throwaway cluster on this machine: 3 controllers, and 2 nodes of 3 CPUs.");
    up::bring_up(&demo.layout, &arguments)?;
    let result = demo.play(&arguments);
    result.and(down::run(&demo.layout))?;
    dir.close()?;
    say!("\nThe cluster is stopped and its files are removed. For one of your own, run: berth up");
    Ok(())
}

struct Demo {
    layout: Layout,
    /// What each acknowledged job was told to exit with.
    exit_codes: BTreeMap<u64, usize>,
}

impl Demo {
    fn play(&mut self, arguments: &up::Arguments) -> Result<()> {
        self.show_controllers()?;

        say!(
            "\n2. Submit {JOBS_BEFORE} jobs with sbatch. Each adds its id to a ledger file, and works for a while."
        );
        say!("   Every fifth then fails on purpose, with exit code 3.");
        (0..JOBS_BEFORE).try_for_each(|_| self.submit())?;
        wait_for("the first jobs to start", || Ok(self.ledger()?.len() == SLOTS))?;
        show("squeue", &self.call("squeue", &["--sort=i"])?)?;

        let leader = self.kill_leader()?;
        let killed = Instant::now();
        say!(
            "\n3. Kill the leader, controller {leader}, with kill -9, and submit {JOBS_AFTER} more jobs at once."
        );
        self.submit()?;
        say!(
            "   The first was accepted {:.2} s after the kill, by a new leader.",
            killed.elapsed().as_secs_f64()
        );
        (1..JOBS_AFTER).try_for_each(|_| self.submit())?;
        if self.show_controllers()?.leader == Some(leader) {
            return Err(Error::Demo(format!("controller {leader} still leads")));
        }

        say!(
            "\n4. Wait for all {} jobs to end, and compare the records with the ledger.",
            self.exit_codes.len()
        );
        fs::write(self.layout.path("finish"), "")?;
        wait_for("the jobs to end", || Ok(self.call("squeue", &["--noheader"])?.is_empty()))?;
        show("sacct", &self.call("sacct", &["-X", "-o", "JobID,NodeList,Elapsed,State,ExitCode"])?)?;
        self.check_jobs()?;

        say!("\n5. Start controller {leader} again. It catches up with what it missed.");
        let reached = self.status()?.controllers.iter().map(|own| own.applied).max().unwrap_or(0);
        up::bring_up(&self.layout, arguments)?;
        wait_for("it to catch up", || {
            Ok(self.status()?.controllers.iter().all(|own| own.applied >= reached))
        })?;
        self.show_controllers().map(drop)
    }

    fn submit(&mut self) -> Result<()> {
        let code = if self.exit_codes.len() % 5 == 4 { 3 } else { 0 };
        // Until `finish` appears no job ends, so the kill is sure to find them running.
        let script = format!(
            "echo $SLURM_JOB_ID >> ledger; until [ -e finish ]; do sleep 0.1; done; sleep 1; exit {code}"
        );
        let reply = self.call("sbatch", &["--parsable", "--job-name=demo", "--wrap", &script])?;
        let id = reply.trim().parse().map_err(|_| Error::Demo(format!("sbatch printed {reply:?}")))?;
        match self.exit_codes.insert(id, code) {
            Some(_) => Err(Error::Demo(format!("two jobs were given the id {id}"))),
            None => Ok(()),
        }
    }

    fn kill_leader(&self) -> Result<u64> {
        let no_leader = || Error::Demo("there is no leader to kill".into());
        let leader = self.status()?.leader.ok_or_else(no_leader)?;
        let pid = pid_file::holder(&self.layout.pid_file(&Daemon::Controller(leader)))?;
        kill(pid.ok_or_else(no_leader)?, Signal::SIGKILL).map_err(io::Error::from)?;
        Ok(leader)
    }

    fn check_jobs(&self) -> Result<()> {
        let ran = self.ledger()?;
        if !ran.iter().eq(self.exit_codes.keys()) {
            return Err(Error::Demo(format!(
                "the jobs that ran are {ran:?}, not {:?}",
                self.exit_codes.keys()
            )));
        }
        say!("   Checked: each of the {} jobs ran exactly once, by the ledger that they wrote.", ran.len());
        let line =
            |(id, &code)| format!("{id}|{}|{code}:0\n", if code == 0 { "COMPLETED" } else { "FAILED" });
        let recorded = self.call("sacct", &["-nXPD", "-Snow-1days", "-o", "JobID,State,ExitCode"])?;
        if recorded != self.exit_codes.iter().map(line).collect::<String>() {
            return Err(Error::Demo(format!("sacct's records are wrong: {recorded}")));
        }
        say!(
            "   Checked: sacct has each one's true exit code, also for the {SLOTS} that ran through the kill."
        );
        Ok(())
    }

    /// The ids that jobs have written, sorted.
    fn ledger(&self) -> Result<Vec<u64>> {
        let text = fs::read_to_string(self.layout.path("ledger")).unwrap_or_default();
        let ids = text.lines().map(str::parse).collect::<Result<Vec<_>, _>>();
        let mut ids = ids.map_err(|_| Error::Demo(format!("the ledger is garbled: {text}")))?;
        ids.sort_unstable();
        Ok(ids)
    }

    fn status(&self) -> Result<pb::ClusterStatus> {
        Ok(Local::at(self.layout.login_socket(), PATIENCE).status()?)
    }

    fn show_controllers(&self) -> Result<pb::ClusterStatus> {
        let status = self.status()?;
        show("berth cluster status", &status::to_table(&status))?;
        Ok(status)
    }

    /// Runs one of Slurm's commands, untouched by any `SBATCH_*` or `SQUEUE_*` of the caller's.
    fn call(&self, name: &str, arguments: &[&str]) -> Result<String> {
        interrupt::pause(0)?;
        let program = self.layout.command(name);
        let output = Command::new(&program)
            .args(arguments)
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "TZ"))
            .env(SOCKET_VARIABLE, self.layout.login_socket())
            .current_dir(self.layout.root())
            .stdin(Stdio::null())
            .output()
            .at(&program)?;
        interrupt::pause(0)?;
        if !output.status.success() {
            return Err(Error::Demo(String::from_utf8_lossy(&output.stderr).trim().into()));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into())
    }
}

fn show(command: &str, output: &str) -> Result<()> {
    say!("\n   $ {command}");
    for line in output.lines() {
        say!("   {}", line.trim_end());
    }
    Ok(())
}

fn wait_for(what: &str, mut done: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !done()? {
        if began.elapsed() > PATIENCE {
            return Err(Error::Demo(format!("gave up waiting for {what}")));
        }
        interrupt::pause(50)?;
    }
    Ok(())
}
