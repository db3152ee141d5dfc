//! Each limit in `docs/limits.md`: what is within it works, and what is past it is refused by name or slowed.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use berth_client::{Error, Local};
use berth_proto as pb;
use berth_proto::cluster_client::ClusterClient;
use berth_state::JobId;
use berth_state::fixture::{Ask, ask};
use nix::sys::resource::{Resource, setrlimit};
use tonic::Code;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::harness::{Cluster, Run, eventually};

const MIB: usize = 1 << 20;
const NODE: &str = "[[nodes]]\nnames = \"n1\"\ncpus = 4\nmemory = \"4G\"\ndetect = false\n";

fn start(settings: &str) -> Cluster {
    Cluster::start_toml(&format!("{settings}\n{NODE}"))
}

fn connect(cluster: &Cluster) -> Local {
    Local::at(cluster.socket(), Duration::from_secs(90))
}

/// Submits a held job with a script and an environment of these sizes, unlike any other.
fn submit(local: &Local, ask: Ask, script: usize, environment: usize) -> Result<u64, String> {
    let fill = |start: String, size| format!("{start}{}\0", "x".repeat(size - start.len() - 1)).into();
    let submit = pb::Submit {
        request: Some(pb::JobRequest { hold: true, ..ask.0 }),
        script: fill(format!("#!/bin/sh\n#{}", fastrand::u64(..)), script),
        environment: fill(format!("A={}", fastrand::u64(..)), environment),
    };
    match local.write(pb::write_request::Kind::Submit(submit)) {
        Ok(reply) => reply.refusals.first().map_or(Ok(reply.job), |refusal| Err(refusal.detail.clone())),
        Err(Error::Refused(status)) => Err(status.message().into()),
        Err(other) => panic!("not a quick refusal: {other}"),
    }
}

#[test]
fn sizes_and_counts_are_refused_past_their_limits_and_not_before() {
    let cluster = start(
        "max_array_size = 1000\nmax_jobs = 1500\nuser_content_limit = \"10M\"\nkeep_finished_jobs = \"0s\"",
    );
    let local = connect(&cluster);
    let first = JobId(submit(&local, ask(), 4 * MIB, 4 * MIB).unwrap());
    let waiting = |count| (0..count).fold(ask(), |ask, _| ask.after(pb::DependencyKind::AfterAny, first));
    let named = |bytes| ask().spec(|spec| spec.name = "x".repeat(bytes));
    for within in [ask().array(0, 999, 0), named(1024), waiting(10_000)] {
        submit(&local, within, 100, 100).unwrap();
    }
    for (ask, script, environment, cause) in [
        (ask(), 4 * MIB + 1, 100, "a script or environment may be 4194304 bytes"),
        (ask(), 100, 4 * MIB + 1, "a script or environment may be 4194304 bytes"),
        (ask(), 11 * MIB, 100, "a request may take 10485760 bytes"),
        (ask(), 65 * MIB, 100, "the limit is: 67108864 bytes"),
        (ask(), 3 * MIB, 100, "your jobs' scripts and environments take"),
        (ask().spec(|spec| spec.comment = "x".repeat(MIB)), 100, 100, "may take 1048576 bytes"),
        (named(1025), 100, 100, "may be 1024 bytes"),
        (waiting(10_001), 100, 100, "10000 dependencies"),
        (ask().array(1000, 1000, 0), 100, 100, "must be below 1000"),
        (ask().array(1, 498, 0), 100, 100, "holds 1003 unfinished jobs, and allows 1500"),
        (ask().array(1, 400, 0).spec(|spec| spec.comment = "x".repeat(700_000)), 100, 100, "an array of 400"),
    ] {
        let refusal = submit(&local, ask, script, environment).unwrap_err();
        assert!(refusal.contains(cause), "{cause}: {refusal}");
    }
    submit(&local, ask().array(1, 497, 0), 100, 100).unwrap();
    cluster.run("scancel", &["--me"]);
    eventually("the bytes are free again", || submit(&local, ask(), 3 * MIB, 100).is_ok());
}

#[test]
fn a_user_over_the_rate_is_slowed_and_never_fails() {
    let cluster = start("user_request_rate = 20\ncluster_content_limit = \"1M\"");
    let began = Instant::now();
    thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| {
                let local = connect(&cluster);
                (0..3).for_each(|_| assert!(submit(&local, ask(), 100, 100).unwrap() > 0));
                (0..3).for_each(|_| drop(cluster.run("squeue", &[])));
            });
        }
    });
    // The first 20 of the 60 go at once.
    assert!(began.elapsed() >= Duration::from_secs(2), "{:?}", began.elapsed());
    assert_eq!(cluster.run("squeue", &["-h"]).lines().count(), 30);

    let refusal = submit(&connect(&cluster), ask(), MIB, 100).unwrap_err();
    assert!(refusal.contains("all jobs' scripts and environments take"), "{refusal}");
}

fn with_256_files(command: &mut Command) -> &mut Command {
    // SAFETY: setrlimit is one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(setrlimit(Resource::RLIMIT_NOFILE, 256, 256)?)) }
}

fn is_closed(mut connection: &TcpStream) -> bool {
    connection.set_nonblocking(true).unwrap();
    !connection.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// How many of 80 callers without a certificate the controller talks to at once.
#[tokio::main(flavor = "current_thread")]
async fn strangers_let_in(cluster: &Cluster, address: &str) -> usize {
    let authority = Certificate::from_pem(fs::read(cluster.dir().join("login/identity/ca.crt")).unwrap());
    let tls = ClientTlsConfig::new().ca_certificate(authority).domain_name("controller.berth");
    let endpoint = Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap();
    let mut held = Vec::new();
    for _ in 0..80 {
        let mut client = ClusterClient::new(endpoint.connect_lazy());
        let refusal = client.status(pb::StatusRequest {}).await.unwrap_err();
        held.extend((refusal.code() == Code::Unauthenticated).then_some(client));
    }
    held.len()
}

#[test]
fn connections_are_bounded_and_service_goes_on() {
    let cluster = start("");
    for daemon in ["login", "controller-1"] {
        cluster.terminate(daemon);
        cluster.restart_with(daemon, with_256_files);
    }
    cluster.submit(&["--wait", "--wrap=true"]);

    let hold = || UnixStream::connect(cluster.socket()).unwrap();
    let mut idle: Vec<_> = (0..64).map(|_| hold()).collect();
    // An earlier command's connection may have been counted among them.
    eventually("every place is taken", || {
        idle.push(hold());
        !cluster.command("squeue").output().unwrap().status.success()
    });
    let refusal = cluster.command("squeue").fails();
    assert!(refusal.contains("a user may have 64 connections to this host's agent"), "{refusal}");
    drop(idle);
    eventually("the user is served again", || cluster.command("squeue").output().unwrap().status.success());

    let address = cluster.status()["controllers"][0]["address"].as_str().unwrap().to_owned();
    assert!((1..=64).contains(&strangers_let_in(&cluster, &address)));
    let mute: Vec<_> = (0..300).map(|_| TcpStream::connect(&address).unwrap()).collect();
    let open = || mute.iter().filter(|connection| !is_closed(connection)).count();
    eventually("the controller keeps only 64 handshakes", || open() <= 64);
    assert!(cluster.log("controller-1").contains("too many without a certificate"));
    cluster.submit(&["--wait", "--wrap=true"]);
    if env::var_os("LONG_LIMITS").is_some() {
        eventually("those time out", || open() == 0);
    }
}

fn bytes_in(path: &Path) -> u64 {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().map(|entry| bytes_in(&entry.path())).sum(),
        Err(_) => fs::metadata(path).map_or(0, |file| file.len()),
    }
}

#[test]
fn the_log_and_snapshots_stay_bounded_on_disk() {
    let cluster = start("");
    let state = cluster.dir().join("controller-1/state");
    // Eight writers leave the log no idle moment in which to delete.
    let (writers, rounds) = if env::var_os("LONG_LIMITS").is_some() { (8, 10) } else { (1, 1) };
    let write = || {
        let local = connect(&cluster);
        let sizes = (0..200 / writers).map(|_| {
            // A refused job goes through the log like any other, and leaves the state as it was.
            submit(&local, ask().cpus(999), MIB, 100).unwrap_err();
            bytes_in(&state) >> 20
        });
        sizes.max().unwrap()
    };
    for round in 1..=rounds {
        let largest_mib = thread::scope(|scope| {
            let all: Vec<_> = (0..writers).map(|_| scope.spawn(write)).collect();
            all.into_iter().map(|writer| writer.join().unwrap()).max().unwrap()
        });
        println!("{} MiB logged, {largest_mib} MiB on disk at most", 200 * round);
        assert!(largest_mib < if writers == 1 { 190 } else { 400 });
    }
    assert_eq!(bytes_in(&state.join("log/blobs")), 0);
}

#[test]
fn a_write_needs_no_socket_for_first_tries_and_junk_there_harms_nobody() {
    let cluster = start("");
    let first_tries = berth_client::express::socket_beside(&cluster.socket());
    for junk in [&b"\x03\0\0\0\xff\xff\xff"[..], b"\xff\xff\xff\xff"] {
        let (mut stream, mut answer) = (UnixStream::connect(&first_tries).unwrap(), Vec::new());
        stream.write_all(junk).and_then(|()| stream.read_to_end(&mut answer)).unwrap();
        assert!(String::from_utf8_lossy(&answer).contains("cannot read the request"));
    }
    assert_eq!(cluster.submit(&["--hold", "--wrap=true"]), 1);

    // As when the agent dies with the request read, and as with an agent that is yet to be upgraded.
    fs::remove_file(&first_tries).unwrap();
    let listener = UnixListener::bind(&first_tries).unwrap();
    let local = connect(&cluster);
    let passing_on = thread::spawn({
        let (socket, runtime) = (cluster.socket(), tokio::runtime::Runtime::new().unwrap());
        move || {
            let (stream, _) = listener.accept().unwrap();
            let write: pb::WriteRequest = berth_client::frame::read(&stream).unwrap();
            runtime.block_on(async {
                let agent = Endpoint::from_shared(format!("unix://{}", socket.display())).unwrap();
                ClusterClient::new(agent.connect_lazy()).write(write).await.unwrap().into_inner().job
            })
        }
    });
    assert_eq!([submit(&local, ask(), 100, 100).unwrap(), passing_on.join().unwrap()], [2, 2]);
    assert_eq!(cluster.submit(&["--hold", "--wrap=true"]), 3);
}
