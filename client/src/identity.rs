//! Who a daemon is: its key, and a certificate that names its cluster, role and host.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use arc_swap::ArcSwap;
use berth_proto::HostRole;
use rustls::RootCertStore;
use tonic::{Request, Status};

use crate::certificate::{Pass, Subject, check_begun};
use crate::gate::no_certificate;
use crate::key::HostKey;
use crate::metadata::{CLUSTER_ID, host_time_ms};
use crate::private::{read, write_private};
use crate::tls::{self, Certified, Current};

pub(crate) const AUTHORITY_FILE: &str = "ca.crt";
pub(crate) const CERTIFICATE_FILE: &str = "host.crt";
const KEY_FILE: &str = "host.key";

#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    #[error("{path}: {cause}")]
    File { path: PathBuf, cause: io::Error },
    #[error("{0} is not a berth certificate")]
    Foreign(PathBuf),
    #[error("bad key or certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("no random numbers: {0}")]
    Random(#[from] getrandom::Error),
    #[error("bad key or certificate: {0}")]
    Pem(#[from] rustls::pki_types::pem::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error("cannot set up TLS: {0}")]
    Verifier(#[from] rustls::server::VerifierBuilderError),
    #[error("the new certificate is not valid for another {0} s: this host's clock is behind its signer's")]
    Early(u64),
    #[error("{0:?} cannot be a daemon's name")]
    Name(String),
    #[error("{0:?} is not a HOST:PORT address")]
    Address(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// One that votes, or is to once it has caught up.
    Controller,
    /// A controller that only answers queries.
    Replica,
    /// An agent that runs jobs.
    Compute,
    /// An agent that only relays commands.
    Login,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Replica => "replica",
            Self::Compute => "compute",
            Self::Login => "login",
        }
    }

    /// Whether it is a controller of either kind.
    pub fn has_seat(self) -> bool {
        HostRole::from(self).has_seat()
    }

    /// What a client demands of a server's certificate, so that no node can pose as a controller.
    pub(crate) fn server_name(self) -> String {
        format!("{}.berth", self.name())
    }
}

impl From<HostRole> for Role {
    fn from(role: HostRole) -> Self {
        match role {
            HostRole::Controller => Self::Controller,
            HostRole::Replica => Self::Replica,
            HostRole::Compute => Self::Compute,
            HostRole::Login => Self::Login,
        }
    }
}

impl From<Role> for HostRole {
    fn from(role: Role) -> Self {
        match role {
            Role::Controller => Self::Controller,
            Role::Replica => Self::Replica,
            Role::Compute => Self::Compute,
            Role::Login => Self::Login,
        }
    }
}

/// What a certificate says of its holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub role: Role,
    pub host: String,
}

impl Peer {
    /// What a client demands of this one daemon's certificate. In hexadecimal, since a node's name need
    /// not be fit for DNS. A controller is called by its id, whether it votes or not.
    pub fn server_name(&self) -> String {
        let role = if self.role.has_seat() { Role::Controller } else { self.role };
        let label = |part: &[u8]| part.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + ".";
        self.host.as_bytes().chunks(30).map(label).collect::<String>() + &role.server_name()
    }
}

/// Refuses a certificate that is valid, but counts no more.
type Screen = Arc<dyn Fn(&Pass) -> Result<(), Status> + Send + Sync>;

/// Clones share the certificate, and so all see it renewed.
#[derive(Clone)]
pub struct Identity {
    pub(crate) cluster_id: Arc<str>,
    pub(crate) pass: Pass,
    pub(crate) authority: Arc<str>,
    pub(crate) roots: Arc<RootCertStore>,
    pub(crate) current: Arc<Current>,
    pub(crate) key: Arc<str>,
    pub(crate) home: Option<Arc<Path>>,
    pub(crate) screen: Option<Screen>,
    pub(crate) wire: Option<crate::Wire>,
}

impl Identity {
    /// Both certificates are in PEM.
    pub fn new(authority: &str, certificate: &str, key: &HostKey) -> Result<Self, IdentityError> {
        let (certified, subject) = Certified::new(certificate, key)?;
        Ok(Self {
            pass: subject.pass().ok_or(IdentityError::Foreign(CERTIFICATE_FILE.into()))?,
            cluster_id: subject.cluster_id.into(),
            authority: authority.into(),
            roots: Arc::new(tls::roots(authority)?),
            current: Arc::new(Current(ArcSwap::from_pointee(certified))),
            key: key.0.serialize_pem().into(),
            home: None,
            screen: None,
            wire: None,
        })
    }

    pub fn load(dir: &Path) -> Result<Self, IdentityError> {
        let (certificate, authority) = (read(dir, CERTIFICATE_FILE)?, read(dir, AUTHORITY_FILE)?);
        match Self::new(&authority, &certificate, &HostKey::from_pem(&read(dir, KEY_FILE)?)?) {
            Err(IdentityError::Foreign(name)) => Err(IdentityError::Foreign(dir.join(name))),
            identity => Ok(identity?.at_home(dir)),
        }
    }

    /// Writes the identity into `dir`, for its owner's eyes only.
    pub fn save(&self, dir: &Path) -> Result<(), IdentityError> {
        write_private(dir, AUTHORITY_FILE, &*self.authority)?;
        write_private(dir, KEY_FILE, &*self.key)?;
        write_private(dir, CERTIFICATE_FILE, &self.current.0.load().pem)
    }

    /// Where it keeps a renewed certificate, and what it learns of the controllers.
    pub fn home(&self) -> Option<&Path> {
        self.home.as_deref()
    }

    pub fn at_home(self, dir: &Path) -> Self {
        Self { home: Some(dir.into()), ..self }
    }

    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// The authority's certificate, in PEM.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    pub fn peer(&self) -> &Peer {
        &self.pass.peer
    }

    pub fn pass(&self) -> &Pass {
        &self.pass
    }

    /// Until the certificate expires, by this host's clock.
    pub fn time_left(&self) -> Duration {
        let left_ms = self.current.0.load().ends_s.saturating_mul(1000).saturating_sub(host_time_ms());
        Duration::from_millis(left_ms.max(0).unsigned_abs())
    }

    /// Whether the certificate has begun and has not expired, by this host's clock.
    pub fn is_valid(&self) -> bool {
        check_begun(self.current.0.load().begins_s).is_ok() && !self.time_left().is_zero()
    }

    /// None if the certificate never expires.
    pub fn validity(&self) -> Option<berth_proto::Validity> {
        let lifetime_s = self.pass().lifetime?.as_secs();
        Some(berth_proto::Validity { left_s: self.time_left().as_secs(), lifetime_s })
    }

    /// Asks for a new certificate for the same key.
    pub fn request(&self) -> Result<Vec<u8>, IdentityError> {
        HostKey::from_pem(&self.key)?.request()
    }

    /// Refuses one that is not valid yet. New connections show it even if it cannot be saved.
    pub fn renew(&self, certificate: &str) -> Result<(), IdentityError> {
        let (certified, _) = Certified::new(certificate, &HostKey::from_pem(&self.key)?)?;
        check_begun(certified.begins_s)?;
        self.current.0.store(Arc::new(certified));
        self.home().map_or(Ok(()), |dir| write_private(dir, CERTIFICATE_FILE, certificate))
    }

    /// The same identity, which also has `screen` judge every caller.
    pub fn screened(self, screen: impl Fn(&Pass) -> Result<(), Status> + Send + Sync + 'static) -> Self {
        Self { screen: Some(Arc::new(screen)), ..self }
    }

    /// Judges again a caller that was let in earlier.
    pub fn check(&self, pass: &Pass) -> Result<(), Status> {
        self.screen.as_ref().map_or(Ok(()), |screen| screen(pass))
    }

    /// The daemon that sent `request` to a [`server`](crate::server), if it belongs to this cluster.
    pub fn peer_of<T>(&self, request: &Request<T>) -> Result<Peer, Status> {
        self.pass_of(request).map(|pass| pass.peer)
    }

    /// The same, with the rest of what its certificate says.
    pub fn pass_of<T>(&self, request: &Request<T>) -> Result<Pass, Status> {
        let pass = self.vouched_for(request).map_or_else(|| self.shown(request), |peer| Ok(peer.into()))?;
        self.check(&pass).map(|()| pass)
    }

    fn shown<T>(&self, request: &Request<T>) -> Result<Pass, Status> {
        let subject = request.peer_certs().and_then(Subject::of_caller);
        let subject = subject.ok_or_else(no_certificate)?;
        let addressed_here = request.metadata().get(CLUSTER_ID).is_some_and(|id| id == self.cluster_id());
        if subject.cluster_id != self.cluster_id() || !addressed_here {
            return Err(Status::permission_denied("the request belongs to another cluster"));
        }
        subject.pass().ok_or_else(no_certificate)
    }
}

/// Leaves the key out.
impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} of cluster {}", self.peer().role.name(), self.peer().host, self.cluster_id)
    }
}
