use std::collections::BTreeSet;

use berth_proto::{JobState, Run, UNLIMITED};
use berth_slurm::values::*;
use jiff::ZonedDateTime;
use jiff::tz::TimeZone;
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{assert_says, seeded};

#[test]
fn sizes_are_exact_and_round_up() {
    for (text, mb) in [
        ("500", 500),
        ("4g", 4096),
        ("4GB", 4096),
        ("4GiB", 4096),
        ("512K", 1),
        ("1025k", 2),
        ("1.5G", 1536),
        ("0.1G", 103),
        (".5T", 1 << 19),
        ("0", 0),
    ] {
        assert_eq!(parse_memory(text), Ok(mb), "{text}");
    }
    for text in
        ["", "G", ".", "-1", "+1", "1,5G", "1.5.5G", "4X", "4 G", "1e3", "99999999999999999999", "9999P"]
    {
        assert_says(parse_memory(text).unwrap_err(), &["is not a size"]);
    }
}

#[test]
fn time_limits_round_up_to_a_minute() {
    for (text, shown) in [
        ("4:00", "4:00"),
        ("2-12", "2-12:00:00"),
        ("90", "1:30:00"),
        ("0:30", "1:00"),
        ("10:01", "11:00"),
        ("36:00:00", "1-12:00:00"),
        ("1-2:30", "1-02:30:00"),
        ("0", "UNLIMITED"),
        ("infinite", "UNLIMITED"),
    ] {
        assert_eq!(format_duration(parse_time_limit(text).unwrap()), shown);
    }
    for text in ["", "abc", "1:2:3:4", "1-", "-5", "1.5", "2h", "1-2-3", "71582789", "4294967296"] {
        assert_says(parse_time_limit(text).unwrap_err(), &["is not a time"]);
    }
}

fn now() -> ZonedDateTime {
    let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
    jiff::civil::date(2031, 3, 29).at(13, 0, 0, 0).to_zoned_datetime(zone).unwrap()
}

#[test]
fn dates_are_read_in_the_users_zone() {
    let read =
        |text, direction| parse_date(text, &now(), direction).map(|ms| format_date(ms, now().time_zone()));
    for (text, date) in [
        ("now", "2031-03-29T13:00:00"),
        ("now+60", "2031-03-29T13:01:00"),
        ("NOW-2hours", "2031-03-29T11:00:00"),
        // The clocks go forward in between.
        ("now+1day", "2031-03-30T14:00:00"),
        ("noon", "2031-03-30T12:00:00"),
        ("4PM", "2031-03-29T16:00:00"),
        ("12:30am", "2031-03-30T00:30:00"),
        ("tomorrow", "2031-03-30T00:00:00"),
        ("tomorrowT08:00", "2031-03-30T08:00:00"),
        ("2032-01-20T12:34", "2032-01-20T12:34:00"),
        ("2032-01-20 12:34:56", "2032-01-20T12:34:56"),
        ("01/20/33-09:00", "2033-01-20T09:00:00"),
        ("012033", "2033-01-20T00:00:00"),
        ("01/20", "2032-01-20T00:00:00"),
    ] {
        assert_eq!(read(text, Direction::Future).unwrap(), date, "{text}");
    }
    assert_eq!(read("noon", Direction::Past).unwrap(), "2031-03-29T12:00:00");
    for text in ["", "soon", "2031-02-30", "25:00", "13pm", "now+", "now+1month", "now+4000000000weeks", "7"]
    {
        assert_says(read(text, Direction::Future).unwrap_err(), &["is not a date"]);
    }
}

#[test]
fn arrays_are_normalised_without_being_expanded() {
    for (text, tasks, throttle) in [
        ("9,1,3,2", "1-3,9", 0),
        ("1-10:4%2", "1-9:4", 2),
        ("0-999999999,5-999999998", "0-999999999", 0),
        ("0-999999999:2", "0-999999998:2", 0),
        ("0-6:2,1-5:2", "0-6", 0),
        ("[1-3%2]", "1-3", 2),
    ] {
        let (runs, limit) = parse_array(text).unwrap();
        assert_eq!((format_tasks(&runs).as_str(), limit), (tasks, throttle));
    }
    for text in ["", "5-1", "a-b", "-1", "1,", "1-5:0", "1-5%", "0-4000000000", "0-999999999:2,1-999999999:3"]
    {
        assert!(parse_array(text).is_err(), "{text}");
    }
}

#[test]
fn job_ids_and_states() {
    let jobs = parse_job_refs("7,8_3 9_[1-2,5%2],10_*").unwrap();
    assert_eq!(jobs.iter().map(format_job_ref).collect::<Vec<_>>(), ["7", "8_3", "9_[1-2,5]", "10"]);
    for text in ["", ",", "0", "x", "7_", "7_[]", "7.0", "+7"] {
        assert_says(parse_job_refs(text).unwrap_err(), &["is not a job id"]);
    }
    assert_eq!(parse_job_states("r,Pending,ST").unwrap(), [JobState::Pending, JobState::Running]);
    assert_eq!(parse_job_states("stopped").unwrap(), []);
    assert_says(parse_job_states("runing").unwrap_err(), &["did you mean RUNNING?"]);
}

#[test]
fn dependencies() {
    let shown =
        |text| parse_dependencies(text).map(|all| format_dependencies(&all).replace("(unfulfilled)", ""));
    assert_eq!(shown("afterok:1:2_3,singleton").unwrap(), "afterok:1,afterok:2_3,singleton");
    assert_eq!(shown("after:1+5?7").unwrap(), "after:1+5?afterany:7");
    assert_says(shown("aftrok:1").unwrap_err(), &["did you mean afterok?"]);
    for text in
        ["afterok", "afterok:", "afterok:1:", "afterok:1+5", "afterok:1,after:2?after:3", "singleton:1"]
    {
        assert_says(shown(text).unwrap_err(), &["is not a dependency"]);
    }
}

fn indexes(runs: &[Run]) -> Vec<u32> {
    runs.iter().flat_map(|run| (run.first..=run.last).step_by(run.step as usize)).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn durations_survive_printing(seconds in prop_oneof![0..200_000u32, 0..UNLIMITED - 60]) {
        prop_assert_eq!(parse_duration(&format_duration(seconds)), Ok(seconds));
        prop_assert_eq!(parse_duration(&format_duration_padded(seconds)), Ok(seconds));
    }

    #[test]
    fn sizes_survive_printing(count in 0..1024u64, shift in 0..30) {
        prop_assert_eq!(parse_memory(&format_memory(count << shift)), Ok(count << shift));
    }

    #[test]
    fn fractions_are_never_too_small(thousandths in 0..1_000_000u64) {
        let text = format!("{}.{:03}G", thousandths / 1000, thousandths % 1000);
        prop_assert_eq!(parse_memory(&text), Ok((thousandths * 1024).div_ceil(1000)));
    }

    #[test]
    fn dates_survive_printing(seconds in 0..8_000_000_000i64) {
        let now = now().with_time_zone(TimeZone::UTC);
        let text = format_date(seconds * 1000, &TimeZone::UTC);
        prop_assert_eq!(parse_date(&text, &now, Direction::Past), Ok(seconds * 1000));
    }

    #[test]
    fn ranges_in_any_order_name_their_union(ranges in vec((0..60u32, 0..30u32, 1..5u32), 1..6)) {
        let given: Vec<_> = ranges.iter().map(|&(first, span, step)| Run { first, last: first + span, step }).collect();
        let union: BTreeSet<_> = indexes(&given).into_iter().collect();
        let runs = parse_tasks(&format_tasks(&given)).unwrap();
        prop_assert!(berth_state::TaskSet::from_runs(&runs).is_some());
        prop_assert_eq!(indexes(&runs), Vec::from_iter(union));
    }

    #[test]
    fn dependencies_survive_printing(items in vec("after:[1-9]\\+[1-9]|after(ok|any|corr|notok):[1-9]{1,5}(_[0-9])?|singleton", 2..5), any: bool) {
        let text = items.join(if any { "?" } else { "," });
        prop_assert_eq!(format_dependencies(&parse_dependencies(&text).unwrap()).replace("(unfulfilled)", ""), text);
    }

    #[test]
    fn any_text_gives_a_value_or_one_line(text in "(now|after|pm|[0-9]{1,11}|[-+:.,/_%?\\[\\]TGé \n]){0,7}") {
        let errors = [
            parse_memory(&text).err(),
            parse_time_limit(&text).err(),
            parse_array(&text).err(),
            parse_job_refs(&text).err(),
            parse_job_states(&text).err(),
            parse_dependencies(&text).err(),
            parse_date(&text, &now(), Direction::Future).err(),
        ];
        errors.into_iter().flatten().for_each(|error| assert_says(error, &[" is not "]));
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn licences_survive_printing(all in vec(("[a-z]{1,4}(@db)?", 0..5u32), 0..4)) {
        let all: Vec<_> = all.into_iter().map(|(name, count)| berth_proto::License { name, count }).collect();
        prop_assert_eq!(parse_licenses(&format_licenses(&all)).unwrap(), all);
    }

    #[test]
    fn any_list_of_resources_is_read_or_refused(text in "(gpu|gres|:|,|\\(S:|\\)|-|[0-9]{1,12}|[kP\u{e9}]){0,8}") {
        for gres in parse_gres(&text).unwrap_or_default() {
            prop_assert!(!gres.name.is_empty() && gres.sockets.len() <= 64);
        }
        prop_assert!(parse_gres_requests(&text).unwrap_or_default().iter().all(|gres| gres.count > 0));
    }
}
