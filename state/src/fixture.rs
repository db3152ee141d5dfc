//! Builders for tests: a site, a job and a running cluster in a line each.

use berth_proto::{self as pb, command::Action, content, node_event};

use crate::{Event, Job, JobId, NodeId, State, Time};

pub const ROOT: u32 = 0;
pub const ALICE: u32 = 1001;
pub const BOB: u32 = 1002;
pub const EPOCH: Time = Time(1_800_000_000_000);

/// Nodes n0, n1, ... with 1000 MB a CPU, all in the default partition `main`.
pub fn site(nodes: u32, cpus: u32) -> pb::Site {
    let node = |i| pb::NodeDef {
        name: format!("n{i}"),
        cpus,
        sockets: 1,
        cores_per_socket: cpus,
        threads_per_core: 1,
        memory_mb: u64::from(cpus) * 1000,
        ..Default::default()
    };
    let nodes: Vec<_> = (0..nodes).map(node).collect();
    let main = pb::PartitionDef {
        name: "main".into(),
        nodes: nodes.iter().map(|node| node.name.clone()).collect(),
        is_default: true,
        default_time_s: Some(3600),
        max_time_s: pb::UNLIMITED,
        ..Default::default()
    };
    let settings = pb::Settings {
        memory_is_consumable: true,
        max_array_size: 4_000_001,
        max_jobs: 10_000_000,
        min_job_age_s: 300,
        node_timeout_s: 300,
        requeue_by_default: true,
        return_to_service: true,
        enforce_partition_limits: true,
        firm_reservations: 1,
        user_content_bytes: 1 << 30,
        cluster_content_bytes: 8 << 30,
        ..Default::default()
    };
    pb::Site {
        name: "test".into(),
        settings: Some(settings),
        nodes,
        partitions: vec![main],
        ..Default::default()
    }
}

pub fn caller(uid: u32) -> pb::Caller {
    let user =
        pb::User { uid, gid: uid, name: format!("u{uid}"), group_name: format!("g{uid}"), groups: vec![uid] };
    pb::Caller { user: Some(user), via_node: None }
}

pub fn limit(kind: pb::LimitKind, tres: &str, value: u64) -> pb::Limit {
    pb::Limit { kind: kind.into(), tres: tres.into(), value: Some(value) }
}

pub fn job_ref(id: JobId, tasks: &[(u32, u32)]) -> pb::JobRef {
    pb::JobRef {
        id: id.0,
        tasks: tasks.iter().map(|&(first, last)| pb::Run { first, last, step: 1 }).collect(),
    }
}

/// A submission under construction.
#[derive(Clone, Default)]
pub struct Ask(pub pb::JobRequest);

pub fn ask() -> Ask {
    Ask::default().spec(|spec| spec.name = "job".into())
}

impl Ask {
    pub fn spec(mut self, change: impl FnOnce(&mut pb::JobSpec)) -> Self {
        change(self.0.spec.get_or_insert_default());
        self
    }

    pub fn needs(self, change: impl FnOnce(&mut pb::Resources)) -> Self {
        self.spec(|spec| change(spec.resources.get_or_insert_default()))
    }

    pub fn cpus(self, cpus: u32) -> Self {
        self.needs(|needs| needs.cpus_per_task = cpus)
    }

    pub fn nodes(self, nodes: u32) -> Self {
        self.needs(|needs| needs.min_nodes = nodes)
    }

    pub fn memory_mb(self, mb: u64) -> Self {
        self.needs(|needs| needs.memory = Some(pb::Memory { kind: Some(pb::memory::Kind::PerNodeMb(mb)) }))
    }

    pub fn array(mut self, first: u32, last: u32, throttle: u32) -> Self {
        (self.0.tasks, self.0.throttle) = (vec![pb::Run { first, last, step: 1 }], throttle);
        self
    }

    pub fn after(mut self, kind: pb::DependencyKind, job: JobId) -> Self {
        let item = pb::Dependency { kind: kind.into(), job: job.0, ..Default::default() };
        self.0.dependencies.get_or_insert_default().items.push(item);
        self
    }

    pub fn enqueue(self) -> pb::Enqueue {
        let script = pb::Content { kind: Some(content::Kind::Data("#!/bin/sh\n".into())) };
        pb::Enqueue { request: Some(self.0), script: Some(script), ..Default::default() }
    }
}

/// A state with a clock, and all the events so far.
#[derive(Clone)]
pub struct Bench {
    pub state: State,
    pub now: Time,
    pub events: Vec<Event>,
    requests: u64,
}

impl Bench {
    /// With every node present.
    pub fn new(site: pb::Site) -> Self {
        let mut bench = Self { state: State::default(), now: EPOCH, events: Vec::new(), requests: 0 };
        let nodes = (0..).take(site.nodes.len());
        bench.decide(Action::RaiseVersion(pb::NEWEST_VERSION));
        let reply = bench.decide(Action::Configure(pb::Configure { site: Some(site), creator_uid: ROOT }));
        assert_eq!(reply.refusals, []);
        nodes.for_each(|node| bench.node_event(node, node_event::Kind::Present("first".into())));
        bench
    }

    pub fn apply(&mut self, command: pb::Command) -> pb::Reply {
        let applied = self.state.apply(&pb::Command { time_ms: self.now.0, ..command });
        self.events.extend(applied.events);
        applied.reply
    }

    pub fn decide(&mut self, action: Action) -> pb::Reply {
        self.apply(pb::Command { action: Some(action), ..Default::default() })
    }

    pub fn command(&mut self, caller: pb::Caller, action: Action) -> pb::Command {
        self.requests += 1;
        let id = pb::RequestId { high: 0, low: self.requests, issued_ms: self.now.0, key: None };
        pb::Command { time_ms: 0, caller: Some(caller), request: Some(id), action: Some(action) }
    }

    pub fn request(&mut self, uid: u32, action: Action) -> pb::Reply {
        let command = self.command(caller(uid), action);
        self.apply(command)
    }

    pub fn try_submit(&mut self, uid: u32, ask: Ask) -> Result<JobId, pb::Refusal> {
        let mut reply = self.request(uid, Action::Enqueue(ask.enqueue()));
        reply.refusals.pop().map_or(Ok(JobId(reply.job)), Err)
    }

    #[track_caller]
    pub fn submit(&mut self, uid: u32, ask: Ask) -> JobId {
        self.try_submit(uid, ask).expect("the job is accepted")
    }

    /// The causes of the refusals.
    pub fn change(&mut self, uid: u32, kind: pb::change::Kind) -> Vec<pb::Cause> {
        let reply = self.request(uid, Action::Change(pb::Change { kind: Some(kind) }));
        reply.refusals.iter().map(pb::Refusal::cause).collect()
    }

    /// As sacctmgr does.
    pub fn manage(
        &mut self,
        uid: u32,
        verb: pb::Verb,
        entity: pb::Entity,
        selection: pb::Selection,
        edits: pb::Edits,
    ) -> Vec<pb::Cause> {
        let (verb, entity, selection, edits) = (verb.into(), entity.into(), Some(selection), Some(edits));
        self.change(
            uid,
            pb::change::Kind::Manage(Box::new(pb::Manage { verb, entity, selection, edits, dry_run: false })),
        )
    }

    pub fn cancel(&mut self, uid: u32, job: pb::JobRef) -> Vec<pb::Cause> {
        self.change(uid, pb::change::Kind::Cancel(pb::JobFilter { jobs: vec![job], ..Default::default() }))
    }

    pub fn node_event(&mut self, node: u32, kind: node_event::Kind) {
        self.decide(Action::NodeEvent(pb::NodeEvent { node, kind: Some(kind) }));
    }

    pub fn pass_s(&mut self, seconds: u32) {
        self.now = self.now.plus_s(seconds);
        self.decide(Action::Tick(pb::Tick {}));
    }

    #[track_caller]
    pub fn job(&self, id: JobId) -> &Job {
        self.state.job(id).expect("the job is in live state")
    }

    /// Starts a job, or an array's next task, on the first nodes that fit. Returns the id that runs.
    pub fn start(&mut self, id: JobId) -> Option<JobId> {
        let (site, job) = (self.state.site(), self.state.job(id)?);
        let partition = site.partition_named(job.partitions().first()?)?;
        let fit = self.state.queues().fit(site, job.shapes(site).into_iter().next()?);
        let offers = self.state.offers(partition.id, 1).map(|(node, offer)| (node, offer.free));
        let shares = fit.place(site, |node| self.state.free_on(node), offers)?;
        let start = pb::Start { job: id.0, partition: partition.def.name.clone(), shares, time_limit_s: 0 };
        let reply = self.decide(Action::Start(start));
        let started = self.events.iter().rev().find_map(|event| match event {
            Event::Started(job) => Some(job.id),
            _ => None,
        });
        started.filter(|_| reply.refusals.is_empty())
    }

    /// Reports the end of a running job's script.
    pub fn finish(&mut self, id: JobId, code: u32) {
        let job = self.job(id);
        let run_ms = job.start.map_or(0, |start| self.now.ms_since(start));
        let (NodeId(node), attempt) =
            (job.batch_host().expect("the job has started"), Some(job.attempt_id()));
        self.decide(Action::Finish(pb::Finish {
            node,
            attempt,
            exit: Some(pb::Exit { code, run_ms, ..Default::default() }),
        }));
    }

    /// Starts and finishes.
    #[track_caller]
    pub fn run(&mut self, id: JobId, code: u32) {
        let started = self.start(id).expect("the job starts");
        self.finish(started, code);
    }
}
