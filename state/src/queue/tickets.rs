//! The jobs of one line, by ticket and by length.

use std::sync::Arc;

use imbl::OrdSet;

use super::Ticket;

/// Most lines are short, and two trees would take many times the room of their tickets.
const FEW: usize = 32;

#[derive(Clone, Debug)]
pub(super) enum Tickets {
    /// Sorted.
    Few(Arc<[Ticket]>),
    Many(Arc<Trees>),
}

#[derive(Clone, Debug)]
pub(super) struct Trees {
    by_ticket: OrdSet<Ticket>,
    by_length: OrdSet<(u32, Ticket)>,
}

fn by_length(ticket: Ticket) -> (u32, Ticket) {
    (ticket.least_time_s, ticket)
}

impl Default for Tickets {
    fn default() -> Self {
        Self::Few(Arc::default())
    }
}

impl Tickets {
    pub fn of(sorted: impl Iterator<Item = Ticket> + Clone) -> Self {
        if sorted.clone().nth(FEW).is_none() {
            return Self::Few(sorted.collect());
        }
        let mut by_length = Vec::from_iter(sorted.clone().map(by_length));
        by_length.sort_unstable();
        Self::Many(Arc::new(Trees { by_ticket: sorted.collect(), by_length: by_length.into() }))
    }

    pub fn iter(&self) -> impl Iterator<Item = Ticket> {
        let (few, many) = match self {
            Self::Few(few) => (&few[..], None),
            Self::Many(trees) => (&[][..], Some(&trees.by_ticket)),
        };
        few.iter().chain(many.into_iter().flatten()).copied()
    }

    /// The first job, and the shortest.
    pub fn front(&self) -> Option<(Ticket, Ticket)> {
        match self {
            Self::Few(few) => Some((*few.first()?, *few.iter().min_by_key(|ticket| ticket.least_time_s)?)),
            Self::Many(trees) => Some((*trees.by_ticket.get_min()?, trees.by_length.get_min()?.1)),
        }
    }

    /// The first job that would run no longer than `longest_s`.
    pub fn first_within(&self, longest_s: u32) -> Option<Ticket> {
        let is_short = |ticket: &Ticket| ticket.least_time_s <= longest_s;
        let Self::Many(trees) = self else { return self.iter().find(is_short) };
        // Walk both orders in step: the search ends with the first short job, or with the last.
        let (mut short, mut best) = (trees.by_length.iter().map(|entry| entry.1).take_while(is_short), None);
        for ticket in self.iter() {
            if is_short(&ticket) {
                return Some(ticket);
            }
            let Some(other) = short.next() else { break };
            best = Some(best.unwrap_or(other).min(other));
        }
        best
    }

    pub fn insert(&mut self, ticket: Ticket) {
        match self {
            Self::Few(few) => {
                let Err(at) = few.binary_search(&ticket) else { return };
                *self = Self::of(few[..at].iter().chain([&ticket]).chain(&few[at..]).copied());
            }
            Self::Many(trees) => {
                let trees = Arc::make_mut(trees);
                trees.by_length.insert(by_length(ticket));
                trees.by_ticket.insert(ticket);
            }
        }
    }

    pub fn remove(&mut self, ticket: Ticket) {
        match self {
            Self::Few(few) => {
                let Ok(at) = few.binary_search(&ticket) else { return };
                *few = few[..at].iter().chain(&few[at + 1..]).copied().collect();
            }
            Self::Many(trees) => {
                let trees = Arc::make_mut(trees);
                trees.by_length.remove(&by_length(ticket));
                trees.by_ticket.remove(&ticket);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::JobId;

    #[test]
    fn short_and_long_lines_answer_as_a_plain_set_would() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut tickets, mut plain) = (Tickets::default(), BTreeSet::new());
            for _ in 0..400 {
                let id = rng.u32(..3 * FEW as u32);
                let ticket = Ticket { job: JobId(id.into()), least_time_s: id * 7 % 10, ..Ticket::FIRST };
                if rng.bool() {
                    tickets.insert(ticket);
                    plain.insert(ticket);
                } else {
                    tickets.remove(ticket);
                    plain.remove(&ticket);
                }
                let (all, longest_s) = (|| plain.iter().copied(), rng.u32(..10));
                assert!(tickets.iter().eq(all()));
                assert_eq!(tickets.front(), all().next().zip(all().min_by_key(|&each| by_length(each))));
                assert_eq!(
                    tickets.first_within(longest_s),
                    all().find(|each| each.least_time_s <= longest_s)
                );
            }
            assert!(matches!(tickets, Tickets::Many(_)));
        }
    }
}
