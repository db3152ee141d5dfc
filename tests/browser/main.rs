//! The dashboard in a real browser, on a live cluster.

mod driver;
#[path = "../harness/mod.rs"]
mod harness;

use serde_json::Value;

use self::driver::Browser;
use self::harness::{Cluster, HOSTILE, PAGES, controller, eventually, skip};

const SITE: &str = "SelectType=select/cons_tres
NodeName=n[1-2] CPUs=4 RealMemory=4000
PartitionName=main Nodes=n[1-2] Default=YES State=UP
";

#[test]
fn every_page_stays_live_through_the_loss_of_the_leader_that_served_it() {
    if !Browser::is_installed() {
        return skip("the test of the dashboard in a browser", "it needs Chromium and chromedriver");
    }
    let cluster = Cluster::start_with(SITE, &["--emulate"]);
    let browser = Browser::start(&cluster.work_dir());
    cluster.submit(&["-J", HOSTILE, "-t60", "--wrap=sleep 9999"]);
    cluster.await_state(1, "RUNNING");
    signs_in_and_out(&cluster, &browser);

    let leader = cluster.leader();
    let (url, link) = (cluster.http(leader).url, cluster.run("berth", &["dashboard"]));
    browser.open(&format!("{url}/plan#{}", link.trim().split_once('#').unwrap().1));
    browser.await_text("h1", "Plan");
    assert_eq!(browser.evaluate("location.href + document.cookie"), format!("{url}/plan"));
    visits_every_page(&browser);

    browser.click("header a[href='/queue']");
    browser.await_text("td", HOSTILE);
    cluster.kill(&controller(leader));
    cluster.submit(&["-J", "afterwards", "--begin=now+1day", "--wrap=:"]);
    browser.await_text("td", "afterwards");
    browser.await_text("#link-state", "instead");
    visits_every_page(&browser);
    browser.await_text("main", "unreachable");
    changes_a_job(&cluster, &browser);

    cluster.kill(&controller(leader % 3 + 1));
    browser.await_text("#link-state", "Not live");
    browser.click("header a[href='/controllers']");
    browser.await_text("main", "There is no leader");
    assert_eq!(browser.complaints(), [Value::Null; 0]);
}

fn signs_in_and_out(cluster: &Cluster, browser: &Browser) {
    browser.open(&format!("{}/queue", cluster.http(1).url));
    browser.await_text("form", "Sign in");
    browser.enter("#token", "berth_0");
    browser.await_text("#message", "revoked");
    let token = cluster.token(&[]);
    browser.enter("#token", &token);
    browser.await_text("td", HOSTILE);
    assert!(!browser.evaluate("JSON.stringify(localStorage)").to_string().contains(&token));
    let session = || browser.evaluate("localStorage.session");
    let (own, link) = (session(), cluster.run("berth", &["dashboard"]));
    let link = link.trim().split_once('#').unwrap().1;
    browser.follow(link, "dismiss");
    assert_eq!(session(), own);
    // It works only once, so it was left unused.
    browser.follow(link, "accept");
    eventually("the session is replaced", || session() != own);
    browser.click("[data-sign-out]");
    browser.await_text("form", "Sign in");
    assert_eq!(browser.evaluate("document.body.textContent.includes('alert') || localStorage.length"), 0);
}

/// By keyboard: each is linked from the one before, or from the header.
fn visits_every_page(browser: &Browser) {
    for (page, heading) in PAGES {
        browser.enter(&format!("a[href='{page}']"), "");
        browser.await_text("h1", heading);
        if ["/queue", "/jobs/1", "/nodes/n1"].contains(&page) {
            browser.await_text("main", HOSTILE);
        }
        assert_eq!(browser.evaluate("document.scripts.length"), 1, "{page}");
    }
}

fn changes_a_job(cluster: &Cluster, browser: &Browser) {
    browser.click("header a[href='/queue']");
    browser.enter("input[name=name]", "afterwards");
    browser.await_text("#view[data-address='/queue?name=afterwards'] td", "afterwards");
    browser.click("td a");
    browser.click("[data-act$=hold]");
    browser.click("[data-act$=release]");
    browser.await_text("button", "Hold");
    browser.click("[data-act$=cancel]");
    browser.confirm();
    browser.await_text(".state", "cancelled");
    cluster.await_state(2, "CANCELLED");
}
