//! The OpenAPI document.

use axum::Json;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, ContentBuilder, Ref, ResponseBuilder};
use utoipa::{Modify, OpenApi};

use super::{Problem, changes, events, jobs, site};
use crate::json::JobEvent;

#[derive(OpenApi)]
#[openapi(
    info(title = "berth", description = "The HTTP API of the berth batch scheduler. Any controller serves all of it."),
    paths(
        jobs::list, changes::submit, jobs::show, changes::cancel, jobs::explain, changes::hold, changes::release,
        jobs::history, site::nodes, site::node, site::partitions, events::stream, document,
    ),
    components(schemas(Problem, JobEvent)),
    security(("token" = [])),
    modifiers(&Shared),
)]
struct Api;

/// Adds what every operation has in common.
struct Shared;

impl Modify for Shared {
    fn modify(&self, api: &mut openapi::OpenApi) {
        let scheme = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        api.components.get_or_insert_default().add_security_scheme("token", scheme);
        let failures = [
            ("401", "There is no valid token"),
            ("4XX", "The request is refused, and has had no effect"),
            ("503", "There is no quorum. With `outcome_unknown`, a write may have been applied"),
        ];
        let items = api.paths.paths.values_mut();
        for operation in items.flat_map(|item| [&mut item.get, &mut item.post, &mut item.delete]).flatten() {
            operation.tags = None;
            for (status, about) in failures {
                let content = ContentBuilder::new().schema(Some(Ref::from_schema_name("Problem"))).build();
                let response = ResponseBuilder::new().description(about).content("application/json", content);
                operation.responses.responses.insert(status.into(), response.into());
            }
        }
    }
}

/// This document
#[utoipa::path(get, path = "/api/v1/openapi.json", operation_id = "show_document",
    responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
pub async fn document() -> Json<openapi::OpenApi> {
    Json(Api::openapi())
}
