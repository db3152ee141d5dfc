//! Bearer tokens. The state holds only a digest of each secret.

use std::sync::Arc;

use berth_proto::{self as pb, Cause, Refusal, token_change::Kind};
use imbl::{OrdMap, OrdSet};

use crate::access::Actor;
use crate::{State, Time};

pub const SECRET_PREFIX: &str = "berth_";
pub const MAX_TOKEN_LIFETIME_S: u32 = 366 * 24 * 3600;
const MAX_PER_USER: usize = 100;
const MAX_IN_ALL: usize = 100_000;
/// Of links, and of the sessions that have one parent. A further one ends the oldest, so that signing in
/// again and again locks nobody out.
const MAX_ALIKE: usize = 20;
const MAX_NAME_BYTES: usize = 200;

/// What the cluster knows a secret by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TokenDigest(pub [u8; 32]);

impl TokenDigest {
    pub fn of(secret: &str) -> Self {
        Self(blake3::derive_key("berth bearer token 1", secret.as_bytes()))
    }

    /// The secret that these random bytes make, and its digest.
    pub fn mint(random: [u8; 32]) -> (String, Self) {
        let secret = format!("{SECRET_PREFIX}{}", blake3::Hash::from(random).to_hex());
        let digest = Self::of(&secret);
        (secret, digest)
    }

    pub fn id(&self) -> u64 {
        self.0.first_chunk().map_or(0, |&start| u64::from_be_bytes(start))
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Tokens {
    by_id: OrdMap<u64, Arc<pb::Token>>,
    by_user: OrdSet<(u32, u64)>,
    by_expiry: OrdSet<(Time, u64)>,
}

fn uid(token: &pb::Token) -> u32 {
    token.owner.as_ref().map_or(u32::MAX, |owner| owner.uid)
}

impl Tokens {
    pub fn insert(&mut self, token: pb::Token) {
        self.by_user.insert((uid(&token), token.id));
        self.by_expiry.insert((Time(token.expires_ms), token.id));
        self.by_id.insert(token.id, Arc::new(token));
    }

    fn remove(&mut self, id: u64) {
        let Some(token) = self.by_id.remove(&id) else { return };
        self.by_user.remove(&(uid(&token), id));
        self.by_expiry.remove(&(Time(token.expires_ms), id));
        for child in self.ids_where(uid(&token), |other| other.is_session && other.parent == id) {
            self.remove(child);
        }
    }

    /// Oldest first.
    fn ids_where(&self, uid: u32, wanted: impl Fn(&pb::Token) -> bool) -> Vec<u64> {
        let ids = self.ids_of(uid);
        let mut tokens = Vec::from_iter(ids.iter().filter_map(|id| self.by_id.get(id)).filter(|t| wanted(t)));
        tokens.sort_by_key(|token| token.created_ms);
        tokens.into_iter().map(|token| token.id).collect()
    }

    fn ids_of(&self, uid: u32) -> Vec<u64> {
        self.by_user.range((uid, 0)..=(uid, u64::MAX)).map(|&(_, id)| id).collect()
    }

    pub fn records(&self) -> impl Iterator<Item = pb::Token> {
        self.by_id.values().map(|token| pb::Token::clone(token))
    }

    fn create(&mut self, owner: &pb::User, new: &pb::NewToken, now: Time) -> Result<(), Refusal> {
        if !(1..=MAX_TOKEN_LIFETIME_S).contains(&new.lifetime_s) || new.session_s > MAX_TOKEN_LIFETIME_S {
            return Err(invalid("a token lasts from one second to 366 days"));
        }
        if new.name.len() > MAX_NAME_BYTES {
            return Err(invalid(format!("a token's name may take {MAX_NAME_BYTES} bytes at most")));
        }
        let token = pb::Token {
            digest: new.digest.clone(),
            owner: Some(owner.clone()),
            name: new.name.clone(),
            expires_ms: now.plus_s(new.lifetime_s).0,
            read_only: new.read_only,
            session_s: new.session_s,
            ..Default::default()
        };
        self.admit(token, None, now)
    }

    fn open_session(&mut self, owner: u32, new: &pb::NewSession, now: Time) -> Result<(), Refusal> {
        let is_fit =
            |from: &&Arc<pb::Token>| uid(from) == owner && !from.is_session && now.0 < from.expires_ms;
        let from = self.by_id.get(&new.from).filter(is_fit).cloned();
        let from = from.ok_or_else(|| invalid("the token has been used up, or cannot open a session"))?;
        let is_link = from.session_s > 0;
        let session = pb::Token {
            digest: new.digest.clone(),
            name: "dashboard session".into(),
            expires_ms: if is_link { now.plus_s(from.session_s).0 } else { from.expires_ms },
            session_s: 0,
            is_session: true,
            parent: if is_link { 0 } else { from.id },
            ..pb::Token::clone(&from)
        };
        self.admit(session, is_link.then_some(from.id), now)
    }

    /// Adds a token, in place of `spent` if that is given.
    fn admit(&mut self, token: pb::Token, spent: Option<u64>, now: Time) -> Result<(), Refusal> {
        let id = token.digest[..].try_into().ok().map(|digest| TokenDigest(digest).id());
        // Zero stands for no parent.
        let id = id.filter(|id| *id != 0 && !self.by_id.contains_key(id));
        let id = id.ok_or_else(|| invalid("the token's digest is malformed, or taken"))?;
        while let Some(&(_, expired)) = self.by_expiry.get_min().filter(|&&(time, _)| time <= now) {
            self.remove(expired);
        }
        let sort = |token: &pb::Token| (token.session_s > 0, token.is_session, token.parent);
        let is_for_browser = token.is_session || token.session_s > 0;
        let alike = self.ids_where(uid(&token), |other| is_for_browser && sort(other) == sort(&token));
        let oldest = alike.first().filter(|_| alike.len() >= MAX_ALIKE);
        spent.iter().chain(oldest).for_each(|&id| self.remove(id));
        if self.ids_of(uid(&token)).len() >= MAX_PER_USER || self.by_id.len() >= MAX_IN_ALL {
            let detail =
                format!("a user may have {MAX_PER_USER} tokens, and a cluster {MAX_IN_ALL}: revoke some");
            return Err(Refusal::new(Cause::OverCapacity, detail));
        }
        self.insert(pb::Token { id, created_ms: now.0, ..token });
        Ok(())
    }
}

fn invalid(detail: impl Into<String>) -> Refusal {
    Refusal::new(Cause::InvalidRequest, detail.into())
}

/// A token would let a node go on speaking for a user after their job had left it.
fn refuse_nodes(actor: &Actor) -> Result<(), Refusal> {
    match actor.via {
        Some(_) => Err(Refusal::new(Cause::Denied, "a compute node has no part in tokens: use a login host")),
        None => Ok(()),
    }
}

impl State {
    /// The token with this digest, unless it has been revoked or has expired by `now`.
    pub fn token(&self, digest: TokenDigest, now: Time) -> Option<&Arc<pb::Token>> {
        let token = self.tokens.by_id.get(&digest.id())?;
        (token.digest == digest.0 && now.max(self.time).0 < token.expires_ms).then_some(token)
    }

    /// The caller's valid tokens, or everybody's, oldest first and without their digests.
    pub fn list_tokens(&self, caller: &pb::Caller, all: bool, now: Time) -> Result<Vec<pb::Token>, Refusal> {
        let actor = self.actor(caller)?;
        refuse_nodes(&actor)?;
        let ids = if all {
            actor.require_administrator("list other users' tokens")?;
            self.tokens.by_id.keys().copied().collect()
        } else {
            self.tokens.ids_of(actor.user.uid)
        };
        let valid =
            ids.iter().filter_map(|id| self.tokens.by_id.get(id)).filter(|token| now.0 < token.expires_ms);
        let mut tokens: Vec<_> =
            valid.map(|token| pb::Token { digest: Vec::new(), ..pb::Token::clone(token) }).collect();
        tokens.sort_by_key(|token| token.created_ms);
        Ok(tokens)
    }

    pub(crate) fn change_tokens(&mut self, actor: &Actor, change: &pb::TokenChange) -> Result<(), Refusal> {
        refuse_nodes(actor)?;
        let may_revoke = |uid: u32| actor.is_administrator || uid == actor.user.uid;
        match &change.kind {
            Some(Kind::Create(new)) => self.tokens.create(actor.user, new, self.time)?,
            Some(Kind::OpenSession(new)) => self.tokens.open_session(actor.user.uid, new, self.time)?,
            Some(Kind::Revoke(id))
                if self.tokens.by_id.get(id).is_some_and(|token| may_revoke(uid(token))) =>
            {
                self.tokens.remove(*id);
            }
            Some(Kind::Revoke(id)) => {
                return Err(Refusal::new(Cause::InvalidRequest, format!("you have no token {id:016x}")));
            }
            Some(Kind::RevokeAll(uid)) => {
                if !may_revoke(*uid) {
                    actor.require_administrator("revoke another user's tokens")?;
                }
                self.tokens.ids_of(*uid).into_iter().for_each(|id| self.tokens.remove(id));
            }
            None => return Err(Refusal::new(Cause::InvalidRequest, "the change is of an unknown kind")),
        }
        Ok(())
    }
}
