//! Following a cluster from outside: events, `berth watch`, metrics and health.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::{Value, json};
use ureq::tls::{Certificate, TlsConfig};

use crate::TWO_NODES;
use crate::harness::{Cluster, Http, controller, eventually};

fn summary(event: &Value) -> String {
    format!("{} {} {}", event["id"].as_str().unwrap(), event["state"].as_str().unwrap(), event["held"])
}

fn metrics(http: &Http) -> String {
    http.get("/metrics").as_str().unwrap().into()
}

#[test]
fn watchers_miss_nothing_when_the_leader_dies() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate"]);
    let (token, leader) = (cluster.token(&[]), cluster.leader());
    let survivor = leader % 3 + 1;
    let [doomed, api] = [leader, survivor].map(|id| cluster.http(id).bearing(&token));
    let start = api.get("/api/v1/jobs")["position"].as_str().unwrap().to_owned();
    let mut watch = cluster.command("berth");
    let mut watch = watch
        .args(["watch", "--json", "-n", "seen", "--after", &start])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let jobs = |events: &mut dyn Iterator<Item = (String, Value)>, count| -> Vec<Value> {
        events.filter(|(name, _)| name == "job").map(|(_, event)| event).take(count).collect()
    };

    cluster.submit(&["-J", "seen", "--hold", "--array=1-2", "--wrap=true"]);
    cluster.submit(&["-J", "unseen", "--hold", "--wrap=true"]);
    let mut heard = jobs(&mut doomed.events(&format!("/api/v1/events?name=seen&after={start}")), 1);
    cluster.kill(&controller(leader));
    assert_eq!(api.call("POST", "/api/v1/jobs/1_2/release", "").0, 204);
    let resumed = api.with("last-event-id", heard[0]["position"].as_str().unwrap());
    heard.extend(jobs(&mut resumed.events("/api/v1/events?name=seen"), 3));
    let expected = ["1_[1-2] PENDING true", "1_2 PENDING false", "1_2 RUNNING false", "1_2 COMPLETED false"];
    assert_eq!(Vec::from_iter(heard.iter().map(summary)), expected);

    let lines = BufReader::new(watch.stdout.take().unwrap()).lines().take(4);
    let printed: Vec<Value> = lines.map(|line| serde_json::from_str(&line.unwrap()).unwrap()).collect();
    watch.kill().and_then(|()| watch.wait()).unwrap();
    assert_eq!(printed, heard);

    let text = metrics(&cluster.http(survivor));
    for line in
        ["berth_jobs{state=\"pending\"} 2", "berth_cpus{state=\"idle\"} 32", "berth_log_sync_seconds_count"]
    {
        assert!(text.contains(line), "{line}: {text}");
    }
    assert!(!text.contains("seen") && !text.contains("n1"), "{text}");

    let doctor = |status, words: &str| {
        let output = cluster.command("berth").arg("doctor").output().unwrap();
        output.status.code() == Some(status) && String::from_utf8_lossy(&output.stdout).contains(words)
    };
    eventually("the doctor warns", || doctor(0, &format!("warn  quorum        Controller {leader} at")));
    assert_eq!(api.get("/readyz"), "ok\n");
    cluster.kill(&controller(survivor % 3 + 1));
    eventually("it is not ready", || api.send("GET", "/readyz", "").unwrap().status() == 503);
    eventually("the doctor fails", || doctor(1, "FAIL  quorum        There is no leader"));
    assert_eq!(api.send("GET", "/api/v1/jobs", "").unwrap().status(), 503);
    assert_eq!(api.get("/healthz"), "ok\n");
    assert!(metrics(&api).contains("berth_raft_staleness_seconds"));
}

#[test]
fn off_loopback_there_is_only_tls_and_a_restart_keeps_tokens_and_keys() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate", "--controllers", "1"]);
    let (name, token) = (controller(1), cluster.token(&[]));
    let submit = |http: &Http| {
        let body = json!({ "options": ["--hold", "--wrap=true"], "work_dir": "/" }).to_string();
        http.bearing(&token).with("idempotency-key", "k").call("POST", "/api/v1/jobs", &body).1["id"].take()
    };
    assert_eq!(submit(&cluster.http(1)), "1");
    cluster.add_setting(&name, "snapshot_entries = 1\nhttp = \"0.0.0.0:0\"");
    let restart = || {
        cluster.terminate(&name);
        cluster.up_command().env("BERTH_LOG_FORMAT", "json").output().unwrap();
        let mut http = cluster.http(1);
        let authority = std::fs::read(cluster.dir().join("authority/ca.crt")).unwrap();
        #[allow(deprecated, reason = "ring is what the daemons use")]
        let ring = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(ring.into());
        http.tls = tls.root_certs([Certificate::from_pem(&authority).unwrap()].into()).build();
        http
    };
    let http = restart();
    eventually("there is a snapshot", || !metrics(&http).contains("berth_snapshot_bytes 0.0"));
    let mut http = restart();
    assert_eq!(submit(&http), "1");
    let (status, reply) = http.bearing(&token).call("GET", "/api/v1/events?after=1", "");
    assert_eq!((status, &reply["error"]), (410, &json!("position_too_old")));

    let said = |line: &str| serde_json::from_str::<Value>(line).is_ok_and(|line| line["url"] == http.url);
    assert!(cluster.log(&name).lines().any(said));
    http.url = format!("http://{}", http.url.strip_prefix("https://").unwrap());
    http.send("GET", "/healthz", "").unwrap_err();
}
