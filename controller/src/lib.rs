//! The controller daemon: a Raft replica, the services in front of it, and while it leads, the loop
//! that decides.
//!
//! Every write goes through the leader's loop, and nothing that the loop decides is heard outside
//! before it is committed. Every read is answered from a published state, and takes no lock.

mod directory;
mod filter;
mod forecast;
mod http;
mod json;
mod leader;
mod meter;
mod past;
mod query;
mod service;
mod timings;
mod upgrade;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use berth_client::{Identity, IdentityError, incoming};
use berth_proto as pb;
use berth_raft::{Replica, ReplicaOptions};
use tokio::net::TcpListener;
use tonic::service::Routes;

pub use crate::filter::{FilterError, check_filter};
pub use crate::http::{HttpError, HttpServer, KeyFiles};
pub use crate::json::{Explanation, JobEvent};
use crate::leader::Desk;
use crate::service::Services;

/// A replica that has not heard from a quorum for this long may have been cut off.
const OUT_OF_TOUCH: Duration = Duration::from_secs(2);

pub struct Options {
    pub id: u64,
    pub dir: PathBuf,
    pub listener: TcpListener,
    pub http: Option<HttpServer>,
    /// Each controller's id and `HOST:PORT`, this one's included.
    pub members: BTreeMap<u64, String>,
    pub identity: Identity,
    /// Used only to configure a new cluster, so one that has joined has none.
    pub site: Option<pb::Site>,
    /// Log entries between snapshots, in place of the default that follows the state's size.
    pub snapshot_entries: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Identity(#[from] IdentityError),
    #[error(transparent)]
    Replica(#[from] berth_raft::Error),
    #[error(transparent)]
    Http(#[from] HttpError),
    #[error("the site is not valid: {0}")]
    Site(String),
    #[error("cannot serve: {0}")]
    Serve(#[from] tonic::transport::Error),
    #[error("cannot start the leader's thread: {0}")]
    Thread(std::io::Error),
}

/// Serves until `shutdown`, and then hands over leadership.
pub async fn run(options: Options, shutdown: impl Future<Output = ()>) -> Result<(), Error> {
    let Options { id, dir, listener, http, members, identity, site, snapshot_entries } = options;
    site.clone().map(berth_state::Site::new).transpose().map_err(|refusal| Error::Site(refusal.detail))?;
    let connections = identity.secure(incoming(listener))?;
    let replica =
        Replica::open(ReplicaOptions { id, dir, members, identity: identity.clone(), snapshot_entries })
            .await?;
    let listen = |routes| berth_client::server().add_routes(routes).serve_with_incoming(connections);
    serve(replica, identity, site.unwrap_or_default(), http, listen, shutdown).await
}

/// All that a controller does with an open replica. `listen` brings the calls for its services.
pub async fn serve<F: Future<Output = Result<(), tonic::transport::Error>>>(
    replica: Replica,
    identity: Identity,
    site: pb::Site,
    http: Option<HttpServer>,
    listen: impl FnOnce(Routes) -> F,
    shutdown: impl Future<Output = ()>,
) -> Result<(), Error> {
    let desk = Desk::default();
    let services = Services::new(identity, replica.clone(), desk.clone())
        .with_http(http.as_ref().map_or("", HttpServer::url));
    let serving = listen(
        Routes::new(replica.service())
            .add_service(services.cluster())
            .add_service(services.detour())
            .add_service(services.nodes())
            .add_service(services.hosts()),
    );
    let founding = pb::Configure { site: Some(site), creator_uid: nix::unistd::geteuid().as_raw() };
    let stopping = async {
        shutdown.await;
        replica.shutdown().await;
    };
    tracing::info!(id = replica.status().id, "the controller is serving");
    tokio::select! {
        biased;
        () = stopping => Ok(()),
        error = replica.failed() => match error {
            // No failure, or whatever restarts failed daemons would restart this one for ever.
            berth_raft::Error::Removed(_) => {
                tracing::warn!("{error}, and stops");
                Ok(())
            }
            error => Err(error.into()),
        },
        never = services.keep_certificate_renewed() => match never {},
        never = services.forecast().keep_recent(&replica) => match never {},
        never = upgrade::raise_version_when_ready(&replica, &desk) => match never {},
        never = http::serve(http, services.clone()) => match never {},
        result = serving => Ok(result?),
        error = desk.lead_when_elected(&replica, founding, services.meter()) => Err(Error::Thread(error)),
    }
}
