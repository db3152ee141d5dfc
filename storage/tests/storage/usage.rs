//! The roll-up and the labels give what a plain pass over the attempts gives.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use berth_proto as pb;
use berth_state::Time;
use berth_storage::{Archive, HistoryQuery, Published, Row, Series, Sums, UsageQuery, open_archive};
use fastrand::Rng;
use rusqlite::Connection;
use tempfile::TempDir;

use crate::open;

const HOUR: i64 = 3_600_000;
const ENTRIES: u64 = 900;
const PER_ENTRY: usize = 4;
const ALL: [Series; 6] =
    [Series::Cpus, Series::Memory, Series::Nodes, Series::Gres, Series::Licenses, Series::Sizes];

/// Within two years, and often on the hour or a millisecond off it.
fn moment(rng: &mut Rng) -> i64 {
    let hour = (500_000 + rng.i64(0..30) * [1, 1, 9, 600][rng.usize(..4)]) * HOUR;
    hour + [0, 0, 1, -1, rng.i64(0..HOUR)][rng.usize(..5)]
}

fn job(rng: &mut Rng, id: u64) -> pb::Job {
    let lasts = |rng: &mut Rng| [0, HOUR, rng.i64(0..5000), rng.i64(0..9 * HOUR)][rng.usize(..4)];
    let submit_ms = moment(rng);
    let eligible = submit_ms + lasts(rng);
    let start = eligible + if rng.u8(..50) == 0 { -2000 } else { lasts(rng) };
    let end = start + lasts(rng) * if rng.u8(..30) == 0 { 900 } else { 1 };
    let nodes = [0, 1, 1, 1, 1, 1, 1, 2, 2, 3][rng.usize(..10)] * if rng.u8(..80) == 0 { 30 } else { 1 };
    let (cpus, memory_mb, gres) =
        (rng.u32(1..3), rng.u64(0..2) << 30, vec![rng.u32(0..2), rng.u32(0..2) * 3]);
    let share = |node| pb::Share { node, cpus, memory_mb, gres: gres.clone(), ..Default::default() };
    let licenses = Vec::from_iter(rng.bool().then(|| pb::License { name: "x".into(), count: 2 }));
    let spec = pb::JobSpec {
        account: format!("a{}", rng.u8(..2)),
        partitions: (0..rng.u8(1..3)).map(|_| format!("p{}", rng.u8(..3))).collect(),
        resources: Some(pb::Resources { licenses, ..Default::default() }.into()),
        ..Default::default()
    };
    pb::Job {
        id,
        owner: Some(pb::User { uid: rng.u32(1..3), ..Default::default() }),
        spec: Some(spec),
        submit_ms,
        eligible_ms: (rng.u8(..40) != 0).then_some(eligible),
        start_ms: (nodes > 0).then_some(start),
        end_ms: Some(end.max(submit_ms)),
        shares: (0..nodes).map(share).collect(),
        course: (rng.u8(..30) == 0)
            .then(|| pb::Course { suspended_ms: rng.u64(..9000), ..Default::default() }),
        ..Default::default()
    }
}

fn generate(rng: &mut Rng) -> (Vec<pb::Job>, Vec<Row>) {
    let jobs: Vec<_> = (0..ENTRIES * PER_ENTRY as u64).map(|id| job(rng, id)).collect();
    let row = |job: &pb::Job| Row::new(job.id / PER_ENTRY as u64 + 1, job.id as u32, job);
    let rows = jobs.iter().map(row).collect();
    (jobs, rows)
}

/// By series, user, account, partition and detail: attempts and seconds.
type Totals<'a> = BTreeMap<(Series, u32, &'a str, &'a str, u64), (u64, u64)>;

fn plain<'a>(jobs: &'a [pb::Job], query: &UsageQuery, floor: Option<Time>) -> Totals<'a> {
    let (since, until, mut totals) = (query.since.0, query.until.0, Totals::new());
    let is_in = |job: &&pb::Job| {
        job.eligible_ms.is_some_and(|time| time <= until)
            && job.end_ms >= Some(since).max(floor.map(|at| at.0))
    };
    for job in jobs.iter().filter(is_in).filter(|job| job.start_ms.is_some()) {
        let [start, end] = [job.start_ms, job.end_ms].map(|time| time.unwrap().clamp(since, until) / 1000);
        let suspended = job.course.as_ref().map_or(0, |course| course.suspended_ms / 1000);
        let seconds = ((end - start).max(0) as u64).saturating_sub(suspended);
        let (uid, spec) = (job.owner.as_ref().unwrap().uid, job.spec.as_ref().unwrap());
        let mut add = |series, uid, detail, amount: u64| {
            if amount > 0 {
                let sum =
                    totals.entry((series, uid, &spec.account, &spec.partitions[0], detail)).or_default();
                *sum = (sum.0 + 1, sum.1 + amount * seconds);
            }
        };
        let (nodes, first) = (job.shares.len() as u64, &job.shares[0]);
        let cpus = nodes * u64::from(first.cpus);
        add(Series::Cpus, uid, 0, cpus);
        add(Series::Sizes, 0, cpus, cpus);
        add(Series::Memory, uid, 0, nodes * first.memory_mb);
        add(Series::Nodes, uid, 0, nodes);
        add(Series::Licenses, uid, 0, 2 * spec.resources.as_ref().unwrap().licenses.len() as u64);
        for (node, place) in (0..nodes).flat_map(|node| [(node, 0), (node, 1)]) {
            add(Series::Gres, uid, node * 256 + place, first.gres[place as usize].into());
        }
    }
    totals
}

#[track_caller]
fn assert_same(sums: Option<Sums>, expected: Totals, query: &UsageQuery) {
    let items: Vec<_> = sums.expect("the roll-up answers").into_items().collect();
    let found = items.iter().map(|(item, used)| {
        let whose = &item.subject;
        (
            (item.series, whose.uid, &*whose.account, &*whose.partition, item.detail),
            (used.attempts, used.seconds),
        )
    });
    assert_eq!(found.collect::<Totals>(), expected, "{query:?}");
}

/// A period with a whole hour in it, which is also after the floor.
fn period(rng: &mut Rng) -> (UsageQuery, Option<Time>) {
    let mut times = [(); 3].map(|()| moment(rng));
    times.sort_unstable();
    let floor = (rng.u8(..3) == 0).then(|| Time(times[rng.usize(..2)]));
    let query = UsageQuery {
        since: Time(times[rng.usize(..2)]),
        until: Time(times[2] + 3 * HOUR),
        series: ALL.into(),
    };
    (query, floor)
}

fn check(archive: &dyn Archive, jobs: &[pb::Job], least_floor: Option<Time>, rng: &mut Rng) {
    for _ in 0..8 {
        let (query, floor) = period(rng);
        let (floor, position) = (floor.max(least_floor), archive.position().unwrap());
        let through = if rng.bool() { position } else { rng.u64(position / 2..=position) };
        let jobs = &jobs[..through as usize * PER_ENTRY];
        assert_same(archive.usage(&query, floor, through).unwrap(), plain(jobs, &query, floor), &query);

        let names = vec![format!("p{}", rng.u8(..3)), format!("p{}", rng.u8(..3))];
        let (since, until) = (floor.max(Some(query.since)), Some(query.until));
        let (partitions, accounts) = if rng.bool() { (names, vec![]) } else { (vec![], vec!["a1".into()]) };
        let query = HistoryQuery { partitions, accounts, since, until, ..Default::default() };
        let is_named = |id: &u64| {
            let (job, spec) = (&jobs[*id as usize], jobs[*id as usize].spec.as_ref().unwrap());
            let own = if job.start_ms.is_some() { &spec.partitions[..1] } else { &spec.partitions };
            query.accounts.contains(&spec.account) || own.iter().any(|name| query.partitions.contains(name))
        };
        let mut found = Vec::new();
        let collect = &mut |row: Row| {
            found.extend(Some(row.job).filter(is_named));
            ControlFlow::Continue(())
        };
        assert!(archive.scan(&query, through, collect).unwrap().is_continue());
        found.sort_unstable();
        let meets = |job: &&pb::Job| job.end_ms.map(Time) >= since && Some(Time(job.submit_ms)) <= until;
        assert_eq!(found, Vec::from_iter(jobs.iter().filter(meets).map(|job| job.id).filter(is_named)));
    }
}

fn file(dir: &Path) -> Connection {
    Connection::open(dir.join("history.db")).unwrap()
}

fn number(dir: &Path, query: &str) -> i64 {
    file(dir).query_row(query, [], |row| row.get(0)).unwrap()
}

#[test]
fn usage_is_exact_while_rows_are_written_again_and_deleted() {
    let seeds: u64 = std::env::var("USAGE_SEEDS").map_or(1, |count| count.parse().unwrap());
    for mut rng in (0..seeds).map(Rng::with_seed) {
        let (dir, (jobs, rows)) = (TempDir::new().unwrap(), generate(&mut rng));
        let archive = open_archive(dir.path()).unwrap();
        for (first, end) in [(0, 1202), (900, 2601), (0, 3200), (3200, rows.len())] {
            archive.write(&rows[first..end], (end / PER_ENTRY) as u64).unwrap();
            check(&*archive, &jobs, None, &mut rng);
        }
        let floor = Time(500_001 * HOUR - rng.i64(0..2));
        while archive.delete_some(floor).unwrap() {}
        check(&*archive, &jobs, Some(floor), &mut rng);

        assert!(number(dir.path(), "SELECT count(*) FROM buckets") > 0);
        while archive.delete_some(Time::NEVER).unwrap() {}
        let left = "SELECT (SELECT count(*) FROM buckets) + (SELECT count(*) FROM labels)";
        assert_eq!(number(dir.path(), left), 0);
    }
}

#[test]
fn what_the_first_release_wrote_is_caught_up_and_unwritten_rows_count() {
    let ([dir, other], mut rng) = ([(); 2].map(|()| TempDir::new().unwrap()), Rng::with_seed(100));
    let (jobs, rows) = generate(&mut rng);
    open_archive(dir.path()).unwrap().write(&rows[..1200], 300).unwrap();
    open_archive(other.path()).unwrap().write(&rows[1200..3200], 800).unwrap();
    let downgraded = format!(
        "ATTACH '{}/history.db' AS other; INSERT INTO attempts SELECT * FROM other.attempts;
         UPDATE progress SET position = 800",
        other.path().display()
    );
    let never_upgraded = "DROP TABLE buckets; DROP TABLE subjects; DROP TABLE labels; DROP TABLE rolled_up";
    for change in [downgraded.as_str(), never_upgraded] {
        file(dir.path()).execute_batch(change).unwrap();
        check(&*open_archive(dir.path()).unwrap(), &jobs, None, &mut rng);
        // Closing waits for the first step of catching up, which here is all of it.
        open(dir.path()).unwrap().close();
        assert_eq!(number(dir.path(), "SELECT log_index FROM rolled_up"), 800);
        check(&*open_archive(dir.path()).unwrap(), &jobs, None, &mut rng);
    }
    let history = open(dir.path()).unwrap().history;
    history.record(rows).unwrap();
    for index in [900, 850, 700] {
        let (query, at) = (period(&mut rng).0, Published { index, ..Default::default() });
        let expected = plain(&jobs[..index as usize * PER_ENTRY], &query, None);
        assert_same(history.usage(&at, &query).unwrap(), expected, &query);
    }
}

#[test]
fn a_damaged_row_stops_no_write_and_is_named_by_a_report() {
    let (dir, (_, rows)) = (TempDir::new().unwrap(), generate(&mut Rng::with_seed(101)));
    let archive = open_archive(dir.path()).unwrap();
    archive.write(&rows[..400], 100).unwrap();
    file(dir.path()).execute_batch("UPDATE attempts SET checksum = 0 WHERE job = 7").unwrap();
    archive.write(&rows[400..1600], 400).unwrap();
    let query = UsageQuery { since: Time(0), until: Time(HOUR << 20), series: ALL.into() };
    let error = archive.usage(&query, None, 400).unwrap_err().to_string();
    assert_eq!(error, "the history of job 7 is damaged: its checksum does not match");
}
