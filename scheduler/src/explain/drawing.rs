//! The plan in plain characters, which need neither colour nor Unicode.

use berth_proto as pb;
use berth_state::Time;

use super::Explainer;
use super::chart::{Band, Cell, Grid, Use};
use super::words::{count, span};

/// The label of the last row.
pub const LOAD: &str = "load";
const LEGEND: &str = "# running  = firm  ~ estimated  R reserved  x down  : under half used  . idle";
const TICK_COLUMNS: u64 = 8;

fn symbol(band: &Band, cell: &Cell) -> u8 {
    let most = Use::ALL.into_iter().rev().max_by_key(|&kind| cell.taken[kind as usize]);
    match (band.taken(cell), most) {
        _ if cell.taken.iter().all(|&part| part == 0) => b'.',
        (..50, _) | (_, None) => b':',
        (_, Some(Use::Running)) => b'#',
        (_, Some(Use::Firm)) => b'=',
        (_, Some(Use::Estimated)) => b'~',
        (_, Some(Use::Reserved)) => b'R',
        (_, Some(Use::Unavailable)) => b'x',
    }
}

/// Writes `text` over the row from `at`, if it fits.
fn overwrite(row: &mut [u8], at: usize, text: &str) {
    if let Some(place) = row.get_mut(at..at + text.len()) {
        place.copy_from_slice(text.as_bytes());
    }
}

impl Explainer<'_> {
    pub(super) fn draw(&self, grid: &Grid, starts: &[pb::PlannedStart]) -> Vec<String> {
        let width = grid.bands.iter().map(|band| band.label.chars().count()).fold(LOAD.len(), usize::max);
        let row = |label: &str, cells: &[u8]| {
            format!(" {label:<width$} {}", String::from_utf8_lossy(cells)).trim_end().to_owned()
        };
        let (all, step) = (span(grid.end().ms_since(grid.from)), span(grid.step_ms));
        let mut lines =
            vec![format!("The next {all} from {}; a column is {step}.", self.clock.at(grid.from))];
        lines.push(row("", &self.axis(grid)));
        for band in &grid.bands {
            lines.extend(band.heading.clone());
            lines.push(row(&band.label, &self.bar(band)));
        }
        lines.push(row(LOAD, &load(grid)));
        lines.push(String::new());
        lines.extend(wrap(LEGEND, width + 2 + grid.columns));
        lines.push("Load is in tenths of all CPUs; * is all.".into());
        if let Some(until) = grid.estimated_until {
            lines.push(format!(
                "The queue is long: starts after {} are drawn only if firm.",
                self.clock.at(until)
            ));
        }
        lines.extend(self.timetable(starts));
        lines
    }

    /// Marks at round times of the reader's clock.
    fn axis(&self, grid: &Grid) -> Vec<u8> {
        let mut row = vec![b' '; grid.columns];
        for (time, label) in self.clock.ticks(grid.from, grid.end(), TICK_COLUMNS * grid.step_ms) {
            let column = usize::try_from(time.ms_since(grid.from) / grid.step_ms).unwrap_or(grid.columns);
            overwrite(&mut row, column, &format!("|{label}"));
        }
        row
    }

    /// A row for one node names the job that has most of it, wherever there is space.
    fn bar(&self, band: &Band) -> Vec<u8> {
        let mut row: Vec<u8> = band.cells.iter().map(|cell| symbol(band, cell)).collect();
        let (job_of, mut at) = (|cell: &Cell| cell.largest.map(|(_, job)| job), 0);
        for run in band.cells.chunk_by(|a, b| job_of(a) == job_of(b)) {
            let name = run.first().and_then(|cell| self.tenant(band, cell));
            if let Some(name) = name.filter(|name| name.len() + 2 <= run.len()) {
                overwrite(&mut row, at + 1, &name);
            }
            at += run.len();
        }
        row
    }

    fn timetable(&self, starts: &[pb::PlannedStart]) -> Vec<String> {
        let cells = |start: &pb::PlannedStart| {
            let time = self.clock.when(Time(start.start_ms).max(self.now));
            [time, if start.firm { "firm" } else { "estimated" }.into(), format!("job {}", start.job)]
        };
        let rows: Vec<_> = starts.iter().map(cells).collect();
        let [a, b, c] = [0, 1, 2].map(|at| rows.iter().map(|row| row[at].len()).max().unwrap_or(0));
        let lines = rows.iter().zip(starts).map(|([time, kind, job], start)| {
            format!(" {time:<a$}  {kind:<b$}  {job:<c$}  {} on {}", count(start.cpus, "CPU"), start.nodes)
        });
        let heading = [String::new(), "Next to start".into()].into_iter().filter(|_| !starts.is_empty());
        heading.chain(lines).collect()
    }
}

/// For each column, the tenths of all CPUs that jobs have.
fn load(grid: &Grid) -> Vec<u8> {
    let all: u128 = grid.bands.iter().map(|band| u128::from(band.capacity)).sum();
    let tenths = |column: usize| {
        let of_jobs = |band: &Band| {
            let taken = band.cells.get(column).map(|cell| cell.taken).unwrap_or_default();
            let parts =
                [Use::Running, Use::Firm, Use::Estimated].map(|kind| u128::from(taken[kind as usize]));
            parts.iter().sum::<u128>().min(band.capacity.into())
        };
        let tenths = grid.bands.iter().map(of_jobs).sum::<u128>() * 10 / all.max(1);
        u8::try_from(tenths).ok().filter(|&tenths| tenths < 10).map_or(b'*', |tenths| b'0' + tenths)
    };
    (0..grid.columns).map(tenths).collect()
}

/// Breaks a legend between its items.
fn wrap(legend: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for item in legend.split("  ") {
        match lines.last_mut().filter(|line| line.len() + 2 + item.len() <= width) {
            Some(line) => *line += &format!("  {item}"),
            None => lines.push(item.into()),
        }
    }
    lines
}
