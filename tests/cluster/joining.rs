//! Tokens, certificates and the removal of hosts, on a site made with `init` and `join`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs};

use berth_client::{Authority, HostKey, Identity, IdentityError, PublicKey, Token, host_time_ms};
use berth_proto as pb;
use berth_proto::cluster_client::ClusterClient;
use nix::sys::signal::Signal;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;

use crate::harness::{Run, Shim, Site, eventually};

#[track_caller]
fn assert_says(error: String, words: &str) {
    assert!(error.contains(words), "{error}");
}

/// One controller, and the login host.
fn small_site(site: &Site, config: &str, options: &[&str]) {
    site.init(config, options);
    site.admit("login", &site.token("ctl1", &["--login", "login"]), "agent");
}

fn await_node(site: &Site, node: &str, responds: bool) {
    let state = || site.run("sinfo", &["-h", "-n", node, "-o", "%t"]);
    eventually(&format!("{node} responds: {responds}"), || (state().trim() == "idle") == responds);
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_token_works_once_for_its_own_cluster_role_and_host() {
    let site = Site::empty();
    small_site(&site, Site::NODES, &[]);
    let brief = site.token("login", &["--compute", "n2", "--valid", "0:01"]);
    let token = site.token("login", &["--compute", "n1"]);
    let refusal = |token: &str| site.join("other", token).fails();

    assert_says(refusal(&token.replace(":n1:", ":n2:")), "not for the host \"n2\"");
    assert_says(site.join("other", &token).args(["--host", "n2"]).fails(), "not for the host");
    for role in ["login", "controller", "replica"] {
        assert_says(refusal(&token.replace(":compute:", &format!(":{role}:"))), "is for the role compute");
    }
    assert_says(refusal(&token[..token.len() - 4]), "not a whole token");
    let parsed: Token = token.parse().unwrap();
    let roll = pb::Roll { seats: parsed.body.controllers.clone(), ..Default::default() };
    let mut foreign =
        Token::new("n1".into(), parsed.role, Authority::create().unwrap().certificate(), &roll).unwrap();
    foreign.body.secret = parsed.body.secret.clone();
    let error = site.join("other", &foreign.to_string()).env("BERTH_TIMEOUT", "0").fails();
    assert_says(error, "its certificate is not from the token's cluster");
    let mut guessed = parsed.clone();
    guessed.body.secret[0] ^= 1;
    assert_says(refusal(&guessed.to_string()), "no such token");

    // The reply to a first try is lost, but its key is kept.
    let key = HostKey::kept_in(&site.host("n1"), "joining.key").unwrap();
    let first = parsed.join("n1", (&key, None), parsed.controllers(), Duration::from_secs(60));
    Runtime::new().unwrap().block_on(first).unwrap();
    site.admit("n1", &token, "agent");
    assert_says(refusal(&token), "used already");
    let trail = site.run("berth", &["audit"]);
    let joins: Vec<_> = trail.lines().filter(|line| line.contains(" join ")).collect();
    assert!(joins.len() == 2 && joins[1].contains(r#""hosts":["n1"]"#), "{trail}");
    assert_says(site.join("n1", &token).fails(), "agent.toml: exists");
    assert_eq!(site.run("srun", &["-w", "n1", "echo", "hello"]), "hello\n");

    eventually("the token has expired", || site.on("login").arg("tokens").succeeds().contains("expired"));
    assert_says(refusal(&brief), "expired");
    let unused = site.token("login", &["--compute", "n2"]);
    let listing = site.on("login").arg("tokens").succeeds();
    site.on("login")
        .args(["revoke", listing.lines().last().unwrap().split_whitespace().next().unwrap()])
        .succeeds();
    assert_says(refusal(&unused), "revoked");

    assert_says(site.on("login").args(["add", "--compute", "n9"]).fails(), "the site has no node");
    for command in
        [&["add", "--login", "mine"][..], &["remove", "login"], &["tokens"], &["transfer-leader", "1"]]
    {
        assert_says(site.on("n1").args(command).fails(), "only an administrator");
    }
    let again = site.on("ctl1").args(["init", "--dir"]).arg(site.host("ctl1")).fails();
    assert_says(again, "belongs to a cluster already");
    for private in
        ["ctl1/controller", "ctl1/controller/identity/ca.key", "ctl1/agent/identity", "n1/agent/identity"]
    {
        assert_eq!(mode(&site.dir().join(private)) & 0o077, 0, "{private}");
    }
    let log = fs::read(site.host("ctl1").join("controller/state/log/db")).unwrap();
    let holds = |bytes: &[u8]| log.windows(bytes.len()).any(|window| window == bytes);
    assert!(holds(&berth_client::token_digest(&parsed.body.secret)));
    assert!(!holds(&parsed.body.secret) && !holds(b"PRIVATE KEY"));
}

#[test]
fn a_removed_host_is_refused_at_once_and_its_certificate_for_good() {
    let site = Site::empty();
    small_site(&site, Site::NODES, &[]);
    site.admit("n1", &site.token("login", &["--compute", "n1"]), "agent");
    await_node(&site, "n1", true);
    let runtime = Runtime::new().unwrap();
    let _context = runtime.enter();
    let old = Identity::load(&site.host("n1").join("agent/identity")).unwrap();
    let connect = || ClusterClient::new(old.channel(&format!("{}:17801", site.address(1))).unwrap());
    let ask = |mut client: ClusterClient<_>| runtime.block_on(client.status(pb::StatusRequest {}));
    let open = connect();
    ask(open.clone()).unwrap();

    assert_says(site.on("login").args(["remove", "login"]).fails(), "run it on another host");
    assert_says(
        site.on("login").args(["remove", "n1", "n7"]).fails(),
        "no controller, node or login host \"n7\"",
    );
    ask(open.clone()).unwrap();
    site.on("login").args(["remove", "n1"]).succeeds();
    assert!(berth_client::is_removal(&ask(open).unwrap_err()));
    assert_says(site.command_on("n1", "sinfo").fails(), "n1 has been removed");
    await_node(&site, "n1", false);
    assert_says(site.on("login").arg("hosts").succeeds(), "compute    removed  n1\n");

    site.admit("successor", &site.token("login", &["--compute", "n1"]), "agent");
    await_node(&site, "n1", true);
    assert!(berth_client::is_removal(&ask(connect()).unwrap_err()));

    site.on("ctl1").args(["remove", "login"]).succeeds();
    assert_says(site.command("sbatch").args(["--wrap", "true"]).fails(), "login has been removed");
}

/// `DISKLESS_NODES` sets how many join at once.
#[test]
fn diskless_nodes_rejoin_at_every_boot_until_their_token_is_revoked() {
    let count: u64 = env::var("DISKLESS_NODES").map_or(60, |count| count.parse().unwrap());
    berth_agent::raise_open_file_limit();
    let site = Site::empty();
    small_site(
        &site,
        &format!("NodeName=d[0-{count}] CPUs=1\nPartitionName=main Nodes=ALL Default=YES\n"),
        &[],
    );
    let text = site.token("login", &["--diskless", &format!("d[1-{count}]")]);
    site.join("d1", &text).args(["--host", "d1"]).succeeds();
    for _boot in 0..2 {
        fs::remove_dir_all(site.host("d1").join("agent")).unwrap();
        fs::remove_file(site.host("d1").join("agent.sock")).ok();
        site.start("d1", "agent");
        await_node(&site, "d1", true);
        site.end("d1", "agent", Some(Signal::SIGKILL));
        berth_agent::stop_jobs(&site.host("d1").join("agent/spool")).unwrap();
        await_node(&site, "d1", false);
    }

    let (token, runtime): (Token, _) = (text.parse().unwrap(), Runtime::new().unwrap());
    let join = |host: String| {
        let (token, key) = (token.clone(), HostKey::generate().unwrap());
        async move { token.join(&host, (&key, None), token.controllers(), Duration::from_secs(90)).await }
    };
    let applied = || site.status()["controllers"][0]["applied"].as_u64().unwrap();
    let (before, began) = (applied(), std::time::Instant::now());
    let boot_all =
        async { (1..=count).map(|n| join(format!("d{n}"))).collect::<JoinSet<_>>().join_all().await };
    runtime.block_on(boot_all).into_iter().for_each(|joined| drop(joined.unwrap()));
    println!("{count} nodes joined in {:?}, with {} log entries", began.elapsed(), applied() - before);
    assert!(applied() - before < 10);

    let refusal = |host: &str| runtime.block_on(join(host.into())).unwrap_err().to_string();
    assert_says(refusal("d0"), "not for the host");
    site.on("login").args(["remove", "d2"]).succeeds();
    assert_says(refusal("d2"), "d2 has been removed");
    site.start("d1", "agent");
    await_node(&site, "d1", true);
    site.on("login").args(["revoke", "2"]).succeeds();
    assert_says(refusal("d3"), "revoked");
    await_node(&site, "d1", false);
}

#[test]
fn certificates_are_renewed_without_a_restart_and_refused_once_expired() {
    let mut site = Site::empty();
    let clock = Shim::new(&site, "all");
    site.environment = clock.environment().into();
    small_site(&site, Site::NODES, &["--certificate-lifetime", "1:12"]);
    site.admit("ctl2", &site.token("login", &["--replica", &site.address(2)]), "controller");
    site.join("n1", &site.token("login", &["--compute", "n1"])).succeeds();
    site.await_members("1 2:replica");
    let files = ["ctl1/controller", "ctl1/agent", "ctl2/controller", "login/agent"];
    let certificates =
        || files.map(|home| fs::read(site.dir().join(home).join("identity/host.crt")).unwrap());
    for seconds in [37, 74] {
        let before = certificates();
        clock.shift_clock(seconds);
        eventually("all are renewed", || certificates().iter().zip(&before).all(|(new, old)| new != old));
    }

    // The first certificates have expired, and each restart has the other side shake hands anew.
    site.end("login", "agent", Some(Signal::SIGTERM));
    site.start("login", "agent");
    site.await_members("1 2:replica");
    site.end("ctl1", "agent", Some(Signal::SIGTERM));
    site.end("ctl1", "controller", Some(Signal::SIGTERM));
    site.start("ctl1", "controller");
    site.await_members("1 2:replica");
    site.start("n1", "agent");
    assert_says(site.command_on("n1", "sinfo").env("BERTH_TIMEOUT", "1").fails(), "Unable to contact");
    let diagnosis = site.command_on("n1", "berth").arg("doctor").output().unwrap().stdout;
    assert_says(String::from_utf8(diagnosis).unwrap(), "The certificate of this host has expired.");

    // The whole site was off for too long.
    site.end("ctl1", "controller", Some(Signal::SIGTERM));
    clock.shift_clock(1000);
    site.start("ctl1", "controller");
    site.on("ctl1").args(["renew", "--dir"]).arg(site.host("ctl1")).succeeds();
    site.start("ctl1", "agent");
    site.token("ctl1", &["--login", "login"]);
}

#[test]
fn a_clock_that_is_far_ahead_locks_no_voter_out() {
    const AHEAD_S: i64 = 40 * 24 * 3600;
    let mut site = Site::empty();
    small_site(&site, Site::NODES, &[]);
    site.admit("ctl2", &site.token("login", &["--controller", &site.address(2)]), "controller");
    site.await_members("1 2");
    let home = site.host("ctl2").join("controller/identity");
    let certificate = || fs::read_to_string(home.join("host.crt")).unwrap();
    let (first, identity) = (certificate(), Identity::load(&home).unwrap());

    // It takes its certificate for an old one, and signs the next by the cluster's time.
    site.end("ctl2", "controller", Some(Signal::SIGTERM));
    let clock = Shim::new(&site, "ctl2");
    clock.shift_clock(AHEAD_S);
    site.environment = clock.environment().into();
    site.start("ctl2", "controller");
    site.environment.clear();
    eventually("it has renewed", || certificate() != first);
    assert!(Identity::load(&home).unwrap().is_valid());

    // One that it signed with nobody to ask is replaced, once the clock is right.
    site.end("ctl2", "controller", Some(Signal::SIGTERM));
    let (authority, key) =
        (Authority::load(&home).unwrap(), PublicKey::of(&identity.request().unwrap()).unwrap());
    let early = authority.sign(identity.pass(), None, &key, host_time_ms() + AHEAD_S * 1000).unwrap();
    assert!(matches!(identity.renew(&early), Err(IdentityError::Early(_))) && certificate() != early);
    fs::write(home.join("host.crt"), &early).unwrap();
    site.start("ctl2", "controller");
    site.await_members("1 2");
    site.submit(&["--hold", "--wrap", "true"]);
}
