//! What a browser gets before it shows a token.

use axum::Router;
use axum::extract::State;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse};
use axum::routing::get;

use super::Dashboard;

const ASSETS: [(&str, &str, &str); 3] = [
    ("/assets/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/assets/live.js", "text/javascript; charset=utf-8", include_str!("assets/live.js")),
    ("/assets/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub fn assets() -> Router<Dashboard> {
    ASSETS.into_iter().fold(Router::new(), |router, (path, kind, text)| {
        router.route(path, get(async move || ([(CONTENT_TYPE, kind)], text)))
    })
}

pub async fn shell(State(dashboard): State<Dashboard>) -> impl IntoResponse {
    dashboard.peers.ask().await;
    let policy = format!(
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self' {}; \
         form-action 'none'; base-uri 'none'; frame-ancestors 'none'",
        dashboard.peers.urls().join(" ")
    );
    ([(CONTENT_SECURITY_POLICY, policy)], Html(include_str!("assets/shell.html")))
}
