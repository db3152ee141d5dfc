//! How usage is forgotten.

use berth_proto::{self as pb, QosFlag, UsageReset};

use super::Policy;
use super::ledger::Holder;
use crate::{Site, Time};

const ONE: u64 = 1 << 32;

/// 2 to the power of minus `elapsed_ms` over the half-life, where `ONE` is 1.
fn halved(elapsed_ms: u64, half_life_s: u32) -> u64 {
    let half_life_ms = u64::from(half_life_s) * 1000;
    let Some(halvings) = elapsed_ms.checked_div(half_life_ms) else { return ONE };
    let fraction = (u128::from(elapsed_ms % half_life_ms) << 40) / u128::from(half_life_ms);
    // Each bit of the fraction stands for a root of a half: the square root, the fourth root, and so on.
    let (mut factor, mut root) = (1u128 << 62, 1u128 << 61);
    for bit in (0..40).rev() {
        root = (root << 62).isqrt();
        if fraction >> bit & 1 == 1 {
            factor = (factor * root) >> 62;
        }
    }
    u64::try_from(factor >> 30 >> halvings.min(64)).unwrap_or(ONE)
}

/// Counts the periods since some day long past. They begin at midnight UTC.
fn period(reset: UsageReset, time: Time) -> i64 {
    let day = time.seconds().div_euclid(86_400);
    // From March of year 0, which puts leap days at the end of their year.
    let month = || {
        let since_march = day + 719_468;
        let (era, day) = (since_march.div_euclid(146_097), since_march.rem_euclid(146_097));
        let year = (day - day / 1460 + day / 36_524 - day / 146_096) / 365;
        let day = day - (365 * year + year / 4 - year / 100);
        (era * 400 + year) * 12 + (5 * day + 2) / 153 + 2
    };
    match reset {
        UsageReset::None => 0,
        UsageReset::Daily => day,
        // The epoch was a Thursday.
        UsageReset::Weekly => (day + 4).div_euclid(7),
        UsageReset::Monthly => month(),
        UsageReset::Quarterly => month().div_euclid(3),
        UsageReset::Yearly => month().div_euclid(12),
    }
}

/// What is left at `now` of usage at `then`, where `ONE` is all.
fn remaining(policy: &pb::SitePolicy, then: Time, now: Time) -> u64 {
    let is_reset = period(policy.usage_reset(), then) != period(policy.usage_reset(), now);
    if is_reset { 0 } else { halved(now.ms_since(then), policy.half_life_s) }
}

impl Policy {
    /// Applies the decay since the last recalculation.
    pub(super) fn decay(&mut self, site: &Site) {
        let factor = i128::from(remaining(&site.policy, self.standing.at, self.now));
        let scale = |usage: i128| (usage >> 32) * factor + (((usage & 0xffff_ffff) * factor) >> 32);
        let lasting = self.rules.qos.iter().filter(|qos| qos.has(QosFlag::NoDecay));
        let lasting: Vec<_> = lasting.map(|qos| Holder::Qos(qos.def.id)).collect();
        self.ledger.map_usage(self.now, |holder, usage| {
            if lasting.contains(&holder) { usage } else { usage.map(|amount| scale(amount.max(0))) }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn halving_agrees_with_floating_point() {
        for elapsed_s in [0, 1, 300, 86_400, 604_800, 1_000_000, 20_000_000, u32::MAX] {
            let exact = 0.5f64.powf(f64::from(elapsed_s) / 604_800.0);
            let ours = halved(u64::from(elapsed_s) * 1000, 604_800) as f64 / ONE as f64;
            assert!((ours - exact).abs() < 1e-9, "{elapsed_s} s: {ours}, not {exact}");
        }
        assert_eq!(halved(u64::MAX, 0), ONE);
    }

    #[test]
    fn periods_turn_on_their_first_day() {
        use UsageReset::*;
        let turning = |midnight_s: i64| {
            let turns = |&reset: &UsageReset| {
                period(reset, Time(midnight_s * 1000 - 1)) != period(reset, Time(midnight_s * 1000))
            };
            [None, Daily, Weekly, Monthly, Quarterly, Yearly].into_iter().filter(turns).collect::<Vec<_>>()
        };
        assert_eq!(
            turning(1_672_531_200),
            [Daily, Weekly, Monthly, Quarterly, Yearly],
            "Sunday, 1 January 2023"
        );
        assert_eq!(turning(1_709_164_800), [Daily], "29 February 2024");
        assert_eq!(turning(1_709_251_200), [Daily, Monthly], "1 March 2024");
        assert_eq!(turning(1_711_929_600), [Daily, Monthly, Quarterly], "1 April 2024");
    }
}
