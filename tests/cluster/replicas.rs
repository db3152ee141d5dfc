//! What a read replica's certificate is good for. The test takes the place of its own site's replica.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use berth_client::{Authority, HostKey, Identity, Role, Token, ask_for_renewal, incoming, removed};
use berth_proto as pb;
use berth_proto::raft_client::RaftClient;
use nix::sys::signal::Signal;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tonic::Code;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};

use crate::harness::{Run, Site, eventually};

/// The paths that have been called.
type Calls = Arc<Mutex<Vec<String>>>;

/// Tells every caller that it has been removed.
async fn disown_all(identity: &Identity, address: &str) -> Calls {
    let calls = Calls::default();
    let noted = calls.clone();
    let service = tower::service_fn(move |request: Request<Body>| {
        noted.lock().unwrap().push(request.uri().path().to_owned());
        std::future::ready(Ok::<Response<Body>, Infallible>(removed("this host").into_http()))
    });
    let connections = identity.secure(incoming(TcpListener::bind(address).await.unwrap())).unwrap();
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, connections));
    calls
}

async fn assert_has_no_say(replica: &Identity, voter: &str) {
    let mut client = RaftClient::new(replica.channel(voter).unwrap());
    client.probe(pb::ProbeRequest {}).await.unwrap();
    let refusals = [
        client.share_authority(pb::ShareAuthorityRequest {}).await.unwrap_err(),
        client.request_vote(pb::VoteRequest::default()).await.unwrap_err(),
        client.heartbeat(pb::AppendRequest::default()).await.unwrap_err(),
        client.hand_over(pb::HandOverRequest::default()).await.unwrap_err(),
    ];
    assert_eq!(refusals.map(|status| status.code()), [Code::PermissionDenied; 4]);
}

#[test]
fn a_read_replica_cannot_act_as_a_voter() {
    let site = Site::empty();
    site.init(Site::NODES, &[]);
    site.admit("login", &site.token("ctl1", &["--login", "login"]), "agent");
    site.admit("ctl2", &site.token("login", &["--replica", &site.address(2)]), "controller");
    site.await_members("1 2:replica");
    let [voter, own] = [1, 2].map(|n| format!("{}:17801", site.address(n)));
    let [voters_home, home] = ["ctl1", "ctl2"].map(|host| site.host(host).join("controller/identity"));
    let (replica, runtime) = (Identity::load(&home).unwrap(), Runtime::new().unwrap());
    assert!(replica.peer().role == Role::Replica && !Authority::is_in(&home));

    runtime.block_on(async {
        assert_has_no_say(&replica, &voter).await;
        let key = HostKey::generate().unwrap();
        let renewed =
            ask_for_renewal(replica.channel(&voter).unwrap(), key.request().unwrap()).await.unwrap();
        assert_eq!(Identity::new(replica.authority(), &renewed, &key).unwrap().peer(), replica.peer());
    });

    site.end("ctl2", "controller", Some(Signal::SIGTERM));
    let calls = runtime.block_on(disown_all(&replica, &own));
    let count = |method: &str| calls.lock().unwrap().iter().filter(|path| path.ends_with(method)).count();
    eventually("the voter and the agent have been told, and ask again", || {
        site.on("login").arg("status").output().unwrap();
        count("/Probe") > 1 && count("/Status") > 1
    });
    site.submit(&["--hold", "--wrap", "true"]);
    assert!(Authority::is_in(&voters_home));

    // A token's secret goes neither to a replica, nor to a voter other than the one that is meant.
    let token: Token = site.token("login", &["--compute", "n1"]).parse().unwrap();
    let key = HostKey::generate().unwrap();
    for (id, address, cause) in [
        (1, &own, "another controller"),
        (2, &own, "not a voting controller's"),
        (3, &voter, "another controller"),
    ] {
        let joined = token.join("n1", (&key, None), [(id, address.clone())].into(), Duration::ZERO);
        let error = runtime.block_on(joined).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    assert_eq!(count("/Join"), 0);
    site.join("n1", &token.to_string()).succeeds();
}
