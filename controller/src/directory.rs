//! Users and groups from the system's directory, which may be slow or down. Only a user's first write
//! waits for it: after that an entry is served while it is being refreshed.

use std::collections::HashMap;
use std::ffi::CString;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use berth_client::Credentials;
use berth_proto as pb;
use nix::unistd::{Gid, Group, Uid, User, getgrouplist};
use tokio::sync::OnceCell;
use tokio::task::spawn_blocking;
use tonic::Status;

const REFRESH_AFTER: Duration = Duration::from_secs(30);
/// An entry that nobody has used for this long is looked up afresh, so that a user who comes back does
/// not run a job with groups that have long been taken away.
const USABLE_FOR: Duration = Duration::from_secs(600);

type Slot = Arc<OnceCell<Arc<pb::User>>>;

struct Entry {
    user: Slot,
    asked: Instant,
}

#[derive(Clone, Default)]
pub struct Directory {
    entries: Arc<Mutex<HashMap<(u32, u32), Entry>>>,
}

impl Directory {
    pub async fn user(&self, who: Credentials) -> Result<Arc<pb::User>, Status> {
        let (slot, is_due) = self.with_entry(who, |entry| {
            let age = entry.asked.elapsed();
            if age > USABLE_FOR {
                entry.user = Slot::default();
            }
            if age > REFRESH_AFTER {
                entry.asked = Instant::now();
            }
            (entry.user.clone(), age > REFRESH_AFTER && entry.user.initialized())
        });
        if is_due {
            tokio::spawn(self.clone().refresh(who));
        }
        slot.get_or_try_init(|| fetch(who)).await.cloned()
    }

    /// The last answer, if there is one. It never waits, but has a missing or old one looked up.
    pub fn known(&self, who: Credentials) -> Option<Arc<pb::User>> {
        let (user, is_due) = self.with_entry(who, |entry| {
            // Whoever else holds an empty slot is filling it.
            let is_missing = !entry.user.initialized() && Arc::strong_count(&entry.user) == 1;
            (entry.user.get().cloned(), is_missing || entry.asked.elapsed() > REFRESH_AFTER)
        });
        if is_due {
            let directory = self.clone();
            tokio::spawn(async move { directory.user(who).await.ok() });
        }
        user
    }

    async fn refresh(self, who: Credentials) {
        match fetch(who).await {
            Ok(user) => self.with_entry(who, |entry| entry.user = Arc::new(user.into())),
            Err(status) => tracing::warn!("{}", status.message()),
        }
    }

    fn with_entry<T>(&self, who: Credentials, act: impl FnOnce(&mut Entry) -> T) -> T {
        let mut entries = self.entries.lock().unwrap_or_else(PoisonError::into_inner);
        act(entries
            .entry((who.uid, who.gid))
            .or_insert_with(|| Entry { user: Slot::default(), asked: Instant::now() }))
    }
}

async fn fetch(who: Credentials) -> Result<Arc<pb::User>, Status> {
    let failed =
        |cause: String| Status::failed_precondition(format!("cannot look up uid {}: {cause}", who.uid));
    let found = spawn_blocking(move || look_up(who)).await.map_err(|error| failed(error.to_string()))?;
    found.map(Arc::new).map_err(|error| failed(error.to_string()))
}

/// A uid that the directory lacks, as is common in containers, goes by its number.
fn look_up(Credentials { uid, gid }: Credentials) -> nix::Result<pb::User> {
    let group_name = Group::from_gid(Gid::from_raw(gid))?.map_or_else(|| gid.to_string(), |group| group.name);
    let Some(user) = User::from_uid(Uid::from_raw(uid))? else {
        return Ok(pb::User { uid, gid, name: uid.to_string(), group_name, groups: Vec::new() });
    };
    let name = CString::new(user.name.as_str()).map_err(|_| nix::Error::EINVAL)?;
    let groups = getgrouplist(&name, user.gid)?.into_iter().map(Gid::as_raw).collect();
    Ok(pb::User { uid, gid, name: user.name, group_name, groups })
}
