//! Runs queries off the threads that serve Raft, with a fair share for each user.

use std::collections::HashMap;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use berth_proto as pb;
use berth_raft::Replica;
use berth_storage::Published;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tonic::Status;

use crate::forecast::Forecast;
use crate::query;

/// Each holds a thread for as long as its reader dawdles. Further queries wait their turn.
const OPEN_PER_USER: usize = 32;
const CHUNKS_BUFFERED: usize = 4;

struct Share {
    open: Arc<Semaphore>,
    /// Held only while making rows, so that a reader who has stalled holds up nobody.
    working: Semaphore,
}

#[derive(Default)]
pub struct Reads {
    shares: Mutex<HashMap<u32, Arc<Share>>>,
    served: AtomicU64,
    pub forecast: Arc<Forecast>,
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
        uid: u32,
        request: pb::QueryRequest,
        at: Arc<Published>,
        stale_ms: Option<u64>,
    ) -> Result<mpsc::Receiver<Result<pb::Rows, Status>>, Status> {
        let share = self.share(uid);
        let open =
            share.open.clone().acquire_owned().await.map_err(|error| Status::internal(error.to_string()))?;
        self.served.fetch_add(1, Ordering::Relaxed);
        let (history, now) = (replica.history().clone(), replica.now().max(at.state.time()));
        let forecast = self.forecast.clone();
        let (sender, receiver) = mpsc::channel(CHUNKS_BUFFERED);
        tokio::task::spawn_blocking(move || {
            let take_turn = || Handle::current().block_on(share.working.acquire()).ok();
            let mut turn = take_turn();
            let emit = |rows| {
                turn = None;
                if sender.blocking_send(Ok(pb::Rows { stale_ms, ..rows })).is_err() {
                    return ControlFlow::Break(());
                }
                turn = take_turn();
                ControlFlow::Continue(())
            };
            let result = query::answer(&request, &at, &history, &forecast, now, emit);
            drop((turn, open));
            if let Err(status) = result {
                sender.blocking_send(Err(status)).ok();
            }
        });
        Ok(receiver)
    }
}
