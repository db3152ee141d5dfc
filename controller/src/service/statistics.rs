//! This controller's part of the answer to `sdiag`. It needs no quorum.

use berth_proto::{self as pb, JobState};
use tonic::Status;

use super::access::Speaker;
use super::{Services, blocking};

impl Services {
    pub(super) async fn statistics(&self, speaker: &Speaker, reset: bool) -> Result<pb::Rows, Status> {
        let at = self.replica.published();
        if reset {
            self.require_administrator(speaker, &at.state, "reset the statistics").await?;
            self.meter.reset(self.replica.now());
        }
        let (mut counted, history) = (self.meter.read(), self.replica.history().clone());
        let sight = self.sight(speaker, &at.state).await?;
        if [pb::Private::Jobs, pb::Private::Usage, pb::Private::Users]
            .into_iter()
            .any(|kind| sight.hides(kind))
        {
            counted.calls.retain(|calls| calls.uid == speaker.user.uid);
        }
        let (controller, storage) = (self.replica.status().id, self.replica.storage().clone());
        blocking(move || {
            let state = &at.state;
            let statistics = pb::Statistics {
                rows_waiting: history.rows_waiting() as u64,
                state_ms: state.time().0,
                pending: state.count_in(JobState::Pending),
                running: state.count_in(JobState::Running),
                disk: Some(pb::Disk {
                    controller,
                    sync_us: storage.log.sync_time().as_micros() as u64,
                    free_bytes: storage.space.free_bytes().ok(),
                    snapshot_bytes: storage.snapshots.bytes(),
                }),
                ..counted
            };
            let cluster = state.site().name().into();
            Ok(pb::Rows { statistics: Some(statistics.into()), cluster, ..Default::default() })
        })
        .await
    }
}
