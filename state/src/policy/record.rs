//! The policy in a snapshot. What jobs hold is not stored: restoring them counts it again.

use std::sync::Arc;

use berth_proto::{self as pb, usage_record};

use super::Policy;
use super::amounts::Amounts;
use super::fair_tree::Standing;
use super::ledger::{Holder, Ledger};
use super::rules::Rules;
use crate::{Site, Time};

impl Policy {
    pub(crate) fn record(&self) -> pb::PolicyRecord {
        let usage = self.ledger.meters().filter_map(|(holder, meter)| {
            let holder = match holder {
                Holder::Association(id) => usage_record::Holder::Association(id),
                Holder::Qos(id) => usage_record::Holder::Qos(id),
                Holder::Guest(uid) => usage_record::Holder::GuestUid(uid),
                Holder::QosUser(..) | Holder::QosAccount(..) => return None,
            };
            let split = |(tres, amount): (&str, i128)| pb::TresUsage {
                tres: tres.into(),
                high: (amount >> 64) as i64,
                low: amount as u64,
            };
            Some(pb::UsageRecord {
                holder: Some(holder),
                amounts: meter.usage(self.now).iter().map(split).collect(),
            })
        });
        pb::PolicyRecord {
            registry: Some(self.registry().clone()),
            recalculated_ms: self.standing.at.0,
            factors: self.standing.factors.clone(),
            guest_factors: self
                .standing
                .guests
                .iter()
                .map(|(&uid, &factor)| pb::GuestFactor { uid, factor })
                .collect(),
            usage: usage.collect(),
        }
    }

    pub(crate) fn restore(record: pb::PolicyRecord, site: &Site, now: Time) -> Option<Self> {
        let mut ledger = Ledger::default();
        for usage in record.usage {
            let holder = match usage.holder? {
                usage_record::Holder::Association(id) => Holder::Association(id),
                usage_record::Holder::Qos(id) => Holder::Qos(id),
                usage_record::Holder::GuestUid(uid) => Holder::Guest(uid),
            };
            let mut amounts = Amounts::default();
            for each in usage.amounts {
                amounts.add_one(&each.tres, i128::from(each.high) << 64 | i128::from(each.low));
            }
            ledger.add_usage(holder, &amounts, 1);
        }
        let guests = record.guest_factors.iter().map(|guest| (guest.uid, guest.factor)).collect();
        let standing = Standing { at: Time(record.recalculated_ms), factors: record.factors, guests };
        Some(Self {
            rules: Arc::new(Rules::new(record.registry?, site)),
            standing: Arc::new(standing),
            ledger,
            is_frozen: false,
            now,
        })
    }
}
