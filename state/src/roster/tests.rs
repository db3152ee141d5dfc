use berth_proto::roster_change::Kind;

use super::*;
use crate::Site;

const NOW: Time = Time(1_000_000);

fn change(roster: &Roster, kind: Kind) -> Result<Roster, String> {
    let founders = vec![pb::Seat { id: 1, address: "ctl1:1".into(), votes: true }];
    let change = pb::RosterChange { founders, kind: Some(kind) };
    roster.after(&change, &Site::default(), NOW).map_err(|refusal| refusal.detail)
}

fn invite(roster: &Roster, secret: u8, role: HostRole, host: &str) -> Result<Roster, String> {
    let invitation = pb::Invitation {
        digest: vec![secret; 32],
        role: role.into(),
        hosts: vec![host.into()],
        address: if role.has_seat() { format!("{host}:1") } else { String::new() },
        valid_s: 60,
        ..Default::default()
    };
    change(roster, Kind::Invite(pb::Invite { invitations: vec![invitation] }))
}

fn dismiss(roster: &Roster, name: &str) -> Result<Roster, String> {
    change(roster, Kind::Dismiss(pb::Dismiss { names: vec![name.into()] }))
}

fn redeem(secret: u8, role: HostRole, host: &str, key: u8) -> pb::Redeem {
    pb::Redeem { digest: vec![secret; 32], role: role.into(), host: host.into(), key: vec![key] }
}

#[test]
fn an_id_is_given_once_and_a_retry_gets_the_same() {
    let mut roster = Roster::default();
    for (secret, id) in [(1, 2), (2, 3)] {
        roster = invite(&roster, secret, HostRole::Controller, "ctl2").unwrap();
        let join = redeem(secret, HostRole::Controller, "ctl2", 1);
        for _ in 0..2 {
            roster.redeem(&join, NOW).unwrap();
            assert_eq!(roster.seats().map(|seat| seat.id).collect::<Vec<_>>(), [1, id]);
        }
        assert!(roster.redeem(&redeem(secret, HostRole::Controller, "ctl2", 2), NOW).is_err());
        assert!(invite(&roster, 9, HostRole::Replica, "ctl2").unwrap_err().contains("remove it first"));
        roster = dismiss(&roster, &id.to_string()).unwrap();
        assert!(roster.redeem(&join, NOW).is_err());
        for role in [HostRole::Controller, HostRole::Login] {
            assert!(!roster.admits(role, &pb::controller_name(id), u64::MAX));
        }
    }
    assert_eq!(dismiss(&roster, "ctl1").unwrap_err(), "the last voting controller cannot be removed");
    assert_eq!(Roster::restore(roster.record().unwrap()), roster);
}

#[test]
fn only_a_hosts_latest_grant_counts() {
    let (mut roster, mut grants) = (Roster::default(), vec![0]);
    assert_eq!(roster.record(), None);
    for secret in 1..=4 {
        roster = invite(&roster, secret, HostRole::Login, "door").unwrap();
        let join = redeem(secret, HostRole::Login, "door", 1);
        assert!(roster.redeem(&join, NOW.plus_s(60)).is_err());
        roster.redeem(&join, NOW).unwrap();
        let grant = roster.check(&join, NOW).unwrap().number;
        assert!(roster.admits(HostRole::Login, "door", grant));
        assert!(grants.iter().all(|&old| !roster.admits(HostRole::Login, "door", old)));
        grants.push(grant);
        if secret % 2 == 0 {
            roster = dismiss(&roster, "door").unwrap();
            assert!(!roster.admits(HostRole::Login, "door", grant));
        }
        assert_eq!(Roster::restore(roster.record().unwrap()), roster);
    }
}

#[test]
fn invited_voters_count_towards_the_limit() {
    let mut roster = Roster::default();
    for n in 2..=9 {
        roster = invite(&roster, n, HostRole::Controller, &format!("ctl{n}")).unwrap();
    }
    assert!(invite(&roster, 10, HostRole::Controller, "ctl10").unwrap_err().contains("at most 9"));
    invite(&roster, 10, HostRole::Replica, "ctl10").unwrap();
}
