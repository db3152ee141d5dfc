//! Users on a login host. They retry as the commands do, and check every answer against the oracle.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use berth_client::{Controllers, Credentials, may_have_applied, new_write};
use berth_proto::{self as pb, DependencyKind, change, write_request::Kind};
use berth_slurm::fields::{Value, wire::Decoder};
use berth_state::fixture::{Ask, ask, job_ref};
use berth_state::{JobId, Phase};
use berth_storage::lock;
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::kernel;
use crate::network::Place;
use crate::oracle::is_too_old;
use crate::trace::note;
use crate::world::{CPUS, World};

pub const PER_HOST: usize = 2;
const RETRY: Duration = Duration::from_millis(20);

/// What the users have been told.
#[derive(Default)]
pub struct Memory {
    /// In the order of their acknowledgements.
    submissions: Vec<Submission>,
    /// Writes that were given up with the promise that they had reached no log.
    pub unsent: Vec<pb::RequestId>,
    /// The longest that a write or a read has taken.
    pub longest_wait: Duration,
}

#[derive(Clone)]
struct Submission {
    job: JobId,
    name: String,
    uid: u32,
    is_array: bool,
}

struct User {
    world: &'static World,
    controllers: Controllers,
    who: Credentials,
}

pub async fn run(world: &'static World, place: Place, controllers: Controllers) {
    let user = |number| {
        let uid = (60_000 + place * PER_HOST + number) as u32;
        User { world, controllers: controllers.clone(), who: Credentials { uid, gid: uid } }.work()
    };
    join_all((0..PER_HOST).map(user)).await;
}

impl User {
    async fn work(self) {
        for turn in 0.. {
            let thought = Duration::from_millis(fastrand::u64(..2000));
            let is_rushed = timeout(thought, self.world.rush.notified()).await.is_ok();
            if self.world.is_closing.load(Relaxed) {
                break;
            } else if is_rushed && fastrand::bool() {
                continue;
            }
            match (fastrand::u8(..10), self.any_own_job()) {
                (0..3, Some(job)) => drop(self.timed(self.write(any_change(job))).await),
                (3..5, Some(job)) => drop(self.timed(self.write(any_step(job))).await),
                (5, _) => {}
                _ => self.timed(self.submit(format!("{}-{turn}", self.who.uid))).await,
            }
            if fastrand::bool() {
                self.timed(self.read()).await;
            }
        }
        self.release_all().await;
        self.world.users_left.fetch_sub(1, Relaxed);
    }

    async fn timed<T>(&self, command: impl Future<Output = T>) -> T {
        let began = kernel::elapsed();
        let outcome = command.await;
        let longest = &mut lock(&self.world.memory).longest_wait;
        *longest = (kernel::elapsed() - began).max(*longest);
        outcome
    }

    /// Mostly one that has not ended.
    fn any_own_job(&self) -> Option<JobId> {
        let own = |job: &&Submission| job.uid == self.who.uid;
        let memory = lock(&self.world.memory);
        memory.submissions.iter().rev().filter(own).take(fastrand::usize(1..3)).last().map(|job| job.job)
    }

    async fn submit(&self, name: String) {
        let earlier = lock(&self.world.memory).submissions.iter().rev().nth(fastrand::usize(..8)).cloned();
        let Ask(request) = any_job(earlier.map(|job| job.job)).spec(|spec| spec.name = name.clone());
        let is_array = !request.tasks.is_empty();
        let submit = pb::Submit {
            request: Some(request),
            script: format!("#!/bin/sh\necho {name}").into(),
            environment: format!("PATH={}\0TURN={}\0", "/bin:".repeat(20), fastrand::u8(..3)).into(),
        };
        let Some(reply) = self.write(Kind::Submit(submit)).await else { return };
        assert_eq!(reply.refusals, [], "submission {name} is refused");
        note("a submission is acknowledged", format_args!("{name} is job {}", reply.job));
        let submission = Submission { job: JobId(reply.job), name, uid: self.who.uid, is_array };
        lock(&self.world.memory).submissions.push(submission);
    }

    /// None if the user has given up.
    async fn write(&self, kind: Kind) -> Option<pb::Reply> {
        let write = new_write(kind).unwrap();
        let (id, mut in_doubt) = (write.id.unwrap(), false);
        loop {
            let was_applied = lock(&self.world.oracle).reply(id).is_some();
            match self.controllers.write(self.who, write.clone()).await {
                Ok(reply) if is_too_old(&reply) => {
                    assert!(!was_applied, "the reply to a recent request is forgotten");
                    return None;
                }
                Ok(reply) => {
                    let committed = lock(&self.world.oracle).reply(id).cloned();
                    assert_eq!(committed.as_ref(), Some(&reply), "a reply is not the committed one");
                    if was_applied {
                        note("a lost reply is given again", format_args!("job {}", reply.job));
                    }
                    return Some(reply);
                }
                Err(status) => {
                    assert_eq!(status.code(), tonic::Code::Unavailable, "a write fails: {status}");
                    in_doubt |= may_have_applied(&status);
                }
            }
            if !in_doubt && fastrand::bool() {
                note("a write is given up as never sent", id.low);
                lock(&self.world.memory).unsent.push(id);
                return None;
            }
            sleep(RETRY).await;
        }
    }

    /// As `sacct -j` does, for every job that has been acknowledged to anyone.
    async fn read(&self) {
        let known = lock(&self.world.memory).submissions.clone();
        let jobs = known.iter().map(|known| job_ref(known.job, &[])).collect();
        let table = pb::AccountingTable { since_ms: Some(0), without_steps: true, ..Default::default() };
        let query = pb::QueryRequest {
            filter: Some(pb::JobFilter { jobs, ..Default::default() }),
            columns: vec!["name".into()],
            table: Some(pb::query_request::Table::Accounting(table)),
            ..Default::default()
        };
        let answer = async { self.controllers.query(self.who, query).await?.try_collect::<Vec<_>>().await };
        let listed = match answer.await {
            Ok(chunks) => count_names(&chunks),
            Err(status) => {
                assert_eq!(status.code(), tonic::Code::Unavailable, "a read fails: {status}");
                return note("a read fails with its cause", status.message());
            }
        };
        note("a read is answered", format_args!("{} jobs", listed.len()));
        for Submission { job, name, is_array, .. } in known {
            let rows = listed.get(&name).unwrap_or_else(|| panic!("a read misses acknowledged job {job}"));
            assert!(is_array || *rows == 1, "a read lists job {job} {rows} times");
        }
    }

    async fn release_all(&self) {
        loop {
            let state = lock(&self.world.oracle).state().clone();
            let held = state.jobs().filter(|job| job.hold != pb::Hold::None && job.phase() != Phase::Ended);
            let own = held.filter(|job| job.owner.uid == self.who.uid);
            let jobs: Vec<_> = own.map(|job| job_ref(job.origin(), &[])).collect();
            if jobs.is_empty() {
                return;
            }
            self.write(Kind::Change(pb::Change { kind: Some(change::Kind::Release(pb::JobRefs { jobs })) }))
                .await;
        }
    }
}

fn count_names(chunks: &[pb::Rows]) -> BTreeMap<String, u32> {
    let mut counts = BTreeMap::new();
    for chunk in chunks {
        let (mut rows, mut row) = (Decoder::new(chunk), [Value::Absent]);
        while rows.next_row(&mut row).unwrap() {
            let [Value::Text(name)] = &row else { panic!("{row:?} is no name") };
            *counts.entry(name.to_string()).or_default() += 1;
        }
    }
    counts
}

fn one_in(chances: u8) -> bool {
    fastrand::u8(..chances) == 0
}

fn any_job(earlier: Option<JobId>) -> Ask {
    use DependencyKind::{After, AfterAny, AfterNotOk, AfterOk};
    let mut job = ask().cpus(fastrand::u32(1..=CPUS)).nodes(1 + u32::from(one_in(4))).spec(|spec| {
        spec.time_limit_s = if one_in(4) { 1 } else { fastrand::u32(3..100) };
        spec.requeue = Some(!one_in(4));
        spec.kill_on_invalid_dependency = true;
        spec.partitions.extend(one_in(5).then(|| "urgent".into()));
    });
    job.0.hold = one_in(10);
    if one_in(6) {
        job = job.cpus(1).array(0, fastrand::u32(1..4), fastrand::u32(..3));
    }
    match earlier.filter(|_| one_in(4)) {
        Some(other) => job.after(fastrand::choice([After, AfterAny, AfterOk, AfterNotOk]).unwrap(), other),
        None => job,
    }
}

fn any_change(job: JobId) -> Kind {
    let jobs = vec![job_ref(job, &[(1, 2)][..usize::from(one_in(6))])];
    let kind = match fastrand::u8(..7) {
        0..2 => change::Kind::Cancel(pb::JobFilter { jobs, ..Default::default() }),
        2..4 => change::Kind::Requeue(pb::JobRefs { jobs }),
        4 => change::Kind::Hold(pb::HoldJobs { jobs, as_user: true }),
        5 => change::Kind::Release(pb::JobRefs { jobs }),
        _ => change::Kind::UpdateJobs(pb::UpdateJobs { jobs, time_limit_s: Some(1), ..Default::default() }),
    };
    Kind::Change(pb::Change { kind: Some(kind) })
}

fn any_step(job: JobId) -> Kind {
    let (resources, client, program) = Default::default();
    let spec = pb::StepSpec {
        resources: Some(resources),
        client: Some(client),
        program: Some(program),
        ..Default::default()
    };
    Kind::StartStep(pb::StartStep { job: Some(job_ref(job, &[])), name: "step".into(), spec: Some(spec) })
}
