//! The parameters that select jobs, and how a route takes them beside its own.

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::Uri;
use axum::http::request::Parts;
use berth_proto as pb;
use berth_slurm::hostlist;
use berth_slurm::text::{quoted, suggest};
use berth_slurm::values::{parse_job_ref, parse_job_refs, parse_job_states, split_list};
use nix::unistd::User;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tonic::Status;
use utoipa::IntoParams;

use super::Problem;
use crate::service::{Services, blocking};

/// Each may cost a look-up in the directory.
const MAX_USERS: usize = 100;

/// A job must match one value of each parameter that is given.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Filter {
    /// Jobs, arrays or tasks, separated by commas.
    #[param(example = "17,18_[1-3]")]
    job: Option<String>,
    /// Names or uids.
    user: Option<String>,
    /// Slurm's names or codes.
    #[param(example = "PENDING,R")]
    state: Option<String>,
    partition: Option<String>,
    account: Option<String>,
    qos: Option<String>,
    /// The names of jobs.
    name: Option<String>,
    /// A host list.
    node: Option<String>,
}

/// An empty list would select everything.
fn listed<T>(
    key: &str,
    text: Option<String>,
    parse: impl FnOnce(&str) -> Result<Vec<T>, Problem>,
) -> Result<Vec<T>, Problem> {
    let Some(text) = text else { return Ok(Vec::new()) };
    let items = parse(&text)?;
    if items.is_empty() {
        Err(Problem::invalid(format!("`{key}` names nothing that a job can have")))
    } else {
        Ok(items)
    }
}

fn uid_of(name: &str) -> Result<u32, Status> {
    let known = name.parse().ok().or_else(|| Some(User::from_name(name).ok()??.uid.as_raw()));
    known.ok_or_else(|| Status::invalid_argument(format!("there is no user {}", quoted(name))))
}

/// A few bytes can stand for a million names, so they are counted before they are made.
fn node_names(list: &str, site_nodes: usize) -> Result<Vec<String>, Problem> {
    if hostlist::count(list)? > site_nodes as u64 {
        return Err(Problem::invalid("`node` names more nodes than the site has"));
    }
    Ok(hostlist::expand(list)?)
}

impl Filter {
    pub async fn resolve(self, services: &Services) -> Result<pb::JobFilter, Problem> {
        let site_nodes = services.replica().published().state.site().node_count();
        blocking(move || Ok(self.parse(site_nodes))).await?
    }

    /// Blocks.
    fn parse(self, site_nodes: usize) -> Result<pb::JobFilter, Problem> {
        let words = |key, text| listed(key, text, |text| Ok(split_list(text).map(String::from).collect()));
        let users = words("user", self.user)?;
        if users.len() > MAX_USERS {
            return Err(Problem::invalid(format!("`user` may name {MAX_USERS} users at most")));
        }
        let states = listed("state", self.state, |text| Ok(parse_job_states(text)?))?;
        Ok(pb::JobFilter {
            jobs: listed("job", self.job, |text| Ok(parse_job_refs(text)?))?,
            states: states.into_iter().map(Into::into).collect(),
            partitions: words("partition", self.partition)?,
            accounts: words("account", self.account)?,
            qos: words("qos", self.qos)?,
            names: words("name", self.name)?,
            nodes: listed("node", self.node, |text| node_names(text, site_nodes))?,
            uids: users.iter().map(|name| uid_of(name)).collect::<Result<_, _>>()?,
            ..Default::default()
        })
    }
}

/// Reads two sets of parameters, and refuses any that is in neither: a mistyped filter would select everything.
pub fn parameters<A, B>(uri: &Uri) -> Result<(A, B), Problem>
where
    A: DeserializeOwned + IntoParams,
    B: DeserializeOwned + IntoParams,
{
    let known = [A::into_params(|| None), B::into_params(|| None)].concat();
    let names = || known.iter().map(|parameter| parameter.name.as_str());
    let Query(given) = Query::<Vec<(String, String)>>::try_from_uri(uri)?;
    if let Some((name, _)) = given.iter().find(|(name, _)| names().all(|known| known != name)) {
        return Err(Problem::invalid(format!(
            "there is no parameter {}{}",
            quoted(name),
            suggest(name, names())
        )));
    }
    Ok((Query::try_from_uri(uri)?.0, Query::try_from_uri(uri)?.0))
}

/// The job in a route's path.
#[derive(IntoParams)]
#[into_params(names("job"), parameter_in = Path)]
pub struct Named(
    /// A job or an array, or tasks such as `17_3`.
    #[param(value_type = String, example = "17")]
    pub pb::JobRef,
);

impl<S: Send + Sync> FromRequestParts<S> for Named {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Path(text) = Path::<String>::from_request_parts(parts, state).await?;
        Ok(Self(parse_job_ref(&text)?))
    }
}
