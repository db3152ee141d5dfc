//! Tells the leader's loop when every replica has a newer cluster version.

use std::convert::Infallible;
use std::time::Duration;

use berth_proto::NEWEST_VERSION;
use berth_raft::Replica;

use crate::leader::{Desk, Input};

const PAUSE: Duration = Duration::from_secs(1);

pub async fn raise_version_when_ready(replica: &Replica, desk: &Desk) -> Infallible {
    while replica.published().state.version() < NEWEST_VERSION {
        if let Some(tenure) = desk.tenure()
            && let Some(version) = replica.common_version().await
        {
            tenure.send(Input::ReplicasHave(version));
        }
        tokio::time::sleep(PAUSE).await;
    }
    std::future::pending().await
}
