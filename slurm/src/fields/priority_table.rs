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
            priority: job
                .fixed_priority()
                .or(u32::try_from((sum - i64::from(job.spec.nice)).max(1)).ok())
                .unwrap_or(u32::MAX),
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
    Value::decimal(fraction(factor), 7)
}

fn weighted<'a>(factor: u64, weight: u32) -> Value<'a> {
    Value::Number((fraction(factor) * f64::from(weight)).round_ties_even() as i64)
}

const fn field(
    name: &'static str,
    letter: &'static str,
    header: &'static str,
    get: Getter<Priorities>,
) -> Field<Priorities> {
    Field::<Priorities>::new(name, get).listed(letter, "", header)
}

pub static PRIORITY_FIELDS: &[Field<Priorities>] = &[
    field("job", "i", "JOBID", |r| Value::number(r.job.id.0)),
    field("partition", "r", "PARTITION", |r| Value::text(&r.partition.def.name)),
    field("user", "u", "USER", |r| Value::text(&r.job.owner.name)),
    field("cluster", "c", "CLUSTER", |r| Value::text(r.state.site().name())),
    field("priority", "Y", "PRIORITY", |r| Value::number(r.priority)),
    field("priority_fraction", "y", "PRIORITY", |r| Value::Fraction(r.priority)),
    field("site", "S", "SITE", |_| Value::Number(0)),
    field("nice", "N", "NICE", |r| Value::number(r.job.spec.nice)),
    field("age_factor", "a", "AGE", |r| normalized(r.age)),
    field("age_weighted", "A", "AGE", |r| weighted(r.age, r.weights.age)),
    field("association_factor", "b", "ASSOC", |r| normalized(r.factors.association)),
    field("association_weighted", "B", "ASSOC", |r| weighted(r.factors.association, r.weights.association)),
    field("fair_share_factor", "f", "FAIRSHARE", |r| normalized(r.factors.fair_share)),
    field("fair_share_weighted", "F", "FAIRSHARE", |r| weighted(r.factors.fair_share, r.weights.fair_share)),
    field("job_size_factor", "j", "JOBSIZE", |r| normalized(r.factors.job_size)),
    field("job_size_weighted", "J", "JOBSIZE", |r| weighted(r.factors.job_size, r.weights.job_size)),
    field("partition_factor", "p", "PARTITION", |r| normalized(r.factors.partition)),
    field("partition_weighted", "P", "PARTITION", |r| weighted(r.factors.partition, r.weights.partition)),
    field("qos_factor", "q", "QOS", |r| normalized(r.factors.qos)),
    field("qos_weighted", "Q", "QOS", |r| weighted(r.factors.qos, r.weights.qos)),
    field("tres_factor", "t", "TRES", |r| r.by_resource(|factor, _| format!("{factor:.2}"))),
    field("tres_weighted", "T", "TRES", |r| {
        r.by_resource(|factor, weight| format!("{:.0}", factor * weight.millionths as f64 / 1e6))
    }),
];
