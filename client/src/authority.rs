//! The cluster's own certificate authority.

use std::path::Path;

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};

use crate::identity::{AUTHORITY_FILE, Identity, IdentityError, Peer, Subject, read, write_private};

/// A handshake on rcgen's default, P-384, costs twenty times as much, and after an election every node makes one.
static CURVE: &rcgen::SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

const KEY_FILE: &str = "ca.key";

/// Signs the certificates of one cluster. Whoever holds it can act as any daemon.
pub struct Authority {
    cluster_id: String,
    certificate: String,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Makes the authority of a new cluster, and with it the cluster's id.
    pub fn create() -> Result<Self, IdentityError> {
        let cluster_id = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        let key = KeyPair::generate_for(CURVE)?;
        let mut params = CertificateParams::default();
        params.distinguished_name = name(&cluster_id, "authority", "berth");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { cluster_id, certificate, issuer: Issuer::new(params, key) })
    }

    pub fn load(dir: &Path) -> Result<Self, IdentityError> {
        let certificate = read(dir, AUTHORITY_FILE)?;
        let subject = Subject::from_pem(&certificate)
            .ok_or_else(|| IdentityError::Foreign(dir.join(AUTHORITY_FILE)))?;
        let issuer = Issuer::from_ca_cert_pem(&certificate, KeyPair::from_pem(&read(dir, KEY_FILE)?)?)?;
        Ok(Self { cluster_id: subject.cluster_id, certificate, issuer })
    }

    /// Writes the authority into `dir`, for its owner's eyes only.
    pub fn save(&self, dir: &Path) -> Result<(), IdentityError> {
        write_private(dir, AUTHORITY_FILE, &self.certificate)?;
        write_private(dir, KEY_FILE, &self.issuer.key().serialize_pem())
    }

    /// Makes a key, and a certificate that names the cluster and `peer`.
    pub fn issue(&self, peer: &Peer) -> Result<Identity, IdentityError> {
        let key = KeyPair::generate_for(CURVE)?;
        let mut params = CertificateParams::new([peer.role.server_name(), peer.server_name()])?;
        params.distinguished_name = name(&self.cluster_id, peer.role.name(), &peer.host);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        Ok(Identity {
            cluster_id: self.cluster_id.as_str().into(),
            peer: peer.clone(),
            authority: self.certificate.as_str().into(),
            certificate: params.signed_by(&key, &self.issuer)?.pem().into(),
            key: key.serialize_pem().into(),
            wire: None,
        })
    }
}

/// The counterpart of [`Subject`].
fn name(cluster_id: &str, role: &str, host: &str) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::OrganizationName, cluster_id);
    name.push(DnType::OrganizationalUnitName, role);
    name.push(DnType::CommonName, host);
    name
}
