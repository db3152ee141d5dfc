//! The leader's machine under simulated time, against model nodes and a model log.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::{self as pb, JobState, order::Kind};
use berth_state::fixture::{ALICE, EPOCH, ask, caller, site};
use berth_state::{JobId, NodeId, State};

use super::batch::Batch;
use super::machine::{Clock, Leader};
use super::orders::{Attempt, key};
use super::{Input, Link, Submission, Write};

#[derive(Default)]
struct ModelNode {
    /// The serial of its stream, while it has one.
    link: Option<u64>,
    /// True once the attempt has ended.
    held: BTreeMap<Attempt, bool>,
}

struct World {
    leader: Leader<u64, Link>,
    founding: pb::Configure,
    clock: Clock,
    in_flight: Vec<Batch<u64, Link>>,
    committed: State,
    nodes: Vec<ModelNode>,
    serials: u64,
    launched: BTreeSet<Attempt>,
    /// The job that each request was answered with.
    answers: BTreeMap<u64, u64>,
}

impl World {
    fn new(nodes: u32) -> Self {
        let founding = pb::Configure { site: Some(site(nodes, 2)), creator_uid: 0 };
        let clock = Clock { cluster: EPOCH, steady_ms: 0, has_quorum: true };
        let mut world = Self {
            leader: Leader::new(State::default(), &founding, clock),
            founding,
            clock,
            in_flight: Vec::new(),
            committed: State::default(),
            nodes: (0..nodes).map(|_| ModelNode::default()).collect(),
            serials: 0,
            launched: BTreeSet::new(),
            answers: BTreeMap::new(),
        };
        (0..nodes).for_each(|node| world.connect(node));
        world.settle();
        world
    }

    fn connect(&mut self, node: u32) {
        self.serials += 1;
        let (link, model) =
            (Link { node: NodeId(node), serial: self.serials }, &mut self.nodes[node as usize]);
        model.link = Some(link.serial);
        let attempts =
            model.held.keys().map(|&(job, attempt, step)| pb::AttemptId { job, attempt, step }).collect();
        let hello = pb::Hello { incarnation: "boot".into(), attempts, ..Default::default() };
        self.leader.handle(Input::Hello { link, hello, orders_to: link });
        self.report(node);
    }

    /// Also a heartbeat.
    fn report(&mut self, node: u32) {
        let model = &self.nodes[node as usize];
        let Some(serial) = model.link else { return };
        let report = |&(job, attempt, step)| pb::Report {
            attempt: Some(pb::AttemptId { job, attempt, step }),
            exit: None,
        };
        let reports =
            model.held.iter().filter(|(_, ended)| **ended).map(|(attempt, _)| report(attempt)).collect();
        self.leader.handle(Input::Reports { link: Link { node: NodeId(node), serial }, reports });
    }

    fn submit_with(&mut self, request: u64, environment: String) {
        let submit = pb::Submit {
            request: Some(ask().0),
            script: "#!/bin/sh\n".into(),
            environment: environment.into(),
        };
        let id = pb::RequestId { high: 0, low: request, issued_ms: self.clock.cluster.0, key: None };
        let write = Box::new(Write::Submit(Box::new(Submission::new(submit, Vec::new()))));
        self.leader.handle(Input::Write { caller: caller(ALICE), id, write, reply_to: request });
    }

    fn submit(&mut self, request: u64) {
        self.submit_with(request, String::new());
    }

    fn log(&mut self, batch: &Batch<u64, Link>) {
        let applied: Vec<_> = batch.commands.iter().map(|command| self.committed.apply(command)).collect();
        assert_eq!(applied, batch.expected);
    }

    fn commit_one(&mut self) {
        let batch = self.in_flight.remove(0);
        self.log(&batch);
        for (request, reply) in batch.replies {
            assert_eq!(
                *self.answers.entry(request).or_insert(reply.job),
                reply.job,
                "one request made two jobs"
            );
        }
        for (link, orders) in batch.orders {
            let model = &mut self.nodes[link.node.index()];
            for order in orders.into_iter().filter(|_| model.link == Some(link.serial)) {
                let attempt = key(&order.attempt.unwrap());
                match order.kind.unwrap() {
                    Kind::Launch(_) if !model.held.contains_key(&attempt) => {
                        assert!(self.launched.insert(attempt), "{attempt:?} started twice");
                        model.held.insert(attempt, false);
                    }
                    Kind::Stop(_) => drop(model.held.insert(attempt, true)),
                    Kind::Acknowledge(_) => drop(model.held.remove(&attempt)),
                    Kind::Launch(_) | Kind::TimeLimitS(_) | Kind::Control(_) | Kind::Setup(_) => {}
                }
            }
        }
    }

    fn settle(&mut self) {
        self.in_flight.extend(self.leader.flush());
        while !self.in_flight.is_empty() {
            self.commit_one();
        }
    }

    /// The first `survivors` batches in flight reach the log, but nobody hears of it.
    fn fail_over(&mut self, survivors: usize) {
        std::mem::take(&mut self.in_flight).iter().take(survivors).for_each(|batch| self.log(batch));
        self.nodes.iter_mut().for_each(|node| node.link = None);
        self.clock.steady_ms = 0;
        self.leader = Leader::new(self.committed.clone(), &self.founding, self.clock);
    }

    fn jump_s(&mut self, seconds: u32) {
        self.clock.cluster = self.clock.cluster.plus_s(seconds);
        self.clock.steady_ms += u64::from(seconds) * 1000;
        self.leader.set_clock(self.clock);
    }

    /// With heartbeats from the nodes that have a stream.
    fn pass_s(&mut self, seconds: u32) {
        for _ in 0..seconds {
            self.jump_s(1);
            (0..self.nodes.len() as u32).for_each(|node| self.report(node));
            self.settle();
        }
    }

    fn nodes_down(&self) -> usize {
        self.committed.nodes().filter(|(_, node)| node.down.is_some()).count()
    }
}

#[test]
fn a_submission_and_its_start_share_one_commit_and_nothing_launches_before_it() {
    let mut world = World::new(1);
    world.submit(1);
    world.in_flight.extend(world.leader.flush());
    assert!(world.launched.is_empty() && world.answers.is_empty());
    world.commit_one();
    assert_eq!((world.launched.len(), world.answers[&1]), (1, 1));
}

#[test]
fn environments_that_differ_in_one_variable_are_stored_once() {
    let mut world = World::new(1);
    let common: String = (0..200).map(|i| format!("MODULE_{i}={}\0", "x".repeat(100))).collect();
    (0..100).for_each(|i| world.submit_with(i, format!("{common}SEED={i}\0")));
    world.settle();
    assert!(world.committed.contents().total_bytes() < common.len() as u64 + 1000);
}

#[test]
fn a_silent_node_gets_no_job_then_goes_down_and_must_stop_its_old_attempt_before_it_is_used() {
    let mut world = World::new(3);
    world.submit(1);
    world.settle();
    world.nodes[0].link = None;
    world.pass_s(10);
    world.submit(2);
    world.pass_s(280);
    assert_eq!(world.committed.job(JobId(2)).unwrap().batch_host(), Some(NodeId(1)));
    assert_eq!((world.nodes_down(), world.committed.job(JobId(1)).unwrap().attempt), (0, 0));
    world.pass_s(15);
    assert_eq!((world.nodes_down(), world.committed.job(JobId(1)).unwrap().attempt), (1, 1));

    world.connect(0);
    world.settle();
    assert!(!world.committed.node(NodeId(0)).unwrap().takes_jobs());
    world.pass_s(1);
    assert!(world.committed.node(NodeId(0)).unwrap().takes_jobs());
    assert_eq!(world.committed.job(JobId(1)).unwrap().state, JobState::Running);
}

#[test]
fn a_leader_blames_no_node_for_its_own_trouble() {
    let mut stalled = World::new(1);
    stalled.nodes[0].link = None;
    stalled.jump_s(1000);
    stalled.pass_s(3);
    assert_eq!(stalled.nodes_down(), 0);

    let mut without_quorum = World::new(1);
    (without_quorum.nodes[0].link, without_quorum.clock.has_quorum) = (None, false);
    without_quorum.pass_s(400);
    assert_eq!(without_quorum.nodes_down(), 0);

    let mut cut_off = World::new(5);
    cut_off.nodes[..3].iter_mut().for_each(|node| node.link = None);
    cut_off.pass_s(400);
    assert_eq!(cut_off.nodes_down(), 0);
    (0..2).for_each(|node| cut_off.connect(node));
    cut_off.pass_s(290);
    assert_eq!(cut_off.nodes_down(), 0);
    cut_off.pass_s(10);
    assert_eq!(cut_off.nodes_down(), 1);
}

#[test]
fn the_nodes_of_a_step_share_one_encoding_of_its_launch() {
    let mut world = World::new(3);
    let submit =
        pb::Submit { request: Some(ask().nodes(3).0), script: "#!/bin/sh\n".into(), ..Default::default() };
    let spec = pb::StepSpec {
        resources: Some(Default::default()),
        client: Some(Default::default()),
        program: Some(Default::default()),
        ..Default::default()
    };
    let job = Some(pb::JobRef { id: 1, tasks: Vec::new() });
    let step = Write::StartStep(pb::StartStep { job, name: "x".into(), spec: Some(spec) }.into());
    for (low, write) in (0..).zip([Write::Submit(Submission::new(submit, Vec::new()).into()), step]) {
        world.settle();
        let id = pb::RequestId { high: 0, low, issued_ms: EPOCH.0, key: None };
        world.leader.handle(Input::Write { caller: caller(ALICE), id, write: write.into(), reply_to: low });
    }
    let batch = world.leader.flush().unwrap();
    let address = |order: &pb::Order| {
        if let Some(Kind::Launch(bytes)) = &order.kind { Some(bytes.as_ptr()) } else { None }
    };
    let launches: Vec<_> = batch.orders.iter().flat_map(|(_, orders)| orders).filter_map(address).collect();
    assert_eq!(launches, [launches[0]; 3]);
}

#[test]
fn what_needs_a_newer_version_is_refused_by_name_until_every_replica_has_it() {
    let mut world = World::new(1);
    world.committed = State::default();
    let founding = Some(pb::command::Action::Configure(world.founding.clone()));
    world.committed.apply(&pb::Command { action: founding, ..Default::default() });
    world.fail_over(0);
    let try_with = |world: &mut World, version| {
        let change = pb::Change { kind: Some(pb::change::Kind::Reconfigure(site(2, 2).into())) };
        let id = pb::RequestId { high: 0, low: 1, issued_ms: world.clock.cluster.0, key: None };
        world.leader.handle(Input::ReplicasHave(version));
        world.leader.handle(Input::Write {
            caller: caller(0),
            id,
            write: Write::Change(change.into()).into(),
            reply_to: 1,
        });
        let mut batch = world.leader.flush().unwrap();
        world.log(&batch);
        assert!(batch.commands.iter().all(|command| pb::Versioned::beyond(command, version).is_empty()));
        batch.replies.remove(0).1.refusals
    };
    assert!(try_with(&mut world, 1)[0].detail.contains("uses Change.reconfigure, which needs version 2"));
    assert!(world.committed.records().all(|record| pb::Versioned::beyond(&record, 1).is_empty()));
    assert_eq!(try_with(&mut world, pb::NEWEST_VERSION), []);
    assert_eq!((world.committed.version(), world.committed.nodes().count()), (pb::NEWEST_VERSION, 2));
}

#[test]
fn after_a_recovery_a_job_runs_on_or_is_held_but_never_starts_again() {
    let mut world = World::new(1);
    (1..=3).for_each(|request| world.submit(request));
    world.settle();
    // The survivor never heard that job 1 ended, nor that job 3 took its place.
    let mut survivor = world.committed.clone();
    world.nodes[0].held.insert((1, 0, None), true);
    world.pass_s(1);
    assert_eq!(world.launched.len(), 3);
    survivor.revive(berth_state::Revival::Recovered(pb::Seat::default()), None).unwrap();
    world.committed = survivor;
    world.fail_over(0);
    world.connect(0);
    world.pass_s(30);
    let seen = |id| world.committed.job(JobId(id)).map(|job| (job.state, job.hold)).unwrap();
    let held = (JobState::Pending, pb::Hold::Admin);
    assert_eq!((seen(1), seen(2).0, seen(3), world.launched.len()), (held, JobState::Running, held, 3));
}

#[test]
fn after_a_recovery_a_node_gets_no_job_until_it_has_forgotten_the_lost_time() {
    for known_incarnation in ["boot", "an earlier boot"] {
        let mut world = World::new(1);
        world.leader.handle(Input::Closed(Link { node: NodeId(0), serial: world.serials }));
        world.submit(1);
        world.settle();
        // The survivor never heard that job 1 started.
        world.nodes[0].held.insert((1, 0, None), false);
        let mut survivor = berth_state::fixture::Bench::new(site(1, 2));
        survivor.state = world.committed.clone();
        survivor.node_event(0, pb::node_event::Kind::Present(known_incarnation.into()));
        let revived = survivor.state.revive(berth_state::Revival::Recovered(pb::Seat::default()), None);
        let release = pb::change::Kind::Release(pb::JobRefs { jobs: revived.unwrap().held });
        assert_eq!(survivor.change(0, release), []);
        world.committed = survivor.state;
        world.fail_over(0);
        let seen = |world: &World| world.committed.job(JobId(1)).map(|job| (job.state, job.attempt)).unwrap();
        world.settle();
        assert_eq!(seen(&world), (JobState::Pending, 0));

        // The stray is stopped, and the acknowledgement of its end is lost.
        world.connect(0);
        world.settle();
        world.report(0);
        world.nodes[0].link = None;
        world.settle();
        assert_eq!((seen(&world), world.nodes[0].held[&(1, 0, None)]), ((JobState::Pending, 0), true));
        for _ in 0..2 {
            world.connect(0);
            world.settle();
        }
        assert_eq!((seen(&world), world.launched.len()), ((JobState::Running, 0), 1));
    }
}

#[test]
fn an_old_agent_is_given_nothing_that_it_would_ignore() {
    let mut world = World::new(1);
    let submit = |world: &mut World, request| {
        let job = ask().needs(|needs| needs.edit_extras(|extras| extras.no_kill = true));
        let submit = pb::Submit { request: Some(job.0), script: "#!/bin/sh\n".into(), ..Default::default() };
        let id = pb::RequestId { low: request, issued_ms: world.clock.cluster.0, ..Default::default() };
        let write = Box::new(Write::Submit(Box::new(Submission::new(submit, Vec::new()))));
        world.leader.handle(Input::Write { caller: caller(ALICE), id, write, reply_to: request });
        let mut batch = world.leader.flush().unwrap();
        world.log(&batch);
        batch.replies.remove(0).1.refusals
    };
    // A model node names no version.
    let detail = submit(&mut world, 1).remove(0).detail;
    assert!(detail.contains("Resources.extras") && detail.contains("the agent of n0"), "{detail}");

    world.leader.handle(Input::Closed(Link { node: NodeId(0), serial: world.serials }));
    assert_eq!(submit(&mut world, 2), []);
    world.connect(0);
    world.pass_s(2);
    let drain = world.committed.node(NodeId(0)).unwrap().drain.clone().unwrap();
    assert!(drain.reason.contains("too old for Resources.extras") && world.launched.is_empty());
    assert_eq!(world.committed.job(JobId(1)).unwrap().state, JobState::Pending);
}
