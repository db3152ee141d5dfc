//! A command's access to the cluster, through the agent on its host.
//!
//! Every command pays for this at start-up, so it starts no thread and reads no file.

use std::cell::{Cell, OnceCell};
use std::io::{self, ErrorKind, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{env, error};

use berth_proto as pb;
use berth_proto::cluster_client::ClusterClient;
use futures_util::TryFutureExt;
use hyper_util::rt::TokioIo;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{sleep, timeout};
use tonic::Status;
use tonic::transport::{Channel, Endpoint};

use crate::controllers::LAST_RESORT;
use crate::express;
use crate::failure::{causes, describe, is_transient, late, may_have_applied, pause};
use crate::metadata::host_time_ms;
use crate::socket::{AgentStream, agent_socket};
use crate::transport::with_large_windows;

const DEFAULT_PATIENCE: Duration = Duration::from_secs(60);
/// A starting agent replaces its socket, so for an instant there is none.
const MISSING_SOCKET_PATIENCE: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The cluster gave no answer, or only part of one. A write that fails so was not applied.
    #[error("{0}")]
    Unreachable(String),
    /// The write may or may not have been applied.
    #[error("{0}")]
    OutcomeUnknown(String),
    #[error("{}", .0.message())]
    Refused(Status),
}

struct Grpc {
    client: ClusterClient<Channel>,
    runtime: Runtime,
}

pub struct Local {
    /// Made when it is first needed, which for most writes is never.
    grpc: OnceCell<Grpc>,
    socket: PathBuf,
    patience: Duration,
    /// An agent has been at the socket, so one that is missing now is restarting.
    seen_agent: Cell<bool>,
}

impl Local {
    /// Uses the agent at `BERTH_SOCKET`, and keeps trying each call for `BERTH_TIMEOUT` seconds.
    pub fn connect() -> Result<Self, Error> {
        Ok(Self::at(agent_socket(), patience()?))
    }

    /// Uses the agent at `socket`, and keeps trying each call for `patience`.
    pub fn at(socket: PathBuf, patience: Duration) -> Self {
        Self { grpc: OnceCell::new(), socket, patience, seen_agent: Cell::new(false) }
    }

    fn grpc(&self) -> Result<&Grpc, Error> {
        if let Some(grpc) = self.grpc.get() {
            return Ok(grpc);
        }
        let runtime = Builder::new_current_thread().enable_all().build().map_err(unreachable)?;
        let path = self.socket.clone();
        let connector = tower::service_fn(move |_| AgentStream::connect(path.clone()).map_ok(TokioIo::new));
        let channel = {
            let _context = runtime.enter();
            with_large_windows(Endpoint::from_static("http://agent")).connect_with_connector_lazy(connector)
        };
        let client = ClusterClient::new(channel).max_decoding_message_size(pb::MAX_MESSAGE_BYTES);
        Ok(self.grpc.get_or_init(|| Grpc { client, runtime }))
    }

    /// Applies a write at most once, however often it has to be sent. What the site's submit filter
    /// has to say goes to stderr, as in Slurm.
    pub fn write(&self, kind: pb::write_request::Kind) -> Result<pb::Reply, Error> {
        let write = new_write(kind)?;
        let mut tries = Tries::new(Effect::Writes);
        let first = express::send(&self.socket, &write, limit(self.patience));
        let reply = first.and_then(|result| self.judge(&mut tries, result)).unwrap_or_else(|| {
            self.go_on(tries, async |mut client| Ok(client.write(write.clone()).await?.into_inner()))
        });
        let reply = reply.map_err(|error| name_old_daemon(error, &write.sealed))?;
        for note in &reply.notes {
            let program = env::args_os().next().map(PathBuf::from).unwrap_or_default();
            let level = if reply.refusals.is_empty() { "" } else { "error: " };
            writeln!(io::stderr(), "{}: {level}{note}", program.file_name().unwrap_or_default().display())
                .ok();
        }
        match reply.refusals.iter().find(|refusal| refusal.cause() == pb::Cause::OutcomeUnknown) {
            Some(refusal) => Err(Error::OutcomeUnknown(refusal.detail.clone())),
            None => Ok(reply),
        }
    }

    /// Hands over the answer as it arrives. `Ok` means that it was whole, or that `on_rows` broke off.
    /// With `BERTH_STALE=1` it skips the read barrier, and says on stderr how old the answer may be.
    pub fn query(
        &self,
        mut query: pb::QueryRequest,
        mut on_rows: impl FnMut(pb::Rows) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        query.stale |= env::var_os("BERTH_STALE").is_some_and(|value| value == "1");
        let query = query.seal();
        let opened = self.retry(async |mut client| {
            let mut rest = client.query(query.clone()).await?.into_inner();
            Ok((rest.message().await?, rest))
        });
        let (mut next, mut rest) = opened.map_err(|error| name_old_daemon(error, &query.sealed))?;
        if let Some(ms) = next.as_ref().and_then(|rows| rows.stale_ms) {
            let age = Duration::from_millis(ms).as_secs_f64();
            writeln!(io::stderr(), "berth: BERTH_STALE is set, so this may be {age:.1} s out of date").ok();
        }
        while let Some(rows) = next {
            if on_rows(rows).is_break() {
                break;
            }
            let more = self.grpc()?.runtime.block_on(within(self.patience, rest.message()));
            next = more
                .map_err(|status| unreachable(format!("the listing is cut short: {}", describe(&status))))?;
        }
        Ok(())
    }

    /// Waits for a job or an array to end, through any outage shorter than the patience.
    pub fn wait(&self, job: u64) -> Result<u32, Error> {
        self.wait_for(pb::WaitRequest { job, step: None }).map(|reply| reply.status)
    }

    /// The same, for a job or for one of its steps.
    pub fn wait_for(&self, request: pb::WaitRequest) -> Result<pb::WaitReply, Error> {
        let Grpc { client, runtime } = self.grpc()?;
        loop {
            let failure = match runtime.block_on(client.clone().wait(request)) {
                Ok(reply) => return Ok(reply.into_inner()),
                Err(status) if is_transient(&status) => status,
                Err(status) => return Err(Error::Refused(status)),
            };
            self.retry(async |mut client| {
                sleep(RETRY_PAUSE).await;
                let leader = client.status(pb::StatusRequest {}).await?.into_inner().leader;
                leader.ok_or_else(|| Status::unavailable(describe(&failure)))
            })?;
        }
    }

    pub fn status(&self) -> Result<pb::ClusterStatus, Error> {
        Ok(self.retry(async |mut client| client.status(pb::StatusRequest {}).await)?.into_inner())
    }

    fn retry<T>(&self, read: impl AsyncFn(ClusterClient<Channel>) -> Result<T, Status>) -> Result<T, Error> {
        self.go_on(Tries::new(Effect::Reads), read)
    }

    fn go_on<T>(
        &self,
        mut tries: Tries,
        send: impl AsyncFn(ClusterClient<Channel>) -> Result<T, Status>,
    ) -> Result<T, Error> {
        let Grpc { client, runtime } = self.grpc().map_err(|error| tries.give_up(error.to_string()))?;
        runtime.block_on(async {
            loop {
                let left = self.patience.saturating_sub(tries.began.elapsed());
                if let Some(outcome) = self.judge(&mut tries, within(left, send(client.clone())).await) {
                    return outcome;
                }
                sleep(pause(tries.began.elapsed(), RETRY_PAUSE)).await;
            }
        })
    }

    /// `None` if the call is to be tried again.
    fn judge<T>(&self, tries: &mut Tries, result: Result<T, Status>) -> Option<Result<T, Error>> {
        let status = match result {
            Ok(answer) => {
                self.seen_agent.set(true);
                return Some(Ok(answer));
            }
            Err(status) if is_transient(&status) => status,
            Err(status) if tries.in_doubt => return Some(Err(Error::OutcomeUnknown(describe(&status)))),
            Err(status) => return Some(Err(Error::Refused(status))),
        };
        tries.in_doubt |= tries.effect == Effect::Writes && may_have_applied(&status);
        (tries.began.elapsed() >= self.patience_after(&status))
            .then(|| Err(tries.give_up(self.explain(&status))))
    }

    /// Waiting helps when an agent is restarting, but not when there never was one.
    fn patience_after(&self, failure: &Status) -> Duration {
        use ErrorKind::{InvalidInput, NotADirectory, NotFound, PermissionDenied};
        let kind = causes(failure).find_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
        if !matches!(kind, Some(NotFound | NotADirectory | PermissionDenied | InvalidInput)) {
            self.seen_agent.set(true);
        }
        if self.seen_agent.get() { self.patience } else { MISSING_SOCKET_PATIENCE }
    }

    fn explain(&self, failure: &Status) -> String {
        match error::Error::source(failure) {
            Some(_) => format!("no agent answers at {}: {}", self.socket.display(), describe(failure)),
            None => describe(failure),
        }
    }
}

/// How long a command keeps trying: `BERTH_TIMEOUT` seconds.
pub fn patience() -> Result<Duration, Error> {
    let Some(value) = env::var_os("BERTH_TIMEOUT").filter(|value| !value.is_empty()) else {
        return Ok(DEFAULT_PATIENCE);
    };
    value.to_string_lossy().parse::<u32>().map(|seconds| Duration::from_secs(seconds.into())).map_err(|_| {
        let cause = format!("BERTH_TIMEOUT is {value:?}, not a whole number of seconds");
        Error::Refused(Status::invalid_argument(cause))
    })
}

/// A write with an id of its own, which every try of it must carry.
pub fn new_write(kind: pb::write_request::Kind) -> Result<pb::WriteRequest, Error> {
    let random = || getrandom::u64().map_err(unreachable);
    // Ids that rise with time lie together in the controllers' memory. The other 84 bits are random.
    let issued_ms = host_time_ms();
    let high = issued_ms.cast_unsigned() << 20 | random()? >> 44;
    let id = pb::RequestId { high, low: random()?, issued_ms, key: None };
    Ok(pb::WriteRequest { id: Some(id), kind: Some(kind), sealed: None }.seal())
}

/// A daemon of the first release drops a sealed request, and what is left is refused in these words.
fn name_old_daemon(error: Error, sealed: &Option<pb::Sealed>) -> Error {
    let was_emptied =
        |text: &str| text.ends_with("is of an unknown kind") || text.ends_with("names no table");
    match (&error, sealed) {
        (Error::Refused(status), Some(sealed)) if was_emptied(status.message()) => {
            Error::Refused(sealed.too_new())
        }
        _ => error,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Writes,
}

/// The tries of one call so far.
struct Tries {
    effect: Effect,
    began: Instant,
    /// One of them may have been applied.
    in_doubt: bool,
}

impl Tries {
    fn new(effect: Effect) -> Self {
        Self { effect, began: Instant::now(), in_doubt: false }
    }

    fn give_up(&self, cause: String) -> Error {
        if self.in_doubt { Error::OutcomeUnknown(cause) } else { Error::Unreachable(cause) }
    }
}

/// A try gets `patience`, and at least the time that a live agent may need to name a cause.
fn limit(patience: Duration) -> Duration {
    patience.max(2 * LAST_RESORT)
}

async fn within<T>(patience: Duration, call: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
    timeout(limit(patience), call).await.unwrap_or_else(|_| Err(late(limit(patience))))
}

fn unreachable(cause: impl ToString) -> Error {
    Error::Unreachable(cause.to_string())
}
