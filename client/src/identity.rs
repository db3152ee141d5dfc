//! Who a daemon is: its key, and a certificate that names its cluster, role and host.

use std::fmt;
use std::fs::{self, DirBuilder, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tonic::{Request, Status};
use x509_parser::x509::AttributeTypeAndValue;

use crate::failure::root_cause;
use crate::metadata::CLUSTER_ID;

pub(crate) const AUTHORITY_FILE: &str = "ca.crt";
const CERTIFICATE_FILE: &str = "host.crt";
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
    #[error("cannot set up TLS: {}", root_cause(.0))]
    Tls(#[from] tonic::transport::Error),
    #[error("{0:?} is not a HOST:PORT address")]
    Address(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Controller,
    /// An agent that runs jobs.
    Compute,
    /// An agent that only relays commands.
    Login,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::Controller => "controller",
            Self::Compute => "compute",
            Self::Login => "login",
        }
    }

    /// What a client demands of a server's certificate, so that no node can pose as a controller.
    pub(crate) fn server_name(self) -> String {
        format!("{}.berth", self.name())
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
    /// not be fit for DNS.
    pub fn server_name(&self) -> String {
        let label = |part: &[u8]| part.iter().map(|byte| format!("{byte:02x}")).collect::<String>() + ".";
        self.host.as_bytes().chunks(30).map(label).collect::<String>() + &self.role.server_name()
    }
}

#[derive(Clone)]
pub struct Identity {
    pub(crate) cluster_id: Arc<str>,
    pub(crate) peer: Peer,
    pub(crate) authority: Arc<str>,
    pub(crate) certificate: Arc<str>,
    pub(crate) key: Arc<str>,
    pub(crate) wire: Option<crate::Wire>,
}

impl Identity {
    pub fn load(dir: &Path) -> Result<Self, IdentityError> {
        let certificate = read(dir, CERTIFICATE_FILE)?;
        let (cluster_id, peer) = Subject::from_pem(&certificate)
            .and_then(Subject::into_peer)
            .ok_or_else(|| IdentityError::Foreign(dir.join(CERTIFICATE_FILE)))?;
        Ok(Self {
            cluster_id: cluster_id.into(),
            peer,
            authority: read(dir, AUTHORITY_FILE)?.into(),
            certificate: certificate.into(),
            key: read(dir, KEY_FILE)?.into(),
            wire: None,
        })
    }

    /// Writes the identity into `dir`, for its owner's eyes only.
    pub fn save(&self, dir: &Path) -> Result<(), IdentityError> {
        write_private(dir, AUTHORITY_FILE, &self.authority)?;
        write_private(dir, CERTIFICATE_FILE, &self.certificate)?;
        write_private(dir, KEY_FILE, &self.key)
    }

    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    pub fn peer(&self) -> &Peer {
        &self.peer
    }

    /// The daemon that sent `request` to a [`server`](Self::server), if it belongs to this cluster.
    pub fn peer_of<T>(&self, request: &Request<T>) -> Result<Peer, Status> {
        if let Some(peer) = self.vouched_for(request) {
            return Ok(peer);
        }
        let (cluster_id, peer) = request
            .peer_certs()
            .and_then(|chain| Subject::from_der(chain.first()?)?.into_peer())
            .ok_or_else(|| Status::unauthenticated("the caller showed no berth certificate"))?;
        let addressed_here = request.metadata().get(CLUSTER_ID).is_some_and(|id| id == self.cluster_id());
        if cluster_id != self.cluster_id() || !addressed_here {
            return Err(Status::permission_denied("the request belongs to another cluster"));
        }
        Ok(peer)
    }
}

/// Leaves the key out.
impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} of cluster {}", self.peer.role.name(), self.peer.host, self.cluster_id)
    }
}

/// A certificate's subject: O is the cluster, OU the role and CN the host.
pub(crate) struct Subject {
    pub cluster_id: String,
    role: String,
    host: String,
}

impl Subject {
    pub fn from_pem(pem: &str) -> Option<Self> {
        Self::from_der(&x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?.1.contents)
    }

    fn from_der(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let subject = certificate.subject();
        let text = |value: Option<&AttributeTypeAndValue>| Some(value?.as_str().ok()?.to_owned());
        Some(Self {
            cluster_id: text(subject.iter_organization().next())?,
            role: text(subject.iter_organizational_unit().next())?,
            host: text(subject.iter_common_name().next())?,
        })
    }

    fn into_peer(self) -> Option<(String, Peer)> {
        let role =
            [Role::Controller, Role::Compute, Role::Login].into_iter().find(|r| r.name() == self.role)?;
        Some((self.cluster_id, Peer { role, host: self.host }))
    }
}

pub(crate) fn read(dir: &Path, name: &str) -> Result<String, IdentityError> {
    let path = dir.join(name);
    fs::read_to_string(&path).map_err(|cause| IdentityError::File { path, cause })
}

pub(crate) fn write_private(dir: &Path, name: &str, text: &str) -> Result<(), IdentityError> {
    let path = dir.join(name);
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .and_then(|()| OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&path))
        .and_then(|mut file| file.write_all(text.as_bytes()))
        .map_err(|cause| IdentityError::File { path, cause })
}
