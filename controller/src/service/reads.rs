//! Runs queries off the threads that serve Raft, with a fair share for each user.

use std::collections::HashMap;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use berth_proto as pb;
use berth_raft::Replica;
use berth_storage::Published;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::timeout;
use tonic::Status;

use crate::forecast::Forecast;
use crate::meter::Call;
use crate::query;

/// Each holds a thread for as long as its reader dawdles. Further queries wait their turn.
const OPEN_PER_USER: usize = 32;
/// Half of tokio's blocking threads, since applying the log needs one too.
const OPEN_IN_ALL: usize = 256;
/// While queries wait for a thread, a reader that takes nothing for this long is cut off.
const STALL: Duration = Duration::from_secs(5);
const CHUNKS_BUFFERED: usize = 5;

struct Share {
    open: Arc<Semaphore>,
    /// Held only while making rows, so that a reader who has stalled holds up nobody.
    working: Semaphore,
}

pub struct Reads {
    open: Arc<Semaphore>,
    shares: Mutex<HashMap<u32, Arc<Share>>>,
    served: AtomicU64,
    pub forecast: Arc<Forecast>,
}

impl Default for Reads {
    fn default() -> Self {
        Self {
            open: Arc::new(Semaphore::new(OPEN_IN_ALL)),
            shares: Mutex::default(),
            forecast: Default::default(),
            served: AtomicU64::new(0),
        }
    }
}

/// False if the reader has gone, or has stalled while others wait.
async fn has_room<T>(sender: &mpsc::Sender<T>, all: &Semaphore) -> bool {
    loop {
        match timeout(STALL, sender.reserve()).await {
            Ok(room) => return room.is_ok(),
            Err(_) if all.available_permits() == 0 => return false,
            Err(_) => {}
        }
    }
}

impl Reads {
    pub fn served(&self) -> u64 {
        self.served.load(Ordering::Relaxed)
    }

    fn share(&self, uid: u32) -> Arc<Share> {
        let new = || {
            let half_the_cpus = std::thread::available_parallelism().map_or(1, NonZero::get) / 2;
            Arc::new(Share {
                open: Arc::new(Semaphore::new(OPEN_PER_USER)),
                working: Semaphore::new(half_the_cpus.max(2)),
            })
        };
        self.shares.lock().unwrap_or_else(PoisonError::into_inner).entry(uid).or_insert_with(new).clone()
    }

    pub async fn stream(
        &self,
        replica: &Replica,
        (uid, sight): (u32, berth_state::Sight),
        request: pb::QueryRequest,
        at: Arc<Published>,
        stale_ms: Option<u64>,
        call: Call,
    ) -> Result<mpsc::Receiver<Result<pb::Rows, Status>>, Status> {
        let share = self.share(uid);
        let stopping = |_| Status::unavailable("the controller is stopping");
        let all = self.open.clone();
        let open = (
            share.open.clone().acquire_owned().await.map_err(stopping)?,
            all.clone().acquire_owned().await.map_err(stopping)?,
        );
        self.served.fetch_add(1, Ordering::Relaxed);
        let (history, now) = (replica.history().clone(), replica.now().max(at.state.time()));
        let forecast = self.forecast.clone();
        let (sender, receiver) = mpsc::channel(CHUNKS_BUFFERED);
        // Kept back so that a listing that is cut short always ends in an error.
        let last_word =
            sender.clone().try_reserve_owned().map_err(|error| Status::internal(error.to_string()))?;
        tokio::task::spawn_blocking(move || {
            let mut is_cut_off = false;
            let take_turn = || Handle::current().block_on(share.working.acquire()).ok();
            let mut turn = take_turn();
            let emit = |rows| {
                turn = None;
                is_cut_off = !Handle::current().block_on(has_room(&sender, &all))
                    || sender.try_send(Ok(pb::Rows { stale_ms, ..rows })).is_err();
                if is_cut_off {
                    return ControlFlow::Break(());
                }
                turn = take_turn();
                ControlFlow::Continue(())
            };
            let result = query::answer(&request, &at, &history, &sight, &forecast, now, emit);
            drop((turn, open, call));
            let cut_off = || Status::resource_exhausted("the listing was left unread while others waited");
            if let Some(status) = result.err().or_else(|| is_cut_off.then(cut_off)) {
                last_word.send(Err(status));
            }
        });
        Ok(receiver)
    }
}
