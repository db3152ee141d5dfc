//! Makes the data directory of a cluster's only controller: from a backup, or from a survivor's directory.

use std::collections::BTreeMap;

use berth_proto as pb;
use berth_state::{Event, JobId, Revival, State};
use openraft::storage::RaftLogStorage;
use openraft::{BasicNode, RaftLogReader};

use crate::types::{self, Membership, SnapshotMeta, StoredMembership};
use crate::{Backup, Error, Header, History, Published, Result, Row, Storage, StorageOptions};

/// Agents obey only the highest term that they have seen, which may be one that the survivor missed.
const SKIPPED_TERMS: u64 = 1_000_000;

/// A new directory, and the controller that is to have it.
pub struct Heir {
    pub options: StorageOptions,
    pub id: u64,
    pub address: String,
    /// By default, the lowest that the state allows.
    pub first_job_id: Option<JobId>,
}

pub struct Reborn {
    pub state: State,
    /// The jobs that had no hold before.
    pub held: Vec<pb::JobRef>,
}

fn halted(cause: impl ToString) -> Error {
    Error::Halted(cause.to_string())
}

impl Heir {
    /// Blocks, as well as waits.
    pub async fn restore(self, at: Published, backup: Backup, creator_uid: u32) -> Result<Reborn> {
        let copy = |history: &History| backup.read_history(|page| history.import(page));
        self.inherit(at, Revival::Restored { creator_uid }, copy).await
    }

    /// Takes every entry that the survivor has, committed or not: it cannot know which were acknowledged.
    /// Blocks, as well as waits.
    pub async fn recover(self, survivor: &Storage) -> Result<Reborn> {
        let applied = survivor.machine.publications().latest().index;
        let entries = survivor.log.clone().try_get_log_entries(applied + 1..).await.map_err(halted)?;
        let (at, mut rows) = survivor.machine.after(entries)?;
        if !at.state.is_configured() {
            return Err(Error::damaged("the data directory", "it has never held a cluster's state"));
        }
        let (stored, position) = (survivor.history.position().min(at.index), at.index);
        rows.retain(|row| row.log_index > stored);
        let copy = |history: &History| {
            survivor.history.export(0, stored).try_for_each(|page| history.import(page?))?;
            history.import(pb::HistoryRows { rows: rows.into_iter().map(Into::into).collect(), position })
        };
        let revival =
            Revival::Recovered(pb::Seat { id: self.id, address: self.address.clone(), votes: true });
        self.inherit(at, revival, copy).await
    }

    /// The directory is as if one more entry had revived the state, and a snapshot had followed.
    async fn inherit(
        self,
        Published { mut state, index, term, .. }: Published,
        revival: Revival,
        copy_history: impl FnOnce(&History) -> Result<()>,
    ) -> Result<Reborn> {
        let least = state.least_revived_job_id();
        if self.first_job_id.is_some_and(|first| first < least) {
            return Err(Error::FirstJobId(least));
        }
        let revived =
            state.revive(revival, self.first_job_id).map_err(|error| Error::damaged("the state", error))?;
        let (term, index) = (term + SKIPPED_TERMS, index + 1);
        let ended = revived.events.iter().filter_map(|event| match event {
            Event::Recorded(job) => Some(pb::Job::from(job.as_ref())),
            _ => None,
        });
        let rows = (0..).zip(ended).map(|(sequence, job)| Row::new(index, sequence, &job).into()).collect();
        let last = types::log_id(term, index);
        let membership = Membership::from(BTreeMap::from([(self.id, BasicNode::new(&self.address))]));
        let last_membership = StoredMembership::new(Some(last), membership);
        let meta = SnapshotMeta { last_log_id: Some(last), last_membership };

        let mut storage = Storage::open(self.options)?;
        let written = async {
            copy_history(&storage.history)?;
            storage.history.import(pb::HistoryRows { rows, position: index })?;
            storage.snapshots.save(&Header { meta, history_position: index }, &state)?;
            storage.log.purge(last).await.map_err(halted)?;
            storage.log.save_committed(Some(last)).await.map_err(halted)?;
            storage.log.save_vote(&types::vote(term + 1, self.id, false)).await.map_err(halted)?;
            storage.log.join().await.map_err(halted)
        };
        let written = written.await;
        storage.close();
        written.map(|()| Reborn { state, held: revived.held })
    }
}
