//! `berth free`: by partition, what could start now and for how long, and what idle CPUs are lost to.

use berth_proto::{self as pb, UNLIMITED, answer::Figures};
use berth_state::{Partition, Sharing, Time};

use super::census::{Cause, View};
use super::idle::{Tally, Yardstick, free_gpus};
use super::words::{all_of, count, memory, time_limit};
use super::{Explainer, answer};

/// Each is a pass over the partition's nodes.
const MAX_TIMES_TRIED: usize = 16;
const MAX_VACANCIES: usize = 4;

impl Explainer<'_> {
    pub fn free(&self, partitions: &[&Partition]) -> pb::Answer {
        let (mut lines, mut all) = (Vec::new(), Vec::new());
        for partition in partitions {
            let Some(yardstick) = Yardstick::new(self.state, partition) else { continue };
            let Some(view) = yardstick.view(self.now) else { continue };
            let mut tally = Tally::default();
            partition.nodes.iter().for_each(|&node| yardstick.count(&view, node, &mut tally));
            let vacancies = self.vacancies(partition, view);
            lines.extend((!lines.is_empty()).then(String::new));
            lines.extend(describe(partition, &tally));
            lines.extend(offers(&vacancies));
            all.push(pb::PartitionFigures {
                name: partition.def.name.clone(),
                cpus: Some(tally.figures()),
                vacancies,
            });
        }
        answer(lines, Figures::Free(pb::FreeFigures { partitions: all }))
    }

    /// Only the start of a reservation, of either kind, can cut a run short.
    fn vacancies(&self, partition: &Partition, mut view: View) -> Vec<pb::Vacancy> {
        let (state, site, longest) = (self.state, self.state.site(), partition.def.max_time_s);
        let with_room = || state.offers(partition.id, 1).filter(|_| partition.starts_jobs());
        let claims = with_room().filter_map(|(id, _)| state.node(id)).flat_map(|node| &node.claims.promised);
        let limit_until = |end: Time| {
            let seconds = (end.ms_since(self.now) / 1000).saturating_sub(site.wind_down_s().into());
            u32::try_from(seconds - seconds % 60).ok().filter(|limit| (1..longest).contains(limit))
        };
        let limits: std::collections::BTreeSet<u32> =
            claims.filter_map(|claim| limit_until(claim.from)).collect();
        let limits: Vec<u32> = limits.into_iter().take(MAX_TIMES_TRIED).chain([longest]).collect();

        let mut vacancies: Vec<pb::Vacancy> = Vec::new();
        for &time_limit_s in limits.iter().rev() {
            view.until = site.freed_at(self.now, time_limit_s);
            let mut vacancy = pb::Vacancy { time_limit_s, ..Default::default() };
            for (node, _) in with_room() {
                let (free, total) = (view.free(node), site.capacity(node));
                let is_whole = free.cpus == total.cpus;
                let must_be_whole = view.search.fit.shape.sharing == Sharing::Nobody;
                if free.cpus == 0
                    || (free.memory_mb == 0 && total.memory_mb != 0)
                    || (must_be_whole && !is_whole)
                {
                    continue;
                }
                vacancy.cpus += u64::from(free.cpus);
                vacancy.gpus += free_gpus(state, node, free);
                vacancy.nodes += 1;
                vacancy.whole_nodes += u32::from(is_whole);
                (vacancy.largest_cpus, vacancy.largest_memory_mb) =
                    (vacancy.largest_cpus, vacancy.largest_memory_mb).max((free.cpus, free.memory_mb));
            }
            if vacancy.cpus > vacancies.last().map_or(0, |longer| longer.cpus) {
                vacancies.truncate(MAX_VACANCIES - 1);
                vacancies.push(vacancy);
            }
        }
        vacancies
    }
}

fn offers(vacancies: &[pb::Vacancy]) -> Vec<String> {
    let time = |vacancy: &pb::Vacancy| match vacancy.time_limit_s {
        UNLIMITED => "for any time:".into(),
        limit => format!("for up to {}:", time_limit(limit)),
    };
    let width = vacancies.iter().map(|vacancy| time(vacancy).len()).max().unwrap_or(0);
    let mut texts = Vec::new();
    for vacancy in vacancies {
        let (cpus, memory) = (count(vacancy.cpus, "CPU"), memory(vacancy.largest_memory_mb));
        let mut parts = vec![cpus];
        parts.extend((vacancy.nodes == 1).then(|| memory.clone()));
        parts.extend((vacancy.gpus > 0).then(|| count(vacancy.gpus, "GPU")));
        let mut text =
            format!("{:width$} {} on {}", time(vacancy), all_of(&parts), count(vacancy.nodes, "node"));
        text.extend((vacancy.whole_nodes > 0).then(|| format!(" ({} empty)", vacancy.whole_nodes)));
        text.extend(
            (vacancy.nodes > 1).then(|| format!(", up to {} with {memory} on one", vacancy.largest_cpus)),
        );
        texts.push(text);
    }
    texts.extend(vacancies.is_empty().then(|| "nothing could start".into()));
    under("Now", texts)
}

/// Lines beside a label.
fn under(label: &str, texts: Vec<String>) -> Vec<String> {
    let labels = [label].into_iter().chain(std::iter::repeat(""));
    labels.zip(texts).map(|(label, text)| format!("  {label:<9} {text}")).collect()
}

fn describe(partition: &Partition, tally: &Tally) -> Vec<String> {
    let (name, nodes) = (&partition.def.name, count(partition.nodes.len() as u64, "node"));
    let (idle, usable) = (tally.total.saturating_sub(tally.active), tally.usable);
    let mut lines = vec![
        format!("{name}: {} on {nodes}", count(tally.total, "CPU")),
        format!("  In use    {} active, of {} dedicated to jobs", tally.active, tally.dedicated),
        format!("  Idle      {idle}: {usable} usable, {} stranded", idle.saturating_sub(usable)),
    ];
    let width = tally.stranded.values().map(|cpus| cpus.to_string().len()).max().unwrap_or(0);
    let stranded = tally.stranded.iter().map(|(cause, cpus)| {
        let why = match cause {
            Cause::Unavailable if !partition.starts_jobs() => "the partition starts no jobs",
            Cause::Unavailable => "on nodes that are down, drained or silent",
            Cause::Reserved => "in a reservation, now or within a day",
            Cause::Exclusive => "dedicated to jobs that do not use them",
            Cause::Memory => "on nodes whose memory is taken",
            _ => "kept for a waiting job; shorter ones may borrow them",
        };
        format!("{cpus:>width$} {}: {why}", cause.word())
    });
    lines.extend(under("Stranded", stranded.collect()));
    lines
}
