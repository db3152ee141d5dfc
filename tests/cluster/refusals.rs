//! Every RPC in the `.proto` files, and every kind of change and query, is refused to those it is not for.
//! Each has a row here, and one that is added without a row fails the test.

use std::collections::BTreeSet;
use std::error::Error;
use std::fs;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use berth_client::{Authority, Credentials, Identity, Peer, Role};
use berth_proto as pb;
use berth_proto::cluster_client::ClusterClient;
use nix::unistd::geteuid;
use prost::Message;
use prost::encoding::{WireType, encode_key};
use prost_reflect::DescriptorPool;
use tonic::client::{Grpc, GrpcService};
use tonic::codegen::{Body, Bytes, StdError};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};
use tonic::{Code, Request, Status};

use self::Server::{Agent, Controller, Streams};
use crate::TWO_NODES;
use crate::harness::{Cluster, Run, eventually, repository, skip};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Server {
    Controller,
    /// An agent's Unix socket.
    Agent,
    /// An agent's port for nodes.
    Streams,
}

const ALL: &[Role] = &[Role::Controller, Role::Replica, Role::Compute, Role::Login];
/// In the service `Cluster`, these must also name a user.
const AGENTS: &[Role] = &[Role::Compute, Role::Login];
const PEERS: &[Role] = &[Role::Controller, Role::Replica];
const VOTERS: &[Role] = &[Role::Controller];
const NODES: &[Role] = &[Role::Compute];

/// Who serves each RPC, and whose certificates it takes.
const RPCS: &[(&str, &[Server], &[Role])] = &[
    ("Cluster/Write", &[Controller, Agent], AGENTS),
    ("Cluster/Query", &[Controller, Agent], AGENTS),
    ("Cluster/Wait", &[Controller, Agent], AGENTS),
    ("Cluster/Status", &[Controller, Agent], ALL),
    ("Detour/Carry", &[Controller], AGENTS),
    // No certificate stands in for a token.
    ("Hosts/Join", &[Controller], &[]),
    ("Hosts/Renew", &[Controller], ALL),
    ("Hosts/Follow", &[Controller], ALL),
    ("Nodes/Attend", &[Controller], NODES),
    ("Raft/Append", &[Controller], VOTERS),
    ("Raft/Heartbeat", &[Controller], VOTERS),
    ("Raft/RequestVote", &[Controller], VOTERS),
    ("Raft/InstallSnapshot", &[Controller], VOTERS),
    ("Raft/HandOver", &[Controller], VOTERS),
    ("Raft/ReadIndex", &[Controller], PEERS),
    ("Raft/Probe", &[Controller], PEERS),
    ("Raft/ShareAuthority", &[Controller], VOTERS),
    ("Streams/Join", &[Streams], NODES),
];

/// Any other kind of change must be denied to an ordinary user, and to root on a compute node.
const USERS_CHANGES: &str =
    "cancel hold release requeue requeue_held update_jobs stop_steps signal measure notify token";
/// The same for queries.
const USERS_TABLES: &str = "question statistics queue accounting node_groups nodes partitions settings \
    reservations licenses managed shares priorities dump tokens page changes";

const ORDINARY: Credentials = Credentials { uid: 54_321, gid: 54_321 };
const ROOT: Credentials = Credentials { uid: 0, gid: 0 };

fn schema() -> DescriptorPool {
    let files = fs::read_dir(repository("proto/berth")).unwrap().map(|entry| entry.unwrap().path());
    DescriptorPool::from_file_descriptor_set(protox::compile(files, [repository("proto")]).unwrap()).unwrap()
}

fn request<T>(message: T, user: Option<Credentials>) -> Request<T> {
    let mut request = Request::new(message);
    user.iter().for_each(|user| user.stamp(&mut request));
    request
}

/// Sends one empty message, which suits a call of any shape, and returns how the call began.
async fn call<C>(channel: C, rpc: &str, user: Option<Credentials>) -> Status
where
    C: GrpcService<tonic::body::Body, Error: Into<StdError>>,
    C::ResponseBody: Body<Data = Bytes, Error: Into<StdError>> + Send + 'static,
{
    let (mut client, path) = (Grpc::new(channel), format!("/berth.{rpc}").parse().unwrap());
    client.ready().await.map_err(Into::into).unwrap();
    let answer =
        client.server_streaming(request((), user), path, tonic_prost::ProstCodec::<(), ()>::default());
    answer.await.err().unwrap_or_else(|| Status::ok(""))
}

fn is_denied(status: &Status) -> bool {
    matches!(status.code(), Code::PermissionDenied | Code::Unauthenticated)
}

/// Denied, or not let in at all: a status with a source was made from a broken connection.
fn is_shut_out(status: &Status) -> bool {
    is_denied(status) || status.code() == Code::Unimplemented || status.source().is_some()
}

fn identity(cluster: &Cluster, role: Role) -> Identity {
    let daemon = match role {
        Role::Controller => "controller-1",
        // One with no seat, as any replica is to a learner that has yet to read the log.
        Role::Replica => {
            let authority = Authority::load(&cluster.dir().join("controller-1/identity")).unwrap();
            return authority.issue(&Peer { role, host: "controller-9".into() }).unwrap();
        }
        Role::Compute => "agent-n1",
        Role::Login => "login",
    };
    Identity::load(&cluster.dir().join(daemon).join("identity")).unwrap()
}

async fn walk_port(cluster: &Cluster, server: Server, address: &str, name: &str) {
    let trusted = cluster.dir().join("login/identity/ca.crt");
    let endpoint = |scheme| Endpoint::from_shared(format!("{scheme}://{address}")).unwrap();
    let tls = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(fs::read(&trusted).unwrap()));
    let bare = [endpoint("http"), endpoint("https").tls_config(tls.domain_name(name)).unwrap()];
    let foreign = ALL.iter().map(|&role| {
        // It trusts this cluster's authority, so that any refusal is the server's.
        let dir = cluster.work_dir().join(format!("{server:?}-{role:?}"));
        Authority::create().unwrap().issue(&Peer { role, host: "n1".into() }).unwrap().save(&dir).unwrap();
        fs::copy(&trusted, dir.join("ca.crt")).unwrap();
        Identity::load(&dir).unwrap()
    });
    let foreign: Vec<_> = foreign.collect();
    for &(rpc, servers, roles) in RPCS {
        for endpoint in &bare {
            let status = call(endpoint.connect_lazy(), rpc, Some(ROOT)).await;
            assert!(is_shut_out(&status), "{rpc} at {server:?} with no certificate: {status:?}");
        }
        for stranger in &foreign {
            let status = call(stranger.channel_to(address, name).unwrap(), rpc, Some(ROOT)).await;
            assert!(is_shut_out(&status), "{rpc} at {server:?} for {stranger:?}: {status:?}");
        }
        for role in ALL {
            let channel = identity(cluster, *role).channel_to(address, name).unwrap();
            let status = call(channel.clone(), rpc, Some(ROOT)).await;
            let is_right = match (servers.contains(&server), roles.contains(role)) {
                (false, _) => status.code() == Code::Unimplemented,
                (true, false) => status.code() == Code::PermissionDenied,
                (true, true) => !is_shut_out(&status),
            };
            assert!(is_right, "{rpc} at {server:?} for {role:?}: {status:?}");
            if servers.contains(&server) && roles == AGENTS && rpc.starts_with("Cluster/") {
                assert!(is_denied(&call(channel, rpc, None).await), "{rpc} for {role:?} with no user");
            }
        }
    }
}

/// On the socket the kernel names the caller. The one wrong role is another user than an unprivileged agent's own.
async fn walk_socket(socket: &std::path::Path, is_welcome: bool) {
    let channel = Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap().connect_lazy();
    for &(rpc, servers, _) in RPCS {
        let status = call(channel.clone(), rpc, Some(ORDINARY)).await;
        let is_right = match (servers.contains(&Agent), is_welcome) {
            (false, _) => status.code() == Code::Unimplemented,
            (true, false) => status.code() == Code::PermissionDenied,
            (true, true) => !is_shut_out(&status),
        };
        assert!(is_right, "{rpc} at {}: {status:?}", socket.display());
    }
}

/// Starts a second login agent as an ordinary user, and walks its socket as root.
async fn walk_anothers_socket(cluster: &Cluster) {
    if !geteuid().is_root() {
        return skip("the socket of another user's agent", "it needs root");
    }
    let mut copy = cluster.command("sh");
    let script = r#"mkdir own; cp -r "$0/identity" own; grep -v ^pid_file "$0/daemon.toml" >own/daemon.toml; chown -R 54321 own"#;
    copy.args(["-ec", script]).arg(cluster.dir().join("login")).succeeds();
    let (mut agent, socket) = (cluster.command("berth"), cluster.work_dir().join("own/agent.sock"));
    agent.args(["agent", "--config", "own/daemon.toml"]).uid(ORDINARY.uid).gid(ORDINARY.gid);
    cluster.adopt(agent.spawn().unwrap());
    eventually("the agent listens", || std::os::unix::net::UnixStream::connect(&socket).is_ok());
    walk_socket(&socket, false).await;
    let first_try = berth_client::express::send(&socket, &Default::default(), Duration::from_secs(90));
    assert_eq!(first_try.unwrap().unwrap_err().code(), Code::PermissionDenied);
}

/// For each field of a message's oneof, but those named, its name and the message with that field empty.
fn kinds<M: Message + Default>(schema: &DescriptorPool, oneof: &str, but: &str) -> Vec<(String, M)> {
    let message = schema.get_message_by_name(oneof.rsplit_once('.').unwrap().0).unwrap();
    let fields: Vec<_> = message.oneofs().find(|each| each.full_name() == oneof).unwrap().fields().collect();
    let others = fields.iter().filter(|field| but.split(' ').all(|name| name != field.name()));
    let empty = |field: &prost_reflect::FieldDescriptor| {
        let mut bytes = Vec::new();
        encode_key(field.number(), WireType::LengthDelimited, &mut bytes);
        bytes.push(0);
        (field.name().to_owned(), M::decode(&bytes[..]).unwrap())
    };
    others.map(empty).collect()
}

async fn walk_kinds(cluster: &Cluster, schema: &DescriptorPool, address: &str) {
    let job = pb::JobRef { id: cluster.submit(&["-H", "--wrap=:"]), tasks: Vec::new() };
    for (role, user) in [(Role::Login, ORDINARY), (Role::Compute, ROOT)] {
        let mut client = ClusterClient::new(identity(cluster, role).channel(address).unwrap());
        for (name, mut change) in kinds::<pb::Change>(schema, "berth.Change.kind", USERS_CHANGES) {
            use pb::change::Kind::{Resume, Suspend, UpdateNodes};
            match &mut change.kind {
                Some(Suspend(named) | Resume(named)) => named.jobs.push(job.clone()),
                Some(UpdateNodes(update)) => {
                    (update.nodes, update.reason) = (vec!["n2".into()], "mine".into())
                }
                _ => {}
            }
            let write = berth_client::new_write(pb::write_request::Kind::Change(change)).unwrap();
            let answer = client.write(request(write, Some(user))).await;
            let is_refused = match &answer {
                Ok(reply) => reply.get_ref().refusals.iter().any(|each| each.cause() == pb::Cause::Denied),
                Err(status) => is_denied(status) || name == "refused",
            };
            assert!(is_refused, "{name} by uid {} through {role:?}: {answer:?}", user.uid);
        }
        for (name, mut query) in kinds::<pb::QueryRequest>(schema, "berth.QueryRequest.table", USERS_TABLES) {
            if let Some(pb::query_request::Table::Script(named)) = &mut query.table {
                named.id = job.id;
            }
            let answer =
                async { client.query(request(query, Some(user))).await?.into_inner().message().await }.await;
            assert!(
                answer.as_ref().is_err_and(is_denied),
                "{name} by uid {} through {role:?}: {answer:?}",
                user.uid
            );
        }
    }
}

#[tokio::test]
async fn every_rpc_is_refused_without_credentials_and_for_the_wrong_role() {
    let schema = schema();
    let methods = schema.services().flat_map(|service| service.methods().collect::<Vec<_>>());
    let declared: BTreeSet<_> =
        methods.map(|method| format!("{}/{}", method.parent_service().name(), method.name())).collect();
    assert_eq!(declared, RPCS.iter().map(|row| row.0.to_owned()).collect(), "each RPC needs a row in RPCS");

    let cluster = Cluster::start_with(TWO_NODES, &["--controllers", "1"]);
    let address = cluster.status()["controllers"][0]["address"].as_str().unwrap().to_owned();
    let port = fs::read_to_string(cluster.dir().join("login/agent.sock.port")).unwrap();
    let streams = format!("{}:{port}", address.rsplit_once(':').unwrap().0);
    let walk = async {
        walk_port(&cluster, Controller, &address, "controller.berth").await;
        walk_port(&cluster, Streams, &streams, &identity(&cluster, Role::Login).peer().server_name()).await;
        walk_socket(&cluster.socket(), true).await;
        walk_anothers_socket(&cluster).await;
        walk_kinds(&cluster, &schema, &address).await;
    };
    tokio::time::timeout(Duration::from_secs(300), walk).await.unwrap();
    cluster.submit(&["--wait", "--wrap=:"]);
}
