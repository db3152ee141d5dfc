//! Nodes as cards while they are few, and else as tiles, which shrink as their number grows.

use std::fmt::Write;

use askama::Template;
use berth_proto as pb;
use berth_scheduler::words::agree;

use super::load::{KINDS, Load};
use crate::http::dashboard::rows::grouped;

/// Above this many, a link leads to a row of tiles, and not to each.
const MAX_LINKED: usize = 1200;
/// How many nodes such a link shows.
pub const CLOSE_UP: usize = 200;
/// A tile's side, and the distance from one to the next.
const SIDE: usize = 20;
const PITCH: usize = 24;

#[derive(Template)]
#[template(path = "map.html")]
pub struct Map {
    areas: Vec<Area>,
    columns: usize,
}

struct Area {
    name: String,
    summary: String,
    load: Load,
    cards: Vec<Card>,
    height: usize,
    /// A path for each kind.
    layers: Vec<(&'static str, String)>,
    links: Vec<Link>,
}

struct Card {
    name: String,
    load: Load,
    is_out: bool,
}

struct Link {
    path: String,
    title: String,
    x: usize,
    y: usize,
    width: usize,
}

fn columns_for(nodes: usize) -> usize {
    match nodes {
        ..=200 => 25,
        201..=320 => 40,
        321..=600 => 50,
        601..=2500 => 100,
        _ => CLOSE_UP,
    }
}

fn load_of(node: &pb::MapNode) -> Load {
    Load::of(&node.cpus)
}

impl Map {
    /// `close_up` gives the address of the nodes from some place in the map onwards.
    pub fn new(areas: &[pb::MapArea], max_cards: usize, close_up: impl Fn(usize) -> String) -> Self {
        let count: usize = areas.iter().map(|area| area.nodes.len()).sum();
        let (mut map, mut before) = (Self { areas: Vec::new(), columns: columns_for(count) }, 0);
        for pb::MapArea { partition, nodes } in areas {
            let load = Load::of_nodes(nodes);
            let (size, cpus) = (nodes.len() as u64, load.total());
            let mut area = Area {
                name: if partition.is_empty() { "In no partition".into() } else { partition.clone() },
                summary: format!(
                    "{} {}, {} {}",
                    grouped(size),
                    agree(size, "node", "nodes"),
                    grouped(cpus),
                    agree(cpus, "CPU", "CPUs")
                ),
                load,
                cards: Vec::new(),
                height: nodes.len().div_ceil(map.columns) * PITCH,
                layers: Vec::new(),
                links: Vec::new(),
            };
            if count <= max_cards {
                let card = |node: &pb::MapNode| Card {
                    name: node.name.clone(),
                    load: load_of(node),
                    is_out: !node.outage.is_empty(),
                };
                area.cards = nodes.iter().map(card).collect();
            } else {
                area.layers = KINDS.into_iter().zip(map.layers(nodes)).collect();
                area.links = if count <= MAX_LINKED {
                    map.node_links(nodes)
                } else {
                    map.row_links(nodes, |at| close_up(before + at))
                };
            }
            before += nodes.len();
            map.areas.push(area);
        }
        map
    }

    fn width(&self) -> usize {
        self.columns * PITCH
    }

    fn corner(&self, at: usize) -> (usize, usize) {
        (at % self.columns * PITCH, at / self.columns * PITCH)
    }

    /// A tile fills from below. One that is too small for that takes the colour of most of its CPUs.
    fn layers(&self, nodes: &[pb::MapNode]) -> [String; KINDS.len()] {
        let mut paths = <[String; KINDS.len()]>::default();
        for (at, node) in nodes.iter().enumerate() {
            let ((x, y), mut load) = (self.corner(at), load_of(node));
            if self.columns == CLOSE_UP {
                let most = (0..KINDS.len()).rev().max_by_key(|&kind| load.0[kind]);
                load = Load(std::array::from_fn(|kind| u64::from(Some(kind) == most)));
            }
            let (level, mut below) =
                (|cpus: u64| (cpus * SIDE as u64).div_ceil(load.total().max(1)) as usize, 0);
            for (path, cpus) in paths.iter_mut().zip(load.0) {
                let (bottom, top) = (level(below), level(below + cpus));
                if top > bottom {
                    // Writing to a String cannot fail.
                    let _ = write!(path, "M{x} {}h{SIDE}v{}H{x}", y + SIDE - top, top - bottom);
                }
                below += cpus;
            }
        }
        paths
    }

    fn node_links(&self, nodes: &[pb::MapNode]) -> Vec<Link> {
        let link = |(at, node): (usize, &pb::MapNode)| {
            let ((x, y), title) = (self.corner(at), format!("{}: {}", node.name, load_of(node).words()));
            Link { path: format!("/nodes/{}", node.name), title, x, y, width: SIDE }
        };
        nodes.iter().enumerate().map(link).collect()
    }

    fn row_links(&self, nodes: &[pb::MapNode], close_up: impl Fn(usize) -> String) -> Vec<Link> {
        let link = |(row, nodes): (usize, &[pb::MapNode])| Link {
            path: close_up(row * self.columns),
            title: format!(
                "{} to {}: {}",
                nodes[0].name,
                nodes[nodes.len() - 1].name,
                Load::of_nodes(nodes).words()
            ),
            x: 0,
            y: row * PITCH,
            width: nodes.len() * PITCH - (PITCH - SIDE),
        };
        nodes.chunks(self.columns).enumerate().map(link).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_thousand_nodes_make_a_small_drawing_with_a_link_to_each_row() {
        let cpus = Some(pb::CpuFigures { total: 4, active: 3, usable: 1, ..Default::default() });
        let node = |n| pb::MapNode { name: format!("n{n}"), cpus: cpus.clone(), ..Default::default() };
        let area = || pb::MapArea { partition: "p".into(), nodes: (0..5000).map(node).collect() };
        let html = Map::new(&[area(), area()], 60, |from| format!("/{from}")).to_string();
        assert!(html.len() < 250_000, "{}", html.len());
        assert_eq!([html.matches("h20v20").count(), html.matches("<a ").count()], [10_000, 50]);
        assert!(html.contains("href=\"/9800\"") && html.contains("n4800 to n4999: 600 used, 200 free"));
    }
}
