//! An administrator who replaces one controller by a spare host, whatever else is going on.

use std::time::Duration;

use berth_client::{Controllers, Credentials, new_write, token_digest};
use berth_proto::hosts_client::HostsClient;
use berth_proto::{self as pb, HostRole, change, roster_change::Kind, write_request};
use berth_state::Roster;
use berth_storage::lock;
use tokio::time::{sleep, timeout};

use crate::network::{Place, address};
use crate::trace::note;
use crate::world::World;

const ROOT: Credentials = Credentials { uid: 0, gid: 0 };
const SECRET: &[u8] = b"secret";
const RETRY: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(3);

pub async fn replace(world: &'static World, controllers: &Controllers, spare: Place) {
    sleep(Duration::from_millis(fastrand::u64(..1000))).await;
    let old = world.leader().filter(|_| fastrand::bool()).unwrap_or_else(|| fastrand::usize(..spare));
    let id = old as u64 + 1;
    let dismiss = Kind::Dismiss(pb::Dismiss { names: vec![id.to_string()] });
    let remove = insist(world, controllers, dismiss, |roster| roster.has_dismissed(id));
    if fastrand::bool() {
        add(world, controllers, spare).await;
        remove.await;
    } else {
        remove.await;
        add(world, controllers, spare).await;
    }
    while !lock(&world.oracle).voters.iter().copied().eq((0..=spare).filter(|&place| place != old)) {
        sleep(RETRY).await;
    }
    note("a controller is replaced", &world.hosts[old].name);
}

/// A change may rightly be refused while controllers do not answer.
async fn insist(world: &World, controllers: &Controllers, kind: Kind, is_done: impl Fn(&Roster) -> bool) {
    let change = pb::RosterChange { kind: Some(kind), ..Default::default() };
    let change = pb::Change { kind: Some(change::Kind::Roster(change)) };
    while !is_done(lock(&world.oracle).state().roster()) {
        let write = new_write(write_request::Kind::Change(change.clone())).unwrap();
        let outcome = controllers.write(ROOT, write).await.map(|reply| reply.refusals);
        note("a change of members is tried", format_args!("{outcome:?}"));
        sleep(RETRY).await;
    }
}

async fn add(world: &'static World, controllers: &Controllers, spare: Place) {
    let (digest, role, address) = (token_digest(SECRET), HostRole::Controller.into(), address(spare));
    let host = pb::host_of(&address).to_owned();
    let hosts = vec![host.clone()];
    let invitation = pb::Invitation { digest: digest.clone(), role, hosts, address, ..Default::default() };
    let invite = Kind::Invite(pb::Invite { invitations: vec![invitation] });
    insist(world, controllers, invite, |roster| roster.invitation(&digest).is_ok()).await;
    let key = world.identity.request().unwrap();
    let join =
        pb::JoinRequest { secret: SECRET.into(), role, host, request: key.clone(), agent_request: key };
    loop {
        let (leader, channel) = controllers.leader().await;
        match timeout(PATIENCE, HostsClient::new(channel).join(join.clone())).await {
            Ok(Ok(reply)) if !reply.get_ref().certificate.is_empty() => {
                assert_eq!(reply.get_ref().controller, spare as u64 + 1, "one join has taken two seats");
                return world.install(spare, &reply.into_inner().roll.unwrap());
            }
            _ => controllers.suspect(leader),
        }
        sleep(RETRY).await;
    }
}
