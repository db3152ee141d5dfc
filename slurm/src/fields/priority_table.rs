//! The fields of `sprio`.

use berth_proto as pb;
use berth_state::{FACTOR_ONE, Factors, Job, Partition, State, Tres};

use super::{Field, Getter, Table, Value};

pub struct Priorities;

impl Table for Priorities {
    type Row<'a> = PriorityRow<'a>;
}

/// A pending job in one of its partitions.
pub struct PriorityRow<'a> {
    state: &'a State,
    job: &'a Job,
    partition: &'a Partition,
    weights: &'a pb::Multifactor,
    tres: Tres,
    factors: Factors,
    age: u64,
    priority: u32,
}

impl<'a> PriorityRow<'a> {
    /// `None` unless the job is eligible, under multifactor priority.
    pub fn new(state: &'a State, job: &'a Job, partition: &'a Partition) -> Option<Self> {
        let (site, policy, eligible) =
            (state.site(), state.policy(), job.eligible.filter(|_| job.is_eligible())?);
        let (claimant, tres) = (policy.claimant(job), state.least_tres(job, partition)?);
        let sum =
            policy.base_priority(site, claimant, partition.id, &tres) + policy.age_priority(site, eligible);
        Some(Self {
            state,
            job,
            partition,
            weights: site.policy.multifactor.as_ref()?,
            factors: policy.factors(site, claimant, partition.id, &tres)?,
            tres,
            age: policy.age_factor(site, eligible),
            priority: u32::try_from((sum - i64::from(job.spec.nice)).max(1)).unwrap_or(u32::MAX),
        })
    }

    fn by_resource(&self, show: fn(f64, &pb::TresWeight) -> String) -> Value<'a> {
        let item = |weight: &pb::TresWeight| {
            let factor = self.state.policy().tres_factor(self.partition.id, &self.tres, &weight.tres);
            (factor != 0).then(|| format!("{}={}", weight.tres, show(fraction(factor), weight)))
        };
        Value::text(self.weights.tres.iter().filter_map(item).collect::<Vec<_>>().join(","))
    }
}

fn fraction(factor: u64) -> f64 {
    factor as f64 / FACTOR_ONE as f64
}

fn normalized<'a>(factor: u64) -> Value<'a> {
    Value::text(format!("{:.7}", fraction(factor)))
}

fn weighted<'a>(factor: u64, weight: u32) -> Value<'a> {
    Value::Number((fraction(factor) * f64::from(weight)).round_ties_even() as i64)
}

const fn field(letter: &'static str, header: &'static str, get: Getter<Priorities>) -> Field<Priorities> {
    Field::<Priorities>::new(letter, get).listed(letter, "", header)
}

/// Each is named by its letter.
pub static PRIORITY_FIELDS: &[Field<Priorities>] = &[
    field("i", "JOBID", |r| Value::number(r.job.id.0)),
    field("r", "PARTITION", |r| Value::text(&r.partition.def.name)),
    field("u", "USER", |r| Value::text(&r.job.owner.name)),
    field("c", "CLUSTER", |r| Value::text(r.state.site().name())),
    field("Y", "PRIORITY", |r| Value::number(r.priority)),
    field("y", "PRIORITY", |r| Value::Fraction(r.priority)),
    field("S", "SITE", |_| Value::Number(0)),
    field("N", "NICE", |r| Value::number(r.job.spec.nice)),
    field("a", "AGE", |r| normalized(r.age)),
    field("A", "AGE", |r| weighted(r.age, r.weights.age)),
    field("b", "ASSOC", |r| normalized(r.factors.association)),
    field("B", "ASSOC", |r| weighted(r.factors.association, r.weights.association)),
    field("f", "FAIRSHARE", |r| normalized(r.factors.fair_share)),
    field("F", "FAIRSHARE", |r| weighted(r.factors.fair_share, r.weights.fair_share)),
    field("j", "JOBSIZE", |r| normalized(r.factors.job_size)),
    field("J", "JOBSIZE", |r| weighted(r.factors.job_size, r.weights.job_size)),
    field("p", "PARTITION", |r| normalized(r.factors.partition)),
    field("P", "PARTITION", |r| weighted(r.factors.partition, r.weights.partition)),
    field("q", "QOS", |r| normalized(r.factors.qos)),
    field("Q", "QOS", |r| weighted(r.factors.qos, r.weights.qos)),
    field("t", "TRES", |r| r.by_resource(|factor, _| format!("{factor:.2}"))),
    field("T", "TRES", |r| {
        r.by_resource(|factor, weight| format!("{:.0}", factor * weight.millionths as f64 / 1e6))
    }),
];
