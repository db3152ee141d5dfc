//! Who is calling: a daemon by its certificate, and through it a user. What they may then do depends on
//! the state, which decides that itself.

use berth_client::{Credentials, Pass, Role};
use berth_proto as pb;
use berth_state::{NodeId, State};
use tonic::{Request, Status};

use super::Services;
use super::bearer::Shown;

/// A user, and the compute node through which they speak, if any.
#[derive(Clone)]
pub struct Speaker {
    pub user: Credentials,
    node: Option<String>,
    /// The token on which they speak, in place of an agent's word.
    pub(super) token: Option<Shown>,
    /// The certificate of that agent.
    pub(super) pass: Option<Pass>,
}

pub fn node_named(state: &State, name: &str) -> Result<NodeId, Status> {
    match state.site().node_id(name) {
        Some(node) => Ok(node),
        None if state.is_configured() => {
            Err(Status::permission_denied(format!("the site has no node {name}")))
        }
        None => Err(Status::unavailable("the cluster is still being set up")),
    }
}

impl Speaker {
    pub(super) fn with_token(user: Credentials, token: Shown) -> Self {
        Self { user, node: None, token: Some(token), pass: None }
    }

    pub fn node(&self, state: &State) -> Result<Option<NodeId>, Status> {
        self.node.as_deref().map(|name| node_named(state, name)).transpose()
    }

    pub fn check_may_read(&self, state: &State) -> Result<(), Status> {
        if !state.is_configured() {
            return Err(Status::unavailable("the cluster is still being set up"));
        }
        self.token.as_ref().map(|token| token.check(state)).transpose()?;
        // Behind the barrier, so that no query outlasts its host's removal.
        self.pass.as_ref().map(|pass| super::roster::check_pass(state, pass)).transpose()?;
        let Some(node) = self.node(state)? else { return Ok(()) };
        state.check_speaker(node, self.user.uid).map_err(|refusal| Status::permission_denied(refusal.detail))
    }
}

impl Services {
    pub(super) fn speaker<T>(&self, request: &Request<T>) -> Result<Speaker, Status> {
        if let Some(speaker) = request.extensions().get::<Speaker>() {
            return Ok(speaker.clone());
        }
        let pass = self.identity.pass_of(request)?;
        if pass.peer.role.has_seat()
            && let Some(speaker) = self.forwarded(request)
        {
            return speaker;
        }
        let user =
            Credentials::of(request).ok_or_else(|| Status::unauthenticated("the request names no user"))?;
        match pass.peer.role {
            Role::Login => Ok(Speaker { user, node: None, token: None, pass: Some(pass) }),
            Role::Compute => {
                Ok(Speaker { user, node: Some(pass.peer.host.clone()), token: None, pass: Some(pass) })
            }
            Role::Controller | Role::Replica => {
                Err(Status::permission_denied("a controller does not speak for users"))
            }
        }
    }

    /// The speaker as the state knows callers. It asks the directory.
    pub(super) async fn caller(&self, speaker: &Speaker, state: &State) -> Result<pb::Caller, Status> {
        let user = pb::User::clone(&*self.directory.user(speaker.user).await?);
        speaker.token.as_ref().map(|token| token.check_owner(state, &user)).transpose()?;
        Ok(pb::Caller { user: Some(user), via_node: speaker.node(state)?.map(|node| node.0) })
    }

    /// The name of the compute node that is calling.
    pub(super) fn compute_node<T>(&self, request: &Request<T>) -> Result<String, Status> {
        let peer = self.identity.peer_of(request)?;
        (peer.role == Role::Compute)
            .then_some(peer.host)
            .ok_or_else(|| Status::permission_denied("only a compute node runs jobs"))
    }
}
