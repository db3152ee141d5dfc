//! Sums of resources, and what a job is billed.

use berth_proto as pb;

use crate::Tres;

pub(super) const MILLION: i128 = 1_000_000;

/// What a limit counts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Resource {
    /// One for each job, so over time it is wall time.
    Job,
    Cpu,
    Memory,
    Node,
    Billing,
    Named(String),
}

const FIXED: [Resource; 5] =
    [Resource::Job, Resource::Cpu, Resource::Memory, Resource::Node, Resource::Billing];

impl Resource {
    pub fn new(name: &str) -> Self {
        FIXED.into_iter().find(|fixed| fixed.name() == name).unwrap_or_else(|| Self::Named(name.into()))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Job => "",
            Self::Cpu => "cpu",
            Self::Memory => "mem",
            Self::Node => "node",
            Self::Billing => "billing",
            Self::Named(name) => name,
        }
    }
}

/// Sums wrap, so that whatever was added can be taken away again exactly.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Amounts {
    fixed: [i128; FIXED.len()],
    /// By name, and never zero.
    named: Vec<(String, i128)>,
}

impl Amounts {
    /// One job, in millionths.
    pub fn of(tres: &Tres, billing_millionths: i128) -> Self {
        let whole = |count: u64| i128::from(count) * MILLION;
        let fixed = [MILLION, whole(tres.cpus), whole(tres.memory_mb), whole(tres.nodes), billing_millionths];
        let mut amounts = Self { fixed, named: Vec::new() };
        tres.named.iter().for_each(|(name, count)| amounts.add_named(name, whole(*count)));
        amounts
    }

    pub fn get(&self, resource: &Resource) -> i128 {
        match resource {
            Resource::Job => self.fixed[0],
            Resource::Cpu => self.fixed[1],
            Resource::Memory => self.fixed[2],
            Resource::Node => self.fixed[3],
            Resource::Billing => self.fixed[4],
            Resource::Named(name) => self.named.iter().find(|own| own.0 == *name).map_or(0, |own| own.1),
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i128)> {
        static RESOURCES: [Resource; 5] = FIXED;
        let named = self.named.iter().map(|(name, amount)| (name.as_str(), *amount));
        RESOURCES.iter().map(Resource::name).zip(self.fixed).chain(named)
    }

    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn add(&mut self, other: &Self, times: i128) {
        for (sum, amount) in self.fixed.iter_mut().zip(other.fixed) {
            *sum = sum.wrapping_add(amount.wrapping_mul(times));
        }
        other.named.iter().for_each(|(name, amount)| self.add_named(name, amount.wrapping_mul(times)));
    }

    pub fn add_one(&mut self, name: &str, amount: i128) {
        match FIXED.iter().zip(&mut self.fixed).find(|(resource, _)| resource.name() == name) {
            Some((_, sum)) => *sum = sum.wrapping_add(amount),
            None => self.add_named(name, amount),
        }
    }

    fn add_named(&mut self, name: &str, amount: i128) {
        match self.named.binary_search_by(|(own, _)| own.as_str().cmp(name)) {
            Ok(at) => self.named[at].1 = self.named[at].1.wrapping_add(amount),
            Err(at) => self.named.insert(at, (name.into(), amount)),
        }
        self.named.retain(|&(_, amount)| amount != 0);
    }

    pub fn map(&self, change: impl Fn(i128) -> i128) -> Self {
        let named = self.named.iter().map(|(name, amount)| (name.clone(), change(*amount)));
        Self { fixed: self.fixed.map(&change), named: named.filter(|&(_, amount)| amount != 0).collect() }
    }
}

/// By TRESBillingWeights.
pub(super) fn billing_millionths(weights: &[pb::TresWeight], bill_largest: bool, tres: &Tres) -> i128 {
    if weights.is_empty() {
        return i128::from(tres.cpus) * MILLION;
    }
    let (mut sum, mut largest) = (0i128, 0);
    for weight in weights {
        let part = (i128::from(tres.get(&weight.tres)) * i128::from(weight.millionths))
            >> (10 * weight.scale.min(6));
        if bill_largest && !weight.tres.starts_with("license/") {
            largest = largest.max(part);
        } else {
            sum = sum.saturating_add(part);
        }
    }
    sum.saturating_add(largest).clamp(0, i128::from(u64::MAX))
}
