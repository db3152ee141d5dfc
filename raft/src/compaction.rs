//! Takes a snapshot when one is due, or sooner with time to spare, and then drops the log behind it.

use std::convert::Infallible;
use std::time::Duration;

use berth_storage::SnapshotNeed;
use tokio::time::timeout;

use crate::Error;
use crate::node::Node;

const ASK_AGAIN: Duration = Duration::from_secs(5);
/// A replica has time to spare if it applies fewer commands than this in a spell.
const FEW_COMMANDS: u64 = 3000;
const SPELL: Duration = Duration::from_secs(3);

async fn wait_for_need(node: &Node) -> Result<(), Error> {
    let mut need = node.storage.machine.publications().snapshot_need();
    loop {
        need.wait_for(|&need| need != SnapshotNeed::None).await.map_err(Error::halted)?;
        let before = node.published().commands;
        let is_due = timeout(SPELL, need.wait_for(|&need| need == SnapshotNeed::Due)).await.is_ok();
        if is_due || node.published().commands.abs_diff(before) < FEW_COMMANDS {
            return Ok(());
        }
    }
}

/// Runs until Raft stops. At most `keep` entries from before a snapshot stay in the log.
pub async fn run(node: &Node, keep: Option<u64>) -> Result<Infallible, Error> {
    let mut taken = node.raft.watch_snapshot_progress();
    loop {
        wait_for_need(node).await?;
        let index = node.published().index;
        loop {
            // Raft ignores this while it is still building an earlier snapshot.
            node.raft.trigger().snapshot().await.map_err(Error::halted)?;
            let covers = taken.wait_until(|last| last.is_some_and(|last| last.index >= index));
            if let Ok(taken) = timeout(ASK_AGAIN, covers).await {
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
