//! `berth plan`: who has each node in the coming hours, gathered into bands of nodes and steps of time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use berth_proto::{self as pb, answer::Figures};
use berth_state::{Holder, Job, JobId, NodeId, Partition, Time};

use super::words::HOUR_S;
use super::{Explainer, answer, cpus_of, nodes_of};
use crate::Replay;

/// More nodes than this are drawn in about `BANDS` bands.
const MAX_SINGLE_NODES: usize = 40;
const BANDS: usize = 24;
const MAX_HOURS: u32 = 24 * 366;
const USUAL_HOURS: [u32; 6] = [1, 2, 4, 8, 12, 24];
const MAX_LABEL_BYTES: usize = 24;
const MAX_STARTS: usize = 10;
const REPLAY_WORK: usize = 1_000_000;
const REPLAY_DECISIONS: u64 = 5000;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Running,
    Firm,
    Estimated,
    Reserved,
    Unavailable,
}

impl Use {
    pub const ALL: [Self; 5] =
        [Self::Running, Self::Firm, Self::Estimated, Self::Reserved, Self::Unavailable];
}

/// One band for one step. Amounts are CPUs times milliseconds.
#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub taken: [u64; Use::ALL.len()],
    /// The job that has most of it.
    pub largest: Option<(u64, JobId)>,
}

pub struct Band {
    pub label: String,
    /// The partitions that its nodes are in, on the first band of those that are in the same.
    pub heading: Option<String>,
    pub nodes: Vec<NodeId>,
    /// What a full cell holds.
    pub capacity: u64,
    pub cells: Vec<Cell>,
}

impl Band {
    /// In hundredths.
    pub fn taken(&self, cell: &Cell) -> u32 {
        self.hundredths(cell.taken.iter().fold(0, |sum: u64, &part| sum.saturating_add(part)))
    }

    fn hundredths(&self, amount: u64) -> u32 {
        let amount = u128::from(amount.min(self.capacity));
        u32::try_from(amount * 100 / u128::from(self.capacity.max(1))).unwrap_or(100)
    }
}

pub struct Grid {
    pub from: Time,
    pub step_ms: u64,
    pub columns: usize,
    pub bands: Vec<Band>,
    band_of: BTreeMap<NodeId, usize>,
    /// Where the estimates end, if the queue is too long for them to reach the edge.
    pub estimated_until: Option<Time>,
}

impl Grid {
    pub fn end(&self) -> Time {
        self.from.plus_ms(self.step_ms * self.columns as u64)
    }

    fn paint(&mut self, node: NodeId, span: (Time, Time), cpus: u32, kind: Use, job: Option<JobId>) {
        let (from, until, step) = (span.0.ms_since(self.from), span.1.ms_since(self.from), self.step_ms);
        let Some(band) = self.band_of.get(&node).and_then(|&at| self.bands.get_mut(at)) else { return };
        let cells = (0..).map(|column: u64| column * step).zip(&mut band.cells);
        for (start, cell) in cells.take_while(|&(start, _)| start < until) {
            let part = until.min(start + step).saturating_sub(from.max(start)).saturating_mul(cpus.into());
            cell.taken[kind as usize] = cell.taken[kind as usize].saturating_add(part);
            cell.largest = cell.largest.max(job.filter(|_| part > 0).map(|job| (part, job)));
        }
    }
}

impl Explainer<'_> {
    /// With no `hours`, as many as it takes for what runs and what is firm to end, up to a day.
    pub fn chart(&self, partition: Option<&Partition>, hours: u32, width: u32) -> pb::Answer {
        let (state, site) = (self.state, self.state.site());
        let nodes: Vec<_> =
            partition.map_or_else(|| site.nodes().map(|(id, _)| id).collect(), |p| p.nodes.clone());
        let hours = if hours == 0 { self.hours_needed(&nodes) } else { hours.min(MAX_HOURS) };
        let mut grid = self.grid(&nodes, hours, width.clamp(40, 400) as usize);
        for &id in &nodes {
            self.paint_claims(id, &mut grid);
        }
        let mut starts = Vec::new();
        for (job, firm) in state.firm_jobs().filter_map(|job| Some((job, job.firm.as_ref()?))) {
            starts.extend(firm.start_ms.map(|start| (Time(start), true, job.clone(), firm.shares.clone())));
        }
        for job in self.estimated_starts(&mut grid) {
            let span = (job.start.unwrap_or(self.now), job.freed_at(site));
            for share in &job.shares {
                grid.paint(
                    NodeId(share.node),
                    span,
                    share.cpus,
                    Use::Estimated,
                    job.array.is_none().then_some(job.id),
                );
            }
            starts.push((span.0, false, job.clone(), job.shares.to_vec()));
        }
        starts.retain(|(.., shares)| nodes_of(shares).any(|node| grid.band_of.contains_key(&node)));
        // Firm starts are listed however far off, and an array only by its next task.
        starts.sort_by_key(|&(start, firm, ..)| (!firm, start));
        let mut arrays = BTreeSet::new();
        starts.retain(|(_, _, job, _)| self.sight.job(job) && arrays.insert(job.origin()));
        starts.truncate(MAX_STARTS);
        starts.sort_by_key(|start| start.0);
        let starts = starts.into_iter().map(|(start, firm, job, shares)| pb::PlannedStart {
            job: job.to_string(),
            start_ms: start.0,
            firm,
            cpus: cpus_of(&shares),
            nodes: self.nodes_in_brief(nodes_of(&shares)),
        });
        let bands = grid.bands.iter().map(|band| pb::Band {
            nodes: self.node_list(band.nodes.iter().copied()),
            taken: band.cells.iter().map(|cell| band.taken(cell)).collect(),
            label: band.label.clone(),
            heading: band.heading.clone().unwrap_or_default(),
            stretches: self.stretches(band),
        });
        let chart = pb::Chart {
            from_ms: grid.from.0,
            step_ms: grid.step_ms,
            bands: bands.collect(),
            starts: starts.collect(),
            estimated_until_ms: grid.estimated_until.map(|until| until.0),
        };
        answer(self.draw(&grid, &chart.starts), Figures::Chart(chart))
    }

    /// In a band of one node, the job that has most of a cell, if the reader may see it.
    pub(super) fn tenant(&self, band: &Band, cell: &Cell) -> Option<String> {
        let job = self.state.job(cell.largest.filter(|_| band.nodes.len() == 1)?.1)?;
        self.sight.job(job).then(|| job.to_string())
    }

    fn stretches(&self, band: &Band) -> Vec<pb::Stretch> {
        let shares = |cell: &Cell| cell.taken.map(|part| band.hundredths(part));
        let cells = Vec::from_iter(band.cells.iter().map(|cell| (shares(cell), self.tenant(band, cell))));
        let stretch = |run: &[([u32; Use::ALL.len()], Option<String>)]| pb::Stretch {
            steps: run.len() as u32,
            shares: Vec::from(run[0].0),
            job: run[0].1.clone().unwrap_or_default(),
        };
        cells.chunk_by(PartialEq::eq).map(stretch).collect()
    }

    fn hours_needed(&self, nodes: &[NodeId]) -> u32 {
        let claims = nodes.iter().filter_map(|&id| self.state.node(id)).map(|node| &node.claims);
        let last = claims
            .flat_map(|claims| claims.running.iter().chain(&claims.promised))
            .map(|claim| claim.until)
            .max();
        let last = last.unwrap_or(self.now);
        USUAL_HOURS.into_iter().find(|hours| last <= self.now.plus_s(hours * HOUR_S)).unwrap_or(24)
    }

    fn grid(&self, nodes: &[NodeId], hours: u32, width: usize) -> Grid {
        let site = self.state.site();
        let mut groups = BTreeMap::<_, Vec<NodeId>>::new();
        for &id in nodes {
            groups.entry(site.hardware(id).map(|hardware| &hardware.partitions)).or_default().push(id);
        }
        let size = if nodes.len() <= MAX_SINGLE_NODES { 1 } else { nodes.len().div_ceil(BANDS) };
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, nodes)| nodes.first().copied());
        let mut bands = Vec::new();
        for (partitions, nodes) in groups {
            let names = partitions.into_iter().flatten().filter_map(|&id| site.partition(id));
            let names: Vec<_> = names.map(|partition| partition.def.name.as_str()).collect();
            let mut heading =
                Some(if names.is_empty() { "in no partition".into() } else { names.join(", ") });
            for nodes in nodes.chunks(size) {
                let label = self.label(nodes);
                bands.push(Band {
                    label,
                    heading: heading.take(),
                    nodes: nodes.to_vec(),
                    capacity: 0,
                    cells: Vec::new(),
                });
            }
        }
        let label_width = bands.iter().map(|band| band.label.chars().count()).max().unwrap_or(0);
        let columns = width.saturating_sub(label_width.max(super::drawing::LOAD.len()) + 2).max(10);
        let step_ms = (u64::from(hours * HOUR_S) * 1000).div_ceil(columns as u64);
        let mut band_of = BTreeMap::new();
        for (at, band) in bands.iter_mut().enumerate() {
            let cpus: u64 = band.nodes.iter().map(|&id| u64::from(site.capacity(id).cpus)).sum();
            (band.capacity, band.cells) = (cpus.saturating_mul(step_ms), vec![Cell::default(); columns]);
            band_of.extend(band.nodes.iter().map(|&id| (id, at)));
        }
        Grid { from: self.now, step_ms, columns, bands, band_of, estimated_until: None }
    }

    fn label(&self, nodes: &[NodeId]) -> String {
        match (self.node_list(nodes.iter().copied()), nodes) {
            (names, [first, _, ..]) if names.len() > MAX_LABEL_BYTES => {
                format!("{} +{}", self.state.site().node_name(*first), nodes.len() - 1)
            }
            (names, _) => names,
        }
    }

    fn paint_claims(&self, id: NodeId, grid: &mut Grid) {
        let Some(node) = self.state.node(id) else { return };
        for claim in &node.claims.running {
            grid.paint(id, (self.now, claim.until), claim.amount.cpus, Use::Running, claim.job());
        }
        for claim in &node.claims.promised {
            let kind = if matches!(claim.holder, Holder::Reservation(_)) { Use::Reserved } else { Use::Firm };
            grid.paint(id, (claim.from, claim.until), claim.amount.cpus, kind, claim.job());
        }
        if !node.takes_jobs() {
            let empty = node.claims.running.last().map_or(self.now, |claim| claim.until);
            grid.paint(id, (empty, Time::NEVER), self.state.site().capacity(id).cpus, Use::Unavailable, None);
        }
    }

    /// The jobs with no firm reservation that start within the grid, if every job runs to its limit.
    fn estimated_starts(&self, grid: &mut Grid) -> Vec<Arc<Job>> {
        let state = self.state;
        let mut replay = Replay::to_limits(state.clone(), self.now);
        replay.decisions_left = REPLAY_DECISIONS;
        grid.estimated_until = (!replay.run_until(grid.end(), REPLAY_WORK)).then(|| replay.now());
        let first_task = |job: &Job| (job.origin(), job.array.as_ref().map(|part| part.tasks.first()));
        let firm: Vec<_> = state.firm_jobs().map(|job| first_task(job)).collect();
        replay.started.retain(|job| !firm.contains(&first_task(job)));
        replay.started
    }
}
