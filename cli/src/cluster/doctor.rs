//! `berth doctor`: what is wrong with this host and its cluster, and what to do about it.

use std::ops::ControlFlow;
use std::process::ExitCode;
use std::time::Duration;

use berth_client::{Local, agent_socket};
use berth_proto::{self as pb, query_request::Table};
use berth_slurm::fields::Value;
use berth_slurm::fields::wire::Decoder;
use berth_slurm::text::printable;
use berth_slurm::values::format_elapsed;

use super::{status, troubles};
use crate::slurm::{Error, print};

/// It sits out an election, and no more.
const PATIENCE: Duration = Duration::from_secs(2);
const SLOW_SYNC_MS: u64 = 100;
/// Besides two snapshots, since the old one stays until the new one is whole.
const SPARE_BYTES: u64 = 1 << 30;

struct Fault {
    is_grave: bool,
    what: String,
    advice: &'static str,
}

fn warning(what: String, advice: &'static str) -> Fault {
    Fault { is_grave: false, what, advice }
}

fn failure(what: String, advice: &'static str) -> Fault {
    Fault { is_grave: true, what, advice }
}

/// What a check says if all is well, and what it found wrong.
type Findings = (String, Vec<Fault>);

pub fn run() -> Result<ExitCode, Error> {
    crate::end_quietly_on_closed_pipe();
    let cluster = Local::at(agent_socket(), PATIENCE);
    let status = match cluster.status() {
        Ok(status) => status,
        Err(error) => {
            let advice = "Start `berth agent` on this host, or set BERTH_SOCKET to a running one's socket.";
            return report(vec![("agent", (String::new(), vec![failure(error.to_string(), advice)]))]);
        }
    };
    let unchecked = |error| (String::new(), vec![warning(format!("Not checked: {error}"), "")]);
    let mut checks = vec![
        ("agent", (format!("It answers at {}.", agent_socket().display()), Vec::new())),
        ("quorum", quorum(&status)),
        ("clocks", clocks(&status)),
        ("disks", disks(&cluster, &status).unwrap_or_else(unchecked)),
        ("certificates", certificates(&status)),
        ("versions", versions(&status)),
    ];
    if status.leader.is_some() {
        checks.push(("nodes", nodes(&cluster).unwrap_or_else(unchecked)));
        checks.push(("cgroups", cgroups(&cluster).unwrap_or_else(unchecked)));
    }
    report(checks)
}

fn report(checks: Vec<(&str, Findings)>) -> Result<ExitCode, Error> {
    for (name, (well, faults)) in &checks {
        if faults.is_empty() {
            print(format_args!("ok    {name:12}  {}", printable(well)))?;
        }
        for Fault { is_grave, what, advice } in faults {
            print(format_args!(
                "{}  {name:12}  {}",
                if *is_grave { "FAIL" } else { "warn" },
                printable(what)
            ))?;
            if !advice.is_empty() {
                print(format_args!("{:20}{advice}", ""))?;
            }
        }
    }
    let has_failed = checks.iter().flat_map(|(_, (_, faults))| faults).any(|fault| fault.is_grave);
    Ok(ExitCode::from(u8::from(has_failed)))
}

fn quorum(status: &pb::ClusterStatus) -> Findings {
    let mut faults = Vec::new();
    if status.leader.is_none() {
        let advice = "Bring back a majority of the controllers. Jobs keep running meanwhile.";
        faults.push(failure("There is no leader with a quorum.".into(), advice));
    }
    for own in status.controllers.iter().filter(|own| own.role() == pb::Role::Unreachable) {
        let what = format!("Controller {} at {} does not answer.", own.id, own.address);
        faults.push(warning(what, "Start or replace it before another fails."));
    }
    let (count, leader) = (status.controllers.len(), status.leader.unwrap_or_default());
    (format!("{count} of {count} controllers answer, and controller {leader} leads."), faults)
}

fn clocks(status: &pb::ClusterStatus) -> Findings {
    let off = troubles::clocks(status).into_iter().map(|what| warning(what, "Check its time service."));
    (format!("None is more than {} s from the cluster's.", pb::MAX_SKEW_MS / 1000), off.collect())
}

fn disks(cluster: &Local, status: &pb::ClusterStatus) -> Result<Findings, berth_client::Error> {
    let table = Some(Table::Statistics(pb::StatisticsTable::default()));
    let mut disks = Vec::new();
    cluster.query(pb::QueryRequest { table, stale: true, ..Default::default() }, |rows| {
        disks.extend(rows.statistics.and_then(|statistics| statistics.disk));
        ControlFlow::Continue(())
    })?;
    let mut faults = Vec::new();
    for &pb::Disk { controller, sync_us, free_bytes, snapshot_bytes } in &disks {
        if status.controllers.iter().any(|own| own.id == controller && own.disk_is_full) {
            let what = format!("The disk of controller {controller} is full.");
            faults.push(failure(
                what,
                "Free some space, but delete none of its state. It then goes on by itself.",
            ));
        } else if let Some(bytes) = free_bytes.filter(|&bytes| bytes < SPARE_BYTES + 2 * snapshot_bytes) {
            let what = format!("Controller {controller} has {} MiB left.", bytes >> 20);
            faults.push(warning(what, "Free some space, or keep less history."));
        }
        if sync_us / 1000 > SLOW_SYNC_MS {
            let what = format!("The latest sync of controller {controller} took {} ms.", sync_us / 1000);
            faults.push(warning(
                what,
                "Writes wait for syncs. If it lasts, give its state a local disk of its own.",
            ));
        }
    }
    let slowest_ms = disks.iter().map(|disk| disk.sync_us as f64 / 1000.0).fold(0.0, f64::max);
    Ok(match disks.iter().filter_map(|disk| disk.free_bytes).min() {
        Some(least) => (
            format!("Syncs take up to {slowest_ms:.1} ms, and each has {} GiB or more.", least >> 30),
            faults,
        ),
        None => (String::new(), vec![warning("Not checked: no controller reports its disk".into(), "")]),
    })
}

/// A daemon renews its certificate when a third of its life is gone, so by half it has failed to.
fn certificates(status: &pb::ClusterStatus) -> Findings {
    let controllers =
        status.controllers.iter().map(|own| (format!("controller {}", own.id), own.certificate));
    let all = controllers.chain([("this host".into(), status.host_certificate)]);
    let all: Vec<_> = all.filter_map(|(whose, validity)| Some((whose, validity?))).collect();
    let overdue = all.iter().filter(|(_, own)| own.left_s < own.lifetime_s / 2).map(|(whose, own)| match own
        .left_s
    {
        0 => failure(
            format!("The certificate of {whose} has expired."),
            "On a controller's host run `berth cluster renew`; elsewhere join again with a new token.",
        ),
        left_s => warning(
            format!("The certificate of {whose} was not renewed, and expires in {}.", format_elapsed(left_s)),
            "Its daemon's log says why.",
        ),
    });
    let soonest = all.iter().map(|(_, own)| own.left_s).min();
    let well =
        soonest.map(|left_s| format!("Each has {} or more left, and renews itself.", format_elapsed(left_s)));
    (well.unwrap_or_else(|| "None expires.".into()), overdue.collect())
}

fn versions(status: &pb::ClusterStatus) -> Findings {
    let all = status.controllers.iter().filter_map(|own| Some((own.id, status::version(own, own.version)?)));
    let newest = all.clone().map(|(_, version)| version).fold(pb::NEWEST_VERSION, u32::max);
    let behind = |who: String, version| {
        let what = format!("{who} has version {version}, and others have {newest}.");
        (version < newest)
            .then(|| warning(what, "Upgrade it. New features wait until every controller has them."))
    };
    let controllers = all.filter_map(|(id, version)| behind(format!("Controller {id}"), version));
    let faults = controllers.chain(behind("This command".into(), pb::NEWEST_VERSION)).collect();
    (format!("The cluster is at version {}.", status::cluster_version(status).unwrap_or(newest)), faults)
}

/// Host lists of the nodes that meet one of `any`, by their value of `field`, if they have one.
fn nodes_by(
    cluster: &Local,
    field: &str,
    any: &[pb::NodeCondition],
) -> Result<Vec<(String, String)>, berth_client::Error> {
    let wanted =
        (!any.is_empty()).then(|| pb::NodeConditions { any: any.iter().map(|&one| one.into()).collect() });
    let table = pb::NodeGroupsTable { conditions: wanted.into_iter().collect(), ..Default::default() };
    let (columns, mut groups) = (vec!["node_list".into(), field.into()], Vec::new());
    cluster.query(
        pb::QueryRequest { columns, table: Some(Table::NodeGroups(table)), ..Default::default() },
        |rows| {
            let (mut decoder, mut row) = (Decoder::new(&rows), [Value::Absent, Value::Absent]);
            while decoder.next_row(&mut row) == Ok(true) {
                if let [Value::Text(nodes), Value::Text(value)] = &row {
                    groups.push((nodes.to_string(), value.to_string()));
                }
            }
            ControlFlow::Continue(())
        },
    )?;
    Ok(groups)
}

fn nodes(cluster: &Local) -> Result<Findings, berth_client::Error> {
    let out =
        nodes_by(cluster, "state_complete", &[pb::NodeCondition::Down, pb::NodeCondition::NotResponding])?;
    let advice =
        "`sinfo -R` gives the reasons. Check their agents, then `scontrol update NodeName=... State=RESUME`.";
    let faults = out.into_iter().map(|(nodes, state)| warning(format!("{nodes}: {state}."), advice));
    Ok(("None is down or silent.".into(), faults.collect()))
}

fn cgroups(cluster: &Local) -> Result<Findings, berth_client::Error> {
    let advice = "Run their agents as root, in a cgroup that is delegated to them (systemd's Delegate=yes).";
    let lacking = nodes_by(cluster, "cannot_enforce", &[])?.into_iter();
    let faults = lacking.map(|(nodes, what)| warning(format!("Not enforced on {nodes}: {what}."), advice));
    Ok(("No node reports a limit that it cannot enforce.".into(), faults.collect()))
}
