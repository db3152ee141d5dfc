//! Turns the leader's order into what a supervisor needs.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use berth_client::SOCKET_VARIABLE;
use berth_proto as pb;
use berth_slurm::env::{self, Environment};
use berth_slurm::paths::Streams;
use nix::unistd::{Uid, geteuid};

use super::Host;
use crate::launcher::Attempt;

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("the order to launch is incomplete")]
    Incomplete,
    #[error("the agent of node {node} runs as uid {agent}, so it cannot run a job of uid {owner}")]
    OtherUser { node: String, agent: Uid, owner: u32 },
}

pub fn prepare(attempt: Attempt, mut launch: pb::Launch, host: &Host) -> Result<pb::Assignment, Unfit> {
    let job = launch.job.take().ok_or(Unfit::Incomplete)?;
    let streams = Streams::of(&job, Some(&host.node));
    let mut variables = Environment::of_batch_job(&launch, &job, &host.node);
    variables.set_bytes(SOCKET_VARIABLE, host.socket.as_os_str().as_bytes());
    let (user, spec) = job.owner.zip(job.spec).ok_or(Unfit::Incomplete)?;
    let process = spec.process.ok_or(Unfit::Incomplete)?;
    variables.set_bytes("PWD", &process.work_dir);

    let agent = geteuid();
    if !agent.is_root() && agent.as_raw() != user.uid {
        return Err(Unfit::OtherUser { node: host.node.clone(), agent, owner: user.uid });
    }
    let bytes = |path: PathBuf| path.into_os_string().into_vec();
    Ok(pb::Assignment {
        attempt: Some(attempt.into()),
        node: host.node.clone(),
        user: Some(user),
        umask: process.umask,
        work_dir: process.work_dir,
        stdin: bytes(streams.stdin),
        stdout: bytes(streams.stdout),
        stderr: bytes(streams.stderr),
        append: process.append,
        script: launch.script.into(),
        arguments: process.arguments,
        environment: variables.over(&launch.environment),
        login_environment: env::needs_login(&launch.environment),
        time_limit_s: spec.time_limit_s,
        kill_wait_s: launch.kill_wait_s,
        shepherd: false,
    })
}
