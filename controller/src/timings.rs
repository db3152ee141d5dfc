//! The histograms behind `/metrics`. No label comes from a request, so their number is fixed.

use std::time::Duration;

use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub type Labelled<L> = Family<L, Histogram, fn() -> Histogram>;

#[derive(Clone)]
pub struct Timings {
    pub calls: Labelled<[(&'static str, &'static str); 1]>,
    pub requests: Labelled<[(&'static str, String); 2]>,
    pub cycles: Histogram,
    pub syncs: Histogram,
}

/// From 125 µs to 33 s.
fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.000_125, 4.0, 10))
}

impl Default for Timings {
    fn default() -> Self {
        let (calls, requests) =
            (Labelled::new_with_constructor(seconds), Labelled::new_with_constructor(seconds));
        Self { calls, requests, cycles: seconds(), syncs: seconds() }
    }
}

impl Timings {
    pub fn call(&self, kind: &'static str, took: Duration) {
        self.calls.get_or_create(&[("kind", kind)]).observe(took.as_secs_f64());
    }

    pub fn request(&self, route: String, code: u16, took: Duration) {
        self.requests
            .get_or_create(&[("route", route), ("code", code.to_string())])
            .observe(took.as_secs_f64());
    }
}
