//! Reading nodes and partitions.

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use berth_proto::{self as pb, query_request::Table};
use berth_slurm::text::quoted;
use serde::{Deserialize, Serialize};
use tonic::Status;
use utoipa::{IntoParams, ToSchema};

use super::Problem;
use super::jobs::Fields;
use super::rows::{self, Node, Partition};
use crate::query::MAX_PAGE_ROWS;
use crate::service::{Bearer, Services, blocking};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct NodePaging {
    /// The most nodes on the page.
    #[param(minimum = 1, maximum = 1000, default = 1000)]
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
    /// The fields to give in place of the usual ones, separated by commas.
    fields: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct NodePage {
    nodes: Vec<Node>,
    /// The cursor of the next page, or null on the last.
    next: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Partitions {
    partitions: Vec<Partition>,
}

async fn read(
    services: &Services,
    bearer: &Bearer,
    query: pb::QueryRequest,
) -> Result<Vec<serde_json::Value>, Status> {
    let chunks = services.read_for(bearer, query.clone()).await?;
    blocking(move || rows::objects(&query.columns, &chunks)).await
}

/// List the nodes
#[utoipa::path(get, path = "/api/v1/nodes", operation_id = "list_nodes", params(NodePaging),
    responses((status = 200, description = "A page, in the order of the configuration", body = NodePage)))]
pub async fn nodes(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    paging: Result<Query<NodePaging>, QueryRejection>,
) -> Result<Json<NodePage>, Problem> {
    let Query(NodePaging { limit, cursor, fields }) = paging?;
    let limit = limit.unwrap_or(MAX_PAGE_ROWS);
    if !(1..=MAX_PAGE_ROWS).contains(&limit) {
        return Err(Problem::invalid(format!("a page has 1 to {MAX_PAGE_ROWS} rows")));
    }
    let foreign = |text: &str| Problem::invalid(format!("{} is not a cursor of this list", quoted(text)));
    let first = cursor.map_or(Ok(0), |text| text.parse().map_err(|_| foreign(&text)))?;
    let (names, next) = {
        let at = services.replica().published();
        let mut rest = at.state.site().nodes().skip_while(|(id, _)| id.0 < first);
        let names: Vec<_> = rest.by_ref().take(limit as usize).map(|(_, def)| def.name.clone()).collect();
        (names, rest.next().map(|(id, _)| id.0.to_string()))
    };
    // A query that names no node is for them all. It is still made, since its reader may be refused.
    let count = names.len();
    let query = rows::query(Table::Nodes(pb::Names { names }), Node::MEMBERS, fields.as_deref())?;
    let nodes = read(&services, &bearer, query).await?.into_iter().take(count).map(Node).collect();
    Ok(Json(NodePage { nodes, next }))
}

/// Show a node
#[utoipa::path(get, path = "/api/v1/nodes/{name}", operation_id = "show_node", params(("name" = String, Path), Fields),
    responses((status = 200, description = "The node", body = Node)))]
pub async fn node(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    name: Result<Path<String>, PathRejection>,
    fields: Result<Query<Fields>, QueryRejection>,
) -> Result<Json<Node>, Problem> {
    let query = rows::query(
        Table::Nodes(pb::Names { names: vec![name?.0] }),
        Node::MEMBERS,
        fields?.fields.as_deref(),
    )?;
    let node = read(&services, &bearer, query).await?.pop();
    Ok(Json(Node(node.ok_or_else(|| Status::not_found("there is no such node"))?)))
}

/// List the partitions
#[utoipa::path(get, path = "/api/v1/partitions", operation_id = "list_partitions", params(Fields),
    responses((status = 200, description = "All of them", body = Partitions)))]
pub async fn partitions(
    State(services): State<Services>,
    Extension(bearer): Extension<Bearer>,
    fields: Result<Query<Fields>, QueryRejection>,
) -> Result<Json<Partitions>, Problem> {
    let query =
        rows::query(Table::Partitions(pb::Names::default()), Partition::MEMBERS, fields?.fields.as_deref())?;
    Ok(Json(Partitions {
        partitions: read(&services, &bearer, query).await?.into_iter().map(Partition).collect(),
    }))
}
