//! Formats of listings, and values on their way from a replica to a line.

use std::collections::BTreeSet;

use berth_proto::Rows;
use berth_slurm::fields::wire::{Decoder, Encoder};
use berth_slurm::fields::{JOB_FIELDS, SITE_FIELDS, Value};
use berth_slurm::format::{Clock, Command, FormatError, Layout, SINFO, SQUEUE, Style, Units, sacct_layout};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{assert_says, seeded};

fn line(layout: &Layout, command: Command, units: Units, row: &[Value]) -> String {
    let mut out = String::new();
    layout.write_row(&mut out, &Style { command, units, unconverted: false, clock: Clock::default() }, row);
    out
}

fn squeue(format: &str, row: &[Value]) -> String {
    line(&SQUEUE.letters(format).unwrap(), Command::Squeue, Units::default(), row)
}

fn value() -> impl Strategy<Value = Value<'static>> {
    prop_oneof![
        Just(Value::Absent),
        any::<String>().prop_map(|text| Value::Text(text.into())),
        "[\\x00-\\x{a0}]{0,9}".prop_map(|text| Value::Aside(text.into())),
        any::<i64>().prop_map(Value::Number),
        any::<u32>().prop_map(Value::Fraction),
        any::<i64>().prop_map(Value::Time),
        any::<u64>().prop_map(Value::Elapsed),
        any::<u32>().prop_map(Value::Limit),
        any::<u64>().prop_map(Value::Megabytes),
        any::<(u64, u32)>().prop_map(|(array, index)| Value::Task { array, index }),
        any::<(u32, u32)>().prop_map(|(code, signal)| Value::Exit { code, signal }),
        any::<([u64; 4], Option<(String, u64)>)>().prop_map(|([cpus, memory_mb, nodes, billing], named)| {
            let tres = berth_state::Tres { cpus, memory_mb, nodes, named: named.into_iter().collect() };
            Value::Tres { tres: Box::new(tres), billing }
        }),
    ]
}

#[test]
fn a_name_means_one_field() {
    let jobs: Vec<_> = JOB_FIELDS.iter().map(|field| (field.name, field.listed)).collect();
    let site: Vec<_> = SITE_FIELDS.iter().map(|field| (field.name, field.listed)).collect();
    for table in [jobs, site] {
        let mut seen = BTreeSet::new();
        for (name, listed) in table {
            assert!(name == "unused" || seen.insert(format!("field {name}")), "{name}");
            let Some(listed) = listed else { continue };
            let names = listed.names.split(',').map(str::to_ascii_lowercase);
            for spelling in listed.letters.chars().map(String::from).chain(names) {
                assert!(seen.insert(spelling.clone()), "{spelling}");
            }
        }
    }
}

#[test]
fn bad_formats_are_refused_with_their_cause() {
    assert_says(SQUEUE.letters("%999999999j").unwrap_err(), &["999999999", "10000"]);
    assert_says(SQUEUE.names("Name:99999999999999999999999").unwrap_err(), &["width"]);
    assert_says(sacct_layout("JobID%999999999").unwrap_err(), &["width"]);
    assert_eq!(SQUEUE.letters(&"%j".repeat(100_000)), Err(FormatError::TooManyColumns));
    assert_says(SQUEUE.letters("%j %").unwrap_err(), &["Invalid job format specification"]);
    assert_says(SQUEUE.names("Partiton").unwrap_err(), &["Partiton", "did you mean Partition?"]);
    assert_says(SINFO.names("port").unwrap_err(), &["Port", "not supported"]);
    assert_says(sacct_layout("dbindex").unwrap_err(), &["DBIndex", "not supported"]);
    assert_eq!(sacct_layout("all").unwrap().columns.len(), berth_slurm::format::sacct_names().len());
}

#[test]
fn memory_is_printed_in_slurms_units() {
    let amounts =
        [(0, "0"), (512, "512M"), (1280, "1280M"), (1536, "1.50G"), (10_240, "10G"), (1 << 20, "1T")];
    for (mb, shown) in amounts {
        assert_eq!(squeue("%m", &[Value::Megabytes(mb)]), format!("{shown}\n"));
    }
    let layout = sacct_layout("ReqMem%-9").unwrap();
    for (unit, shown) in [("g", "0.10G     \n"), ("K", "102400K   \n")] {
        assert_eq!(
            line(&layout, Command::Sacct, Units::named(unit).unwrap(), &[Value::Megabytes(100)]),
            shown
        );
    }
}

#[test]
fn text_is_cut_to_its_column_and_a_run_time_is_not() {
    let row = [Value::Text("größe".into()), Value::Elapsed(64)];
    assert_eq!(squeue("\x1b%3j\t%.3M", &row), "\x1bgr \t1:04\n");
    let layout = sacct_layout("JobName%5,Elapsed%4").unwrap();
    assert_eq!(line(&layout, Command::Sacct, Units::default(), &row), "grö+ 00:01:04 \n");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_format_is_read_as_written(columns in vec((any::<bool>(), 1..999usize, "[ijTPu]", "[^%]{0,4}"), 0..6)) {
        let written = columns.iter().map(|(right, width, letter, suffix)| {
            format!("%{}{width}{letter}{suffix}", if *right { "." } else { "" })
        });
        let layout = SQUEUE.letters(&written.collect::<String>()).unwrap();
        let read: Vec<_> = layout.columns.iter().map(|c| (c.right, c.width, &c.suffix)).collect();
        prop_assert_eq!(read, columns.iter().map(|c| (c.0, c.1, &c.3)).collect::<Vec<_>>());
    }

    #[test]
    fn any_format_is_refused_or_has_bounded_columns(format in "([%.:,+-]|[0-9]{1,12}|name|State|[a-zA-Zé ]){0,8}") {
        let layouts = [SQUEUE.letters(&format), SQUEUE.names(&format), SINFO.letters(&format), sacct_layout(&format)];
        for layout in layouts.into_iter().flatten() {
            prop_assert!(layout.columns.iter().all(|column| column.width <= 10_000));
        }
    }

    #[test]
    fn no_value_leaves_its_line(value in value(), width in 0..40usize, right in "\\.?") {
        let line = squeue(&format!("%{right}{width}j"), &[value]);
        let cell = line.strip_suffix('\n').unwrap();
        prop_assert!(!cell.contains(char::is_control) && cell.len() >= width, "{cell:?}");
    }

    #[test]
    fn values_survive_the_wire_and_a_torn_chunk_is_noticed(values in vec(value(), 2..9)) {
        let mut encoder = Encoder::default();
        values.iter().for_each(|value| encoder.push(value));
        let rows = encoder.take();
        let torn = Rows { cells: rows.cells.slice(..rows.cells.len() - 1), ..rows.clone() };
        let (mut decoder, mut row) = (Decoder::new(&rows), vec![Value::Absent; values.len()]);
        prop_assert_eq!(decoder.next_row(&mut row), Ok(true));
        prop_assert_eq!(&row, &values);
        prop_assert_eq!(decoder.next_row(&mut row), Ok(false));
        prop_assert!(Decoder::new(&torn).next_row(&mut row).is_err());
    }
}
