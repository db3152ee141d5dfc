//! The dashboard. Its templates are in `controller/templates`.
//!
//! ```text
//! GET /PAGE        the shell: the same for everybody, with a sign-in form and a script, and no data
//! GET /view/PAGE   the page, which that script fetches again and again from any controller that answers
//! ```
//!
//! There is no cookie. A browser would send one to every port of the host, and with requests that other
//! sites cause. The script keeps the session where only this origin can read it, and sends it in a header.

mod drawings;
mod pages;
mod peers;
mod rows;
mod samples;
mod session;
mod shell;
mod visit;

use std::convert::Infallible;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};

use self::peers::Peers;
use self::samples::Samples;
use super::api::{self, changes};
use crate::service::Services;

#[derive(Clone)]
pub struct Dashboard {
    services: Services,
    peers: Arc<Peers>,
    samples: Arc<Samples>,
}

impl Dashboard {
    pub fn new(services: Services, url: &str) -> Self {
        Self { peers: Arc::new(Peers::new(services.clone(), url)), samples: Arc::default(), services }
    }

    pub async fn keep_watch(&self) -> Infallible {
        tokio::select! {
            never = self.peers.keep_recent() => never,
            never = self.samples.keep_taking(self.services.replica()) => never,
        }
    }

    pub fn router(&self) -> Router<Services> {
        let pages = [
            ("/", get(pages::overview::view)),
            ("/queue", get(pages::queue::view)),
            ("/jobs/{job}", get(pages::job::view)),
            ("/nodes", get(pages::nodes::view)),
            ("/nodes/{name}", get(pages::node::view)),
            ("/plan", get(pages::plan::view)),
            ("/usage", get(pages::usage::view)),
            ("/shares", get(pages::shares::view)),
            ("/controllers", get(pages::controllers::view)),
        ];
        let pages = pages.into_iter().fold(shell::assets(), |router, (path, view)| {
            router.route(path, get(shell::shell)).route(&format!("/view{path}"), view)
        });
        Router::new()
            .route("/act/jobs/{job}/cancel", post(changes::cancel))
            .route("/act/jobs/{job}/hold", post(changes::hold))
            .route("/act/jobs/{job}/release", post(changes::release))
            .route("/act/sign-out", post(session::sign_out))
            .route_layer(middleware::from_fn_with_state(self.services.clone(), api::authenticate))
            .route("/act/sign-in", post(session::sign_in))
            .merge(pages.with_state::<Services>(self.clone()))
            .route_layer(middleware::from_fn_with_state(self.clone(), fence))
    }
}

/// Lets a page that another controller served carry on here, and keeps every other site out.
async fn fence(State(dashboard): State<Dashboard>, request: Request, next: Next) -> Response {
    let is_peer = |origin: &&HeaderValue| dashboard.peers.urls().iter().any(|url| **origin == **url);
    let peer = request.headers().get(header::ORIGIN).filter(is_peer).cloned();
    let mut response = match (request.method() == Method::OPTIONS, &peer) {
        (true, Some(_)) => StatusCode::NO_CONTENT.into_response(),
        (true, None) => StatusCode::FORBIDDEN.into_response(),
        (false, _) => next.run(request).await,
    };
    let headers = response.headers_mut();
    let inert = HeaderValue::from_static("default-src 'none'; frame-ancestors 'none'");
    headers.entry(header::CONTENT_SECURITY_POLICY).or_insert(inert);
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    if let Some(origin) = peer {
        headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        let allowed = HeaderValue::from_static("authorization, berth-zone");
        headers.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, allowed);
        headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    }
    response
}
