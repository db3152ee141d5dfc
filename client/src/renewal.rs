//! Keeps a daemon's certificate from expiring.

use std::convert::Infallible;
use std::time::Duration;

use berth_proto as pb;
use berth_proto::hosts_client::HostsClient;
use tokio::time::{sleep, timeout};
use tonic::Status;

use crate::failure::describe;
use crate::identity::Identity;
use crate::tls::HANDSHAKE_TIMEOUT;
use crate::transport::Channel;

/// The host's clock may be set, or the host suspended, during a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(600);

/// Asks a voter for a certificate.
pub async fn ask_for_renewal(voter: Channel, request: Vec<u8>) -> Result<String, Status> {
    let answer =
        timeout(HANDSHAKE_TIMEOUT, HostsClient::new(voter).renew(pb::RenewRequest { request })).await;
    Ok(answer.map_err(|_| Status::unavailable("no answer"))??.into_inner().certificate)
}

impl Identity {
    /// Has `sign` answer a certificate request whenever a third of the lifetime is gone, or a little less,
    /// so that hosts that joined together do not renew together. Also while the certificate is not valid yet,
    /// as after a clock that was ahead has been put right.
    pub async fn keep_renewed<F>(&self, sign: impl Fn(Vec<u8>) -> F) -> Infallible
    where
        F: Future<Output = Result<String, Status>>,
    {
        let Some(lifetime) = self.pass().lifetime else { return std::future::pending().await };
        let margin = lifetime.mul_f64(2.0 / 3.0 + fastrand::f64() / 12.0);
        loop {
            if self.time_left() <= margin || !self.is_valid() {
                let renew = async {
                    let request = self.request().map_err(|error| error.to_string())?;
                    let certificate = sign(request).await.map_err(|status| describe(&status))?;
                    self.renew(&certificate).map_err(|error| error.to_string())
                };
                match renew.await {
                    Ok(()) => tracing::info!("renewed this host's certificate"),
                    Err(cause) => {
                        let left_s = self.time_left().as_secs();
                        tracing::warn!(
                            "cannot renew this host's certificate, which has {left_s} s left: {cause}"
                        );
                    }
                }
            }
            sleep((lifetime / 24).min(LONGEST_SLEEP)).await;
        }
    }
}
