//! Only the cluster's own daemons reach a controller, and nobody acts as another user.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use berth_client::{Authority, Credentials, Identity, Peer, Role};
use berth_proto as pb;
use berth_proto::cluster_client::ClusterClient;
use nix::unistd::{User, geteuid};
use tonic::Request;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::harness::{Cluster, Run, eventually, skip};
use crate::{GATE, TWO_NODES};

#[tokio::test]
async fn a_controller_serves_only_holders_of_its_clusters_certificates() {
    let cluster = Cluster::start_with(TWO_NODES, &["--controllers", "1"]);
    let job = cluster.submit(&["--hold", "--wrap", "true"]);
    let address = cluster.status()["controllers"][0]["address"].as_str().unwrap().to_owned();
    let own = cluster.dir().join("login/identity");
    let cancel = || {
        let filter =
            pb::JobFilter { jobs: vec![pb::JobRef { id: job, tasks: vec![] }], ..Default::default() };
        let id = pb::RequestId {
            high: 1,
            low: fastrand::u64(..),
            issued_ms: jiff::Timestamp::now().as_millisecond(),
            key: None,
        };
        let kind =
            pb::write_request::Kind::Change(pb::Change { kind: Some(pb::change::Kind::Cancel(filter)) });
        let mut request = Request::new(pb::WriteRequest { id: Some(id), kind: Some(kind), sealed: None });
        Credentials { uid: geteuid().as_raw(), gid: 0 }.stamp(&mut request);
        request
    };
    let as_holder_of =
        |dir: &Path| ClusterClient::new(Identity::load(dir).unwrap().channel(&address).unwrap());

    let plain = Endpoint::from_shared(format!("http://{address}")).unwrap();
    ClusterClient::new(plain.connect_lazy()).write(cancel()).await.unwrap_err();

    let authority = Certificate::from_pem(fs::read(own.join("ca.crt")).unwrap());
    let tls = ClientTlsConfig::new().ca_certificate(authority).domain_name("controller.berth");
    let anonymous = Endpoint::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap();
    ClusterClient::new(anonymous.connect_lazy()).write(cancel()).await.unwrap_err();

    // It trusts this cluster's authority, so that any refusal is the controller's.
    let foreign = cluster.work_dir().join("foreign");
    let peer = Peer { role: Role::Login, host: "login".into() };
    Authority::create().unwrap().issue(&peer).unwrap().save(&foreign).unwrap();
    fs::copy(own.join("ca.crt"), foreign.join("ca.crt")).unwrap();
    as_holder_of(&foreign).write(cancel()).await.unwrap_err();
    as_holder_of(&foreign).status(pb::StatusRequest {}).await.unwrap_err();
    assert_eq!(cluster.record(job, "State"), "PENDING");

    as_holder_of(&own).write(cancel()).await.unwrap();
    assert!(cluster.record(job, "State").starts_with("CANCELLED"));
}

#[test]
fn ordinary_users_share_roots_cluster_and_cannot_touch_each_others_jobs() {
    let user = |name| User::from_name(name).unwrap();
    let (true, Some(owner), Some(other)) = (geteuid().is_root(), user("daemon"), user("nobody")) else {
        return skip("the test of two users", "it needs root, and the users daemon and nobody");
    };
    let cluster = Cluster::start(TWO_NODES);
    let shell = |user: &User, script: &str| -> Command {
        let mut command = cluster.command("sh");
        command.args(["-ec", script]).uid(user.uid.as_raw()).gid(user.gid.as_raw());
        command
    };
    let submit =
        |options: &str| shell(&owner, &format!("sbatch --parsable {options}")).succeeds().trim().to_owned();
    let running =
        submit(&format!("--wrap '(id -u; squeue -h -j $SLURM_JOB_ID -o %u) > new; mv new who; {GATE}'"));
    let held = submit("--hold --wrap true");
    eventually("the job runs", || !cluster.read("who").is_empty());
    assert_eq!(cluster.read("who"), format!("{}\ndaemon\n", owner.uid));

    let queue = || shell(&other, "squeue -h -S i -o '%i %u %j %T %r %l'; sinfo -h -R").succeeds();
    let before = queue();
    assert_eq!(before.lines().count(), 2);
    for script in [
        format!("scancel {running}"),
        format!("scontrol requeue {running}"),
        format!("scontrol release {held}"),
        format!("scontrol update JobId={held} JobName=mine"),
        "scontrol update NodeName=n1 State=DRAIN Reason=mine".into(),
    ] {
        let error = shell(&other, &script).fails();
        assert!(error.contains("denied") || error.contains("Invalid user id"), "{script}: {error}");
    }
    shell(&other, "scancel -u daemon").output().unwrap();
    assert_eq!(queue(), before);

    for private in [
        "authority/ca.key",
        "login/identity/host.key",
        "agent-n1/identity/host.key",
        "controller-1/state",
        "log",
    ] {
        let path = cluster.dir().join(private);
        assert!(path.exists(), "{private}");
        shell(&other, &format!("! test -r {}", path.display())).succeeds();
    }
    assert!(
        shell(&other, &format!("berth down --dir {}", cluster.dir().display()))
            .fails()
            .contains("another user")
    );

    shell(&owner, &format!("scancel {running} {held}")).succeeds();
    cluster.await_empty_queue();
}
