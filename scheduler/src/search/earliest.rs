//! The earliest time at which a shape fits, found by one sweep over its nodes' timelines.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use berth_proto as pb;
use berth_state::{NodeId, Room, Time};

use super::Search;

pub struct Slot {
    /// `Time::NEVER` behind jobs with no time limit.
    pub start: Time,
    pub shares: Vec<pb::Share>,
}

/// From then on, a job that starts has that much room on the node at that position.
struct Change {
    at: Time,
    position: usize,
    room: Room,
}

impl Search<'_> {
    /// Looks no further than `latest`.
    pub fn earliest(&self, seconds: u32, latest: Time) -> Option<Slot> {
        let shape = &self.fit.shape;
        let partition = self.state.site().partition(shape.partition)?;
        let nodes =
            if shape.required.len() == shape.max_nodes as usize { &shape.required } else { &partition.nodes };
        let mut changes = self.changes(nodes, seconds, latest);
        changes.sort_unstable_by_key(|change| change.at);

        // Each node's room, and since when it has had any.
        let mut rooms = vec![(Room::default(), Time::NEVER); nodes.len()];
        let mut census = BTreeMap::<Room, u32>::new();
        for at_once in changes.chunk_by(|a, b| a.at == b.at) {
            let start = at_once[0].at;
            for change in at_once {
                let Some((room, since)) = rooms.get_mut(change.position) else { continue };
                match census.get_mut(room) {
                    Some(1) => drop(census.remove(room)),
                    Some(count) => *count -= 1,
                    None => *since = start,
                }
                *room = change.room;
                if room.tasks > 0 {
                    *census.entry(*room).or_default() += 1;
                }
            }
            let has_room = |node| nodes.binary_search(node).is_ok_and(|at| rooms[at].0.tasks > 0);
            if self.fit.could_hold(census.iter().rev().map(|(&room, &count)| (room, count)))
                && shape.required.iter().all(has_room)
                && let Some(shares) = self.place_at(start, seconds, nodes, &rooms)
            {
                return Some(Slot { start, shares });
            }
        }
        None
    }

    /// Whether the node has room for part of the job at any start before `time`.
    pub fn has_room_before(&self, node: NodeId, seconds: u32, time: Time) -> bool {
        self.changes(&[node], seconds, Time(time.0 - 1)).iter().any(|change| change.room.tasks > 0)
    }

    fn changes(&self, nodes: &[NodeId], seconds: u32, mut latest: Time) -> Vec<Change> {
        let (site, fit, now) = (self.state.site(), self.fit, self.viewer.now);
        let span_ms = site.freed_at(now, seconds).ms_since(now);
        let is_simple =
            fit.shape.min_nodes == 1 && fit.shape.takes_any_node() && fit.shape.licenses.is_empty();
        let (mut changes, mut points) = (Vec::new(), Vec::new());
        for (position, &node) in nodes.iter().enumerate().filter(|&(_, &node)| fit.suits(site, node)) {
            self.on_node(node, Time::NEVER, |timeline| {
                timeline.turning_points(span_ms, &mut points);
                let mut last = Room::default();
                for &at in &points {
                    if at > latest {
                        break;
                    }
                    let room = fit
                        .room(site, node, timeline.free_over(at, self.until(at, seconds)))
                        .unwrap_or_default();
                    if room != last {
                        changes.push(Change { at, position, room });
                        last = room;
                        // Once one node can take the whole job, later times do not matter.
                        if is_simple && room.tasks > 0 && fit.could_hold([(room, 1)].into_iter()) {
                            latest = at;
                        }
                    }
                }
            });
        }
        // A licence that comes free is a time worth trying, though no node changes.
        for &(license, _) in &fit.shape.licenses {
            self.on_license(license, |timeline| timeline.turning_points(span_ms, &mut points));
            changes.extend(points.iter().map(|&at| Change {
                at,
                position: usize::MAX,
                room: Room::default(),
            }));
        }
        changes.retain(|change| change.at <= latest);
        changes
    }

    fn place_at(
        &self,
        start: Time,
        seconds: u32,
        nodes: &[NodeId],
        rooms: &[(Room, Time)],
    ) -> Option<Vec<pb::Share>> {
        let (site, until) = (self.state.site(), self.until(start, seconds));
        if self.missing_license(start, until).is_some() {
            return None;
        }
        // The nodes that come free last, which leaves the others to backfill. With no time to wait for,
        // those that come free first.
        let usable = nodes.iter().zip(rooms).filter(|(_, (room, _))| room.tasks > 0);
        let mut order: Vec<_> = usable
            .map(|(&node, &(_, since))| {
                let weight = site.hardware(node).map_or(0, |hardware| hardware.weight);
                (if start == Time::NEVER { since } else { start }, weight, Reverse(since), node)
            })
            .collect();
        order.sort_unstable();
        let free = |node| self.free_over(node, start, until);
        self.fit.place(site, free, order.into_iter().map(|(.., node)| (node, free(node))))
    }
}
