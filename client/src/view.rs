//! What an agent last heard from each controller, and where that sends a request. No I/O or clock.

use std::collections::{BTreeMap, BTreeSet};

use berth_proto::{Role, Seat};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Seen {
    Answering {
        role: Role,
        term: u64,
    },
    /// It has left a probe unanswered. Calls to it may hang for ever.
    Silent,
    /// It failed a call, with this cause, and gets no more until it answers a probe.
    Failed(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Leader,
    /// A follower if there is one, else any replica.
    Reader,
}

#[derive(Default)]
pub(crate) struct View {
    seen: BTreeMap<u64, Seen>,
    voters: BTreeSet<u64>,
}

impl View {
    /// Keeps what it has heard from those that stay.
    pub fn seat(&mut self, seats: &[Seat]) {
        let mut heard = |id| self.seen.remove(&id).unwrap_or_else(|| Seen::Failed("no answer yet".into()));
        self.seen = seats.iter().map(|seat| (seat.id, heard(seat.id))).collect();
        self.voters = seats.iter().filter(|seat| seat.votes).map(|seat| seat.id).collect();
    }

    /// Returns whether that is news.
    pub fn record(&mut self, id: u64, seen: Seen) -> bool {
        self.seen.get_mut(&id).is_some_and(|known| std::mem::replace(known, seen) != *known)
    }

    fn answering(&self) -> impl Iterator<Item = (u64, Role, u64)> + Clone {
        self.seen.iter().filter_map(|(&id, seen)| match *seen {
            Seen::Answering { role, term } => Some((id, role, term)),
            _ => None,
        })
    }

    /// A deposed leader may not know it yet, but its successor has a higher term.
    pub fn leader(&self) -> Option<u64> {
        let claims = self.answering().filter(|&(_, role, _)| role == Role::Leader);
        claims.max_by_key(|&(_, _, term)| term).map(|(id, ..)| id)
    }

    /// Successive turns go to successive followers.
    pub fn pick(&self, route: Route, turn: usize) -> Option<u64> {
        if route == Route::Leader {
            return self.leader();
        }
        let followers =
            self.answering().filter(|(_, role, _)| matches!(role, Role::Follower | Role::Replica));
        in_turn(followers, turn).or_else(|| self.leader()).or_else(|| in_turn(self.answering(), turn))
    }

    /// One that has been removed counts as silent.
    pub fn is_silent(&self, id: u64) -> bool {
        self.seen.get(&id).is_none_or(|seen| *seen == Seen::Silent)
    }

    /// Whether a call that `id` has yet to answer would do better elsewhere. Slowness alone never says so.
    pub fn has_better(&self, route: Route, id: u64) -> bool {
        match route {
            Route::Leader => self.leader().is_some_and(|leader| leader != id),
            Route::Reader => self.is_silent(id) && self.answering().next().is_some(),
        }
    }

    /// Why the cluster cannot serve, if too few controllers answer.
    pub fn lost_quorum(&self) -> Option<String> {
        let answering = self.answering().filter(|(id, ..)| self.voters.contains(id)).count();
        let all = self.voters.len();
        (answering <= all / 2).then(|| {
            let voters = self.seen.iter().filter(|(id, _)| self.voters.contains(id));
            let faults = voters.filter_map(|(id, seen)| match seen {
                Seen::Answering { .. } => None,
                Seen::Silent => Some(format!("controller {id}: no answer")),
                Seen::Failed(cause) => Some(format!("controller {id}: {cause}")),
            });
            let faults = faults.collect::<Vec<_>>().join("; ");
            format!("no quorum, with {answering} of {all} controllers in service: {faults}")
        })
    }
}

fn in_turn(mut members: impl Iterator<Item = (u64, Role, u64)> + Clone, turn: usize) -> Option<u64> {
    let place = turn.checked_rem(members.clone().count())?;
    members.nth(place).map(|(id, ..)| id)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn view(roles: [(Role, u64); 3]) -> View {
        let seen = (1..).zip(roles.map(|(role, term)| Seen::Answering { role, term })).collect();
        View { seen, voters: [1, 2, 3].into() }
    }

    #[test]
    fn the_leader_of_the_later_term_wins() {
        let view = view([(Role::Leader, 4), (Role::Leader, 5), (Role::Follower, 5)]);
        assert_eq!(view.pick(Route::Leader, 0), Some(2));
        assert!(view.has_better(Route::Leader, 1));
        assert!(!view.has_better(Route::Leader, 2));
    }

    #[test]
    fn a_replica_takes_reads_once_in_service_and_never_counts_towards_the_quorum() {
        let mut view = view([(Role::Leader, 1), (Role::Learner, 1), (Role::Replica, 1)]);
        view.seat(&[1, 2, 3].map(|id| Seat { id, votes: id == 1, ..Default::default() }));
        assert_eq!([0, 1].map(|turn| view.pick(Route::Reader, turn)), [Some(3); 2]);
        view.record(1, Seen::Silent);
        assert!(view.lost_quorum().unwrap().starts_with("no quorum, with 0 of 1 controllers"));
    }

    #[test]
    fn reads_take_turns_among_followers_and_fall_back_on_the_leader() {
        let mut view = view([(Role::Follower, 1), (Role::Leader, 1), (Role::Follower, 1)]);
        assert_eq!([0, 1, 2].map(|turn| view.pick(Route::Reader, turn)), [Some(1), Some(3), Some(1)]);
        view.record(1, Seen::Silent);
        view.record(3, Seen::Failed("refused".into()));
        assert_eq!(view.pick(Route::Reader, 0), Some(2));
        assert_eq!(
            view.lost_quorum().unwrap(),
            "no quorum, with 1 of 3 controllers in service: controller 1: no answer; controller 3: refused"
        );
    }
}
