//! The cluster's own certificate authority.

use std::path::Path;

use berth_proto as pb;
use rcgen::{
    BasicConstraints, CertificateParams, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData,
};
use time::OffsetDateTime;

use crate::certificate::{BACKDATE, Pass, Subject, name};
use crate::identity::{AUTHORITY_FILE, Identity, IdentityError, Peer};
use crate::key::{CURVE, HostKey, PublicKey};
use crate::metadata::host_time_ms;
use crate::private::{read, write_private};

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
        params.distinguished_name = name(&cluster_id, "authority", "berth", 0);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let certificate = params.self_signed(&key)?.pem();
        Ok(Self { cluster_id, certificate, issuer: Issuer::new(params, key) })
    }

    pub fn load(dir: &Path) -> Result<Self, IdentityError> {
        Self::from_pem(&read(dir, AUTHORITY_FILE)?, &read(dir, KEY_FILE)?)
    }

    pub fn is_in(dir: &Path) -> bool {
        dir.join(KEY_FILE).exists()
    }

    /// Deletes the key from `dir`, if it is there.
    pub fn erase(dir: &Path) -> Result<(), IdentityError> {
        let path = dir.join(KEY_FILE);
        if !path.exists() {
            return Ok(());
        }
        std::fs::remove_file(&path).map_err(|cause| IdentityError::File { path, cause })
    }

    pub fn from_pem(certificate: &str, key: &str) -> Result<Self, IdentityError> {
        let subject = Subject::from_pem(certificate).ok_or(IdentityError::Foreign(AUTHORITY_FILE.into()))?;
        let issuer = Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?;
        Ok(Self { cluster_id: subject.cluster_id, certificate: certificate.into(), issuer })
    }

    /// Writes the authority into `dir`, for its owner's eyes only. A voter keeps it with its identity.
    pub fn save(&self, dir: &Path) -> Result<(), IdentityError> {
        write_private(dir, AUTHORITY_FILE, &self.certificate)?;
        write_private(dir, KEY_FILE, self.key_pem())
    }

    /// In PEM.
    pub fn certificate(&self) -> &str {
        &self.certificate
    }

    /// For a new voter, and nobody else.
    pub fn key_pem(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    /// Makes a key, and a certificate without an end that names the cluster and `peer`.
    pub fn issue(&self, peer: &Peer) -> Result<Identity, IdentityError> {
        self.issue_for(&peer.clone().into(), None)
    }

    /// `address` is a controller's `HOST:PORT`, whose host its certificate then names, for HTTPS.
    pub fn issue_for(&self, pass: &Pass, address: Option<&str>) -> Result<Identity, IdentityError> {
        let key = HostKey::generate()?;
        Identity::new(&self.certificate, &self.certify(pass, address, &key.0, host_time_ms())?, &key)
    }

    /// A certificate, in PEM, for a key that is elsewhere. Its lifetime runs from `now_ms`.
    pub fn sign(
        &self,
        pass: &Pass,
        address: Option<&str>,
        key: &PublicKey,
        now_ms: i64,
    ) -> Result<String, IdentityError> {
        self.certify(pass, address, &key.0, now_ms)
    }

    fn certify(
        &self,
        pass: &Pass,
        address: Option<&str>,
        key: &impl PublicKeyData,
        now_ms: i64,
    ) -> Result<String, IdentityError> {
        let Pass { peer, grant, lifetime } = pass;
        let mut names = vec![peer.role.server_name(), peer.server_name()];
        names.extend(address.map(|address| pb::host_of(address).to_owned()));
        let mut params = CertificateParams::new(names)?;
        params.distinguished_name = name(&self.cluster_id, peer.role.name(), &peer.host, *grant);
        // By default it would follow from the key, which a renewal keeps.
        params.serial_number = Some(getrandom::u64()?.into());
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ClientAuth, ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        if let Some(lifetime) = *lifetime {
            let now = OffsetDateTime::UNIX_EPOCH + time::Duration::milliseconds(now_ms);
            (params.not_before, params.not_after) = (now - BACKDATE, now + lifetime);
        }
        Ok(params.signed_by(key, &self.issuer)?.pem())
    }
}
