//! What a job asks for, as it is kept: what is its own, and the parts that thousands of jobs have alike.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use berth_proto::{self as pb, Recent, Shared};

/// A [`pb::JobSpec`], which describes the fields. Those of its [`Terms`] read and write as its own.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    pub name: String,
    pub time_limit_s: u32,
    pub resources: Option<Shared<pb::Resources>>,
    pub process: Option<Shared<pb::Process>>,
    terms: Arc<Terms>,
}

#[derive(Clone, Debug, PartialEq, Hash)]
pub struct Terms {
    pub partitions: Vec<String>,
    pub account: String,
    pub qos: String,
    pub wckey: String,
    pub reservation: String,
    pub comment: String,
    pub nice: i32,
    pub time_min_s: u32,
    pub begin_ms: i64,
    pub deadline_ms: i64,
    pub requeue: Option<bool>,
    pub kill_on_invalid_dependency: bool,
    pub client: Option<Shared<pb::Rendezvous>>,
    pub warning: Option<pb::Warning>,
    pub mail: Option<Shared<pb::Mail>>,
}

impl Spec {
    pub fn requeue(&self) -> bool {
        self.requeue.unwrap_or_default()
    }

    /// Whether the two have the very same terms, which is quick to tell and nearly always so for equal ones.
    pub fn shares_terms_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.terms, &other.terms)
    }

    /// Shares all that it can with those of recent jobs.
    pub(crate) fn into_shared(mut self) -> Arc<Self> {
        static RESOURCES: Recent<pb::Resources> = Recent::empty();
        static PROCESSES: Recent<pb::Process> = Recent::empty();
        static TERMS: Recent<Terms> = Recent::empty();
        self.resources.iter_mut().for_each(|part| RESOURCES.share(part));
        self.process.iter_mut().for_each(|part| PROCESSES.share(part));
        TERMS.share_plain(&mut self.terms);
        Arc::new(self)
    }
}

/// One copy of a user, whose list of groups can be long, serves all that user's jobs.
pub(crate) fn shared_user(mut user: Arc<pb::User>) -> Arc<pb::User> {
    static USERS: Recent<pb::User> = Recent::empty();
    USERS.share_plain(&mut user);
    user
}

impl Deref for Spec {
    type Target = Terms;

    fn deref(&self) -> &Terms {
        &self.terms
    }
}

impl DerefMut for Spec {
    fn deref_mut(&mut self) -> &mut Terms {
        Arc::make_mut(&mut self.terms)
    }
}

/// Names each field once, for both ways. A field of the message that is not here does not compile.
macro_rules! convert {
    ($($own:ident),*; $($term:ident),*) => {
        impl From<pb::JobSpec> for Spec {
            fn from(pb::JobSpec { $($own,)* $($term),* }: pb::JobSpec) -> Self {
                Self { $($own,)* terms: Arc::new(Terms { $($term),* }) }
            }
        }

        impl From<&Spec> for pb::JobSpec {
            fn from(spec: &Spec) -> Self {
                Self { $($own: spec.$own.clone(),)* $($term: spec.$term.clone()),* }
            }
        }
    };
}

convert!(
    name, time_limit_s, resources, process;
    partitions, account, qos, wckey, reservation, comment, nice, time_min_s, begin_ms, deadline_ms, requeue,
    kill_on_invalid_dependency, client, warning, mail
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_share_what_is_equal_and_a_change_to_one_leaves_the_other() {
        let resources = pb::Resources { tasks: 7, ..Default::default() };
        let asked = |name: &str, account: &str, qos: &str| pb::JobSpec {
            name: name.into(),
            account: account.into(),
            qos: qos.into(),
            resources: Some(resources.clone().into()),
            ..Default::default()
        };
        let kept = |asked| Spec::from(asked).into_shared();
        let (first, second) = (kept(asked("one", "ab", "c")), kept(asked("two", "ab", "c")));
        assert!(first.shares_terms_with(&second));
        assert!(std::ptr::eq(first.resources.as_deref().unwrap(), second.resources.as_deref().unwrap()));
        assert_eq!(pb::JobSpec::from(&*kept(asked("one", "a", "bc"))), asked("one", "a", "bc"));

        let mut changed = Spec::clone(&second);
        (changed.resources.get_or_insert_default().tasks, changed.nice) = (8, 1);
        assert_eq!(pb::JobSpec::from(&*first), asked("one", "ab", "c"));
    }
}
