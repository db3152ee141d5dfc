//! The site's submit filter: Slurm's `job_submit.lua`, run on a request before it is proposed.
//!
//! Each request gets an interpreter and a thread of its own, so a script keeps nothing between
//! requests and never holds up the leader's loop. Whatever goes wrong with it refuses the request.

mod fields;
mod interpreter;
mod site;
mod update;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use berth_proto::{self as pb, Cause, Refusal};
use berth_storage::Published;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::fields::Description;
use self::interpreter::Interpreter;

/// A script that is stuck in a system call keeps its thread.
const AT_ONCE: usize = 16;
const AT_ONCE_PER_USER: usize = 4;
/// How long a request may wait for its turn.
const QUEUE_TIME: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
#[error("the submit filter is not valid Lua: {0}")]
pub struct FilterError(String);

/// Compiles the site's filter, and runs none of it.
pub fn check_filter(site: &pb::Site) -> Result<(), FilterError> {
    let script = site.rules.as_ref().map_or("", |rules| &rules.submit_filter);
    interpreter::compile(&mlua::Lua::new(), script)
        .map(drop)
        .map_err(|error| FilterError(interpreter::cause(&error)))
}

/// The request as the filter left it, and what the filter has to say to the user.
pub struct Judgement<T> {
    pub result: Result<T, Refusal>,
    pub notes: Vec<String>,
}

#[derive(Clone)]
pub struct Filter {
    all: Arc<Semaphore>,
    shares: Arc<Mutex<HashMap<u32, Arc<Semaphore>>>>,
}

impl Default for Filter {
    fn default() -> Self {
        Self { all: Arc::new(Semaphore::new(AT_ONCE)), shares: Arc::default() }
    }
}

fn failed(cause: impl std::fmt::Display) -> Refusal {
    tracing::warn!("the submit filter failed: {cause}");
    Refusal::new(Cause::SiteRule, format!("the site's submit filter failed: {cause}"))
}

impl Filter {
    pub fn applies(at: &Published) -> bool {
        !at.state.site().rules.submit_filter.is_empty()
    }

    pub async fn submission(
        &self,
        at: Arc<Published>,
        user: Arc<pb::User>,
        submit: pb::Submit,
    ) -> Judgement<pb::Submit> {
        self.run(at.clone(), user.uid, move |interpreter| {
            let pb::Submit { request, script, environment } = submit;
            let mut job = Description::new(&at.state, user.clone(), request.unwrap_or_default());
            (job.script, job.environment) = (script.clone(), environment.clone());
            let request = Some(interpreter.submit(job, user.uid)?.into_request());
            Ok(pb::Submit { request, script, environment })
        })
        .await
    }

    /// `at` must hold every job that the caller can know of.
    pub async fn update(
        &self,
        at: Arc<Published>,
        caller: pb::Caller,
        update: pb::UpdateJobs,
    ) -> Judgement<pb::UpdateJobs> {
        let uid = caller.user.as_ref().map_or(u32::MAX, |user| user.uid);
        self.run(at.clone(), uid, move |interpreter| update::judge(interpreter, &at.state, &caller, update))
            .await
    }

    async fn run<T: Send + 'static>(
        &self,
        at: Arc<Published>,
        uid: u32,
        work: impl FnOnce(&Interpreter) -> Result<T, Refusal> + Send + 'static,
    ) -> Judgement<T> {
        let give_up = |cause: &str| Judgement { result: Err(failed(cause)), notes: Vec::new() };
        let share = (self.shares.lock().unwrap_or_else(PoisonError::into_inner).entry(uid))
            .or_insert_with(|| Arc::new(Semaphore::new(AT_ONCE_PER_USER)))
            .clone();
        let turn = async { (share.acquire_owned().await, self.all.clone().acquire_owned().await) };
        let Ok(turn) = timeout(QUEUE_TIME, turn).await else {
            return give_up("it is still busy with earlier requests");
        };
        let limit = Duration::from_secs(at.state.site().rules.filter_time_limit_s.into());
        let running = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            match Interpreter::new(at, limit) {
                Ok(interpreter) => Judgement { result: work(&interpreter), notes: interpreter.notes() },
                Err(error) => {
                    Judgement { result: Err(failed(interpreter::cause(&error))), notes: Vec::new() }
                }
            }
        });
        match timeout(limit, running).await {
            Ok(Ok(judgement)) => judgement,
            Ok(Err(error)) => give_up(&error.to_string()),
            Err(_) => give_up(interpreter::OUT_OF_TIME),
        }
    }
}
