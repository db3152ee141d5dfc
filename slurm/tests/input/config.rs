use std::fs;

use berth_proto::{PartitionState, Site, UNLIMITED, memory::Kind};
use berth_slurm::config::{self, ConfigError};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::{assert_says, seeded};

/// Writes the files to a directory, and loads the first.
pub fn load(files: &[(&str, &str)]) -> Result<Site, ConfigError> {
    let dir = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
    config::load(dir.path().join(files[0].0))
}

fn toml(text: &str) -> Result<Site, ConfigError> {
    load(&[("site.toml", text)])
}

const NODES: &str = "[[nodes]]\nnames = \"n[1-2]\"\ncpus = 4\nmemory = \"8G\"\n";

#[test]
fn nodes_alone_make_a_site() {
    let site = toml("[[nodes]]\nnames = 'n1'").unwrap();
    assert_eq!(site, config::single_node("n1", 1, 1));
}

#[test]
fn the_manuals_example_means_what_it_says() {
    let manual = include_str!("../../../docs/configuration.md");
    let example = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let site = toml(example).unwrap();
    assert_eq!(toml(&format!("\u{feff}{}", example.replace('\n', "\r\n"))).unwrap(), site);
    assert_eq!(site.settings.unwrap().default_memory.unwrap().kind, Some(Kind::PerCpuMb(2048)));
    let gpu = site.nodes.last().unwrap();
    assert_eq!((site.nodes.len(), gpu.cpus, gpu.memory_mb, gpu.gres[0].count), (18, 128, 1 << 20, 4));
    let times: Vec<_> =
        site.partitions.iter().map(|p| (p.is_default, p.default_time_s, p.max_time_s)).collect();
    assert_eq!(times, [(true, Some(3600), 172_800), (false, None, 43_200)]);
}

#[test]
fn scheduling_and_resources_can_be_set() {
    let cluster =
        "backfill = 'off'\nprefer_short = false\nfirm_reservations = 3\nlicenses = ['a:2', 'b@db']\n";
    let more =
        "sockets = 4\ngres = ['gpu:x:2(S:0,2-3)', 'nic']\n[[partitions]]\nname = 'p'\nexclusive = true";
    let site = toml(&format!("{cluster}{NODES}{more}")).unwrap();
    let settings = site.settings.unwrap();
    assert_eq!(
        (settings.backfill(), settings.prefer_short, settings.firm_reservations),
        (berth_proto::Backfill::Off, false, 3)
    );
    assert_eq!(berth_slurm::values::format_licenses(&site.licenses), "a:2,b@db");
    assert_eq!(
        site.nodes[0].gres.iter().map(|gres| &gres.sockets[..]).collect::<Vec<_>>(),
        [&[0, 2, 3][..], &[]]
    );
    assert!(site.partitions[0].exclusive);
    assert_says(
        toml(&format!("backfill = 'easy'\n{NODES}")).unwrap_err(),
        &["site.toml:1: ", "shortest_first"],
    );
}

#[test]
fn a_lone_partition_is_the_default_and_has_every_node() {
    let site = toml(&format!("{NODES}[[partitions]]\nname = 'p'\nstate = 'drain'\ndefault_time = '1h 30m'"))
        .unwrap();
    let p = &site.partitions[0];
    assert_eq!((p.is_default, p.nodes.len(), p.state()), (true, 2, PartitionState::Drain));
    assert_eq!((p.default_time_s, p.max_time_s), (Some(5400), UNLIMITED));
}

#[test]
fn mistakes_are_refused_with_their_line() {
    let partition = |rest: &str| format!("{NODES}[[partitions]]\nname = 'p'\n{rest}");
    for (text, parts) in [
        (NODES.replace("cpus", "cpu"), [":3:", "unknown key 'cpu' (did you mean cpus?)"]),
        (NODES.replace("nodes", "node"), [":1:", "did you mean nodes?"]),
        (NODES.replace("[[nodes]]", "[nodes]"), [":1:", "[[nodes]]"]),
        (NODES.replace("= 4", "= 0"), [":3:", "from 1 to 65535"]),
        (NODES.replace("= 4", "= "), [":3:", "site.toml"]),
        (NODES.replace("\"8G\"", "8000"), [":4:", "with a unit"]),
        (format!("{NODES}gpu_files = '/dev/nvidia0'"), [":1:", "more GPUs than gres"]),
        (format!("prolog = 'check.sh'\n{NODES}"), [":1:", "absolute path"]),
        (NODES.replace("n[1-2]", "../x"), [":1:", "not a host name"]),
        (NODES.replace("1-2", "1-999999999"), [":2:", "more than"]),
        (NODES.replace("1-2", "1-200000"), [":1:", "at most 100000 nodes"]),
        (format!("{NODES}sockets = 3"), [":1:", "4 CPUs do not match"]),
        (NODES.repeat(2), [":5:", "node n1 is already defined"]),
        (format!("kill_wait = 30\n{NODES}"), [":1:", "use units"]),
        (format!("node_timout = '5m'\n{NODES}"), [":1:", "did you mean node_timeout?"]),
        (partition("nodes = 'n3'"), [":5:", "no node is named 'n3'"]),
        (partition("max_time = '1h'\ndefault_time = '2h'"), [":5:", "above its maximum"]),
        (partition("[[partitions]]\nname = 'p'"), [":7:", "already defined"]),
        (
            partition("default = true\n[[partitions]]\nname = 'q'\ndefault = true"),
            [":8:", "both be the default"],
        ),
        (String::new(), ["site.toml: ", "no node"]),
    ] {
        assert_says(toml(&text).unwrap_err(), &parts);
    }
    assert_says(
        config::load("/nonexistent/site.toml").unwrap_err(),
        &["/nonexistent/site.toml", "cannot read"],
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_edit_gives_a_valid_site_or_one_line(edits in vec((0..NODES.len(), "[\\[\\]\"=0-9a-z.,\n -]{0,2}"), 1..3)) {
        let mut text = format!("{NODES}\n\n");
        edits.iter().for_each(|(at, new)| text.replace_range(*at..=*at, new));
        match toml(&text) {
            Ok(site) => prop_assert!(site.nodes.iter().all(|node| node.cpus > 0 && node.memory_mb > 0)),
            Err(error) => assert_says(error, &["site.toml:"]),
        }
    }
}
