//! The jobs that could start: by shape, within a shape by line, and within a line by ticket and by length.
//!
//! Each shape also keeps the first job of each of its lines in order of rank, so that a pass finds the best
//! job of a shape without looking at the others. The maps are keyed by a shape's serial number,
//! because a queue may hold as many shapes as jobs.

mod news;
mod rank;
mod tickets;

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use berth_proto::Backfill;
use imbl::{OrdMap, OrdSet};

pub use news::{Mark, News, Release};
pub use rank::{Class, Line, Rank, TOP_PRIORITY, Ticket};
use tickets::Tickets;

use crate::{Fit, Job, JobId, Policy, Shape, Site};

/// A shape that has jobs.
#[derive(Clone, Debug)]
pub struct Queue {
    pub fit: Arc<Fit>,
    /// Differs between replicas, so it must never decide between jobs.
    pub serial: u64,
    /// The count of arrivals when a job last came.
    pub touched: u64,
    /// The rank of its first job.
    pub first: Rank,
    /// None of its jobs has a higher class. Differs between replicas, so it may only save work.
    pub top_class: Class,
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
    lines: OrdMap<(u64, Line), Tickets>,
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

    pub fn line_count(&self) -> usize {
        self.lines.len()
    }

    /// The shape held against the site, which costs nothing if some queued job has it.
    pub fn fit(&self, site: &Site, shape: Shape) -> Arc<Fit> {
        self.shapes.get(&shape).map_or_else(|| Arc::new(Fit::new(site, shape)), |queue| queue.fit.clone())
    }

    /// The queue's lines, best first.
    pub fn heads(&self, queue: &Queue, shortest_first: bool) -> impl Iterator<Item = &Head> + use<'_> {
        let (heads, serial) =
            (if shortest_first { &self.heads_by_length } else { &self.heads }, queue.serial);
        // A range with two ends costs two searches.
        heads.range((serial, Rank::FIRST)..).take_while(move |(key, _)| key.0 == serial).map(|(_, head)| head)
    }

    pub fn tickets(&self, queue: &Queue, line: Line) -> impl Iterator<Item = Ticket> + use<'_> {
        self.lines.get(&(queue.serial, line)).into_iter().flat_map(Tickets::iter)
    }

    /// The line's first job that would run no longer than `longest_s`.
    pub fn first_within(&self, queue: &Queue, line: Line, longest_s: u32) -> Option<Ticket> {
        self.lines.get(&(queue.serial, line))?.first_within(longest_s)
    }

    /// The job's queue for one of its shapes, made if need be. `None` if it is shut out of that.
    fn arrive(&mut self, site: &Site, policy: &Policy, job: &Job, shape: Shape) -> Option<Queue> {
        let known = self.shapes.get_mut(&shape);
        let fit = known.as_ref().map_or_else(|| Arc::new(Fit::new(site, shape)), |queue| queue.fit.clone());
        if policy.job_block(site, job, fit.shape.partition, &fit.least_tres).is_some() {
            self.shut_out.insert(job.id);
            return None;
        }
        let touched = self.news.note_arrival();
        let serial = known.as_ref().map_or(touched, |queue| queue.serial);
        let queue = Queue { fit, serial, touched, first: Rank::LAST, top_class: Class::LOWEST };
        match known {
            Some(known) => known.touched = touched,
            None => drop(self.shapes.insert(ByShape(queue.fit.clone()), queue.clone())),
        }
        Some(queue)
    }

    pub(crate) fn insert(&mut self, site: &Site, policy: &Policy, job: &Job) {
        for shape in job.shapes(site) {
            if let Some(queue) = self.arrive(site, policy, job, shape) {
                self.edit(site, policy, &queue, job, Tickets::insert);
            }
        }
    }

    /// Holds these jobs and no others, sooner than by inserting each.
    pub(crate) fn refill<'a>(&mut self, site: &Site, policy: &Policy, jobs: impl Iterator<Item = &'a Job>) {
        *self = self.emptied();
        let mut entries = Vec::new();
        for job in jobs {
            let line = Line::of(policy, job);
            let queues =
                job.shapes(site).into_iter().filter_map(|shape| self.arrive(site, policy, job, shape));
            entries.extend(
                queues.map(|queue| ((queue.serial, line), Ticket::of(site, policy, &queue.fit, job))),
            );
        }
        entries.sort_unstable();
        entries.dedup();
        let lines = entries.chunk_by(|one, other| one.0 == other.0);
        self.lines = lines.map(|line| (line[0].0, Tickets::of(line.iter().map(|entry| entry.1)))).collect();
        self.reprioritize(site, policy);
    }

    pub(crate) fn is_shut_out(&self, job: JobId) -> bool {
        self.shut_out.contains(&job)
    }

    pub(crate) fn remove(&mut self, site: &Site, policy: &Policy, job: &Job) {
        self.shut_out.remove(&job.id);
        for shape in job.shapes(site) {
            if let Some(queue) = self.shapes.get(&shape).cloned() {
                self.edit(site, policy, &queue, job, Tickets::remove);
            }
        }
    }

    fn edit(
        &mut self,
        site: &Site,
        policy: &Policy,
        queue: &Queue,
        job: &Job,
        act: fn(&mut Tickets, Ticket),
    ) {
        let line = Line::of(policy, job);
        let tickets = self.lines.entry((queue.serial, line)).or_default();
        let old = tickets.front();
        act(tickets, Ticket::of(site, policy, &queue.fit, job));
        let new = tickets.front();
        if old != new {
            let head = |front| Head::new(site, policy, &queue.fit, line, front);
            if let Some(old) = old.map(head) {
                self.heads.remove(&(queue.serial, old.rank));
                self.heads_by_length.remove(&(queue.serial, old.rank_by_length()));
            }
            let new = new.map(head);
            if let Some(new) = new {
                self.heads.insert((queue.serial, new.rank), new);
                if site.settings.backfill() == Backfill::ShortestFirst {
                    self.heads_by_length.insert((queue.serial, new.rank_by_length()), new);
                }
            }
            self.follow_heads(queue, new.map(|head| head.class));
        }
        if new.is_none() {
            self.lines.remove(&(queue.serial, line));
        }
    }

    /// `class` is the highest that may be new to the queue.
    fn follow_heads(&mut self, queue: &Queue, class: Option<Class>) {
        let Some(first) = self.heads(queue, false).next().map(|head| head.rank) else {
            return drop(self.shapes.remove(&queue.fit.shape));
        };
        if let Some(own) = self.shapes.get_mut(&queue.fit.shape) {
            (own.first, own.top_class) = (first, own.top_class.max(class.unwrap_or(Class::LOWEST)));
        }
    }

    /// Puts the lines in order again, after their priorities have changed.
    pub(crate) fn reprioritize(&mut self, site: &Site, policy: &Policy) {
        let mut queues = Vec::from_iter(self.shapes.values());
        queues.sort_unstable_by_key(|queue| queue.serial);
        // Entries that come in order are appended, which is quick and leaves the tree's nodes full.
        let sorted = |rank: fn(&Head) -> Rank| {
            let mut lines = self.lines.iter().peekable();
            let of_queue = |queue: &&Queue| {
                let own = std::iter::from_fn(|| lines.next_if(|(key, _)| key.0 == queue.serial));
                let heads = own.filter_map(|(&(_, line), tickets)| {
                    Some(Head::new(site, policy, &queue.fit, line, tickets.front()?))
                });
                let mut entries = Vec::from_iter(heads.map(|head| ((queue.serial, rank(&head)), head)));
                entries.sort_unstable_by_key(|entry| entry.0);
                entries
            };
            queues.iter().flat_map(of_queue).collect::<OrdMap<_, Head>>()
        };
        let is_by_length = site.settings.backfill() == Backfill::ShortestFirst;
        let by_length = if is_by_length { sorted(Head::rank_by_length) } else { OrdMap::new() };
        (self.heads, self.heads_by_length) = (sorted(|head| head.rank), by_length);
        for queue in self.shapes.clone().values() {
            self.follow_heads(queue, self.heads(queue, false).map(|head| head.class).max());
        }
    }

    /// Without its jobs, and with its news.
    pub(crate) fn emptied(&self) -> Self {
        Self { news: self.news.clone(), ..Self::default() }
    }
}

impl Head {
    fn new(site: &Site, policy: &Policy, fit: &Fit, line: Line, (first, shortest): (Ticket, Ticket)) -> Self {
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
                && a.first == b.first
                && same_heads(false)
                && same_heads(true)
                && self.heads(a, false).all(same_jobs)
        };
        self.shut_out == other.shut_out
            && self.shapes.len() == other.shapes.len()
            && self.iter().zip(other.iter()).all(same)
    }
}
