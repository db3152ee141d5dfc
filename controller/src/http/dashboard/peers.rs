//! What each controller says of itself, and where it serves HTTP.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use berth_client::Channel;
use berth_proto::{self as pb, cluster_client::ClusterClient};
use berth_storage::lock;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::service::Services;

/// However many pages are open, the others are asked no more often than this.
const FRESH_FOR: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_millis(1500);
const REST: Duration = Duration::from_secs(30);

pub struct Peers {
    services: Services,
    url: String,
    asking: tokio::sync::Mutex<Asking>,
    latest: Mutex<Vec<pb::ControllerStatus>>,
}

#[derive(Default)]
struct Asking {
    ended: Option<Instant>,
    /// By address.
    channels: HashMap<String, Channel>,
}

pub fn answers(own: &pb::ControllerStatus) -> bool {
    own.role() != pb::Role::Unreachable
}

/// A URL goes into a header, where any other character could mean something.
fn is_plain(url: &str) -> bool {
    url.starts_with("http") && url.chars().all(|c| c.is_ascii_alphanumeric() || ":/.-_[]".contains(c))
}

impl Peers {
    pub fn new(services: Services, url: &str) -> Self {
        Self { services, url: url.into(), asking: Default::default(), latest: Mutex::default() }
    }

    /// As last heard. They include those of controllers that have gone, whose pages may still be open.
    pub fn urls(&self) -> Vec<String> {
        self.urls_where(|_| true)
    }

    pub fn urls_where(&self, wanted: fn(&pb::ControllerStatus) -> bool) -> Vec<String> {
        let latest = lock(&self.latest);
        latest.iter().filter(|own| wanted(own) && is_plain(&own.http)).map(|own| own.http.clone()).collect()
    }

    pub async fn ask(&self) -> Vec<pb::ControllerStatus> {
        let mut asking = self.asking.lock().await;
        if asking.ended.is_none_or(|ended| ended.elapsed() >= FRESH_FOR) {
            let seats = self.services.replica().roll().seats;
            asking.channels.retain(|address, _| seats.iter().any(|seat| seat.address == *address));
            let calls = seats.into_iter().map(|seat| {
                let known = asking.channels.get(&seat.address).cloned();
                let channel = known.or_else(|| self.services.identity().channel(&seat.address).ok());
                asking.channels.extend(channel.clone().map(|channel| (seat.address.clone(), channel)));
                self.status_of(seat.id, seat.address, channel)
            });
            let heard = join_all(Vec::from_iter(calls)).await;
            *lock(&self.latest) = heard;
            asking.ended = Some(Instant::now());
        }
        lock(&self.latest).clone()
    }

    async fn status_of(&self, id: u64, address: String, channel: Option<Channel>) -> pb::ControllerStatus {
        let own = self.services.replica().status();
        if own.id == id {
            return pb::ControllerStatus { http: self.url.clone(), ..own };
        }
        let call = async {
            let answer = ClusterClient::new(channel?).status(pb::StatusRequest {}).await.ok()?;
            answer.into_inner().controllers.into_iter().find(|own| own.id == id)
        };
        timeout(SILENCE, call).await.ok().flatten().unwrap_or_else(|| {
            let http = lock(&self.latest).iter().find(|own| own.id == id).map(|own| own.http.clone());
            pb::ControllerStatus { id, address, http: http.unwrap_or_default(), ..Default::default() }
        })
    }

    /// A controller must know another's URL before that one dies, so it asks even while nobody looks.
    pub async fn keep_recent(&self) -> Infallible {
        loop {
            let all = self.ask().await;
            let is_unknown = |own: &pb::ControllerStatus| !answers(own) && own.http.is_empty();
            sleep(if all.is_empty() || all.iter().any(is_unknown) { FRESH_FOR } else { REST }).await;
        }
    }
}
