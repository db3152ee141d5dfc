//! The certificate that the server shows.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::HttpError;

/// A chain of certificates and its key, in PEM. They are read anew from time to time, so that a renewal
/// needs no restart.
#[derive(Clone)]
pub struct KeyFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

fn unusable(path: &Path, cause: impl ToString) -> HttpError {
    HttpError::Certificate { path: path.into(), cause: cause.to_string() }
}

impl KeyFiles {
    /// Blocks.
    pub(super) fn acceptor(&self) -> Result<TlsAcceptor, HttpError> {
        let chain = CertificateDer::pem_file_iter(&self.certificate)
            .and_then(Iterator::collect::<Result<_, pem::Error>>);
        let chain = chain.map_err(|cause| unusable(&self.certificate, cause))?;
        let key = PrivateKeyDer::from_pem_file(&self.key).map_err(|cause| unusable(&self.key, cause))?;
        #[allow(deprecated, reason = "ring is what the daemons use among themselves")]
        let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
        Ok(Arc::new(config.map_err(|cause| unusable(&self.certificate, cause))?).into())
    }
}
