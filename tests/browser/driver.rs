//! Headless Chromium, through chromedriver's WebDriver protocol.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};

use serde_json::{Value, json};

use crate::harness::{Http, eventually, isolated};

/// Ends the driver and the browser once its input closes, which it does however the test's process ends.
const KEEPER: &str = "chromedriver --port=0 & exec >&-; read -r _; kill -KILL 0";

pub struct Browser {
    keeper: Child,
    session: Http,
}

impl Browser {
    pub fn is_installed() -> bool {
        isolated("chromedriver").arg("--version").output().is_ok_and(|output| output.status.success())
    }

    /// It writes nothing outside `home`.
    pub fn start(home: &Path) -> Self {
        let mut keeper = isolated("sh");
        keeper.args(["-c", KEEPER]).env("HOME", home).env("TMPDIR", home).process_group(0);
        let mut keeper =
            keeper.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(keeper.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines.find_map(|line| {
            Some(line.split_once("successfully on port ")?.1.trim_end_matches('.').to_owned())
        });
        let mut browser =
            Self { keeper, session: Http::at(format!("http://127.0.0.1:{}/session", port.unwrap())) };
        // Its sandbox does not run as root. It is kept from every host but this one.
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--no-proxy-server",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
        ];
        let wishes = json!({
            "goog:chromeOptions": { "args": arguments },
            "goog:loggingPrefs": { "browser": "SEVERE" },
        });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wishes } }));
        browser.session.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser
    }

    /// Fails if a page has opened a dialog that the test has not answered, as `alert(1)` would.
    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let (status, mut answer) = self.session.call("POST", path, &body.to_string());
        assert_eq!(status, 200, "{path} {body}: {answer}");
        answer["value"].take()
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({ "url": url }));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    /// Waits until what can be seen of an element holds these words.
    #[track_caller]
    pub fn await_text(&self, selector: &str, words: &str) {
        let read = format!(
            "[...document.querySelectorAll({selector:?})].filter(e => e.checkVisibility()).map(e => e.innerText).join()"
        );
        eventually(&format!("{selector} says {words}"), || {
            self.evaluate(&read).as_str().unwrap().contains(words)
        });
    }

    #[track_caller]
    fn element(&self, selector: &str) -> String {
        eventually(&format!("there is {selector}"), || {
            self.evaluate(&format!("!!document.querySelector({selector:?})")) == true
        });
        let found = self.post("/element", json!({ "using": "css selector", "value": selector }));
        format!("/element/{}", found.as_object().unwrap().values().next().unwrap().as_str().unwrap())
    }

    /// Gives an element the focus, types, and presses Enter.
    #[track_caller]
    pub fn enter(&self, selector: &str, text: &str) {
        self.post(&format!("{}/value", self.element(selector)), json!({ "text": format!("{text}\u{e007}") }));
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.post(&format!("{}/click", self.element(selector)), json!({}));
    }

    pub fn confirm(&self) {
        self.post("/alert/accept", json!({}));
    }

    /// Follows a link to the same page, as another site could make it, and answers the question that it asks.
    pub fn follow(&self, fragment: &str, answer: &str) {
        self.evaluate(&format!("setTimeout(() => location.hash = {fragment:?}, 100)"));
        eventually("the page asks", || self.session.call("GET", "/alert/text", "").0 == 200);
        self.post(&format!("/alert/{answer}"), json!({}));
    }

    /// Uncaught errors and breaches of the page's policy, since the last call.
    pub fn complaints(&self) -> Vec<Value> {
        let mut all = self.post("/se/log", json!({ "type": "browser" })).as_array().unwrap().clone();
        all.retain(|entry| entry["source"] != "network");
        all
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Waiting closes its input first.
        self.keeper.wait().ok();
    }
}
