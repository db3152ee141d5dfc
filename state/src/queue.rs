//! The jobs that could start, by shape and in priority order.

use imbl::{OrdMap, OrdSet};

use crate::{Job, JobId, Shape, Site};

/// A job's place in line: lower goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    nice: i32,
    origin: JobId,
    task: u32,
    pub job: JobId,
}

impl Rank {
    pub fn of(job: &Job) -> Self {
        let task = job.array.as_ref().map_or(0, |part| part.tasks.first());
        Self { nice: job.spec.nice, origin: job.origin(), task, job: job.id }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queues {
    by_shape: OrdMap<Shape, OrdSet<Rank>>,
}

/// The job's shape in each of its partitions whose time limit it is within.
fn shapes(site: &Site, job: &Job) -> impl Iterator<Item = Shape> {
    let partitions = job.partitions().iter().filter_map(|name| site.partition_named(name));
    partitions
        .filter(|partition| job.spec.time_limit_s <= partition.def.max_time_s)
        .filter_map(|partition| Shape::new(site, partition, job.resources()).ok())
}

impl Queues {
    /// Each shape that has jobs, with the first of them.
    pub fn heads(&self) -> impl Iterator<Item = (&Shape, Rank)> {
        self.by_shape.iter().filter_map(|(shape, queue)| Some((shape, *queue.get_min()?)))
    }

    pub fn head(&self, shape: &Shape) -> Option<Rank> {
        self.by_shape.get(shape)?.get_min().copied()
    }

    pub(crate) fn insert(&mut self, site: &Site, job: &Job) {
        for shape in shapes(site, job) {
            self.by_shape.entry(shape).or_default().insert(Rank::of(job));
        }
    }

    pub(crate) fn remove(&mut self, site: &Site, job: &Job) {
        for shape in shapes(site, job) {
            let Some(queue) = self.by_shape.get_mut(&shape) else { continue };
            queue.remove(&Rank::of(job));
            if queue.is_empty() {
                self.by_shape.remove(&shape);
            }
        }
    }
}
