//! The replicas, with their roles and lag. It is the one page that needs no quorum.

use askama::Template;
use axum::extract::State;
use axum::http::request::Parts;
use axum::response::Response;
use berth_proto::{self as pb, Role};
use berth_scheduler::words::span;
use tonic::Code;

use crate::http::dashboard::Dashboard;
use crate::http::dashboard::peers::answers;
use crate::http::dashboard::rows::grouped;
use crate::http::dashboard::visit::Visit;
use crate::http::{Problem, api};

#[derive(Template)]
#[template(path = "controllers.html")]
pub struct Controllers {
    all: Vec<pb::ControllerStatus>,
}

pub async fn view(State(dashboard): State<Dashboard>, parts: Parts) -> Result<Response, Problem> {
    let (services, secret) = (&dashboard.services, api::secret(&parts.headers)?);
    let bearer = match services.authenticate(secret).await {
        // A replica that is behind may only be unaware of the session, which must not end for that.
        Err(status) if status.code() == Code::Unavailable => {
            services.authenticate_locally(secret).or(Err(status))?
        }
        bearer => bearer?,
    };
    let visit = Visit::new(dashboard, bearer, &parts);
    visit.show("Controllers", Ok(Controllers::ask(&visit).await)).await
}

fn role(own: &pb::ControllerStatus) -> String {
    own.role().as_str_name().trim_start_matches("ROLE_").to_ascii_lowercase()
}

fn tone(own: &pb::ControllerStatus) -> &'static str {
    match own.role() {
        Role::Leader => "used",
        Role::Unreachable => "drained",
        Role::Candidate | Role::Learner => "stranded",
        _ => "planned",
    }
}

fn troubles(own: &pb::ControllerStatus) -> Vec<String> {
    let skew_ms = own.skew_ms.unsigned_abs();
    let all = [
        own.disk_is_full.then(|| "Its disk is full.".into()),
        (skew_ms > pb::MAX_SKEW_MS).then(|| format!("Its clock is off by {}.", span(skew_ms))),
        (own.skewed_node_count > 0)
            .then(|| format!("Nodes whose clocks are off: {}.", own.skewed_node_count)),
    ];
    all.into_iter().flatten().collect()
}

impl Controllers {
    pub async fn ask(visit: &Visit) -> Self {
        Self { all: visit.dashboard.peers.ask().await }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn answering(&self) -> usize {
        self.all.iter().filter(|own| answers(own)).count()
    }

    fn leader(&self) -> Option<u64> {
        self.all.iter().filter(|own| own.role() == Role::Leader).max_by_key(|own| own.term).map(|own| own.id)
    }

    pub fn leadership(&self) -> String {
        self.leader().map_or_else(|| "no leader".into(), |id| format!("controller {id} leads"))
    }

    pub fn is_troubled(&self) -> bool {
        self.leader().is_none() || self.all.iter().any(|own| !answers(own) || !troubles(own).is_empty())
    }

    fn lag(&self, own: &pb::ControllerStatus) -> String {
        match self.all.iter().map(|other| other.applied.saturating_sub(own.applied)).max() {
            None | Some(0) => "none".into(),
            Some(1) => "1 entry".into(),
            Some(entries) => format!("{} entries", grouped(entries)),
        }
    }
}
