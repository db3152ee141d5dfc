//! The calls that users' commands make.

use std::sync::Arc;

use berth_client::{not_leader, stamp_time, unsent};
use berth_proto::answer::Figures;
use berth_proto::cluster_server::Cluster;
use berth_proto::{self as pb, Cause, Refusal, query_request::Table, question, write_request};
use berth_raft::Unavailable;
use berth_state::{JobId, MAX_CONTENT_BYTES};
use berth_storage::Published;
use prost::Message;
use tokio::sync::oneshot;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::access::Speaker;
use super::spelling::Names;
use super::{Services, blocking};
use crate::leader::{Input, Submission, Write};
use crate::meter::{kind_of_query, kind_of_write};
use crate::past;

/// After this long with no change, a wait makes sure that its replica is still in touch.
const QUIET: std::time::Duration = std::time::Duration::from_secs(5);
/// Keeps what would be refused anyway out of the log.
const MAX_WRITE_BYTES: usize = 2 * MAX_CONTENT_BYTES + (2 << 20);

#[tonic::async_trait]
impl Cluster for Services {
    async fn write(&self, mut request: Request<pb::WriteRequest>) -> Result<Response<pb::Reply>, Status> {
        let speaker = self.speaker(&request)?;
        request.get_mut().unseal()?;
        if self.replica.disk_was_full() {
            return Err(unsent(Unavailable::DiskFull.to_string()));
        }
        // A write that is sent on to the leader counts only there.
        self.tenure()?;
        let _call = self.admit(kind_of_write(request.get_ref()), speaker.user.uid).await;
        let names = Names::of(request.get_ref());
        let mut reply = self.commit_any(speaker.clone(), request.into_inner()).await?;
        for refusal in &mut reply.refusals {
            self.add_suggestion(refusal, &names, &speaker).await;
        }
        Ok(self.with_time(reply))
    }

    type QueryStream = ReceiverStream<Result<pb::Rows, Status>>;

    async fn query(&self, request: Request<pb::QueryRequest>) -> Result<Response<Self::QueryStream>, Status> {
        let (speaker, mut query) = (self.speaker(&request)?, request.into_inner());
        query.unseal()?;
        let call = self.admit(kind_of_query(&query), speaker.user.uid).await;
        let stale_ms =
            query.stale.then(|| u64::try_from(self.replica.staleness().as_millis()).unwrap_or(u64::MAX));
        let at = if query.stale { self.replica.published() } else { self.barrier().await? };
        speaker.check_may_read(&at.state)?;
        if let Some(Table::Configuration(_) | Table::Backup(_)) = &query.table {
            self.require_administrator(&speaker, &at.state, "read the configuration or take a backup")
                .await?;
        }
        if let Some(Table::Tokens(table)) = &query.table {
            return Ok(only(Figures::Tokens(self.list_tokens(&speaker, table.all, &at.state).await?)));
        }
        if let Some(Table::Changes(table)) = &query.table {
            // The wait for news is no part of what the call costs.
            drop(call);
            return Ok(only(Figures::Changes(self.changes(&speaker, &query, &table.after, at).await?)));
        }
        if let Some(Table::Digest(table)) = &query.table {
            self.require_administrator(&speaker, &at.state, "verify the controllers").await?;
            let rows = super::digest::answer(self.replica.clone(), table.index);
            return Ok(Response::new(ReceiverStream::new(rows)));
        }
        if let Some(table @ (Table::Statistics(_) | Table::Script(_))) = &query.table {
            crate::query::check(&query, &at.state)?;
            let answer = match table {
                Table::Script(named) => self.script(&speaker, &at.state, named).await,
                _ => self.statistics(&speaker, matches!(table, Table::Statistics(own) if own.reset)).await,
            };
            let (sender, rows) = tokio::sync::mpsc::channel(1);
            sender.send(answer).await.ok();
            return Ok(Response::new(ReceiverStream::new(rows)));
        }
        if let Some(Table::Roster(_)) = &query.table {
            let (sender, rows) = tokio::sync::mpsc::channel(1);
            sender.send(self.roster_view(&speaker, &at.state).await).await.ok();
            return Ok(Response::new(ReceiverStream::new(rows)));
        }
        if let Some(Table::Audit(_)) = &query.table {
            let allowed =
                at.state.check_operator(&self.caller(&speaker, &at.state).await?, "read the audit trail");
            allowed.map_err(|refusal| Status::permission_denied(refusal.detail))?;
        }
        if let Some(Table::Question(question)) = &mut query.table
            && let Some(question::Kind::Trial(trial)) = &mut question.kind
        {
            self.complete(trial, &speaker, &at).await?;
        }
        let reader = (speaker.user.uid, self.sight(&speaker, &at.state).await?);
        let rows = self.reads.stream(&self.replica, reader, query, at, stale_ms, call).await?;
        Ok(Response::new(ReceiverStream::new(rows)))
    }

    async fn wait(&self, request: Request<pb::WaitRequest>) -> Result<Response<pb::WaitReply>, Status> {
        let (speaker, id) = (self.speaker(&request)?, JobId(request.get_ref().job));
        self.wait_turn(speaker.user.uid).await;
        let mut changes = self.replica.changes();
        let mut at = self.barrier().await?;
        speaker.check_may_read(&at.state)?;
        let sight = self.sight(&speaker, &at.state).await?;
        if sight.hides(pb::Private::Jobs) {
            let (history, at) = (self.replica.history().clone(), at.clone());
            blocking(move || crate::query::check_visible(id, &at, &history, &sight)).await?;
        }
        let step = request.get_ref().step;
        while at.state.knows(id) || step.is_some() {
            let status = step.map_or_else(|| at.state.wait_status(id), |step| at.state.step_status(id, step));
            if let Some(status) = status {
                let failure = at.state.job(id).and_then(|job| job.failure(step)).unwrap_or_default().into();
                return Ok(Response::new(pb::WaitReply { status, failure }));
            }
            // A wait can last for days, and must not keep an old state alive.
            drop(at);
            at = match tokio::time::timeout(QUIET, changes.changed()).await {
                Ok(Ok(())) => self.replica.published(),
                // A replica that has been cut off would otherwise wait for ever.
                _ => self.barrier().await?,
            };
        }
        let history = self.replica.history().clone();
        let outcome = blocking(move || past::outcomes(&history, &at, vec![id.0])).await?.remove(&id.0);
        let outcome = outcome.ok_or_else(|| Status::not_found(format!("there is no job {id}")))?;
        Ok(Response::new(pb::WaitReply { status: outcome.wait_status, ..Default::default() }))
    }

    async fn status(
        &self,
        request: Request<pb::StatusRequest>,
    ) -> Result<Response<pb::ClusterStatus>, Status> {
        self.identity.peer_of(&request)?;
        let mut own = pb::ControllerStatus { reads_served: self.reads.served(), ..self.replica.status() };
        (own.http, own.certificate) = (self.http.to_string(), self.identity.validity());
        self.skews.report(&self.replica.published().state.site().rules, &mut own);
        Ok(self.with_time(pb::ClusterStatus {
            leader: self.replica.leader(),
            controllers: vec![own],
            roll: Some(self.replica.roll()),
            ..Default::default()
        }))
    }
}

/// An answer that has no rows.
fn only(figures: Figures) -> Response<ReceiverStream<Result<pb::Rows, Status>>> {
    let (sender, rows) = tokio::sync::mpsc::channel(1);
    let answer = pb::Answer { lines: Vec::new(), figures: Some(figures) };
    sender.try_send(Ok(pb::Rows { answer: Some(answer.into()), ..Default::default() })).ok();
    Response::new(ReceiverStream::new(rows))
}

impl Services {
    fn with_time<T>(&self, message: T) -> Response<T> {
        let mut response = Response::new(message);
        stamp_time(response.metadata_mut(), self.replica.now().max(self.replica.published().state.time()).0);
        response
    }

    pub(super) async fn barrier(&self) -> Result<Arc<Published>, Status> {
        self.replica.barrier().await.map_err(|cause| Status::unavailable(cause.to_string()))
    }

    /// Gives a trial what the leader would add to a real submission.
    async fn complete(
        &self,
        trial: &mut pb::Trial,
        speaker: &Speaker,
        at: &Arc<Published>,
    ) -> Result<(), Status> {
        let user = self.directory.user(speaker.user).await?;
        let via_node = speaker.node(&at.state)?.map(|node| node.0);
        trial.caller = Some(pb::Caller { user: Some(pb::User::clone(&user)), via_node });
        let enqueue = trial.enqueue.get_or_insert_default();
        self.filter_trial(enqueue, user, at).await?;
        let dependencies = enqueue.request.as_ref().and_then(|request| request.dependencies.clone());
        enqueue.past_jobs =
            past::for_dependencies(self.replica.history(), at.clone(), &dependencies.unwrap_or_default())
                .await?;
        Ok(())
    }

    pub(super) async fn commit(
        &self,
        speaker: Speaker,
        request: pb::WriteRequest,
    ) -> Result<pb::Reply, Status> {
        let tenure = self.tenure()?;
        if request.encoded_len() > MAX_WRITE_BYTES {
            let detail = format!("a request may take {MAX_WRITE_BYTES} bytes at most");
            return Ok(Refusal::new(Cause::InvalidRequest, detail).into());
        }
        let (Some(id), Some(kind)) = (request.id, request.kind) else {
            return Err(Status::invalid_argument("the request lacks an id, or is of an unknown kind"));
        };
        let user = self.directory.user(speaker.user).await?;
        let at = self.replica.published();
        // A state from before the site was given would show no filter.
        if !at.state.is_configured() {
            return Err(Status::unavailable("the cluster is still being set up"));
        }
        let via_node = speaker.node(&at.state)?.map(|node| node.0);
        speaker.token.as_ref().map(|token| token.check_write(&at.state, &user, &kind)).transpose()?;
        let (kind, notes) = self.filtered(kind, &user, via_node, &at).await?;
        let write = match kind {
            write_request::Kind::Change(mut change) => {
                if let Some(pb::change::Kind::UpdateJobs(update)) = &mut change.kind {
                    let dependencies = update.dependencies.clone().unwrap_or_default();
                    update.past_jobs =
                        past::for_dependencies(self.replica.history(), at, &dependencies).await?;
                }
                Write::Change(Box::new(change))
            }
            write_request::Kind::StartStep(start) => Write::StartStep(Box::new(start)),
            write_request::Kind::Submit(submit) => {
                let past_jobs =
                    match submit.request.as_ref().and_then(|request| request.dependencies.as_ref()) {
                        Some(dependencies) => {
                            past::for_dependencies(self.replica.history(), at, dependencies).await?
                        }
                        None => Vec::new(),
                    };
                Write::Submit(Box::new(Submission::new(submit, past_jobs)))
            }
        };
        let (reply_to, reply) = oneshot::channel();
        let caller = pb::Caller { user: Some(pb::User::clone(&user)), via_node };
        if !tenure.send(Input::Write { caller, id, write: Box::new(write), reply_to }) {
            return Err(not_leader(self.replica.leader()));
        }
        reply
            .await
            .map(|reply| pb::Reply { notes, ..reply })
            .map_err(|_| Status::unavailable("the leader was deposed before the request was committed"))
    }
}
