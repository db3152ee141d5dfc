//! A shepherd's end of the lane to its client.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use berth_client::lane::{self, Lane};
use berth_client::{Heard, Line};
use berth_proto::{self as pb, directive, notice, opening};

/// How long a client may be out of reach before it counts as dead: one that has never been reached,
/// and one that has.
const FIRST_PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Uplink {
    line: Line,
    lane: Lane,
    window: i64,
    patience: Duration,
}

impl Uplink {
    pub fn open(charge: &pb::Charge) -> Self {
        let join = opening::Kind::Join(charge.client.clone().unwrap_or_default());
        let line = Line::open(OsStr::from_bytes(&charge.socket).as_ref(), join);
        Self {
            line,
            lane: Lane::default(),
            window: lane::window(charge.node_names.len()),
            patience: FIRST_PATIENCE,
        }
    }

    pub fn window(&self) -> i64 {
        self.window
    }

    pub fn send(&mut self, kind: notice::Kind) {
        self.lane.send(&pb::Notice { kind: Some(kind) }).for_each(|parcel| self.line.send(parcel));
    }

    /// Input of this cost has been used.
    pub fn repay(&mut self, cost: i64) {
        if let Some(credit) = self.lane.repay(cost, self.window) {
            self.send(notice::Kind::Credit(credit));
        }
    }

    /// `None` once the client has gone. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<directive::Kind> {
        loop {
            match self.line.next().await {
                Heard::Connected => self.lane.resume().for_each(|parcel| self.line.send(parcel)),
                Heard::Broken(_, outage) => (outage < self.patience).then_some(())?,
                Heard::Parcel(parcel) if parcel.closed => return None,
                Heard::Parcel(parcel) => {
                    self.patience = PATIENCE;
                    let directive = self.lane.receive::<pb::Directive>(parcel).ok()?;
                    if let Some(kind) = directive.and_then(|directive| directive.kind) {
                        return Some(kind);
                    }
                }
            }
        }
    }

    pub async fn close(self) {
        self.line.close().await;
    }
}
