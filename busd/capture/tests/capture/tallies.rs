use busway_capture::{Bucket, Histogram, Kind, Lane, Member, Outcome, Tally};
use busway_tests::{INTERFACE, Message};

use crate::{at, awake, delivered, from, woken};

fn key(kind: Kind, name: &str) -> (Kind, Member) {
    (kind, Member { interface: INTERFACE.into(), name: name.into() })
}

#[test]
fn buckets_double_and_include_their_upper_bound() {
    let mut histogram = Histogram::default();
    [2, 5, 8, 9].into_iter().for_each(|value| histogram.add(value));
    let expected =
        [(2, 2, 1), (3, 4, 0), (5, 8, 2), (9, 16, 1)].map(|(from, to, count)| Bucket { from, to, count });
    assert_eq!(histogram.buckets(), expected);
    [0, u64::MAX].into_iter().for_each(|value| histogram.add(value));
    assert_eq!(histogram.buckets().last(), Some(&Bucket { from: (1 << 63) + 1, to: u64::MAX, count: 1 }));
}

#[test]
fn a_figure_is_known_only_once_a_record_tells_it() {
    let (mut tally, signal) = (Tally::default(), from(":1.1", 1, Message::signal("Tell")));
    let mut add = |record| {
        tally.add(&record);
        [tally.total.recipients, tally.total.wakeups, tally.total.inline]
    };
    let recipients = [woken(2), awake(3)];
    assert_eq!(add(at(0, &signal)), [None; 3]);
    assert_eq!(add(delivered(at(1, &signal), Lane::Unknown, &recipients)), [Some(2), None, None]);
    assert_eq!(add(delivered(at(2, &signal), Lane::Inline, &recipients)), [4, 1, 1].map(Some));
    let exact = tally.total.exact();
    assert_eq!([exact.recipients, exact.peak_recipients, exact.wakeups, exact.inline], [None; 4]);
    let received = tally.peers.get(":1.3").unwrap().received;
    assert_eq!((received.messages, received.wakeups), (2, Some(0)));
}

#[test]
fn only_the_callee_or_the_bus_answers_a_call_and_only_once() {
    let mut tally = Tally::default();
    for (serial, replier) in [(1, ":1.2"), (2, "org.freedesktop.DBus")] {
        let call = from(":1.1", serial, Message::call("a.b", "Ask"));
        tally.add(&delivered(at(0, &call), Lane::Daemon, &[woken(2)]));
        let mut answer = |sender| tally.add(&at(5, &from(sender, 1, Message::reply_to(":1.1", serial))));
        assert_eq!([":1.9", replier, replier].map(|sender| answer(sender).is_some()), [false, true, false]);
    }
    assert_eq!(tally.members.get(&key(Kind::Return, "Ask")).unwrap().messages, 2);
    assert_eq!(tally.members.get(&(Kind::Return, Member::default())).unwrap().messages, 4);
}

#[test]
fn a_reply_finds_its_method_in_the_next_interval() {
    let mut tally = Tally::default();
    tally.add(&at(0, &from(":1.1", 1, Message::call("a.b", "Ask"))));
    assert_eq!(tally.take().total.messages, 1);
    tally.add(&at(1, &from(":1.2", 1, Message::reply_to(":1.1", 1))));
    assert_eq!(tally.members.rows(), [(&key(Kind::Return, "Ask"), &tally.total)]);
}

#[test]
fn a_flood_of_new_names_keeps_the_sums_and_the_busy_rows_and_ends_each_call_once() {
    let (mut tally, busy, mut forgotten) = (Tally::default(), from(":1.1", 1, Message::signal("Busy")), 0);
    for n in 0..30_000 {
        let call = from(&format!(":2.{n}"), 1, Message::call("a.b", &format!("M{n}")));
        let ended = tally.add(&at(n, &call));
        forgotten += usize::from(ended.is_some_and(|ended| matches!(ended.outcome, Outcome::Forgotten(_))));
        if n >= 20_000 && n % 10 == 0 {
            tally.add(&at(n, &busy));
        }
    }
    let rows = tally.members.rows();
    assert!(rows.len() <= 8192 && tally.peers.rows().len() <= 8192);
    assert_eq!((rows[0].0, rows[0].1.messages), (&key(Kind::Signal, "Busy"), 1000));
    assert_eq!(
        rows.iter().map(|(_, row)| *row).chain(tally.members.rest()).map(|row| row.messages).sum::<u64>(),
        31_000
    );
    assert_eq!((forgotten, tally.calls.finish(Default::default()).count()), (30_000 - 16_384, 16_384));
}

#[test]
fn a_serial_that_is_used_again_ends_the_older_call() {
    let (mut tally, call) = (Tally::default(), from(":1.1", 1, Message::call("a.b", "Ask")));
    tally.add(&at(0, &call));
    assert!(
        matches!(tally.add(&at(7, &call)).unwrap().outcome, Outcome::Unanswered(time) if time.as_nanos() == 7)
    );
    assert_eq!(tally.calls.finish(Default::default()).count(), 1);
}
