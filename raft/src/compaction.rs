//! Takes a snapshot when one is due, and then drops the log behind it.

use std::convert::Infallible;
use std::time::Duration;

use crate::Error;
use crate::node::Node;

const ASK_AGAIN: Duration = Duration::from_secs(5);

/// Runs until Raft stops. At most `keep` entries from before a snapshot stay in the log.
pub async fn run(node: &Node, keep: Option<u64>) -> Result<Infallible, Error> {
    let mut due = node.storage.machine.publications().snapshot_due();
    let mut taken = node.raft.watch_snapshot_progress();
    loop {
        due.wait_for(|&due| due).await.map_err(Error::halted)?;
        let index = node.published().index;
        loop {
            // Raft ignores this while it is still building an earlier snapshot.
            node.raft.trigger().snapshot().await.map_err(Error::halted)?;
            let covers = taken.wait_until(|last| last.is_some_and(|last| last.index >= index));
            if let Ok(taken) = tokio::time::timeout(ASK_AGAIN, covers).await {
                taken.map_err(Error::halted)?;
                break;
            }
        }
        tracing::debug!("took a snapshot at entry {index}");
        // Recent entries stay, so that a follower just behind needs no snapshot.
        let first_kept =
            node.storage.log.first_recent().max(keep.map_or(0, |keep| index.saturating_sub(keep)));
        if let Some(through) = first_kept.checked_sub(1) {
            node.raft.trigger().purge_log(through).await.map_err(Error::halted)?;
        }
    }
}
