//! Tokens and idempotency keys end when they should, and are bounded in number.

use berth_proto::{self as pb, Cause, command::Action, token_change::Kind};

use crate::fixture::{ALICE, BOB, Bench, ask, caller, site};
use crate::{Restore, TokenDigest};

fn create(bench: &mut Bench, uid: u32, secret: &str, lifetime_s: u32) -> Vec<Cause> {
    let new = pb::NewToken { digest: TokenDigest::of(secret).0.into(), lifetime_s, ..Default::default() };
    change(bench, uid, Kind::Create(new))
}

fn change(bench: &mut Bench, uid: u32, kind: Kind) -> Vec<Cause> {
    bench.change(uid, pb::change::Kind::Token(pb::TokenChange { kind: Some(kind) }))
}

#[test]
fn expired_tokens_make_room_for_new_ones() {
    let mut bench = Bench::new(site(1, 1));
    (0..100).for_each(|n| assert_eq!(create(&mut bench, ALICE, &n.to_string(), 60), []));
    assert_eq!(create(&mut bench, ALICE, "more", 60), [Cause::OverCapacity]);
    assert_eq!(create(&mut bench, BOB, "0", 60), [Cause::InvalidRequest]);
    assert_eq!(create(&mut bench, BOB, "long", u32::MAX), [Cause::InvalidRequest]);
    assert!(bench.state.token(TokenDigest::of("0"), bench.now).is_some());
    bench.pass_s(60);
    assert!(bench.state.token(TokenDigest::of("0"), bench.now).is_none());
    assert_eq!(create(&mut bench, ALICE, "more", 60), []);
}

fn open_session(bench: &mut Bench, uid: u32, from: &str, secret: &str) -> Vec<Cause> {
    let new = pb::NewSession { from: TokenDigest::of(from).id(), digest: TokenDigest::of(secret).0.into() };
    change(bench, uid, Kind::OpenSession(new))
}

#[test]
fn a_link_opens_one_session_and_a_token_takes_its_sessions_with_it() {
    let mut bench = Bench::new(site(1, 1));
    let is_valid =
        |bench: &Bench, secret: &str| bench.state.token(TokenDigest::of(secret), bench.now).is_some();
    let digest = TokenDigest::of("link").0.into();
    let link = pb::NewToken { digest, lifetime_s: 60, session_s: 600, ..Default::default() };
    assert_eq!(change(&mut bench, ALICE, Kind::Create(link)), []);
    assert_eq!(open_session(&mut bench, BOB, "link", "stolen"), [Cause::InvalidRequest]);
    assert_eq!(open_session(&mut bench, ALICE, "link", "first"), []);
    assert_eq!(open_session(&mut bench, ALICE, "link", "second"), [Cause::InvalidRequest]);
    assert_eq!(open_session(&mut bench, ALICE, "first", "grandchild"), [Cause::InvalidRequest]);

    create(&mut bench, ALICE, "token", 3600);
    for n in 0..200 {
        bench.pass_s(1);
        assert_eq!(open_session(&mut bench, ALICE, "token", &n.to_string()), []);
    }
    assert_eq!(["first", "179", "180"].map(|secret| is_valid(&bench, secret)), [true, false, true]);
    assert_eq!(change(&mut bench, ALICE, Kind::Revoke(TokenDigest::of("token").id())), []);
    assert_eq!(["first", "199"].map(|secret| is_valid(&bench, secret)), [true, false]);
    bench.pass_s(400);
    assert!(!is_valid(&bench, "first"));
}

#[test]
fn a_key_outlasts_its_request_id_and_a_snapshot_for_a_day() {
    let mut bench = Bench::new(site(1, 1));
    let submit = |bench: &mut Bench| {
        let mut command = bench.command(caller(ALICE), Action::Enqueue(ask().enqueue()));
        command.request.as_mut().unwrap().key = Some(pb::IdempotencyKey { high: 1, low: 2, request: 3 });
        bench.apply(command).job
    };
    assert_eq!(submit(&mut bench), 1);
    bench.pass_s(23 * 3600);
    let mut restore = Restore::default();
    bench.state.records().for_each(|record| restore.add(record).unwrap());
    bench.state = restore.finish().unwrap();
    assert_eq!(submit(&mut bench), 1);
    bench.pass_s(3601);
    assert_eq!([submit(&mut bench), submit(&mut bench)], [2, 2]);
}
