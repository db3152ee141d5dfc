//! The dashboard over plain HTTP: who gets in, what they then see, and what they can do.

use std::os::unix::process::CommandExt;

use nix::unistd::{User, geteuid};

use crate::TWO_NODES;
use crate::harness::{Cluster, HOSTILE, Http, PAGES, Run, eventually, skip};

const OPTIONS: [&str; 3] = ["--emulate", "--controllers", "1"];

fn secret_of(link: &str) -> &str {
    link.trim().rsplit_once("/#").unwrap().1
}

#[track_caller]
fn sign_in(anonymous: &Http, token: &str) -> Http {
    let (status, session) = anonymous.bearing(token).call("POST", "/act/sign-in", "");
    assert_eq!(status, 200, "{session}");
    anonymous.bearing(session.as_str().unwrap())
}

#[track_caller]
fn view(browser: &Http, page: &str, status: u16) -> String {
    let answer = browser.call("GET", &format!("/view{page}"), "");
    assert_eq!(answer.0, status, "{page}: {}", answer.1);
    answer.1.as_str().unwrap_or_default().into()
}

fn header(http: &Http, method: &str, path: &str, name: &str) -> Option<String> {
    Some(http.send(method, path, "").unwrap().headers().get(name)?.to_str().unwrap().into())
}

#[test]
fn the_dashboard_shows_the_cluster_to_those_who_sign_in() {
    let cluster = Cluster::start_with(TWO_NODES, &OPTIONS);
    let anonymous = cluster.http(1);
    let browser = a_link_works_once(&cluster, &anonymous);
    assert!(view(&browser, "/queue", 200).contains("No jobs to show"));
    cluster.submit(&["-J", HOSTILE, "--comment", HOSTILE, "-wn1", "-c10", "-t60", "--wrap=sleep 9999"]);
    cluster.run("scontrol", &["update", "NodeName=n2", "State=DRAIN", &format!("Reason={HOSTILE}")]);
    cluster.submit(&["-c16", "-t60", "--wrap=sleep 9999"]);
    cluster.await_state(1, "RUNNING");

    for (page, _) in PAGES {
        view(&anonymous, page, 401);
        view(&anonymous.bearing("berth_0"), page, 401);
        assert_eq!(anonymous.get(page), anonymous.get("/"));
        let policy = header(&anonymous, "GET", page, "content-security-policy").unwrap();
        assert!(policy.starts_with("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"));
        assert!(!view(&browser, page, 200).contains("<script"), "{page}");
    }
    for page in ["/queue", "/jobs/1", "/nodes", "/nodes/n1", "/nodes/n2"] {
        assert!(view(&browser, page, 200).contains("alert(1)"), "{page}");
    }
    pages_have_the_figures(&cluster, &browser);
    bad_addresses_are_explained(&browser);
    the_queue_is_paged(&cluster, &browser);
    other_sites_cannot_act(&anonymous, &browser);
    a_session_has_few_rights(&cluster, &anonymous, &browser);
}

fn a_link_works_once(cluster: &Cluster, anonymous: &Http) -> Http {
    let log = cluster.work_dir().join("up.log");
    cluster.up_command().stdout(std::fs::File::create(log).unwrap()).succeeds();
    assert!(cluster.read("up.log").ends_with("  berth dashboard\n"));
    let printed = cluster.up_command().succeeds();
    assert!(printed.contains(&format!(" {}/#berth_", anonymous.url)), "{printed}");

    let link = anonymous.bearing(secret_of(&printed));
    view(&link, "/controllers", 401);
    assert_eq!(link.call("GET", "/api/v1/jobs", "").0, 401);
    let browser = sign_in(anonymous, secret_of(&printed));
    assert_eq!(link.call("POST", "/act/sign-in", "").0, 401);
    browser
}

fn pages_have_the_figures(cluster: &Cluster, browser: &Http) {
    for (page, words) in [
        ("/", "10 of 32"),
        ("/", "1 out of service"),
        ("/nodes", "10 used, 6 planned, 16 drained"),
        ("/nodes?partition=main", "6 planned: kept for a waiting job"),
        ("/plan", "<title>Job 2</title>"),
        ("/jobs/1", "1.batch"),
        ("/jobs/2", "href=\"/jobs/1\""),
        ("/usage", "running, peak"),
        ("/controllers", "leader"),
    ] {
        eventually(&format!("{page} says {words}"), || view(browser, page, 200).contains(words));
    }
    assert_eq!(view(browser, "/jobs/1", 200).matches(">running<").count(), 3, "heading, attempt and step");
    cluster.sh("sacctmgr -i add account physics fairshare=37");
    assert!(view(browser, "/shares?account=physics", 200).contains(">37<"));
    cluster.sh("TZ=UTC0 sbatch -Q --begin=2099-01-01T00:00 --wrap=:");
    assert!(view(&browser.with("berth-zone", "Nowhere 5400"), "/jobs/3", 200).contains("1 Jan 2099 01:30"));
}

fn bad_addresses_are_explained(browser: &Http) {
    for (page, status, words) in [
        ("/jobs/999", 404, "there is no job 999"),
        ("/jobs/%3Cscript%3E", 400, "script"),
        ("/nodes/%3Cscript%3E", 404, "there is no node"),
        ("/plan?partition=%3Cscript%3E", 404, "there is no partition"),
        ("/plan?hours=soon", 400, "hours"),
        ("/usage?span=year", 400, "day or week"),
        ("/queue?usr=x", 400, "there is no parameter"),
        ("/queue?user=%22%3E%3Cscript%3E", 200, "there is no user"),
        ("/nodes?from=18446744073709551615", 200, "no nodes"),
    ] {
        let html = view(browser, page, status);
        assert!(html.contains(words) && !html.contains("<script"), "{page}: {html}");
    }
}

fn the_queue_is_paged(cluster: &Cluster, browser: &Http) {
    cluster
        .sh("for n in $(seq 52); do sbatch -Q -H -J 'a&b' --wrap=:; done; sbatch -Q -H -a1-100000 --wrap=:");
    let rows = |html: &str| html.matches("href=\"/jobs/").count();
    let first = view(browser, "/queue?name=a%26b", 200);
    assert!(rows(&first) == 50 && first.contains("/queue?name=a%26b&#38;cursor=53"), "{first}");
    let second = view(browser, "/queue?name=a%26b&cursor=53", 200);
    assert!(rows(&second) == 2 && !second.contains("Next page"));
    assert_eq!(rows(&view(browser, "/queue?show=running", 200)), 1);
    assert!(view(browser, "/jobs/56", 200).contains("56_[1-100000]"));
}

/// A browser lets another site's page send `Authorization` only once a preflight has allowed it.
fn other_sites_cannot_act(anonymous: &Http, browser: &Http) {
    let (host, cancel) = (anonymous.url.rsplit_once(':').unwrap().0, "/act/jobs/2/cancel");
    for origin in ["https://example.org".into(), format!("{host}:8080"), "null".into()] {
        let stranger = anonymous.with("origin", &origin);
        assert_eq!([stranger.call("OPTIONS", cancel, "").0, stranger.call("POST", cancel, "").0], [403, 401]);
        assert_eq!(
            header(&browser.with("origin", &origin), "GET", "/view/", "access-control-allow-origin"),
            None
        );
    }
    assert_eq!(browser.call("GET", cancel, "").0, 405);
    let own = anonymous.with("origin", &anonymous.url);
    assert_eq!(header(&own, "OPTIONS", cancel, "access-control-allow-origin"), Some(anonymous.url.clone()));
}

fn a_session_has_few_rights(cluster: &Cluster, anonymous: &Http, browser: &Http) {
    let act = |browser: &Http, action: &str| browser.call("POST", &format!("/act/jobs/2/{action}"), "").0;
    let wall = sign_in(anonymous, secret_of(&cluster.run("berth", &["dashboard", "--read-only"])));
    assert!(act(&wall, "cancel") == 403 && !view(&wall, "/jobs/2", 200).contains("data-act"));
    assert_eq!(act(browser, "hold"), 204);
    assert!(view(browser, "/jobs/2", 200).contains("Release"));
    assert_eq!([act(browser, "release"), act(browser, "cancel")], [204, 204]);
    assert!(view(browser, "/queue?show=finished", 200).contains("cancelled"));
    assert_eq!(browser.call("POST", "/api/v1/jobs", r#"{"options": ["--wrap=:"]}"#).0, 403);
    assert_eq!(browser.call("POST", "/act/sign-in", "").0, 403);

    let token = cluster.token(&[]);
    let [first, second] = [(); 2].map(|()| sign_in(anonymous, &token));
    assert_eq!(first.call("POST", "/act/sign-out", "").0, 204);
    view(&first, "/", 401);
    view(&second, "/", 200);
    cluster.run("berth", &["token", "revoke", &token]);
    view(&second, "/controllers", 401);
}

#[test]
fn the_dashboard_keeps_private_data_private() {
    let (true, Ok(Some(user))) = (geteuid().is_root(), User::from_name("daemon")) else {
        return skip("the test of private data on the dashboard", "it needs root, and the user daemon");
    };
    for (private, nodes_status) in [("jobs,usage", 200), ("jobs,usage,nodes", 403)] {
        let cluster = Cluster::start_with(&format!("{TWO_NODES}PrivateData={private}\n"), &OPTIONS);
        cluster.sh("for n in 1 2; do sbatch -Q -J secret -N2 --exclusive -t60 --wrap='sleep 9999'; done");
        cluster.await_state(1, "RUNNING");
        let link = cluster
            .command("berth")
            .arg("dashboard")
            .uid(user.uid.as_raw())
            .gid(user.gid.as_raw())
            .succeeds();
        let browser = sign_in(&cluster.http(1), secret_of(&link));
        for (page, _) in PAGES {
            let status = match page {
                "/jobs/1" => 404,
                "/nodes" | "/nodes/n1" | "/plan" => nodes_status,
                _ => 200,
            };
            let html = view(&browser, page, status);
            assert!(["secret", "/jobs/", "root"].iter().all(|word| !html.contains(word)), "{page}: {html}");
        }
        assert_ne!(browser.call("POST", "/act/jobs/1/cancel", "").0, 204);
        assert_eq!(cluster.record(1, "State"), "RUNNING");
    }
}
