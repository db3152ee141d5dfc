//! The HTTP API: what it does for the holder of a token, and that it does nothing for anybody else.

use std::os::unix::process::CommandExt;

use nix::unistd::{User, geteuid};
use serde_json::{Value, json};

use crate::TWO_NODES;
use crate::harness::{Cluster, Http, Run, Shim, controller, eventually, skip};

#[track_caller]
fn submit(api: &Http, body: Value) -> String {
    let (status, reply) = api.call("POST", "/api/v1/jobs", &body.to_string());
    assert_eq!(status, 201, "{reply}");
    reply["id"].as_str().unwrap().into()
}

fn held() -> Value {
    json!({ "options": ["--hold", "--wrap=true"], "work_dir": "/" })
}

/// The ids on every page of a list.
fn pages(api: &Http, path: &str) -> Vec<String> {
    let (mut ids, mut cursor) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("{path}&fields=id&cursor={cursor}"));
        ids.extend(page["jobs"].as_array().unwrap().iter().map(|job| job["id"].as_str().unwrap().to_owned()));
        let Some(next) = page["next"].as_str() else { return ids };
        cursor = next.into();
    }
}

/// A controller whose directory has given every uid to somebody else.
fn with_new_users(cluster: &Cluster) -> Http {
    let id = cluster.leader() % 3 + 1;
    let shim = Shim::new(cluster, "renamed");
    shim.rename_users();
    cluster.terminate(&controller(id));
    cluster.restart_with(&controller(id), |command| command.envs(shim.environment()));
    cluster.http(id)
}

#[test]
fn a_follower_serves_the_whole_api() {
    let cluster = Cluster::start(TWO_NODES);
    let (anonymous, token) = (cluster.http(cluster.leader() % 3 + 1), cluster.token(&["--name", "tests"]));
    let api = anonymous.bearing(&token);
    runs_a_job(&cluster, &api);
    changes_a_job(&api);
    refuses_bad_requests(&cluster, &api);
    a_key_makes_one_job(&cluster, &api, &token);
    every_route_needs_a_token(&cluster, &anonymous, &api);
    tokens_are_limited(&cluster, &anonymous);

    assert_eq!(api.get("/api/v1/nodes/n2")["cpus"], 16);
    assert_eq!(api.get("/api/v1/partitions")["partitions"][0]["node_list"], "n[1-2]");
    let first = api.get("/api/v1/nodes?limit=1&fields=node");
    assert_eq!(first["nodes"], json!([{ "node": "n1" }]));
    let rest = api.get(&format!("/api/v1/nodes?fields=node&cursor={}", first["next"].as_str().unwrap()));
    assert_eq!(rest, json!({ "nodes": [{ "node": "n2" }], "next": null }));
    cluster.sh(&format!("! grep -rqF {token} {}/controller-* {0}/log", cluster.dir().display()));

    let departed = with_new_users(&cluster).bearing(&token);
    eventually("the token stops reading", || departed.call("GET", "/api/v1/jobs", "").0 == 401);
}

fn runs_a_job(cluster: &Cluster, api: &Http) {
    let script =
        "#!/bin/sh\n#SBATCH -J weak -o out -c 2\necho \"$1 $COLOUR $SLURM_JOB_NAME\"\n#SBATCH -N9\nexit 3\n";
    let body = json!({
        "script": script,
        "options": ["-J", "<b>\"strong\""],
        "arguments": ["a b"],
        "environment": { "COLOUR": "red" },
        "work_dir": cluster.work_dir(),
    });
    let id = submit(api, body);
    let waited = cluster.command("berth").args(["wait", &id]).output().unwrap();
    assert_eq!(
        (waited.status.code(), waited.stdout),
        (Some(3), format!("{id} failed with status 3\n").into())
    );
    assert_eq!(cluster.read("out"), "a b red <b>\"strong\"\n");
    let job = api.get(&format!("/api/v1/jobs/{id}?fields=state,cpus,exit_code"));
    assert_eq!(job, json!({ "state": "FAILED", "cpus": 2, "exit_code": { "code": 3, "signal": 0 } }));
    assert_eq!(api.get("/api/v1/history?state=F")["jobs"][0]["name"], "<b>\"strong\"");
}

fn changes_a_job(api: &Http) {
    let path =
        format!("/api/v1/jobs/{}", submit(api, json!({ "options": ["--begin=now+1day", "--wrap", "true"] })));
    for (action, reason) in [("hold", "JobHeldAdmin"), ("release", "BeginTime")] {
        assert_eq!(api.call("POST", &format!("{path}/{action}"), "").0, 204);
        assert_eq!(api.get(&format!("{path}/why"))["reason"], reason);
    }
    assert_eq!(api.call("DELETE", &path, "").0, 204);
    assert_eq!(api.get(&path)["state"], "CANCELLED");
    assert_eq!(api.call("DELETE", &path, "").1["error"], "already_ended");
}

fn refuses_bad_requests(cluster: &Cluster, api: &Http) {
    let hosts = cluster.write("hosts", "n1\n").display().to_string();
    for (body, status, words) in [
        (json!({ "options": ["--wrap=true", "-p", "mian"] }), 422, "did you mean main"),
        (json!({ "options": ["--wrap=true", "--time=abc"] }), 400, "is not a time"),
        (json!({ "options": ["--wrap=true", "--nodefile", hosts] }), 400, "reads no files"),
        (json!({ "options": ["--wrap=true", "--export-file", hosts] }), 400, "reads no files"),
        (json!({ "script": format!("#!/bin/sh\n#SBATCH -x {hosts}\n") }), 400, "reads no files"),
        (json!({ "script": "true" }), 400, "#!"),
        (json!({ "options": ["--wrap=true"], "work_dir": "here" }), 400, "absolute"),
        (json!({ "options": ["--wrap=true"], "environment": { "A": "1\0B=2" } }), 400, "NUL"),
        (json!({ "scirpt": "" }), 400, "unknown field"),
        (json!({}), 400, "give either"),
        // Parsing stops before it comes to the letter that is no option.
        (json!({ "options": [format!("-{}%", "Q".repeat(300))] }), 400, "200 options"),
        (json!({ "script": format!("#!/bin/sh\n#SBATCH -{}\n", "Q".repeat(70_000)) }), 400, "64 KiB"),
        (json!({ "script": format!("#!/bin/sh\n{}", "#PBS -z\n".repeat(10_000)) }), 400, "64 KiB"),
        (json!({ "arguments": vec![""; 100_001] }), 400, "100000 members"),
    ] {
        let (found, reply) = api.call("POST", "/api/v1/jobs", &body.to_string());
        assert!(
            found == status && reply["message"].as_str().unwrap().contains(words),
            "{body}: {found} {reply}"
        );
    }
    for (path, status) in [
        ("jobs?usr=root", 400),
        ("jobs?user=", 400),
        ("jobs?limit=0", 400),
        ("jobs?cursor=x", 400),
        ("jobs?fields=script", 400),
        ("jobs/x", 400),
        ("jobs/999", 404),
        ("nodes/n9", 404),
        ("events?after=99999999", 400),
        ("nothing", 404),
    ] {
        let (found, reply) = api.call("GET", &format!("/api/v1/{path}"), "");
        assert!(found == status && reply["message"].is_string(), "{path}: {found} {reply}");
    }
    for route in ["jobs", "history", "events"] {
        let (status, reply) = api.call("GET", &format!("/api/v1/{route}?node=n%5B1-1000000%5D"), "");
        assert_eq!((status, &reply["message"]), (400, &json!("`node` names more nodes than the site has")));
    }
    api.get("/api/v1/jobs?node=n%5B1-2%5D");
    let large = api.with("x-padding", "x".repeat(200_000)).send("GET", "/api/v1/jobs", "");
    assert!(large.map_or(true, |response| response.status() == 431));
}

fn a_key_makes_one_job(cluster: &Cluster, api: &Http, token: &str) {
    let first = submit(&api.with("idempotency-key", "k"), held());
    for id in 1..=3 {
        assert_eq!(submit(&cluster.http(id).bearing(token).with("idempotency-key", "k"), held()), first);
    }
    let other = json!({ "options": ["--wrap=false"] }).to_string();
    assert_eq!(
        api.with("idempotency-key", "k").call("POST", "/api/v1/jobs", &other).1["error"],
        "key_reused"
    );
    assert_eq!(pages(api, "/api/v1/jobs?state=PD"), [first]);
}

fn every_route_needs_a_token(cluster: &Cluster, anonymous: &Http, api: &Http) {
    let revoked = cluster.token(&[]);
    anonymous.bearing(&revoked).get("/api/v1/jobs");
    cluster.run("berth", &["token", "revoke", &revoked]);
    let callers =
        [anonymous.clone(), anonymous.bearing(&revoked), anonymous.with("cookie", "a=b").bearing("x")];
    let mut routes =
        vec![("PUT".to_owned(), "/api/v1/jobs".to_owned()), ("GET".into(), "/api/v1/nothing".into())];
    for (path, item) in api.get("/api/v1/openapi.json")["paths"].as_object().unwrap() {
        let path = path.replace("{job}", "1").replace("{name}", "n1");
        for method in item.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let status = api.send(&method, &path, "").unwrap().status().as_u16();
            assert!(![401, 404, 405].contains(&status), "{method} {path} is not served: {status}");
            routes.push((method, path.clone()));
        }
    }
    assert!(routes.len() >= 15);
    for ((method, path), caller) in
        routes.iter().flat_map(|route| callers.iter().map(move |caller| (route, caller)))
    {
        let (status, reply) = caller.call(method, &format!("{path}?limit=x"), "");
        assert_eq!((status, &reply["error"]), (401, &json!("unauthenticated")), "{method} {path}");
    }
}

fn tokens_are_limited(cluster: &Cluster, anonymous: &Http) {
    cluster.sh("berth token revoke $(berth token list | awk '/dashboard link/ { print $1 }')");
    let reader = anonymous.bearing(&cluster.token(&["--read-only"]));
    assert_eq!(reader.call("POST", "/api/v1/jobs", &held().to_string()).0, 403);
    assert_eq!(reader.call("DELETE", "/api/v1/jobs/3", "").0, 403);
    assert_eq!(reader.get("/api/v1/jobs/3")["state"], "PENDING");

    let brief = anonymous.bearing(&cluster.token(&["--lifetime=0:01"]));
    eventually("the token expires", || brief.call("GET", "/api/v1/jobs", "").0 == 401);
    let listed: Value = serde_json::from_str(&cluster.run("berth", &["token", "list", "--json"])).unwrap();
    assert_eq!(
        (&listed["tokens"][0]["name"], listed["tokens"].as_array().unwrap().len()),
        (&json!("tests"), 2)
    );
    cluster.run("berth", &["token", "revoke", listed["tokens"][1]["id"].as_str().unwrap()]);
    assert_eq!(reader.call("GET", "/api/v1/jobs", "").0, 401);

    let mut on_node = cluster.command("berth");
    on_node.args(["token", "create"]).env("BERTH_SOCKET", cluster.dir().join("agent-n1/agent.sock"));
    assert!(on_node.fails().contains("use a login host"));
}

#[test]
fn pages_hold_each_job_once() {
    let cluster = Cluster::start_with(TWO_NODES, &["--emulate", "--controllers", "1"]);
    let api = cluster.http(1).bearing(&cluster.token(&[]));
    let array = cluster.submit(&["--array=1-50", "--wrap=true"]);
    assert_eq!(
        cluster.run("berth", &["wait", &format!("{array}_[2-50]"), "1"]),
        "1_[2-50] succeeded\n1 succeeded\n"
    );
    let waiting: Vec<_> = (0..3).map(|_| submit(&api, held())).collect();
    let mut tasks: Vec<_> = (1..=50).map(|task| format!("{array}_{task}")).collect();
    tasks.sort();
    for path in ["jobs?limit=7&state=CD", "history?limit=7", "history?limit=25&job=1"] {
        let mut found = pages(&api, &format!("/api/v1/{path}"));
        found.sort();
        assert_eq!(found, tasks, "{path}");
    }
    assert_eq!(pages(&api, "/api/v1/jobs?limit=1&state=PD"), waiting);
    assert!(pages(&api, "/api/v1/history?until=1000").is_empty());
    assert!(cluster.command("berth").args(["wait", &waiting[0], "999"]).fails().contains("no job 999"));
    large_rows_end_a_page(&api);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert!(api.get("/metrics").as_str().unwrap().contains("berth_jobs")));
        }
    });
}

fn large_rows_end_a_page(api: &Http) {
    let options = ["--hold", "--wrap=true", "-Jlarge", &format!("--comment={}", "x".repeat(800_000))];
    let mut ids: Vec<_> =
        (0..4).map(|_| submit(api, json!({ "options": options, "work_dir": "/" }))).collect();
    let fields = "comment,".repeat(900);
    for route in ["jobs", "history"] {
        let path = format!("/api/v1/{route}?name=large&fields={fields}id");
        let first = api.get(&path);
        let rest = api.get(&format!("{path}&cursor={}", first["next"].as_str().unwrap()));
        let shown = [&first, &rest].map(|page| page["jobs"].as_array().unwrap());
        assert_eq!((shown[0].len(), &rest["next"]), (3, &Value::Null));
        assert_eq!(Vec::from_iter(shown.into_iter().flatten().map(|job| job["id"].as_str().unwrap())), ids);
        for id in ids.iter().filter(|_| route == "jobs") {
            assert_eq!(api.call("DELETE", &format!("/api/v1/jobs/{id}"), "").0, 204);
        }
        ids.reverse();
    }
}

#[test]
fn one_users_token_cannot_touch_or_see_anothers_job() {
    let user = |name| User::from_name(name).unwrap();
    let (true, Some(owner), Some(other)) = (geteuid().is_root(), user("daemon"), user("nobody")) else {
        return skip("the test of two users' tokens", "it needs root, and the users daemon and nobody");
    };
    let cluster = Cluster::start_with(&format!("{TWO_NODES}PrivateData=jobs\n"), &["--emulate"]);
    let berth = |user: &User, arguments: &[&str]| {
        let mut command = cluster.command("berth");
        command.args(arguments).uid(user.uid.as_raw()).gid(user.gid.as_raw());
        command
    };
    let follower = cluster.http(cluster.leader() % 3 + 1);
    let [secret, others] =
        [&owner, &other].map(|user| berth(user, &["token", "create"]).succeeds().trim().to_owned());
    let (mine, theirs) = (follower.bearing(&secret), follower.bearing(&others));
    let mut events = theirs.events("/api/v1/events");
    let path = format!("/api/v1/jobs/{}", submit(&mine.with("idempotency-key", "k"), held()));
    for (method, action, status) in [
        ("DELETE", "", 403),
        ("POST", "/release", 403),
        ("POST", "/hold", 403),
        ("GET", "", 404),
        ("GET", "/why", 404),
    ] {
        assert_eq!(theirs.call(method, &format!("{path}{action}"), "").0, status, "{method} {action}");
    }
    assert_eq!(
        mine.get(&format!("{path}?fields=user,reason")),
        json!({ "user": "daemon", "reason": "JobHeldUser" })
    );
    assert_eq!(mine.call("DELETE", &path, "").0, 204);
    let own = submit(&theirs.with("idempotency-key", "k"), held());
    assert_eq!(pages(&theirs, "/api/v1/jobs?limit=9"), [own.as_str()]);
    assert!(pages(&theirs, "/api/v1/history?user=daemon").is_empty());
    assert_eq!(events.find(|(name, _)| name == "job").unwrap().1["id"], own);

    for arguments in [
        &["token", "revoke", &secret][..],
        &["token", "revoke", "--user=daemon"],
        &["token", "list", "--all"],
    ] {
        berth(&other, arguments).fails();
    }
    cluster.run("berth", &["token", "revoke", "--user=nobody"]);
    assert_eq!(events.find(|(name, _)| name != "position").unwrap().1["error"], "unauthenticated");
    mine.get(&path);
    assert_eq!(with_new_users(&cluster).bearing(&secret).call("GET", &path, "").0, 401);
}
