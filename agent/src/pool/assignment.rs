//! Turns the leader's order into what a supervisor needs.

use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use berth_client::SOCKET_VARIABLE;
use berth_proto as pb;
use berth_slurm::env::{self, Environment};
use berth_slurm::paths::Streams;
use nix::unistd::{Uid, geteuid};
use prost::Message;

use super::Host;
use crate::contain::Warden;
use crate::launcher::Attempt;
use crate::shepherd::charge::Part;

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
    let place = launch.node_names.iter().position(|name| *name == host.node);
    let share = place.and_then(|place| job.shares.get(place)).ok_or(Unfit::Incomplete)?;
    let (user, spec) = job.owner.clone().zip(job.spec.as_ref()).ok_or(Unfit::Incomplete)?;
    let agent = geteuid();
    if !agent.is_root() && agent.as_raw() != user.uid {
        return Err(Unfit::OtherUser { node: host.node.clone(), agent, owner: user.uid });
    }
    let (warden, settings) = (&host.warden, host.warden.settings());
    let mut variables = Environment::default();
    variables.set_bytes(SOCKET_VARIABLE, host.socket.as_os_str().as_bytes());
    set_gpus(&mut variables, share);
    let base = pb::Assignment {
        attempt: Some(attempt.into()),
        node: host.node.clone(),
        user: Some(user),
        kill_wait_s: launch.kill_wait_s,
        hooks: settings.hooks.clone(),
        hook_environment: hook_environment(&launch, &job, share, host),
        unkillable_s: settings.unkillable_s,
        commands_dir: warden.commands_dir().map(|dir| bytes(dir.into())).unwrap_or_default(),
        ..pb::Assignment::default()
    };
    let order = Order { attempt, launch: &launch, job: &job, spec, share, host };
    match attempt.step {
        None if spec.client.is_none() => order.script(base, variables),
        None | Some(pb::EXTERN_STEP) => Some(order.holder(base)),
        Some(number) => order.part(number, base, variables),
    }
    .ok_or(Unfit::Incomplete)
}

fn bytes(path: PathBuf) -> Vec<u8> {
    path.into_os_string().into_vec()
}

struct Order<'a> {
    attempt: Attempt,
    launch: &'a pb::Launch,
    job: &'a pb::Job,
    spec: &'a pb::JobSpec,
    /// The job's share of this node.
    share: &'a pb::Share,
    host: &'a Host,
}

impl Order<'_> {
    fn script(&self, base: pb::Assignment, mut variables: Environment) -> Option<pb::Assignment> {
        let Self { attempt, launch, job, spec, share, host } = *self;
        let (streams, process) = (Streams::of(job, Some(&host.node)), spec.process.clone()?.into_inner());
        host.warden.set_gpu_variables(&mut variables, share.gpu_mask, share.gpu_mask);
        variables.set_bytes("PWD", &process.work_dir);
        variables.add_missing(&Environment::of_batch_job(launch, job, &host.node).into_block());
        Some(pb::Assignment {
            umask: process.umask,
            work_dir: process.work_dir,
            stdin: bytes(streams.stdin),
            stdout: bytes(streams.stdout),
            stderr: bytes(streams.stderr),
            append: process.append,
            script: launch.script.to_vec(),
            arguments: process.arguments,
            environment: variables.over(&launch.environment),
            login_environment: env::needs_login(&launch.environment),
            time_limit_s: spec.time_limit_s,
            confinement: Some(host.warden.confine(attempt, "batch", share, share, &launch.environment)),
            warning: spec.warning,
            ..base
        })
    }

    fn charge(&self) -> pb::Charge {
        let socket = bytes(self.host.socket.clone());
        pb::Charge {
            attempt: Some(self.attempt.into()),
            socket,
            kill_wait_s: self.launch.kill_wait_s,
            ..Default::default()
        }
    }

    /// Stands in for the script: it keeps an allocation's time limit, and runs the node's hooks.
    fn holder(&self, base: pb::Assignment) -> pb::Assignment {
        let environment = Environment::of_allocation(self.launch, self.job).into_block();
        let charge =
            pb::Charge { client: self.spec.client.as_deref().cloned(), environment, ..self.charge() };
        let for_node = |hooks| pb::Hooks { task_prolog: String::new(), task_epilog: String::new(), ..hooks };
        pb::Assignment {
            time_limit_s: if self.attempt.step.is_none() { self.spec.time_limit_s } else { 0 },
            confinement: Some(self.host.warden.confine(self.attempt, "extern", self.share, self.share, b"")),
            hooks: base.hooks.clone().map(for_node),
            ..with_shepherd(base, &charge)
        }
    }

    fn part(&self, number: u32, base: pb::Assignment, variables: Environment) -> Option<pb::Assignment> {
        let warden = &self.host.warden;
        let part = Part::of(self.launch, self.job, &self.host.node, warden)?;
        let (name, submitted) = (format!("step_{number}"), &part.program.environment);
        let confinement = Some(warden.confine(self.attempt, &name, self.share, part.share, submitted));
        let charge = part.charge(pb::Charge { confinement: confinement.clone(), ..self.charge() });
        Some(pb::Assignment {
            umask: part.program.process.as_ref()?.umask,
            environment: part.variables(variables),
            time_limit_s: part.spec.time_limit_s,
            confinement,
            // The shepherd runs those for tasks.
            hooks: None,
            ..with_shepherd(base, &charge)
        })
    }
}

fn with_shepherd(base: pb::Assignment, charge: &pb::Charge) -> pb::Assignment {
    let [stdin, stdout, stderr] = [b"/dev/null"; 3].map(Vec::from);
    pb::Assignment {
        shepherd: true,
        script: charge.encode_to_vec(),
        work_dir: b"/".into(),
        stdin,
        stdout,
        stderr,
        ..base
    }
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
