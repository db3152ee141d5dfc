//! A join token, `berth1:HOST:ROLE:BODY`, and its use by a host that has no certificate yet.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use berth_proto as pb;
use berth_proto::hosts_client::HostsClient;
use prost::Message;
use rustls::RootCertStore;
use rustls::pki_types::TrustAnchor;
use tokio::time::{Instant, sleep, timeout};
use tonic::Status;

use crate::certificate::{Subject, check_begun};
use crate::failure::{describe, is_transient};
use crate::identity::IdentityError;
use crate::key::HostKey;
use crate::standing::Standing;
use crate::tls::{self, HANDSHAKE_TIMEOUT};
use crate::transport::{controller_server_name, dial};

const PREFIX: &str = "berth1:";
const SECRET_BYTES: usize = 32;
const CHECK_BYTES: usize = 4;
/// The pause between rounds of the controllers grows from the one to the other.
const PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum JoinError {
    #[error("that is not a whole token, as `berth cluster add` prints them")]
    Malformed,
    #[error("{0}")]
    Refused(String),
    #[error("no controller could be joined: {0}")]
    Unreachable(String),
    #[error(transparent)]
    Identity(#[from] IdentityError),
}

#[derive(Clone)]
pub struct Token {
    /// As the cluster was told, but it is the cluster's record that counts. A reusable one has a host list.
    pub host: String,
    pub role: pb::HostRole,
    pub body: pb::TokenBody,
}

/// All that the cluster keeps of a token's secret.
pub fn token_digest(secret: &[u8]) -> Vec<u8> {
    blake3::hash(secret).as_bytes().into()
}

impl Token {
    /// A new secret, for the cluster with this authority and these controllers.
    pub fn new(
        host: String,
        role: pb::HostRole,
        authority: &str,
        roll: &pb::Roll,
    ) -> Result<Self, IdentityError> {
        let mut body = pb::TokenBody { secret: vec![0; SECRET_BYTES], ..Default::default() };
        getrandom::fill(&mut body.secret)?;
        for anchor in tls::roots(authority)?.roots {
            body.authority_name = anchor.subject.to_vec();
            body.authority_key = anchor.subject_public_key_info.to_vec();
        }
        body.controllers = roll.seats.clone();
        Ok(Self { host, role, body })
    }

    pub fn controllers(&self) -> BTreeMap<u64, String> {
        self.body.controllers.iter().map(|seat| (seat.id, seat.address.clone())).collect()
    }

    /// Asks `controllers`, and any that they name, until one answers or `patience` is out. The secret goes
    /// only to those very controllers, if the token's authority vouches that they vote. A voter's agent has a
    /// key of its own.
    pub async fn join(
        &self,
        host: &str,
        (key, agent_key): (&HostKey, Option<&HostKey>),
        controllers: BTreeMap<u64, String>,
        patience: Duration,
    ) -> Result<pb::JoinReply, JoinError> {
        let request = pb::JoinRequest {
            secret: self.body.secret.clone(),
            role: self.role.into(),
            host: host.into(),
            request: key.request()?,
            agent_request: agent_key.map(HostKey::request).transpose()?.unwrap_or_default(),
        };
        let (began, mut voters) = (Instant::now(), Vec::from_iter(controllers));
        loop {
            // Thousands of nodes may be doing this.
            fastrand::shuffle(&mut voters);
            let mut causes = Vec::new();
            for (id, address) in voters.clone() {
                match self.ask(id, &address, request.clone()).await? {
                    Ok(reply) if !reply.certificate.is_empty() => {
                        let subject = Subject::from_pem(&reply.certificate);
                        match subject.map_or(Ok(()), |subject| check_begun(subject.begins_s)) {
                            Ok(()) => return Ok(reply),
                            Err(early) => causes.push(format!("{address}: {early}")),
                        }
                    }
                    Ok(reply) => {
                        let named =
                            reply.roll.into_iter().flat_map(|roll| roll.seats).filter(|seat| seat.votes);
                        voters.extend(named.map(|seat| (seat.id, seat.address)));
                        voters.sort();
                        voters.dedup();
                        causes.push(format!("{address}: it does not lead"));
                    }
                    Err(status) if is_transient(&status) => {
                        causes.push(format!("{address}: {}", explain(&status)))
                    }
                    Err(status) => return Err(JoinError::Refused(status.message().into())),
                }
            }
            if began.elapsed() >= patience {
                return Err(JoinError::Unreachable(causes.join("; ")));
            } else if began.elapsed() > LONGEST_PAUSE {
                tracing::warn!("cannot join yet: {}", causes.join("; "));
            }
            sleep((began.elapsed() / 4).clamp(PAUSE, LONGEST_PAUSE).mul_f64(0.5 + fastrand::f64())).await;
        }
    }

    async fn ask(
        &self,
        id: u64,
        address: &str,
        request: pb::JoinRequest,
    ) -> Result<Result<pb::JoinReply, Status>, IdentityError> {
        let anchor = TrustAnchor {
            subject: self.body.authority_name.clone().into(),
            subject_public_key_info: self.body.authority_key.clone().into(),
            name_constraints: None,
        };
        let connector = tls::connector(Arc::new(RootCertStore { roots: vec![anchor] }), None)?;
        let channel = dial(address, &controller_server_name(id), connector, Standing::of_a_voter())?;
        let mut client = HostsClient::new(channel);
        let answer = timeout(HANDSHAKE_TIMEOUT, client.join(request)).await;
        Ok(answer.unwrap_or_else(|_| Err(Status::unavailable("no answer"))).map(tonic::Response::into_inner))
    }
}

fn explain(status: &Status) -> String {
    let cause = describe(status);
    if cause.contains("UnknownIssuer") || cause.contains("BadSignature") {
        return "its certificate is not from the token's cluster".into();
    } else if cause.contains("not valid for name") {
        return "another controller is there than the one that the token names".into();
    }
    cause
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut body = self.body.encode_to_vec();
        let check = token_digest(&body);
        body.extend(&check[..CHECK_BYTES]);
        write!(f, "{PREFIX}{}:{}:{}", self.host, self.role.name(), BASE64_URL_SAFE_NO_PAD.encode(body))
    }
}

impl FromStr for Token {
    type Err = JoinError;

    fn from_str(text: &str) -> Result<Self, JoinError> {
        let parse = || {
            let (rest, body) = text.trim().strip_prefix(PREFIX)?.rsplit_once(':')?;
            let (host, role) = rest.rsplit_once(':')?;
            let role = pb::HostRole::ALL.into_iter().find(|known| known.name() == role)?;
            let bytes = BASE64_URL_SAFE_NO_PAD.decode(body).ok()?;
            let (body, check) = bytes.split_last_chunk::<CHECK_BYTES>()?;
            token_digest(body).starts_with(check).then_some(())?;
            Some(Self { host: host.into(), role, body: pb::TokenBody::decode(body).ok()? })
        };
        parse().ok_or(JoinError::Malformed)
    }
}
