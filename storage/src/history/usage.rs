//! What finished attempts were allocated, in terms that no later change to the site alters.

use std::collections::BTreeMap;
use std::sync::Arc;

use berth_proto as pb;
use berth_state::Time;

/// Bounds what one attempt adds to the roll-up. Wider ones are few, since each fills so much of a cluster.
const MOST_ITEMS: usize = 40;

/// What is added up. A report reads only the series that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Series {
    // The roll-up stores these numbers.
    Cpus = 0,
    Memory = 1,
    Nodes = 2,
    /// By node and by place in the node's `gres`, since only the site can name those.
    Gres = 3,
    Licenses = 4,
    /// CPUs, by how many each attempt had and not by user: both together would leave little to add up.
    Sizes = 5,
}

/// Whom usage is put down to. Under [`Series::Sizes`] it has only an account and a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Subject {
    pub uid: u32,
    pub gid: u32,
    pub user: String,
    pub account: String,
    pub partition: String,
    /// Only under [`Series::Licenses`].
    pub license: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Item {
    pub series: Series,
    pub subject: Arc<Subject>,
    /// The CPUs under [`Series::Sizes`], and see [`Item::gres`].
    pub detail: u64,
}

impl Item {
    /// Under [`Series::Gres`], the node and the place in its `gres`.
    pub fn gres(&self) -> (u32, usize) {
        ((self.detail >> 8) as u32, (self.detail & 0xff) as usize)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Used {
    pub attempts: u64,
    /// Times the amount that each had.
    pub seconds: u64,
}

/// Counts the attempts that were eligible by `until` and had not ended before `since`, and the seconds that
/// they ran between the two.
#[derive(Clone, Debug)]
pub struct UsageQuery {
    pub since: Time,
    pub until: Time,
    pub series: Vec<Series>,
}

/// Sums are kept modulo 2^63, so that terms can come in any order and with either sign.
#[derive(Debug, Default)]
pub struct Sums(BTreeMap<Item, (i64, i64)>);

impl Sums {
    pub(super) fn add(&mut self, item: Item, attempts: i64, seconds: i64) {
        let sum = self.0.entry(item).or_default();
        *sum = (sum.0 + attempts, sum.1.wrapping_add(seconds));
    }

    /// Adds to each of the attempt's items a count, and seconds of running.
    pub(super) fn count(&mut self, attempt: Attempt, series: &[Series], (attempts, seconds): (i64, i64)) {
        let wanted = |(item, _): &(Item, i64)| (attempts, seconds) != (0, 0) && series.contains(&item.series);
        for (item, amount) in attempt.items.into_iter().filter(wanted) {
            self.add(item, attempts, seconds.wrapping_mul(amount));
        }
    }

    pub fn into_items(self) -> impl Iterator<Item = (Item, Used)> {
        self.0.into_iter().filter(|(_, sum)| sum.0 > 0).map(|(item, (attempts, seconds))| {
            (item, Used { attempts: attempts.unsigned_abs(), seconds: (seconds & i64::MAX).unsigned_abs() })
        })
    }
}

pub(super) struct Attempt {
    pub eligible: Time,
    pub start: Time,
    pub end: Time,
    suspended_s: i64,
    /// Each with the amount that the attempt had.
    pub items: Vec<(Item, i64)>,
}

impl Attempt {
    /// `None` for one that was allocated nothing.
    pub fn of(job: &pb::Job) -> Option<Self> {
        let eligible = job.eligible_ms.filter(|_| !job.shares.is_empty())?.max(job.submit_ms);
        let end = Time(job.end_ms.unwrap_or(job.submit_ms));
        let suspended_ms = job.course.as_ref().map_or(0, |course| {
            let last = course.suspended_since_ms.map_or(0, |since| end.ms_since(Time(since)));
            course.suspended_ms.saturating_add(last)
        });
        Some(Self {
            eligible: Time(eligible),
            start: job.start_ms.map_or(end, Time),
            end,
            suspended_s: (suspended_ms / 1000).cast_signed(),
            items: items(job, job.owner.as_ref()?, job.spec.as_ref()?),
        })
    }

    /// Whether the roll-up holds it. It cannot hold a suspension, which counts against any period in full.
    pub fn is_regular(&self) -> bool {
        self.suspended_s == 0
            && [self.eligible, self.start, self.end].is_sorted()
            && self.items.len() <= MOST_ITEMS
    }

    /// Whether it counts towards a period, as one or zero, and for how many seconds.
    pub fn within(&self, since: Time, until: Time) -> (i64, i64) {
        if self.eligible > until || self.end < since {
            return (0, 0);
        }
        let cut = |time: Time| time.min(until).max(since).seconds();
        (1, (cut(self.end) - cut(self.start) - self.suspended_s).max(0))
    }
}

fn items(job: &pb::Job, owner: &pb::User, spec: &pb::JobSpec) -> Vec<(Item, i64)> {
    let partition = spec.partitions.first().cloned().unwrap_or_default();
    let anyone = Arc::new(Subject { account: spec.account.clone(), partition, ..Subject::default() });
    let (uid, gid, user) = (owner.uid, owner.gid, owner.name.clone());
    let own = Arc::new(Subject { uid, gid, user, ..Subject::clone(&anyone) });
    let mut items = Vec::new();
    let mut add = |series, subject: &Arc<Subject>, detail, amount: u64| {
        if amount > 0 {
            items.push((Item { series, subject: subject.clone(), detail }, amount.cast_signed()));
        }
    };
    let cpus = job.shares.iter().map(|share| u64::from(share.cpus)).sum();
    add(Series::Cpus, &own, 0, cpus);
    add(Series::Sizes, &anyone, cpus, cpus);
    add(Series::Memory, &own, 0, job.shares.iter().map(|share| share.memory_mb).fold(0, u64::saturating_add));
    add(Series::Nodes, &own, 0, job.shares.len() as u64);
    for share in &job.shares {
        for (place, &count) in (0..).zip(&share.gres) {
            add(Series::Gres, &own, u64::from(share.node) << 8 | place, count.into());
        }
    }
    for license in spec.resources.iter().flat_map(|resources| &resources.licenses) {
        let subject = Arc::new(Subject { license: license.name.clone(), ..Subject::clone(&own) });
        add(Series::Licenses, &subject, 0, license.count.into());
    }
    items
}
