//! What a certificate says: whose it is, by which token, and for how long.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use berth_proto::HostRole;
use rcgen::{DistinguishedName, DnType};
use rustls::pki_types::CertificateDer;
use x509_parser::oid_registry::OID_X509_SERIALNUMBER;
use x509_parser::x509::AttributeTypeAndValue;

use crate::identity::{IdentityError, Peer, Role};
use crate::metadata::host_time_ms;

/// A certificate is valid from this long before it is made, for hosts whose clocks are behind.
pub(crate) const BACKDATE: Duration = Duration::from_secs(24 * 3600);
/// A certificate that lasts longer was made without an end.
const LONGEST_LIFETIME: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
pub const DEFAULT_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);

const SERIAL_NUMBER: [u64; 4] = [2, 5, 4, 5];

type Chain = Arc<Vec<CertificateDer<'static>>>;

/// All that a certificate is made from, besides a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pass {
    pub peer: Peer,
    /// The number of the token that it came from. Zero if the cluster was made with it.
    pub grant: u64,
    /// None if it never expires.
    pub lifetime: Option<Duration>,
}

impl From<Peer> for Pass {
    fn from(peer: Peer) -> Self {
        Self { peer, grant: 0, lifetime: None }
    }
}

/// A certificate's subject and dates: O is the cluster, OU the role, CN the host and serialNumber the grant.
pub(crate) struct Subject {
    pub cluster_id: String,
    role: String,
    host: String,
    grant: u64,
    pub begins_s: i64,
    pub ends_s: i64,
}

pub(crate) fn name(cluster_id: &str, role: &str, host: &str, grant: u64) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::OrganizationName, cluster_id);
    name.push(DnType::OrganizationalUnitName, role);
    name.push(DnType::CommonName, host);
    if grant > 0 {
        name.push(DnType::CustomDnType(SERIAL_NUMBER.into()), printable(grant));
    }
    name
}

/// A certificate that was signed by a clock far ahead would lock its holder out.
pub(crate) fn check_begun(begins_s: i64) -> Result<(), IdentityError> {
    let wait_s = begins_s.saturating_sub(host_time_ms() / 1000);
    if wait_s > 0 { Err(IdentityError::Early(wait_s.unsigned_abs())) } else { Ok(()) }
}

/// X.520 allows a serial number no other type of string.
fn printable(number: u64) -> rcgen::DnValue {
    let digits = number.to_string();
    digits.as_str().try_into().map_or_else(|_| digits.as_str().into(), rcgen::DnValue::PrintableString)
}

impl Subject {
    pub fn from_pem(pem: &str) -> Option<Self> {
        Self::from_der(&x509_parser::pem::parse_x509_pem(pem.as_bytes()).ok()?.1.contents)
    }

    /// Calls come in runs on one connection, and all of those share one chain, which is then parsed once.
    pub fn of_caller(chain: Chain) -> Option<Rc<Self>> {
        thread_local!(static LAST: RefCell<Option<(Chain, Rc<Subject>)>> = const { RefCell::new(None) });
        LAST.with_borrow_mut(|last| match last {
            Some((known, subject)) if Arc::ptr_eq(known, &chain) => Some(subject.clone()),
            _ => {
                let subject = Rc::new(Self::from_der(chain.first()?)?);
                *last = Some((chain, subject.clone()));
                Some(subject)
            }
        })
    }

    pub fn from_der(der: &[u8]) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(der).ok()?;
        let subject = certificate.subject();
        let text = |value: Option<&AttributeTypeAndValue>| Some(value?.as_str().ok()?.to_owned());
        let grant = text(subject.iter_by_oid(&OID_X509_SERIALNUMBER).next());
        Some(Self {
            cluster_id: text(subject.iter_organization().next())?,
            role: text(subject.iter_organizational_unit().next())?,
            host: text(subject.iter_common_name().next())?,
            grant: grant.map_or(Some(0), |digits| digits.parse().ok())?,
            begins_s: certificate.validity().not_before.timestamp(),
            ends_s: certificate.validity().not_after.timestamp(),
        })
    }

    /// None for the authority's own.
    pub fn pass(&self) -> Option<Pass> {
        let role = HostRole::ALL.into_iter().map(Role::from).find(|role| role.name() == self.role)?;
        let lifetime = Duration::from_secs(self.ends_s.abs_diff(self.begins_s)).saturating_sub(BACKDATE);
        let lifetime = Some(lifetime).filter(|&lifetime| lifetime <= LONGEST_LIFETIME);
        Some(Pass { peer: Peer { role, host: self.host.clone() }, grant: self.grant, lifetime })
    }
}
