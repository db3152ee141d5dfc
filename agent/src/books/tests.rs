//! Which leaders the books obey, and how long they wait for one.

use super::*;

const NODE: &str = "boot/spool";
const HEARTBEAT: Duration = Duration::from_millis(400);

fn orders(term: u64, orders: impl IntoIterator<Item = (Attempt, Kind)>) -> pb::Orders {
    let order =
        |(attempt, kind): (Attempt, Kind)| pb::Order { attempt: Some(attempt.into()), kind: Some(kind) };
    let orders = orders.into_iter().map(order).collect();
    pb::Orders { term, incarnation: NODE.into(), heartbeat_ms: HEARTBEAT.as_millis() as u32, orders }
}

#[test]
fn a_deposed_leader_and_another_incarnations_orders_are_refused() {
    let (mut books, now) = (Books::new(NODE.into(), Held::new()), Instant::now());
    let launch =
        |term| orders(term, [(Attempt { job: 1, number: 0, step: None }, Kind::Launch(Default::default()))]);
    books.handle(Event::Connected, now);
    books.handle(Event::Orders(orders(5, [])), now);
    books.handle(Event::Connected, now);
    assert_eq!(books.handle(Event::Orders(launch(4)), now), [Effect::HangUp(Complaint::OldTerm(4))]);
    books.handle(Event::Connected, now);
    let foreign = pb::Orders { incarnation: "older".into(), ..launch(5) };
    assert_eq!(books.handle(Event::Orders(foreign), now), [Effect::HangUp(Complaint::OtherIncarnation)]);
    assert!(books.held.is_empty());
}

#[test]
fn a_quiet_leader_is_left_and_a_slow_one_gets_longer() {
    let (mut books, start) = (Books::new(NODE.into(), Held::new()), Instant::now());
    books.handle(Event::Connected, start);
    books.handle(Event::Orders(orders(1, [])), start);
    assert_eq!(books.handle(Event::Timer, start + HEARTBEAT / 2), []);
    assert_eq!(books.handle(Event::Timer, start + HEARTBEAT), [Effect::Send(pb::NodeMessage::default())]);

    let given_up = start + HEARTBEAT + PATIENCE;
    assert_eq!(books.deadline(), Some(given_up));
    assert_eq!(books.handle(Event::Timer, given_up), [Effect::HangUp(Complaint::Quiet)]);
    assert_eq!(books.deadline(), None);
    books.handle(Event::Connected, given_up);
    assert_eq!(books.deadline(), Some(given_up + MAX_PATIENCE));

    let welcomed = given_up + 2 * PATIENCE;
    books.handle(Event::Orders(orders(2, [])), welcomed);
    books.handle(Event::Timer, welcomed);
    assert_eq!(books.deadline(), Some(welcomed + 8 * PATIENCE));
}
