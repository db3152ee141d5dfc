//! Turns the leader's order into what a supervisor needs.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use berth_client::SOCKET_VARIABLE;
use berth_proto as pb;
use berth_slurm::env::{self, Environment};
use berth_slurm::paths::Streams;
use nix::unistd::{Uid, geteuid};

use super::Host;
use crate::contain::Warden;
use crate::launcher::Attempt;

const HOOK_PATH: &[u8] = b"/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("the order to launch is incomplete")]
    Incomplete,
    #[error("the agent of node {node} runs as uid {agent}, so it cannot run a job of uid {owner}")]
    OtherUser { node: String, agent: Uid, owner: u32 },
}

pub fn prepare(attempt: Attempt, mut launch: pb::Launch, host: &Host) -> Result<pb::Assignment, Unfit> {
    let job = launch.job.take().ok_or(Unfit::Incomplete)?;
    let share = job.shares.first().ok_or(Unfit::Incomplete)?;
    let (warden, settings) = (&host.warden, host.warden.settings());
    let streams = Streams::of(&job, Some(&host.node));
    let mut variables = Environment::of_batch_job(&launch, &job, &host.node);
    variables.set_bytes(SOCKET_VARIABLE, host.socket.as_os_str().as_bytes());
    set_gpus(&mut variables, share);
    warden.set_gpu_variables(&mut variables, share.gpu_mask, share.gpu_mask);
    let confinement = warden.confine(attempt, "batch", share, share, &launch.environment);
    let hook_environment = hook_environment(&launch, &job, share, host);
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
        confinement: Some(confinement),
        hooks: settings.hooks.clone(),
        hook_environment,
        warning: spec.warning,
        unkillable_s: settings.unkillable_s,
        commands_dir: warden.commands_dir().map(|dir| bytes(dir.into())).unwrap_or_default(),
    })
}

fn set_gpus(variables: &mut Environment, share: &pb::Share) {
    if share.gpu_mask != 0 {
        variables.set_bytes("SLURM_JOB_GPUS", Warden::gpu_indexes(share.gpu_mask).as_bytes());
    }
}

/// What every program that runs with the agent's rights is told.
pub fn node_variables(cluster: &str, host: &Host) -> Environment {
    let mut variables = Environment::default();
    let commands = host.warden.commands_dir().map(|dir| dir.as_os_str().as_bytes());
    variables.set_bytes("PATH", &commands.into_iter().chain([HOOK_PATH]).collect::<Vec<_>>().join(&b':'));
    variables.set_bytes(SOCKET_VARIABLE, host.socket.as_os_str().as_bytes());
    variables.set_bytes("SLURM_CLUSTER_NAME", cluster.as_bytes());
    variables.set_bytes("SLURMD_NODENAME", host.node.as_bytes());
    variables
}

fn hook_environment(launch: &pb::Launch, job: &pb::Job, share: &pb::Share, host: &Host) -> Vec<u8> {
    let hooks = host.warden.settings().hooks.as_ref();
    if hooks.is_none_or(|hooks| hooks.prolog.is_empty() && hooks.epilog.is_empty()) {
        return Vec::new();
    }
    let mut variables = node_variables(&launch.cluster_name, host);
    variables.describe_for_hooks(job, &launch.node_names);
    set_gpus(&mut variables, share);
    if share.gpu_mask != 0 {
        variables.set_bytes("CUDA_VISIBLE_DEVICES", Warden::gpu_indexes(share.gpu_mask).as_bytes());
    }
    variables.over(b"")
}
