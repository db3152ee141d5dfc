//! Times a command line, or `GET PATH` of the API or the dashboard, as its user would see it.

use std::path::PathBuf;
use std::process::Stdio;
use std::time::{Duration, Instant};

use crate::harness::{Cluster, Http};
use crate::workloads::timed;
use crate::{median, ms};

pub struct Stopwatch<'a> {
    cluster: &'a Cluster,
    api: Http,
    dashboard: Http,
    /// Words of a line, and what each stands for.
    pub values: Vec<(&'static str, String)>,
    pub environment: Vec<(&'static str, PathBuf)>,
}

impl<'a> Stopwatch<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let anonymous = cluster.http(1);
        let api = anonymous.bearing(&cluster.token(&[]));
        let dashboard = anonymous.bearing(api.call("POST", "/act/sign-in", "").1.as_str().unwrap());
        Self { cluster, api, dashboard, values: Vec::new(), environment: Vec::new() }
    }

    /// In milliseconds.
    pub fn once(&self, line: &str) -> f64 {
        let line = self.values.iter().fold(line.to_owned(), |line, (name, value)| line.replace(name, value));
        let (program, rest) = line.split_once(' ').unwrap_or((&line, ""));
        if program != "GET" {
            let mut command = self.cluster.command(program);
            command.args(rest.split_whitespace()).envs(self.environment.clone()).stderr(Stdio::null());
            return timed(&mut command);
        }
        let (client, began) =
            (if rest.starts_with("/view") { &self.dashboard } else { &self.api }, Instant::now());
        let mut response = client.send("GET", rest, "").unwrap();
        std::io::copy(&mut response.body_mut().as_reader(), &mut std::io::sink()).unwrap();
        assert_eq!(response.status(), 200, "{line}");
        ms(began.elapsed())
    }

    /// Three to nine times. `TURN` in the line is the number of each.
    pub fn repeatedly(&self, line: &str) -> Vec<f64> {
        let began = Instant::now();
        let has_time = |&turn: &usize| turn <= 3 || began.elapsed() < Duration::from_secs(2);
        (1..=9).take_while(has_time).map(|turn| self.once(&line.replace("TURN", &turn.to_string()))).collect()
    }

    pub fn typical(&self, line: &str) -> f64 {
        median(self.repeatedly(line))
    }
}
