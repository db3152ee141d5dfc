//! Tokens and idempotency keys end when they should, and are bounded in number.

use berth_proto::{self as pb, Cause, command::Action};

use crate::fixture::{ALICE, BOB, Bench, ask, caller, site};
use crate::{Restore, TokenDigest};

fn create(bench: &mut Bench, uid: u32, secret: &str, lifetime_s: u32) -> Vec<Cause> {
    let new = pb::NewToken { digest: TokenDigest::of(secret).0.into(), lifetime_s, ..Default::default() };
    bench.change(
        uid,
        pb::change::Kind::Token(pb::TokenChange { kind: Some(pb::token_change::Kind::Create(new)) }),
    )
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
