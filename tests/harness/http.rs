//! A client of a controller's HTTP server.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use serde_json::Value;
use ureq::http::{Request, Response};
use ureq::tls::TlsConfig;
use ureq::{Agent, Body};

use super::cluster::Cluster;
use super::command::eventually;

/// A name that a page must show as it is.
pub const HOSTILE: &str = "<script>alert(1)</script>";
/// The dashboard's pages and their headings, where there is a node n1 and a job 1.
pub const PAGES: [(&str, &str); 9] = [
    ("/", "Overview"),
    ("/queue", "Queue"),
    ("/jobs/1", "Job 1"),
    ("/nodes", "Nodes"),
    ("/nodes/n1", "Node n1"),
    ("/plan", "Plan"),
    ("/usage", "Usage"),
    ("/shares", "Fair share"),
    ("/controllers", "Controllers"),
];

#[derive(Clone)]
pub struct Http {
    pub url: String,
    pub tls: TlsConfig,
    headers: Vec<(&'static str, String)>,
}

impl Cluster {
    /// Without a token. Waits for the controller to answer.
    pub fn http(&self, id: u64) -> Http {
        let mut url = None;
        eventually("the controller names its URL", || {
            let status = self.status();
            let own = status["controllers"].as_array().unwrap().iter().find(|own| own["id"] == id);
            url = own.and_then(|own| own["http"].as_str()).map(String::from);
            url.is_some()
        });
        Http::at(url.unwrap())
    }

    pub fn token(&self, options: &[&str]) -> String {
        self.run("berth", &[&["token", "create"], options].concat()).trim().into()
    }
}

impl Http {
    pub fn at(url: String) -> Self {
        Self { url, tls: TlsConfig::default(), headers: Vec::new() }
    }

    pub fn with(&self, header: &'static str, value: impl ToString) -> Self {
        let mut client = self.clone();
        client.headers.push((header, value.to_string()));
        client
    }

    pub fn bearing(&self, token: &str) -> Self {
        self.with("authorization", format!("Bearer {token}"))
    }

    pub fn send(&self, method: &str, path: &str, body: &str) -> Result<Response<Body>, ureq::Error> {
        let config = Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        let config = config.tls_config(self.tls.clone()).timeout_global(Some(Duration::from_secs(120)));
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        match body {
            "" => config.build().new_agent().run(request.body(())?),
            _ => {
                config.build().new_agent().run(request.header("content-type", "application/json").body(body)?)
            }
        }
    }

    /// The status, and the body as JSON or else as a string. Sits out an election.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &str) -> (u16, Value) {
        let mut answer = (0, Value::Null);
        eventually("the controller is available", || {
            let mut response = self.send(method, path, body).unwrap();
            let text = response.body_mut().read_to_string().unwrap();
            answer = (response.status().as_u16(), serde_json::from_str(&text).unwrap_or(text.into()));
            answer.1["error"] != "unavailable"
        });
        answer
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        let (status, body) = self.call("GET", path, "");
        assert_eq!(status, 200, "{path}: {body}");
        body
    }

    /// The name and data of each server-sent event.
    #[track_caller]
    pub fn events(&self, path: &str) -> impl Iterator<Item = (String, Value)> + use<> {
        let mut response = None;
        eventually("the stream opens", || {
            response.insert(self.send("GET", path, "").unwrap()).status() != 503
        });
        let (head, body) = response.unwrap().into_parts();
        assert_eq!(head.status, 200);
        let mut name = String::new();
        BufReader::new(body.into_reader()).lines().map_while(Result::ok).filter_map(move |line| {
            name = line.strip_prefix("event: ").unwrap_or(&name).to_owned();
            Some((name.clone(), serde_json::from_str(line.strip_prefix("data: ")?).unwrap()))
        })
    }
}
