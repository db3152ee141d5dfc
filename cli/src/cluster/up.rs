//! `berth up`: a whole cluster on this machine.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::Child;

use berth_proto as pb;
use berth_slurm::config;
use berth_slurm::text::printable;
use nix::sys::sysinfo::sysinfo;
use nix::unistd::geteuid;

use super::config::counted;
use super::error::{Error, Result};
use super::layout::{DIR_HELP, Daemon, ENV, FORMAT, LOCK, Layout, Manifest, Plan};
use super::{config_follow, create, down, interrupt, settings, start};
use crate::slurm::warn;

#[derive(clap::Args, Default)]
pub struct Arguments {
    #[arg(long, help = DIR_HELP)]
    pub dir: Option<PathBuf>,
    /// berth's TOML or a slurm.conf [default: one node, with this host's CPUs and memory]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// How many controllers share the log [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=9))]
    pub controllers: Option<u64>,
    /// Play all nodes in one process and run no scripts, for capacity tests
    #[arg(long)]
    pub emulate: bool,
    /// Return once jobs can run, and leave the cluster running
    #[arg(long)]
    pub detach: bool,
}

pub fn run(arguments: Arguments) -> Result<()> {
    let layout = Layout::new(arguments.dir.clone())?;
    let (plan, mut children) = bring_up(&layout, &arguments)?;
    if geteuid().is_root() && !create::is_open_to_all(layout.root()) {
        warn(
            "berth",
            format!("other users cannot enter {}, so only root can use it", layout.root().display()),
        );
    }
    // A cluster is no less up for nobody reading of it.
    announce(&layout, &plan, arguments.detach).ok();
    if arguments.detach {
        return Ok(());
    }
    while interrupt::pause(200).is_ok() {
        children.retain_mut(|child| matches!(child.try_wait(), Ok(None)));
        if children.is_empty() && down::running(&layout, &plan.daemons())?.is_empty() {
            return Ok(());
        }
    }
    down::run(&layout)
}

/// Makes the cluster if there is none, and starts what is not running. Returns the new processes.
pub fn bring_up(layout: &Layout, arguments: &Arguments) -> Result<(Plan, Vec<Child>)> {
    let site = arguments.config.as_deref().map(settings::read_site).transpose()?;
    let manifest = Manifest {
        format: FORMAT,
        controllers: arguments.controllers.unwrap_or(3),
        emulate: arguments.emulate,
    };
    let controllers = (1..=manifest.controllers).collect();
    let wanted = Plan { manifest, site: site.map_or_else(this_host, Ok)?, controllers };
    let dir_existed = layout.root().exists();
    create::prepare(layout, &wanted)?;
    let _lock = layout.lock()?;
    interrupt::catch()?;
    if layout.has_cluster() {
        let mut plan = layout.plan()?;
        if let Some(option) = difference(layout, &plan, &wanted, arguments) {
            return Err(Error::Differs { option, dir: layout.root().into() });
        }
        let mut children = start::start(layout, &plan)?;
        children.extend(config_follow::follow(layout, &mut plan)?);
        return Ok((plan, children));
    }
    let started = create::create(layout, &wanted).and_then(|()| start::start(layout, &wanted));
    if started.is_err() {
        create::remove(layout, &wanted);
        fs::remove_file(layout.path(LOCK)).ok();
        if !dir_existed {
            fs::remove_dir(layout.root()).ok();
        }
    }
    Ok((wanted, started?))
}

pub fn this_host() -> io::Result<pb::Site> {
    let cpus = std::thread::available_parallelism()?.get() as u32;
    Ok(config::single_node(&create::host_name()?, cpus, sysinfo()?.ram_total() >> 20))
}

/// The option, if any, that asks for something other than what the cluster was made with or has now.
fn difference(layout: &Layout, made: &Plan, wanted: &Plan, arguments: &Arguments) -> Option<String> {
    let is_wanted = |site: &pb::Site| config::diff(site, &wanted.site).is_empty();
    let live = || config_follow::live_site(layout, std::time::Duration::ZERO).ok().flatten();
    match (&arguments.config, arguments.controllers) {
        (Some(file), _) if !is_wanted(&made.site) && !live().is_some_and(|site| is_wanted(&site)) => {
            Some(format!("--config {}", file.display()))
        }
        (_, Some(count)) if count != made.manifest.controllers => Some(format!("--controllers {count}")),
        _ if arguments.emulate && !made.manifest.emulate => Some("--emulate".into()),
        _ => None,
    }
}

fn announce(layout: &Layout, plan: &Plan, detached: bool) -> io::Result<()> {
    let word = |path| printable(&String::from_utf8_lossy(&create::shell_quoted(path))).into_owned();
    let controllers = plan.controllers.iter().filter(|&&id| !layout.is_removed(&Daemon::Controller(id)));
    let controllers = counted(controllers.count() as u64, "controller");
    let nodes =
        counted(plan.site.nodes.len() as u64, if plan.manifest.emulate { "emulated node" } else { "node" });
    let (env, dir) = (layout.path(ENV), layout.root());
    let stop = if detached { format!("berth down --dir {}", word(dir)) } else { "Ctrl-C".into() };
    writeln!(io::stdout(), "The cluster is up, with {controllers} and {nodes}.")?;
    writeln!(io::stdout(), "  To use it:   . {}\n  To stop it:  {stop}", word(&env))?;
    writeln!(io::stdout(), "  To see it:   {}", crate::dashboard::invitation(layout.login_socket()))
}
