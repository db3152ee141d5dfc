//! The fair-share tree: what each account and user is due, beside what it has used.

use askama::Template;
use axum::response::Response;
use berth_proto::{self as pb, query_request::Table};
use berth_slurm::values::split_list;
use futures_util::future::join_all;
use serde::Deserialize;

use crate::http::Problem;
use crate::http::dashboard::drawings::percent;
use crate::http::dashboard::rows::{Row, grouped};
use crate::http::dashboard::visit::Visit;

const COLUMNS: &[&str] = &[
    "ID",
    "Account",
    "User",
    "Partition",
    "RawShares",
    "NormShares",
    "RawUsage",
    "EffectvUsage",
    "FairShare",
];
const MAX_ROWS: usize = 300;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Scope {
    account: String,
    user: String,
}

#[derive(Template)]
#[template(path = "shares.html")]
struct Shares {
    scope: Scope,
    shares: Vec<Share>,
    more: usize,
}

struct Share {
    name: String,
    is_user: bool,
    depth: usize,
    shares: String,
    /// Percentages, among its siblings.
    due: f64,
    used: f64,
    hours: String,
    factor: String,
}

pub async fn view(visit: Visit) -> Result<Response, Problem> {
    visit.show("Fair share", read(&visit).await).await
}

async fn read(visit: &Visit) -> Result<Shares, Problem> {
    let scope: Scope = visit.parameters()?;
    let list = |text: &str| Vec::from_iter(split_list(text).map(String::from));
    let (accounts, users) = (list(&scope.account), list(&scope.user));
    let table = pb::SharesTable { accounts, only_users: !users.is_empty(), users };
    let (mut rows, _) = visit.rows(Table::Shares(table), None, COLUMNS).await?;
    // The root has no share of anything.
    rows.retain(|row| !row.text("RawShares").is_empty());
    let shares = join_all(rows.iter().take(MAX_ROWS).map(|row| share(visit, row))).await;
    Ok(Shares { more: rows.len() - shares.len(), shares, scope })
}

async fn share(visit: &Visit, row: &Row) -> Share {
    let (account, user) = (row.text("Account").trim_start(), row.text("User"));
    // A user with no association is known only by uid.
    let mut name = match user.parse().ok().filter(|_| row.number("ID") == 0.0) {
        Some(uid) => visit.dashboard.services.name_of(uid).await,
        None => String::from(if user.is_empty() { account } else { user }),
    };
    name.extend(
        Some(row.text("Partition")).filter(|only| !only.is_empty()).map(|only| format!(" in {only}")),
    );
    Share {
        name,
        is_user: !user.is_empty(),
        depth: (row.number("Account") as usize).saturating_sub(1),
        shares: row.text("RawShares").into(),
        due: percent(row.number("NormShares"), 1.0),
        used: percent(row.number("EffectvUsage"), 1.0),
        hours: {
            let tenths = (row.number("RawUsage") / 360.0).round() as u64;
            format!("{}.{}", grouped(tenths / 10), tenths % 10)
        },
        factor: if user.is_empty() { String::new() } else { format!("{:.2}", row.number("FairShare")) },
    }
}

impl Share {
    fn within_due(&self) -> f64 {
        self.used.min(self.due)
    }
}
