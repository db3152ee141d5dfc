//! Many users calling the controllers over gRPC, as the agents of their login hosts would.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use berth_client::{Controllers, Credentials, Identity, new_write};
use berth_proto as pb;
use berth_state::fixture::Ask;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::harness::Cluster;

pub const USERS: u32 = 500;
/// The directory knows none of them, so each goes by its number.
pub const FIRST_UID: u32 = 20_000;

pub struct Crowd {
    runtime: Runtime,
    controllers: Controllers,
}

/// One job, with a name, a script and a 5 KB environment that no other has.
pub struct Submission {
    pub user: u32,
    pub ask: Ask,
    pub runs_s: u32,
}

impl Submission {
    /// Its script, and the one variable that its user's other jobs lack.
    fn own_text(&self, number: usize) -> [String; 2] {
        [
            format!("#!/bin/sh\nsleep {:6}; ./analyse --sample {number:07}\n", self.runs_s),
            format!("SAMPLE={number:07}\0"),
        ]
    }

    pub fn own_bytes(&self) -> usize {
        self.own_text(0).concat().len()
    }

    fn write(self, number: usize) -> (Credentials, pb::WriteRequest) {
        let (uid, [script, variable]) = (FIRST_UID + self.user, self.own_text(number));
        let home = format!("/home/{uid}/project").into_bytes();
        let process = pb::Process {
            work_dir: home.clone(),
            submit_dir: home,
            submit_host: "login1".into(),
            umask: 0o022,
            ..Default::default()
        };
        let ask = self
            .ask
            .spec(|spec| (spec.name, spec.process) = (format!("sample-{number}"), Some(process.into())));
        let environment = format!("{}{variable}USER={uid}\0", *MODULES);
        let submit =
            pb::Submit { request: Some(ask.0), script: script.into(), environment: environment.into() };
        (Credentials { uid, gid: uid }, new_write(pb::write_request::Kind::Submit(submit)).unwrap())
    }
}

static MODULES: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
    (0..100).map(|i| format!("MODULE_{i:03}=/opt/software/some-package/1.2.3/bin\0")).collect()
});

impl Crowd {
    pub fn new(cluster: &Cluster) -> Self {
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let member = |each: &serde_json::Value| {
            (each["id"].as_u64().unwrap(), each["address"].as_str().unwrap().to_owned())
        };
        let members: BTreeMap<_, _> =
            cluster.status()["controllers"].as_array().unwrap().iter().map(member).collect();
        let identity = Identity::load(&cluster.dir().join("login/identity")).unwrap();
        let controllers = runtime.block_on(async { Controllers::new(identity, members) }).unwrap();
        Self { runtime, controllers }
    }

    /// Has `callers` at once make calls with rising numbers, until one returns false.
    pub fn call<F>(&self, callers: usize, call: impl Fn(Controllers, usize) -> F + Send + Sync + 'static)
    where
        F: Future<Output = bool> + Send,
    {
        let (shared, mut tasks) = (Arc::new((call, AtomicUsize::new(0))), JoinSet::new());
        for _ in 0..callers {
            let (shared, controllers) = (shared.clone(), self.controllers.clone());
            let caller =
                async move { while shared.0(controllers.clone(), shared.1.fetch_add(1, Relaxed)).await {} };
            tasks.spawn_on(caller, self.runtime.handle());
        }
        self.runtime.block_on(tasks.join_all());
    }

    /// Returns once every job is acknowledged.
    pub fn submit(&self, numbers: std::ops::Range<usize>, callers: usize, job: fn(usize) -> Submission) {
        self.call(callers, move |controllers, count| {
            let number = Some(numbers.start + count).filter(|number| numbers.contains(number));
            async move {
                let Some(number) = number else { return false };
                let (user, write) = job(number).write(number);
                let reply = loop {
                    match controllers.write(user, write.clone()).await {
                        Ok(reply) => break reply,
                        Err(status) => assert_eq!(status.code(), tonic::Code::Unavailable, "{status}"),
                    }
                };
                assert_eq!(reply.refusals, []);
                true
            }
        });
    }
}
