//! `Controllers` and `Local` against scripted servers, for faults that real daemons do not show on demand.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use berth_client::{
    Authority, Controllers, Credentials, Error, Identity, Local, Peer, Role, RowStream, incoming, not_leader,
    stamp_time,
};
use berth_proto as pb;
use berth_proto::cluster_server::{Cluster, ClusterServer};
use futures_util::{StreamExt, stream};
use tokio::net::{TcpListener, UnixListener};
use tonic::transport::Server;
use tonic::{Request, Response, Status};

const USER: Credentials = Credentials { uid: 1000, gid: 100 };
const HOUR_MS: i64 = 3_600_000;

/// Controller 1, which always says that it leads.
#[derive(Default)]
struct Scripted {
    clock_ahead_ms: AtomicI64,
    write_time: Duration,
    /// What the first write fails with. Later ones are then refused as by a follower.
    first_write: Option<Status>,
    /// How many messages each query in turn gets before it breaks. Later ones get three, and end well.
    breaks_after: Vec<usize>,
    calls: AtomicU32,
    roll: Option<pb::Roll>,
}

fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

impl Scripted {
    fn time_ms(&self) -> i64 {
        now_ms() + self.clock_ahead_ms.load(SeqCst)
    }

    fn respond<T>(&self, message: T) -> Result<Response<T>, Status> {
        let mut response = Response::new(message);
        stamp_time(response.metadata_mut(), self.time_ms());
        Ok(response)
    }
}

#[tonic::async_trait]
impl Cluster for Scripted {
    type QueryStream = RowStream;

    async fn write(&self, request: Request<pb::WriteRequest>) -> Result<Response<pb::Reply>, Status> {
        let call = self.calls.fetch_add(1, SeqCst);
        if let Some(failure) = &self.first_write {
            return Err(if call == 0 { failure.clone() } else { not_leader(None) });
        }
        tokio::time::sleep(self.write_time).await;
        if request.get_ref().id.unwrap().issued_ms.abs_diff(self.time_ms()) > 600_000 {
            return self.respond(pb::Refusal::new(pb::Cause::OutcomeUnknown, "too old").into());
        }
        self.respond(pb::Reply { job: 7, ..Default::default() })
    }

    async fn query(&self, _: Request<pb::QueryRequest>) -> Result<Response<RowStream>, Status> {
        let breaks = self.breaks_after.get(self.calls.fetch_add(1, SeqCst) as usize).copied();
        let rows = stream::repeat(Ok(pb::Rows::default())).take(breaks.unwrap_or(3));
        let end = stream::iter(breaks).then(|_| async {
            // Lets the rows leave first.
            tokio::time::sleep(Duration::from_millis(10)).await;
            Err(Status::unavailable("broken"))
        });
        self.respond(rows.chain(end).boxed())
    }

    async fn wait(&self, _: Request<pb::WaitRequest>) -> Result<Response<pb::WaitReply>, Status> {
        Err(Status::not_found("no such job"))
    }

    async fn status(&self, _: Request<pb::StatusRequest>) -> Result<Response<pb::ClusterStatus>, Status> {
        let own = pb::ControllerStatus { id: 1, role: pb::Role::Leader.into(), ..Default::default() };
        self.respond(pb::ClusterStatus {
            leader: Some(1),
            controllers: vec![own],
            roll: self.roll.clone(),
            ..Default::default()
        })
    }
}

/// Serves `script` with a certificate for `role`.
async fn behind_tls(script: &Arc<Scripted>, role: Role) -> Controllers {
    let authority = Authority::create().unwrap();
    let issue = |role| -> Identity { authority.issue(&Peer { role, host: pb::controller_name(1) }).unwrap() };
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let members = BTreeMap::from([(1, listener.local_addr().unwrap().to_string())]);
    let server = berth_client::server().add_service(ClusterServer::from_arc(script.clone()));
    tokio::spawn(server.serve_with_incoming(issue(role).secure(incoming(listener)).unwrap()));
    Controllers::new(issue(Role::Login), members).unwrap()
}

/// Serves `script` as the agent of `command`.
async fn as_agent<T: Send + 'static>(script: Scripted, patience_s: u64, command: fn(Local) -> T) -> T {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("agent.sock");
    let connections = stream::unfold(UnixListener::bind(&socket).unwrap(), async |listener| {
        Some((listener.accept().await.map(|(connection, _)| connection), listener))
    });
    tokio::spawn(Server::builder().serve_with_incoming(ClusterServer::new(script), connections));
    let run = move || command(Local::at(socket, Duration::from_secs(patience_s)));
    tokio::task::spawn_blocking(run).await.unwrap()
}

fn write() -> pb::WriteRequest {
    pb::WriteRequest {
        id: Some(pb::RequestId { high: 1, low: 2, issued_ms: now_ms(), key: None }),
        ..Default::default()
    }
}

#[tokio::test]
async fn a_slow_write_is_not_taken_for_silence() {
    let script = Arc::new(Scripted { write_time: Duration::from_millis(2500), ..Default::default() });
    let controllers = behind_tls(&script, Role::Controller).await;
    controllers.leader().await;
    assert_eq!(controllers.write(USER, write()).await.unwrap().job, 7);
    assert_eq!(script.calls.load(SeqCst), 1);
}

#[tokio::test]
async fn writes_follow_the_clusters_clock_when_it_jumps() {
    let script = Arc::new(Scripted::default());
    let controllers = behind_tls(&script, Role::Controller).await;
    controllers.leader().await;
    for hours in [5, -3, 0] {
        script.clock_ahead_ms.store(hours * HOUR_MS, SeqCst);
        assert_eq!(controllers.write(USER, write()).await.unwrap().job, 7);
    }
    let mut old = write();
    old.id.as_mut().unwrap().issued_ms -= HOUR_MS;
    assert_eq!(controllers.write(USER, old).await.unwrap().refusals[0].cause(), pb::Cause::OutcomeUnknown);
}

#[tokio::test]
async fn a_node_cannot_pose_as_a_controller() {
    let script = Arc::new(Scripted::default());
    let failure = behind_tls(&script, Role::Compute).await.write(USER, write()).await.unwrap_err();
    assert!(failure.message().contains("no quorum"), "{failure}");
    assert_eq!(script.calls.load(SeqCst), 0);
}

#[tokio::test]
async fn a_read_replica_is_not_believed_about_who_leads_who_belongs_or_the_time() {
    for (role, is_believed) in [(Role::Controller, true), (Role::Replica, false)] {
        let seats = vec![pb::Seat { id: 7, address: "127.0.0.1:0".into(), votes: true }];
        let roll = Some(pb::Roll { term: 9, index: 9, seats });
        let script = Arc::new(Scripted { roll, clock_ahead_ms: HOUR_MS.into(), ..Default::default() });
        let controllers = behind_tls(&script, role).await;
        let status = loop {
            let status = controllers.status().await;
            if status.controllers[0].id == 7 || status.controllers[0].role() != pb::Role::Unreachable {
                break status;
            }
        };
        assert_eq!(controllers.addresses().contains_key(&7), is_believed);
        assert_eq!(status.host_skew_ms != 0, is_believed);
        if !is_believed {
            assert_eq!((status.leader, status.controllers[0].role()), (None, pb::Role::Learner));
            controllers.write(USER, write()).await.unwrap_err();
            assert_eq!(script.calls.load(SeqCst), 0);
        }
    }
}

#[tokio::test]
async fn one_try_in_doubt_makes_the_outcome_unknown() {
    let failing = |failure| Scripted { first_write: Some(failure), ..Default::default() };
    let submit = |local: Local| local.write(pb::write_request::Kind::Submit(Default::default())).unwrap_err();
    assert!(matches!(as_agent(failing(not_leader(None)), 1, submit).await, Error::Unreachable(_)));
    assert!(matches!(
        as_agent(failing(Status::unavailable("lost")), 1, submit).await,
        Error::OutcomeUnknown(_)
    ));
    assert!(matches!(
        as_agent(failing(Status::permission_denied("no")), 60, submit).await,
        Error::Refused(_)
    ));
}

#[tokio::test]
async fn a_listing_is_retried_only_until_its_first_rows() {
    let breaking =
        |breaks_after: &[usize]| Scripted { breaks_after: breaks_after.into(), ..Default::default() };
    let list = |local: Local| {
        let mut messages = 0;
        let result = local.query(Default::default(), |_| {
            messages += 1;
            ControlFlow::Continue(())
        });
        (messages, result.map_err(|error| error.to_string()))
    };
    assert_eq!(as_agent(breaking(&[0, 0]), 60, list).await, (3, Ok(())));
    assert_eq!(
        as_agent(breaking(&[0, 2]), 60, list).await,
        (2, Err("the listing is cut short: broken".into()))
    );

    let controllers = behind_tls(&Arc::new(breaking(&[0, 2])), Role::Controller).await;
    controllers.leader().await;
    let relayed = controllers.query(USER, Default::default()).await.unwrap();
    assert_eq!(relayed.map(|rows| rows.is_ok()).collect::<Vec<_>>().await, [true, true, false]);
}
