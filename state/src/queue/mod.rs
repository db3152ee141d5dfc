//! The jobs that could start: by shape, within a shape by line, and within a line by ticket and by length.
//!
//! Each shape also keeps the first job of each of its lines in order of rank, so that a pass finds the best
//! job of a shape without looking at the others. The sets are flat, keyed by a shape's serial number,
//! because a queue may hold as many shapes as jobs.

mod news;
mod rank;

use std::cmp::{Ordering, Reverse, min_by_key};
use std::sync::Arc;

use berth_proto::Backfill;
use imbl::{OrdMap, OrdSet};

pub use news::{Mark, News, Release};
pub use rank::{Class, Line, Rank, TOP_PRIORITY, Ticket};

use crate::{Fit, Job, JobId, Policy, Shape, Site};

/// A shape that has jobs.
#[derive(Clone, Debug)]
pub struct Queue {
    pub fit: Arc<Fit>,
    /// Differs between replicas, so it must never decide between jobs.
    pub serial: u64,
    jobs: u64,
    /// The count of arrivals when a job last came.
    pub touched: u64,
}

/// The front of a line.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Head {
    pub line: Line,
    pub class: Class,
    pub base_priority: i64,
    /// No job of the line ranks ahead of this.
    pub rank: Rank,
    pub shortest: Ticket,
}

impl Head {
    /// No job of the line ranks ahead of this while the shortest go first.
    pub fn rank_by_length(&self) -> Rank {
        Rank { length: self.shortest.least_time_s, ticket: self.shortest, ..self.rank }
    }
}

/// Orders fits by their shapes.
#[derive(Clone, Debug)]
struct ByShape(Arc<Fit>);

impl std::borrow::Borrow<Shape> for ByShape {
    fn borrow(&self) -> &Shape {
        &self.0.shape
    }
}

impl Ord for ByShape {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.shape.cmp(&other.0.shape)
    }
}

impl PartialOrd for ByShape {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByShape {
    fn eq(&self, other: &Self) -> bool {
        self.0.shape == other.0.shape
    }
}

impl Eq for ByShape {}

#[derive(Clone, Debug, Default)]
pub struct Queues {
    shapes: OrdMap<ByShape, Queue>,
    by_ticket: OrdSet<(u64, Line, Ticket)>,
    by_length: OrdSet<(u64, Line, u32, Ticket)>,
    heads: OrdMap<(u64, Rank), Head>,
    /// Empty unless backfill takes the shortest first.
    heads_by_length: OrdMap<(u64, Rank), Head>,
    /// Jobs that their size or their owner keeps out of one of their partitions.
    shut_out: OrdSet<JobId>,
    pub news: News,
}

impl Queues {
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Queue> {
        self.shapes.values()
    }

    /// The shape held against the site, which costs nothing if some queued job has it.
    pub fn fit(&self, site: &Site, shape: Shape) -> Arc<Fit> {
        self.shapes.get(&shape).map_or_else(|| Arc::new(Fit::new(site, shape)), |queue| queue.fit.clone())
    }

    /// The queue's lines, best first.
    pub fn heads(&self, queue: &Queue, shortest_first: bool) -> impl Iterator<Item = &Head> + use<'_> {
        let heads = if shortest_first { &self.heads_by_length } else { &self.heads };
        heads.range((queue.serial, Rank::FIRST)..=(queue.serial, Rank::LAST)).map(|(_, head)| head)
    }

    pub fn tickets(&self, queue: &Queue, line: Line) -> impl Iterator<Item = Ticket> + use<'_> {
        // A range with two ends costs two searches.
        let (serial, rest) = (queue.serial, self.by_ticket.range((queue.serial, line, Ticket::FIRST)..));
        rest.take_while(move |entry| (entry.0, entry.1) == (serial, line)).map(|entry| entry.2)
    }

    /// The line's jobs that would run no longer than `longest_s`, shortest first.
    fn short_tickets(
        &self,
        queue: &Queue,
        line: Line,
        longest_s: u32,
    ) -> impl Iterator<Item = Ticket> + use<'_> {
        let (serial, rest) = (queue.serial, self.by_length.range((queue.serial, line, 0, Ticket::FIRST)..));
        let is_short =
            move |entry: &&(_, _, u32, _)| (entry.0, entry.1) == (serial, line) && entry.2 <= longest_s;
        rest.take_while(is_short).map(|entry| entry.3)
    }

    /// The line's first job that would run no longer than `longest_s`.
    pub fn first_within(&self, queue: &Queue, line: Line, longest_s: u32) -> Option<Ticket> {
        // Walk both orders in step: the search ends with the first short job, or with the last.
        let (mut short, mut best) = (self.short_tickets(queue, line, longest_s), None::<Ticket>);
        for ticket in self.tickets(queue, line) {
            if ticket.least_time_s <= longest_s {
                return Some(ticket);
            }
            let Some(other) = short.next() else { break };
            best = Some(best.map_or(other, |best| best.min(other)));
        }
        best
    }

    pub(crate) fn insert(&mut self, site: &Site, policy: &Policy, job: &Job) {
        for shape in job.shapes(site) {
            let fit = self.fit(site, shape);
            if policy.job_block(site, job, fit.shape.partition, &fit.least_tres).is_some() {
                self.shut_out.insert(job.id);
                continue;
            }
            let arrival = self.news.note_arrival();
            let new = Queue { fit: fit.clone(), serial: arrival, jobs: 0, touched: 0 };
            let queue = Queue { touched: arrival, ..self.shapes.get(&fit.shape).cloned().unwrap_or(new) };
            self.edit(site, policy, queue, job, true);
        }
    }

    pub(crate) fn is_shut_out(&self, job: JobId) -> bool {
        self.shut_out.contains(&job)
    }

    pub(crate) fn remove(&mut self, site: &Site, policy: &Policy, job: &Job) {
        self.shut_out.remove(&job.id);
        for shape in job.shapes(site) {
            if let Some(queue) = self.shapes.get(&shape).cloned() {
                self.edit(site, policy, queue, job, false);
            }
        }
    }

    fn edit(&mut self, site: &Site, policy: &Policy, mut queue: Queue, job: &Job, is_coming: bool) {
        let (line, ticket) = (Line::of(policy, job), Ticket::of(site, policy, &queue.fit, job));
        let entries = ((queue.serial, line, ticket), (queue.serial, line, ticket.least_time_s, ticket));
        let old = self.front(&queue, line);
        let new = if is_coming {
            if self.by_ticket.insert(entries.0).is_some() {
                return;
            }
            self.by_length.insert(entries.1);
            queue.jobs += 1;
            let (first, shortest) = old.unwrap_or((ticket, ticket));
            Some((first.min(ticket), min_by_key(shortest, ticket, |each| (each.least_time_s, *each))))
        } else {
            if self.by_ticket.remove(&entries.0).is_none() {
                return;
            }
            self.by_length.remove(&entries.1);
            queue.jobs -= 1;
            let stays = |&(first, shortest): &(Ticket, Ticket)| first != ticket && shortest != ticket;
            old.filter(stays).or_else(|| self.front(&queue, line))
        };
        if old != new {
            let head = |(first, shortest)| Head::new(site, policy, &queue.fit, line, first, shortest);
            if let Some(old) = old.map(head) {
                self.heads.remove(&(queue.serial, old.rank));
                self.heads_by_length.remove(&(queue.serial, old.rank_by_length()));
            }
            new.into_iter().for_each(|new| self.add_head(site, &queue, head(new)));
        }
        match queue.jobs {
            0 => self.shapes.remove(&queue.fit.shape),
            _ => self.shapes.insert(ByShape(queue.fit.clone()), queue),
        };
    }

    fn add_head(&mut self, site: &Site, queue: &Queue, head: Head) {
        self.heads.insert((queue.serial, head.rank), head);
        if site.settings.backfill() == Backfill::ShortestFirst {
            self.heads_by_length.insert((queue.serial, head.rank_by_length()), head);
        }
    }

    /// A line's first job, and its shortest.
    fn front(&self, queue: &Queue, line: Line) -> Option<(Ticket, Ticket)> {
        Some((self.tickets(queue, line).next()?, self.short_tickets(queue, line, u32::MAX).next()?))
    }

    /// Puts the lines in order again, after their priorities have changed.
    pub(crate) fn reprioritize(&mut self, site: &Site, policy: &Policy) {
        let old = Self { heads: std::mem::take(&mut self.heads), ..Self::default() };
        self.heads_by_length.clear();
        for queue in self.shapes.clone().values() {
            for head in old.heads(queue, false) {
                self.add_head(
                    site,
                    queue,
                    Head::new(site, policy, &queue.fit, head.line, head.rank.ticket, head.shortest),
                );
            }
        }
    }

    /// Without its jobs, and with its news.
    pub(crate) fn emptied(&self) -> Self {
        Self { news: self.news.clone(), ..Self::default() }
    }
}

impl Head {
    fn new(site: &Site, policy: &Policy, fit: &Fit, line: Line, first: Ticket, shortest: Ticket) -> Self {
        let (class, base_priority) =
            (line.class(site, policy, fit.shape.partition), line.base_priority(site, policy, fit));
        let priority = Reverse(base_priority + first.age_priority(site, policy));
        Self {
            line,
            class,
            base_priority,
            rank: Rank { tier: Reverse(class.tier()), priority, length: 0, ticket: first },
            shortest,
        }
    }

    /// The rank of any job of the line.
    pub fn rank_of(&self, site: &Site, policy: &Policy, ticket: Ticket) -> Rank {
        Rank {
            priority: Reverse(self.base_priority + ticket.age_priority(site, policy)),
            ticket,
            ..self.rank
        }
    }
}

/// Serial numbers aside.
impl PartialEq for Queues {
    fn eq(&self, other: &Self) -> bool {
        let same = |(a, b): (&Queue, &Queue)| {
            let same_jobs = |head: &Head| self.tickets(a, head.line).eq(other.tickets(b, head.line));
            let same_heads = |order| self.heads(a, order).eq(other.heads(b, order));
            a.fit == b.fit
                && a.jobs == b.jobs
                && same_heads(false)
                && same_heads(true)
                && self.heads(a, false).all(same_jobs)
        };
        self.shut_out == other.shut_out
            && self.shapes.len() == other.shapes.len()
            && self.iter().zip(other.iter()).all(same)
    }
}
