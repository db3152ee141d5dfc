//! A host's private key, which never leaves it, and the request by which it asks for a certificate.

use std::io::ErrorKind;
use std::path::Path;

use rcgen::{CertificateParams, CertificateSigningRequestParams, KeyPair, PublicKeyData};

use crate::identity::IdentityError;
use crate::private::{read, write_private};

/// A handshake on rcgen's default, P-384, costs twenty times as much, and after an election every node makes one.
pub(crate) static CURVE: &rcgen::SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

pub struct HostKey(pub(crate) KeyPair);

impl HostKey {
    pub fn generate() -> Result<Self, IdentityError> {
        Ok(Self(KeyPair::generate_for(CURVE)?))
    }

    /// The key in this file, which is made if there is none.
    pub fn kept_in(dir: &Path, name: &str) -> Result<Self, IdentityError> {
        match read(dir, name) {
            Err(IdentityError::File { cause, .. }) if cause.kind() == ErrorKind::NotFound => {
                let key = Self::generate()?;
                write_private(dir, name, key.0.serialize_pem()).map(|()| key)
            }
            pem => Self::from_pem(&pem?),
        }
    }

    pub(crate) fn from_pem(pem: &str) -> Result<Self, IdentityError> {
        Ok(Self(KeyPair::from_pem(pem)?))
    }

    /// In DER. It proves that the sender holds the key.
    pub fn request(&self) -> Result<Vec<u8>, IdentityError> {
        Ok(CertificateParams::default().serialize_request(&self.0)?.der().to_vec())
    }
}

/// The key of a request whose signature has been checked. Nothing else that a request asks for is heeded.
pub struct PublicKey(pub(crate) rcgen::PublicKey);

impl PublicKey {
    pub fn of(request: &[u8]) -> Result<Self, IdentityError> {
        Ok(Self(CertificateSigningRequestParams::from_der(&request.into())?.public_key))
    }

    pub fn digest(&self) -> Vec<u8> {
        blake3::hash(self.0.der_bytes()).as_bytes().into()
    }
}
