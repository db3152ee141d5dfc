//! What travels beside a message: the cluster's id, the calling user, and the cluster's time.

use std::str::FromStr;
use std::time::{SystemTime, UNIX_EPOCH};

use tonic::Request;
use tonic::metadata::MetadataMap;

pub(crate) const CLUSTER_ID: &str = "berth-cluster";
const UID: &str = "berth-uid";
const GID: &str = "berth-gid";
const TIME: &str = "berth-time";

/// The user for whom an agent speaks, as its kernel named them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub uid: u32,
    pub gid: u32,
}

impl Credentials {
    pub fn stamp<T>(&self, request: &mut Request<T>) {
        request.metadata_mut().insert(UID, self.uid.into());
        request.metadata_mut().insert(GID, self.gid.into());
    }

    pub fn of<T>(request: &Request<T>) -> Option<Self> {
        Some(Self { uid: number(request.metadata(), UID)?, gid: number(request.metadata(), GID)? })
    }
}

/// Tells the caller the cluster's time, in milliseconds since the epoch.
pub fn stamp_time(metadata: &mut MetadataMap, ms: i64) {
    metadata.insert(TIME, ms.into());
}

/// How far the cluster's clock is ahead of this host's, if a response just received tells.
pub(crate) fn clock_offset_ms(metadata: &MetadataMap) -> Option<i64> {
    Some(number::<i64>(metadata, TIME)?.saturating_sub(host_time_ms()))
}

pub fn host_time_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

fn number<N: FromStr>(metadata: &MetadataMap, key: &str) -> Option<N> {
    metadata.get(key)?.to_str().ok()?.parse().ok()
}
