//! What an agent does in the background to stay a member: it follows changes of controllers, and renews
//! its certificate.

use std::convert::Infallible;
use std::time::Duration;

use berth_proto as pb;
use berth_proto::hosts_client::HostsClient;
use tokio::time::{sleep, timeout};

use crate::controllers::Controllers;
use crate::failure::is_transient;
use crate::renewal::ask_for_renewal;

const PAUSE: Duration = Duration::from_millis(100);
const ELECTION: Duration = Duration::from_secs(1);
/// After a refusal, such as by a controller of an older release.
const LONG_PAUSE: Duration = Duration::from_secs(5);

impl Controllers {
    pub async fn tend(&self) -> Infallible {
        let renew = |request| async move { ask_for_renewal(self.leader().await.1, request).await };
        tokio::select! {
            never = self.follow() => never,
            never = self.members.identity.keep_renewed(renew) => never,
        }
    }

    /// Keeps one call waiting at the leader, so that even an idle agent hears of a change at once.
    async fn follow(&self) -> Infallible {
        loop {
            let (leader, channel) = self.leader().await;
            let known = pb::Roll { seats: Vec::new(), ..self.members.roll() };
            match HostsClient::new(channel).follow(pb::FollowRequest { known: Some(known) }).await {
                Ok(roll) => {
                    self.members.learn(roll.into_inner());
                    // It may have been deposed meanwhile.
                    self.members.probe(leader, PAUSE);
                }
                Err(status) if is_transient(&status) => {
                    // Every agent is here at once when a leader dies, and the election comes first. But a
                    // successor that is known is followed at once, since it may be the next to be replaced.
                    let mut view = self.members.view.subscribe();
                    let succeeded = view.wait_for(|view| view.leader().is_some_and(|new| new != leader));
                    timeout(ELECTION.mul_f64(1.0 + fastrand::f64()), succeeded).await.ok();
                    self.members.probe(leader, ELECTION);
                }
                Err(_) => sleep(LONG_PAUSE).await,
            }
            sleep(PAUSE).await;
        }
    }
}
