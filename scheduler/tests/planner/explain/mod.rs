//! Explanations, and how to ask a live state for one.

mod faults;
mod stories;
mod suggestions;

use berth_proto::{self as pb, answer::Figures};
use berth_scheduler::{Estimates, Explainer};
use berth_state::fixture::job_ref;
use berth_state::{Job, JobId};
use jiff::tz::TimeZone;

use crate::live::Live;

pub struct Why {
    pub text: String,
    pub figures: pb::JobFigures,
}

pub fn pairs(counts: &[pb::Count]) -> Vec<(&str, u64)> {
    counts.iter().map(|each| (each.cause.as_str(), each.count)).collect()
}

impl Why {
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.text.contains(words), "{words:?} is not in:\n{}", self.text);
        self
    }

    #[track_caller]
    pub fn waits_for(&self, word: &str, nodes: &[(&str, u64)]) -> &Self {
        assert_eq!(
            (self.figures.waits_for.as_str(), &pairs(&self.figures.nodes)[..]),
            (word, nodes),
            "{}",
            self.text
        );
        self
    }

    #[track_caller]
    pub fn is_blocked_by(&self, jobs: &[JobId]) -> &Self {
        assert_eq!(self.figures.blocked_by, Vec::from_iter(jobs.iter().map(|id| id.0)), "{}", self.text);
        self
    }
}

impl Live {
    /// The clock reads 08:00 at first.
    pub fn explain(&self, ask: impl FnOnce(&Explainer) -> pb::Answer) -> pb::Answer {
        let estimate = |job: &Job| Estimates::new(&self.state, self.now).start_of(job);
        ask(&Explainer::new(&self.state, self.now, TimeZone::UTC, &estimate))
    }

    pub fn why(&self, id: JobId) -> Why {
        self.why_named(job_ref(id, &[]))
    }

    pub fn why_named(&self, named: pb::JobRef) -> Why {
        let records = self.state.select(&pb::JobFilter { jobs: vec![named.clone()], ..Default::default() });
        let records: Vec<&Job> = records.into_iter().map(|job| &**job).collect();
        let answer = self.explain(|explainer| explainer.job(&named, &records).unwrap());
        let Some(Figures::Job(figures)) = answer.figures else { panic!("{answer:?}") };
        Why { text: answer.lines.join("\n"), figures }
    }

    /// Of the first partition.
    pub fn free(&self) -> (pb::CpuFigures, Vec<pb::Vacancy>) {
        let answer = self.explain(|explainer| explainer.free(&[&self.state.site().partitions()[0]]));
        let Some(Figures::Free(mut free)) = answer.figures else { panic!("{answer:?}") };
        let partition = free.partitions.remove(0);
        (partition.cpus.unwrap(), partition.vacancies)
    }
}
