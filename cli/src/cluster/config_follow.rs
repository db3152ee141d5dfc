//! Keeps the agents of a cluster that `berth up` made in step with its live configuration.

use std::collections::BTreeSet;
use std::fs;
use std::process::Child;
use std::time::Duration;

use berth_client::Local;
use berth_proto as pb;
use prost::Message;
use tonic::Code;

use super::error::{At, Result};
use super::layout::{Daemon, Layout, Plan, SITE};
use super::{config, create, down, start};

/// None while some daemon is too old to tell, or to have let it change.
pub fn live_site(layout: &Layout, patience: Duration) -> Result<Option<pb::Site>> {
    match config::ask(&Local::at(layout.login_socket(), patience), None) {
        Err(berth_client::Error::Refused(status)) if status.code() == Code::FailedPrecondition => Ok(None),
        answer => Ok(answer?.site),
    }
}

/// Starts agents for the nodes that have been added, and stops those of the nodes that have been removed.
pub fn follow(layout: &Layout, plan: &mut Plan) -> Result<Vec<Child>> {
    let names = |site: &pb::Site| site.nodes.iter().map(|node| node.name.clone()).collect::<BTreeSet<_>>();
    let live = live_site(layout, Duration::from_secs(60))?;
    let Some(site) = live.filter(|site| names(site) != names(&plan.site)) else { return Ok(Vec::new()) };
    let mut gone = plan.daemons();
    plan.site = site;
    let daemons = plan.daemons();
    let added: Vec<_> = daemons.iter().filter(|daemon| !gone.contains(daemon)).collect();
    // The emulator reads its nodes only when it starts.
    gone.retain(|daemon| !daemons.contains(daemon) || *daemon == Daemon::Emulator);
    down::stop(layout, &gone)?;
    added.into_iter().try_for_each(|daemon| create::add_agent(layout, plan, daemon))?;
    create::replace(&layout.path(SITE), 0o600, |new| {
        fs::write(new, plan.site.encode_to_vec()).and_then(|()| fs::File::open(new)?.sync_all())
    })?;
    fs::File::open(layout.root()).and_then(|dir| dir.sync_all()).at(layout.root())?;
    start::start(layout, plan)
}
