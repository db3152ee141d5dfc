//! How the cost of commands grows with the queue, as a table and as the plot in `docs/growth.svg`.

use std::fmt::Write;
use std::thread::sleep;
use std::time::Duration;

use crate::crowd::{Crowd, FIRST_UID};
use crate::harness::repository;
use crate::scale::{CALLERS, RUNNING_PER_NODE, running_job, site, waiting_job};
use crate::stopwatch::Stopwatch;

const NODES: usize = 1000;
const SIZES: [usize; 7] = [1000, 3000, 10_000, 30_000, 100_000, 300_000, 1_000_000];
/// Colours that readers who confuse red and green can tell apart.
const COMMANDS: [(&str, &str); 6] = [
    ("squeue", "#d55e00"),
    ("berth why JOB", "#cc79a7"),
    ("sacctmgr -i modify account a1 set fairshare=TURN", "#e69f00"),
    ("squeue -u USER", "#009e73"),
    ("sbatch --hold --wrap true", "#0072b2"),
    ("squeue -j JOB", "#56b4e9"),
];

pub fn measure() {
    let (cluster, _) = site(NODES, false);
    let (crowd, running) = (Crowd::new(&cluster), NODES * RUNNING_PER_NODE);
    crowd.submit(0..running, CALLERS, running_job);
    let (mut stopwatch, mut rows) = (Stopwatch::new(&cluster), Vec::new());
    for (from, size) in [0].into_iter().chain(SIZES).zip(SIZES) {
        crowd.submit(running + from..running + size, CALLERS, waiting_job);
        // For the snapshots that follow a flood.
        sleep(Duration::from_secs(1 + size as u64 / 50_000));
        stopwatch.values = vec![("JOB", (running + size).to_string()), ("USER", FIRST_UID.to_string())];
        rows.push(COMMANDS.map(|(line, _)| stopwatch.typical(line)));
    }
    println!("Milliseconds, with {SIZES:?} jobs submitted to a full cluster:");
    for (column, (line, _)) in COMMANDS.iter().enumerate() {
        println!("{line}: {:.1?}", Vec::from_iter(rows.iter().map(|row| row[column])));
    }
    std::fs::write(repository("docs/growth.svg"), plot(&rows).unwrap()).unwrap();
}

/// Both axes are logarithmic, with decades of one length, so that cost in step with the queue rises at 45°.
fn plot(rows: &[[f64; COMMANDS.len()]]) -> Result<String, std::fmt::Error> {
    const DECADE: f64 = 100.0;
    let x = |jobs: usize| 70.0 + DECADE * (jobs as f64 / 1000.0).log10();
    let y = |ms: f64| 360.0 - DECADE * ms.log10();
    let (left, right, mut svg) = (x(1000), x(1_000_000), String::new());
    writeln!(
        svg,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 560 410" width="560" font-family="sans-serif" font-size="13">"#
    )?;
    writeln!(svg, r#"<rect width="560" height="410" fill="white"/>"#)?;
    for (ms, label) in [(1.0, "1 ms"), (10.0, "10 ms"), (100.0, "100 ms"), (1000.0, "1 s")] {
        writeln!(
            svg,
            r##"<path d="M{left} {0}H{right}" stroke="#ddd"/><text x="62" y="{0}" dy="4" text-anchor="end">{label}</text>"##,
            y(ms)
        )?;
    }
    for (jobs, label) in [(1000, "1,000"), (10_000, "10,000"), (100_000, "100,000"), (1_000_000, "1,000,000")]
    {
        writeln!(
            svg,
            r##"<path d="M{0} 20V360" stroke="#ddd"/><text x="{0}" y="378" text-anchor="middle">{label}</text>"##,
            x(jobs)
        )?;
    }
    writeln!(svg, r#"<text x="220" y="400" text-anchor="middle">Jobs submitted to a full cluster</text>"#)?;
    let mut ends = Vec::from_iter(rows.last().into_iter().flatten().map(|&ms| y(ms)).zip(0..));
    ends.sort_by(|one, other| one.0.total_cmp(&other.0));
    let mut label_y = 0.0_f64;
    for (end, column) in ends {
        let (line, colour) = COMMANDS[column];
        let point =
            |(&jobs, row): (_, &[f64; COMMANDS.len()])| format!("{:.0},{:.0}", x(jobs), y(row[column]));
        let points = Vec::from_iter(SIZES.iter().zip(rows).map(point)).join(" ");
        let label = Vec::from_iter(line.split(' ').filter(|&word| word != "-i").take(2)).join(" ");
        label_y = end.max(label_y + 15.0);
        writeln!(svg, r#"<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>"#)?;
        writeln!(svg, r#"<text x="{}" y="{label_y:.0}" dy="4" fill="{colour}">{label}</text>"#, right + 8.0)?;
    }
    Ok(svg + "</svg>\n")
}
