//! Replicas in this process, over loopback and mutual TLS.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use berth_client::{Authority, Identity, Peer, Role};
use berth_proto as pb;
use berth_raft::{Error, Replica, ReplicaOptions};
use berth_state::Applied;
use berth_storage::types::Commands;
use berth_storage::{HistoryQuery, Published};
use tempfile::TempDir;
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::commands;

const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `probe` has an answer.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(answer) = probe().await {
            return answer;
        }
        assert!(began.elapsed() < PATIENCE, "timed out waiting for {what}");
        sleep(Duration::from_millis(5)).await;
    }
}

/// Each replica has a runtime of its own. Dropping that is a crash: its connections break unannounced.
struct Running {
    replica: Replica,
    runtime: Option<Runtime>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

pub struct Cluster {
    running: BTreeMap<u64, Running>,
    pub members: BTreeMap<u64, String>,
    /// Bound but never listening, so that a stopped replica's port refuses connections and stays ours.
    ports: BTreeMap<u64, TcpSocket>,
    authority: Authority,
    pub snapshot_entries: Option<u64>,
    dir: TempDir,
}

fn bind(address: &str) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_reuseport(true).unwrap();
    socket.bind(address.parse().unwrap()).unwrap();
    socket
}

impl Cluster {
    /// Starts none of its replicas.
    pub fn plan(size: u64, snapshot_entries: Option<u64>) -> Self {
        let ports: BTreeMap<_, _> = (1..=size).map(|id| (id, bind("127.0.0.1:0"))).collect();
        let members = ports.iter().map(|(&id, port)| (id, port.local_addr().unwrap().to_string())).collect();
        let (authority, dir) = (Authority::create().unwrap(), TempDir::new().unwrap());
        Self { running: BTreeMap::new(), members, ports, authority, snapshot_entries, dir }
    }

    /// A running cluster that has its site.
    pub async fn found(size: u64, snapshot_entries: Option<u64>) -> Self {
        let mut cluster = Self::plan(size, snapshot_entries);
        for id in 1..=size {
            cluster.start(id).await.unwrap();
        }
        cluster.write(vec![commands::configure()]).await;
        cluster
    }

    pub fn identity(&self, role: Role, id: u64) -> Identity {
        self.authority.issue(&Peer { role, host: pb::controller_name(id) }).unwrap()
    }

    pub fn dir(&self, id: u64) -> PathBuf {
        self.dir.path().join(id.to_string())
    }

    pub async fn start(&mut self, id: u64) -> Result<(), Error> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let opened = eventually("a crashed replica's threads to end", async || {
            let options = ReplicaOptions {
                id,
                dir: self.dir(id),
                members: self.members.clone(),
                identity: self.identity(Role::Controller, id),
                snapshot_entries: self.snapshot_entries,
            };
            let opened = runtime.spawn(Replica::open(options)).await.unwrap();
            (!matches!(opened, Err(Error::Storage(berth_storage::Error::InUse(_))))).then_some(opened)
        });
        let replica = match opened.await {
            Ok(replica) => replica,
            Err(error) => {
                runtime.shutdown_background();
                return Err(error);
            }
        };
        let (server, identity) =
            (berth_client::server().add_service(replica.service()), self.identity(Role::Controller, id));
        let socket = bind(&self.ports[&id].local_addr().unwrap().to_string());
        runtime.spawn(async move {
            let connections = berth_client::incoming(socket.listen(64).unwrap());
            server.serve_with_incoming(identity.secure(connections).unwrap()).await
        });
        self.running.insert(id, Running { replica, runtime: Some(runtime) });
        Ok(())
    }

    pub fn crash(&mut self, id: u64) {
        self.running.remove(&id).unwrap();
    }

    pub async fn stop(&mut self, id: u64) {
        self.replica(id).shutdown().await;
        self.crash(id);
    }

    pub fn replica(&self, id: u64) -> &Replica {
        &self.running[&id].replica
    }

    pub fn ids(&self) -> Vec<u64> {
        self.running.keys().copied().collect()
    }

    /// The leader's id and term.
    pub async fn leader(&self) -> (u64, u64) {
        let leading = |id| Some((id, (*self.replica(id).leadership().borrow())?));
        eventually("a leader", async || self.ids().into_iter().filter_map(leading).max_by_key(|led| led.1))
            .await
    }

    pub async fn followers(&self) -> Vec<u64> {
        let (leader, _) = self.leader().await;
        self.ids().into_iter().filter(|&id| id != leader).collect()
    }

    /// Retries as a client does: the commands carry request ids.
    pub async fn write(&self, commands: Vec<pb::Command>) -> Vec<Applied> {
        let attempt = async || {
            let (id, term) = self.leader().await;
            self.replica(id).propose(term, Commands::new(commands.clone())).await.ok()
        };
        eventually("a commit", attempt).await
    }

    /// Submits a job, and returns its id.
    pub async fn submit(&self) -> u64 {
        let reply = self.write(vec![commands::submit(b"#!/bin/sh\n".to_vec())]).await.remove(0).reply;
        assert_eq!(reply.refusals, []);
        reply.job
    }

    pub async fn read(&self, id: u64) -> std::sync::Arc<Published> {
        eventually("a barrier", async || self.replica(id).barrier().await.ok()).await
    }

    /// By job id.
    pub async fn history(&self, id: u64) -> Vec<pb::Job> {
        let (at, mut jobs) = (self.read(id).await, Vec::new());
        let collect = |job| {
            jobs.push(job);
            ControlFlow::Continue(())
        };
        self.replica(id).history().scan(&at, &HistoryQuery::default(), collect).unwrap();
        jobs.sort_by_key(|job| job.id);
        jobs
    }
}
