//! An agent's access to the cluster: writes go to the leader, reads to followers, and a call that meets
//! a dead, deposed or silent controller moves on to another.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use berth_proto as pb;
use berth_proto::cluster_client::ClusterClient;
use berth_proto::query_request::Table;
use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Request, Status};

use crate::failure::{describe, is_transient, may_have_applied, pause, unsent};
use crate::identity::{Identity, IdentityError};
use crate::members::{Member, Members, SILENCE};
use crate::metadata::Credentials;
use crate::transport::Channel;
use crate::view::{Route, Seen, View};

/// How long a call looks for a controller before it hands the cause to the command, which asks again.
const SEARCH: Duration = Duration::from_secs(2);
/// How long a call stays with a silent controller when there is no other.
pub(crate) const LAST_RESORT: Duration = Duration::from_secs(5);
/// A call that has taken this long has its controller probed.
const SLOW: Duration = Duration::from_millis(100);
/// While calls succeed, the view is renewed this often.
const FRESH: Duration = Duration::from_secs(1);
/// The shortest pause between probes while a command waits.
const COMMAND_PAUSE: Duration = Duration::from_millis(10);
/// The pause between a node's probes grows from the one to the other.
const NODE_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_NODE_PAUSE: Duration = Duration::from_secs(1);
/// A change in the clock offset that delays in the network do not explain.
const CLOCK_JUMP_MS: u64 = 1000;

pub type RowStream = BoxStream<'static, Result<pb::Rows, Status>>;

#[derive(Clone)]
pub struct Controllers {
    pub(crate) members: Arc<Members>,
    turn: Arc<AtomicUsize>,
}

impl Controllers {
    /// `members` has the id and `HOST:PORT` of some controllers, which name the others. Must be called
    /// within a runtime.
    pub fn new(identity: Identity, members: BTreeMap<u64, String>) -> Result<Self, IdentityError> {
        let turn = Arc::new(AtomicUsize::new(fastrand::usize(..)));
        Ok(Self { members: Arc::new(Members::new(identity, members)?), turn })
    }

    /// Each controller's id and `HOST:PORT`, as far as this host has learnt them.
    pub fn addresses(&self) -> BTreeMap<u64, String> {
        self.members.all().values().map(|member| (member.id, member.address.clone())).collect()
    }

    /// Pass a failure on to the command as it is: it tells whether the write may have been applied.
    pub async fn write(&self, user: Credentials, write: pb::WriteRequest) -> Result<pb::Reply, Status> {
        let send = |mut client: ClusterClient<Channel>| {
            let (mut write, offset) = (write.clone(), self.members.clock_offset_ms());
            if let Some(id) = &mut write.id {
                id.issued_ms = id.issued_ms.saturating_add(offset);
            }
            async move {
                let response = client.write(request(user, write)).await?;
                self.members.note_time(response.metadata());
                Ok((response.into_inner(), offset))
            }
        };
        let (reply, offset) = self.call(Route::Leader, &send).await?;
        let too_old = reply.refusals.iter().any(|refusal| refusal.cause() == pb::Cause::OutcomeUnknown);
        if too_old && offset.abs_diff(self.members.clock_offset_ms()) > CLOCK_JUMP_MS {
            return Ok(self.call(Route::Leader, &send).await?.0);
        }
        Ok(reply)
    }

    /// Returns once the first rows are in. A failure after that ends the stream with an error.
    pub async fn query(&self, user: Credentials, query: pb::QueryRequest) -> Result<RowStream, Status> {
        let open = |mut client: ClusterClient<Channel>| {
            let query = request(user, query.clone());
            async move {
                let mut rest = client.query(query).await?.into_inner();
                Ok((rest.message().await?, rest))
            }
        };
        // One that is too new for this agent is passed on as it is.
        let mut plain = query.sealed.as_ref().map(|_| query.clone());
        plain.iter_mut().for_each(|plain| drop(plain.unseal()));
        if matches!(plain.as_ref().unwrap_or(&query).table, Some(Table::Statistics(_) | Table::Digest(_))) {
            return self.query_each(open).await;
        }
        let (first, rest) = self.call(Route::Reader, open).await?;
        let rest = rest.map_err(|status| Status::unavailable(describe(&status)));
        Ok(stream::iter(first.map(Ok)).chain(rest).boxed())
    }

    /// The messages of each controller that answers. A refusal by any is the answer of all.
    async fn query_each<F>(&self, open: impl Fn(ClusterClient<Channel>) -> F) -> Result<RowStream, Status>
    where
        F: Future<Output = Result<(Option<pb::Rows>, tonic::Streaming<pb::Rows>), Status>>,
    {
        let all = self.members.all();
        let asked = all.values().map(|member| timeout(SEARCH, open(member.client())));
        let mut found = Vec::new();
        for answer in join_all(asked).await.into_iter().flatten() {
            match answer {
                Ok((first, rest)) => found.push(stream::iter(first.map(Ok)).chain(rest)),
                Err(status) if is_transient(&status) => {}
                Err(status) => return Err(Status::new(status.code(), status.message())),
            }
        }
        if found.is_empty() {
            return Err(Status::unavailable("no controller answers"));
        }
        Ok(stream::iter(found).flatten().filter(|rows| std::future::ready(rows.is_ok())).boxed())
    }

    pub async fn wait(&self, user: Credentials, wait: pb::WaitRequest) -> Result<pb::WaitReply, Status> {
        let send = |mut client: ClusterClient<Channel>| async move {
            Ok(client.wait(request(user, wait)).await?.into_inner())
        };
        self.call(Route::Reader, send).await
    }

    /// Asks every controller. Names no leader unless a majority answers.
    pub async fn status(&self) -> pb::ClusterStatus {
        let controllers = loop {
            let all = self.members.all();
            let answers = join_all(all.values().map(|member| self.status_of(member))).await;
            // An answer may have told of a change.
            if all.keys().eq(self.members.all().keys()) {
                break answers;
            }
        };
        let view = self.members.view.borrow();
        pb::ClusterStatus {
            leader: view.leader().filter(|_| view.lost_quorum().is_none()),
            controllers,
            host_skew_ms: self.members.clock_offset_ms().saturating_neg(),
            roll: None,
            host_certificate: self.members.identity.validity(),
        }
    }

    async fn status_of(&self, member: &Arc<Member>) -> pb::ControllerStatus {
        let answer = timeout(SILENCE, self.members.ask(member)).await.unwrap_or_else(|_| {
            self.members.record(member.id, Seen::Silent);
            None
        });
        let own = answer.map(|answer| answer.own).unwrap_or_default();
        pb::ControllerStatus { id: member.id, address: member.address.clone(), ..own }
    }

    /// Waits, for as long as it takes, for a controller that says it leads. Every node loses the leader at
    /// once, so each asks one controller at a time, ever less often, lest they drown the election.
    pub async fn leader(&self) -> (u64, Channel) {
        let began = Instant::now();
        let mut view = self.members.view.subscribe();
        let mut turn = fastrand::usize(..1 << 16);
        loop {
            if let Some(leader) = self.pick(Route::Leader, &mut view) {
                return (leader.id, leader.channel.clone());
            }
            let wait = (began.elapsed() / 4).clamp(NODE_PAUSE, LONGEST_NODE_PAUSE);
            let all = self.members.all();
            turn += 1;
            if let Some(&id) = all.keys().nth(turn % all.len().max(1)) {
                self.members.probe(id, wait / 2);
            }
            let wait = wait.mul_f64(0.75 + fastrand::f64() / 2.0);
            timeout(wait, view.wait_for(|view| view.leader().is_some())).await.ok();
        }
    }

    /// Takes a controller that has failed or gone quiet out of use, until it answers a probe.
    pub fn suspect(&self, id: u64) {
        self.members.record(id, Seen::Failed("no answer".into()));
    }

    async fn call<T, F>(&self, route: Route, send: impl Fn(ClusterClient<Channel>) -> F) -> Result<T, Status>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let began = Instant::now();
        let mut view = self.members.view.subscribe();
        let mut cause = None;
        let mut in_doubt = false;
        self.members.refresh(FRESH);
        while began.elapsed() < SEARCH {
            if let Some(removal) = self.members.removal.get().filter(|_| !in_doubt) {
                return Err(Status::permission_denied(removal));
            }
            let Some(member) = self.pick(route, &mut view).filter(|_| !self.lacks_space(route)) else {
                self.look_again(&mut view, pause(began.elapsed(), COMMAND_PAUSE)).await;
                continue;
            };
            let result = tokio::select! {
                biased;
                result = send(member.client()) => result.inspect_err(|status| self.blame(member.id, status)),
                () = self.hopeless(route, member.id) => Err(Status::unavailable("no answer")),
            };
            match result {
                Ok(answer) => return Ok(answer),
                Err(status) if is_transient(&status) => {
                    in_doubt |= route == Route::Leader && may_have_applied(&status);
                    cause = Some(format!("controller {}: {}", member.id, describe(&status)));
                }
                // This refusal says nothing of the earlier try.
                Err(status) if in_doubt => return Err(Status::unavailable(status.message())),
                Err(status) => return Err(Status::new(status.code(), status.message())),
            }
        }
        let cause = view.borrow().lost_quorum().or_else(|| self.members.full_disks()).or(cause);
        let cause = cause.unwrap_or_else(|| "the controllers have no leader".into());
        Err(if in_doubt { Status::unavailable(cause) } else { unsent(cause) })
    }

    fn lacks_space(&self, route: Route) -> bool {
        route == Route::Leader && self.members.full_disks().is_some()
    }

    fn blame(&self, id: u64, status: &Status) {
        if is_transient(status) {
            self.members.record(id, Seen::Failed(describe(status)));
        }
    }

    fn pick(&self, route: Route, view: &mut watch::Receiver<View>) -> Option<Arc<Member>> {
        let turn = if route == Route::Reader { self.turn.fetch_add(1, Ordering::Relaxed) } else { 0 };
        self.members.get(view.borrow_and_update().pick(route, turn)?)
    }

    /// Probes, and waits for news or for `pause`.
    async fn look_again(&self, view: &mut watch::Receiver<View>, pause: Duration) {
        // Half, since the probes that the last round sent ended a little after it began.
        self.members.refresh(pause / 2);
        timeout(pause, view.changed()).await.ok();
    }

    /// Returns when a call to `id` is no longer worth waiting for.
    async fn hopeless(&self, route: Route, id: u64) {
        let began = Instant::now();
        sleep(SLOW).await;
        let mut view = self.members.view.subscribe();
        loop {
            let give_up = {
                let view = view.borrow_and_update();
                view.has_better(route, id) || view.is_silent(id) && began.elapsed() > LAST_RESORT
            };
            if give_up || self.lacks_space(route) {
                return;
            }
            self.look_again(&mut view, pause(began.elapsed(), SLOW / 2)).await;
        }
    }
}

fn request<T>(user: Credentials, message: T) -> Request<T> {
    let mut request = Request::new(message);
    user.stamp(&mut request);
    request
}
