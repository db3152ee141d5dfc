//! Calls for the holder of a token. They take the same paths as an agent's, with the token in place of
//! its word. A follower passes a write on with the secret, which the leader checks for itself, so a
//! controller speaks for nobody whose token it has not been shown.

use std::sync::Arc;
use std::time::Duration;

use berth_client::Credentials;
use berth_proto::cluster_client::ClusterClient;
use berth_proto::cluster_server::Cluster;
use berth_proto::{self as pb, change, write_request};
use berth_state::{State, Time, TokenDigest};
use berth_storage::lock;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_stream::StreamExt;
use tonic::metadata::AsciiMetadataValue;
use tonic::{Code, Request, Response, Status};

use super::Services;
use super::access::Speaker;

const TOKEN: &str = "berth-token";
/// How long a write looks for a leader.
const PATIENCE: Duration = Duration::from_secs(20);
const PAUSE: Duration = Duration::from_millis(50);
/// The most rows that one request may gather in memory. A page of jobs ends well before this.
const MAX_ANSWER_MIB: usize = 32;

/// A caller whose token was valid behind a barrier.
#[derive(Clone)]
pub struct Bearer {
    pub token: Arc<pb::Token>,
    pub speaker: Speaker,
    secret: AsciiMetadataValue,
}

/// What a speaker has shown, and when.
#[derive(Clone)]
pub struct Shown(TokenDigest, Time);

fn invalid() -> Status {
    Status::unauthenticated("the token is unknown, expired or revoked: make one with `berth token create`")
}

fn check_scope(token: &pb::Token) -> Result<(), Status> {
    if token.read_only { Err(Status::permission_denied("the token is read-only")) } else { Ok(()) }
}

fn is_signing_in_or_out(token: &pb::Token, change: &pb::TokenChange) -> bool {
    match &change.kind {
        Some(pb::token_change::Kind::OpenSession(new)) => new.from == token.id && !token.is_session,
        Some(pb::token_change::Kind::Revoke(id)) => *id == token.id && token.is_session,
        _ => false,
    }
}

impl Bearer {
    /// A link is good for nothing but opening a session.
    fn unless_link(self) -> Result<Self, Status> {
        if self.token.session_s == 0 { Ok(self) } else { Err(invalid()) }
    }

    /// Spares a write that the leader would refuse its parsing and its journey.
    pub fn check_may_write(&self) -> Result<(), Status> {
        check_scope(&self.token)
    }
}

impl Shown {
    pub(super) fn check<'a>(&self, state: &'a State) -> Result<&'a Arc<pb::Token>, Status> {
        state.token(self.0, self.1).ok_or_else(invalid)
    }

    /// A token is good only while the directory bears out whose it is.
    pub(super) fn check_owner<'a>(
        &self,
        state: &'a State,
        user: &pb::User,
    ) -> Result<&'a Arc<pb::Token>, Status> {
        let token = self.check(state)?;
        let is_same = |then: &pb::User| {
            then.name == user.name && (user.groups.contains(&then.gid) || !then.groups.contains(&then.gid))
        };
        let gone =
            || Status::unauthenticated("the token's user has changed their name or group, or has gone");
        token.owner.as_ref().is_some_and(is_same).then_some(token).ok_or_else(gone)
    }

    /// A token acts only on jobs.
    pub(super) fn check_write(
        &self,
        state: &State,
        user: &pb::User,
        kind: &write_request::Kind,
    ) -> Result<(), Status> {
        use change::Kind::{Cancel, Hold, Release, Token};
        let token = self.check_owner(state, user)?;
        let is_link = token.session_s > 0;
        match kind {
            write_request::Kind::Submit(_) if !is_link && !token.is_session => check_scope(token),
            write_request::Kind::Change(pb::Change { kind: Some(Cancel(_) | Hold(_) | Release(_)) })
                if !is_link =>
            {
                check_scope(token)
            }
            write_request::Kind::Change(pb::Change { kind: Some(Token(change)) })
                if is_signing_in_or_out(token, change) =>
            {
                Ok(())
            }
            _ => Err(Status::permission_denied("a token cannot make this change")),
        }
    }
}

impl Services {
    /// Sees every revocation that was acknowledged before it began.
    pub async fn authenticate(&self, secret: &str) -> Result<Bearer, Status> {
        self.authenticate_to_sign_in(secret).await?.unless_link()
    }

    /// The same, but it takes a link too.
    pub async fn authenticate_to_sign_in(&self, secret: &str) -> Result<Bearer, Status> {
        let secret = secret.parse().map_err(|_| invalid())?;
        self.bearer(secret, &self.barrier().await?.state)
    }

    /// Needs no quorum, and so may miss a revocation. Only for showing how the controllers are.
    pub fn authenticate_locally(&self, secret: &str) -> Result<Bearer, Status> {
        let secret = secret.parse().map_err(|_| invalid())?;
        self.bearer(secret, &self.replica.published().state)?.unless_link()
    }

    fn bearer(&self, mut secret: AsciiMetadataValue, state: &State) -> Result<Bearer, Status> {
        secret.set_sensitive(true);
        let shown = Shown(TokenDigest::of(secret.to_str().map_err(|_| invalid())?), self.replica.now());
        let token = shown.check(state)?.clone();
        let user = token.owner.as_ref().map(|owner| Credentials { uid: owner.uid, gid: owner.gid });
        let speaker = Speaker::with_token(user.ok_or_else(invalid)?, shown);
        self.check_known_owner(&speaker, state)?;
        Ok(Bearer { speaker, token, secret })
    }

    /// For what any user may read, and so does not wait for the directory: it goes by its last answer.
    pub(super) fn check_known_owner(&self, speaker: &Speaker, state: &State) -> Result<(), Status> {
        if let Some(token) = &speaker.token
            && let Some(user) = self.directory.known(speaker.user)
        {
            token.check_owner(state, &user)?;
        }
        Ok(())
    }

    /// Who a controller speaks for. Only the leader takes such a call, since only its state is sure to be current.
    pub(super) fn forwarded<T>(&self, request: &Request<T>) -> Option<Result<Speaker, Status>> {
        let secret = request.metadata().get(TOKEN)?.clone();
        Some(self.tenure().and_then(|_| Ok(self.bearer(secret, &self.replica.published().state)?.speaker)))
    }

    /// Extensions never cross the network, so only this process can name a speaker so.
    fn request_of<T>(&self, bearer: &Bearer, message: T) -> Request<T> {
        let (mut request, mut speaker) = (Request::new(message), bearer.speaker.clone());
        speaker.token = speaker.token.map(|Shown(digest, _)| Shown(digest, self.replica.now()));
        request.extensions_mut().insert(speaker);
        request
    }

    /// The whole answer to a query.
    pub async fn read_for(&self, bearer: &Bearer, query: pb::QueryRequest) -> Result<Vec<pb::Rows>, Status> {
        let (mut stream, mut chunks, mut bytes) = (self.stream_for(bearer, query).await?, Vec::new(), 0);
        while let Some(chunk) = stream.next().await.transpose()? {
            bytes += chunk.cells.len() + chunk.text.len();
            if bytes > MAX_ANSWER_MIB << 20 {
                let limit = format!("the answer is over {MAX_ANSWER_MIB} MiB: ask for fewer rows or fields");
                return Err(Status::invalid_argument(limit));
            }
            chunks.push(chunk);
        }
        Ok(chunks)
    }

    pub async fn stream_for(
        &self,
        bearer: &Bearer,
        query: pb::QueryRequest,
    ) -> Result<<Self as Cluster>::QueryStream, Status> {
        Ok(self.query(self.request_of(bearer, query)).await?.into_inner())
    }

    /// Applies a write at most once, through whichever controller leads.
    pub async fn write_for(
        &self,
        bearer: &Bearer,
        kind: write_request::Kind,
        key: Option<pb::IdempotencyKey>,
    ) -> Result<pb::Reply, Status> {
        let mut write = berth_client::new_write(kind).map_err(|error| Status::internal(error.to_string()))?;
        write.id = write.id.map(|id| pb::RequestId { issued_ms: self.replica.now().0, key, ..id });
        let deadline = Instant::now() + PATIENCE;
        let mut cause = "no leader answers".to_owned();
        while let Ok(result) = timeout_at(deadline, self.try_write(bearer, write.clone())).await {
            match result {
                Err(status)
                    if status.code() == Code::Unavailable || std::error::Error::source(&status).is_some() =>
                {
                    cause = status.message().to_owned();
                }
                result => return result.map(Response::into_inner),
            }
            if timeout_at(deadline, sleep(PAUSE)).await.is_err() {
                break;
            }
        }
        Ok(pb::Refusal::new(pb::Cause::OutcomeUnknown, cause).into())
    }

    async fn try_write(
        &self,
        bearer: &Bearer,
        write: pb::WriteRequest,
    ) -> Result<Response<pb::Reply>, Status> {
        if self.tenure().is_ok() {
            return self.write(self.request_of(bearer, write)).await;
        }
        let leader = self.replica.leader();
        let mut client = self.client_of(leader.ok_or_else(|| berth_client::not_leader(None))?)?;
        let mut request = Request::new(write);
        request.metadata_mut().insert(TOKEN, bearer.secret.clone());
        let replaced = async {
            while self.replica.leader() == leader {
                sleep(PAUSE).await;
            }
        };
        tokio::select! {
            reply = client.write(request) => reply,
            () = replaced => Err(Status::unavailable("the leader is changing")),
        }
    }

    fn client_of(&self, leader: u64) -> Result<ClusterClient<berth_client::Channel>, Status> {
        let mut last = lock(&self.to_leader);
        if let Some((_, channel)) = last.as_ref().filter(|(known, _)| *known == leader) {
            return Ok(ClusterClient::new(channel.clone()));
        }
        let channel = self.channel_to_voter(leader)?;
        *last = Some((leader, channel.clone()));
        Ok(ClusterClient::new(channel))
    }

    pub(super) async fn list_tokens(
        &self,
        speaker: &Speaker,
        all: bool,
        state: &State,
    ) -> Result<pb::Tokens, Status> {
        let caller = self.caller(speaker, state).await?;
        let tokens = state.list_tokens(&caller, all, self.replica.now().max(state.time()));
        Ok(pb::Tokens { tokens: tokens.map_err(|refusal| Status::permission_denied(refusal.detail))? })
    }
}
