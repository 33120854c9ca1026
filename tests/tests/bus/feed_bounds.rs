//! What a feed's subscriber may not see or do, and the limits on feeds.

use busway_tests::*;
use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{SendFlags, bind, connect, getsockname, send, sendto};

use crate::descriptors::without_descriptors;
use crate::feed_reader::{Datagram, Feed, method, texts, totals};
use crate::feeds::{ALL, NOTHING, emit};
use crate::monitors::MONITORING;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSD,
        [
            receive_policy_holds_for_each_user_and_after_a_reload,
            a_feed_changes_class_with_its_connections_names,
            the_sequence_does_not_tell_that_a_rule_matched_a_forbidden_signal,
            what_is_addressed_to_somebody_never_reaches_a_feed,
            a_subscriber_cannot_publish,
            a_closed_feed_gets_nothing_of_the_next_one,
            a_feed_ends_with_its_connection_or_when_that_becomes_a_monitor,
        ]
    );
    add!(
        suite,
        Target::INLINE,
        [a_subscriber_cannot_remove_its_filter, joining_every_group_shows_a_subscriber_no_more]
    );
    suite.full_only(|suite| {
        add!(
            suite,
            Target::BUSD,
            [
                bad_requests_are_refused_with_their_reason,
                rules_are_limited,
                feeds_are_limited_by_connection_and_by_user
            ]
        );
        add!(suite, Target::DAEMON, [the_bus_has_only_so_many_feeds]);
    });
}

fn receive_policy_holds_for_each_user_and_after_a_reload(bus: &Bus) {
    let user = User::named("daemon");
    let anyone = r#"<policy context="default"><allow user="*"/></policy>"#;
    let deny = |context: &str, rule: &str| format!("{anyone}<policy {context}><deny {rule}/></policy>");
    let secret = r#"receive_interface="com.example.Test" receive_member="Secret""#;
    bus.reconfigure(&deny(r#"user="daemon""#, secret));
    let ([mut sender, mut ours], mut theirs) = (bus.clients(), user.act(|| bus.client()));
    let feeds = [Feed::open(&mut ours, &[ALL]), Feed::open(&mut theirs, &[ALL])];
    let mut heard = || {
        emit(&mut sender, &["Secret", "Open"]);
        sender.send(Message::signal("Secret").arg(Value::pattern(70_000)));
        feeds.each_ref().map(|feed| feed.after(&mut sender).join(", "))
    };
    assert_eq!(heard(), ["Secret, Open, lost 1", "Open"]);
    bus.reconfigure(anyone);
    assert_eq!(heard(), ["Secret, Open, lost 1"; 2]);
    bus.reconfigure(&deny(r#"user="daemon""#, secret));
    assert_eq!(heard(), ["Secret, Open, lost 1", "Open"]);
    bus.reconfigure(&deny(r#"context="default""#, &secret.replace("receive", "send")));
    assert_eq!(heard(), ["Open"; 2]);
}

fn a_feed_changes_class_with_its_connections_names(bus: &Bus) {
    const NAME: &str = "com.example.Shunned";
    bus.reconfigure(&format!(r#"<policy context="default"><deny send_destination="{NAME}"/></policy>"#));
    let (mut sender, mut clients) = (bus.client(), bus.clients::<2>());
    let feeds = clients.each_mut().map(|client| Feed::open(client, &[ALL]));
    let mut heard = || {
        emit(&mut sender, &["News"]);
        feeds.each_ref().map(|feed| feed.after(&mut sender).len())
    };
    for (client, expected) in clients.iter_mut().zip([[0, 1], [1, 0]]) {
        assert_eq!(heard(), [1, 1]);
        client.own(NAME);
        assert_eq!(heard(), expected);
        client.release_name(NAME);
    }
}

fn the_sequence_does_not_tell_that_a_rule_matched_a_forbidden_signal(bus: &Bus) {
    const NAME: &str = "com.example.Shunned";
    let rule = format!(r#"send_destination="{NAME}" send_interface="{INTERFACE}" send_member="Secret""#);
    bus.reconfigure(&format!(r#"<policy context="default"><deny {rule}/></policy>"#));
    let [mut sender, mut shunned, mut trusted] = bus.clients();
    shunned.own(NAME);
    let (feed, _other) = (Feed::open(&mut shunned, &[ALL]), Feed::open(&mut trusted, &["member='Other'"]));
    emit(&mut sender, &["Open", "Secret", "Open"]);
    let [Datagram::Signal(first, _), Datagram::Signal(second, signal)] = [feed.read(), feed.read()] else {
        panic!("expected two signals")
    };
    assert_eq!((second, signal.member()), (first + 1, "Open"));
}

fn what_is_addressed_to_somebody_never_reaches_a_feed(bus: &Bus) {
    let [mut sender, mut recipient, mut subscriber] = bus.clients();
    let feed = Feed::open(&mut subscriber, &[""]);
    for to in [recipient.name(), subscriber.name(), DRIVER.into()] {
        sender.send(Message::signal("Private").to(&to));
    }
    assert_eq!([recipient.recv().member(), subscriber.recv().member()], ["Private"; 2]);
    sender.round_trip(&mut recipient);
    subscriber.own("com.example.Name");
    assert_eq!(feed.after(&mut sender), ["NameOwnerChanged"]);
}

fn a_subscriber_cannot_publish(bus: &Bus) {
    let user = User::named("daemon");
    let [mut sender, mut subscriber] = bus.clients();
    let [forger, victim] = [(); 2].map(|()| Feed::open(&mut subscriber, &[ALL]));
    emit(&mut sender, &["Genuine"]);
    sender.sync();
    let mut datagram = vec![0; 4096];
    let len = rustix::io::read(&forger.socket, &mut datagram[..]).unwrap();
    let (socket, datagram) = (&forger.socket, &datagram[..len]);
    user.act(|| match SocketAddrNetlink::try_from(getsockname(&victim.socket).unwrap()) {
        Ok(victim) => {
            for address in [SocketAddrNetlink::new(0, 2), SocketAddrNetlink::new(victim.pid(), 0)] {
                assert_eq!(sendto(socket, datagram, SendFlags::empty(), &address), Err(Errno::PERM));
                assert_eq!(connect(socket, &address), Err(Errno::PERM));
            }
        }
        Err(_) => assert_eq!(send(socket, datagram, SendFlags::NOSIGNAL), Err(Errno::PIPE)),
    });
    assert_eq!(victim.after(&mut sender), ["Genuine"]);
}

fn a_subscriber_cannot_remove_its_filter(bus: &Bus) {
    let mut subscriber = bus.client();
    let feed = Feed::open(&mut subscriber, &[]);
    let error = aya::programs::SocketFilter::detach(&*feed.socket).unwrap_err();
    assert!(format!("{error:?}").contains("PermissionDenied"), "{error:?}");
}

/// Does nothing to a unix socket.
fn join_every_group(feed: &Feed) {
    if let Ok(address) = SocketAddrNetlink::try_from(getsockname(&feed.socket).unwrap()) {
        bind(&feed.socket, &SocketAddrNetlink::new(address.pid(), u32::MAX)).unwrap();
    }
}

fn joining_every_group_shows_a_subscriber_no_more(bus: &Bus) {
    let [mut sender, mut subscriber] = bus.clients();
    let (nosy, other) = (Feed::open(&mut subscriber, &["member='Own'"]), Feed::open(&mut subscriber, &[ALL]));
    join_every_group(&nosy);
    emit(&mut sender, &["Others", "Own"]);
    sender.send(Message::signal("Others").arg(Value::pattern(70_000)));
    assert_eq!(other.after(&mut sender), ["Others", "Own", "lost 1"]);
    assert_eq!(other.close(&mut subscriber), "");
    assert_eq!(nosy.after(&mut sender), ["Own"]);
}

fn a_closed_feed_gets_nothing_of_the_next_one(bus: &Bus) {
    let [mut sender, mut first, mut second] = bus.clients();
    let closed = Feed::open(&mut first, &[ALL]);
    emit(&mut sender, &["Before"]);
    sender.sync();
    assert_eq!([closed.close(&mut second), closed.set_rules(&mut second, &[])], ["InvalidArgs"; 2]);
    assert_eq!(closed.close(&mut first), "");
    join_every_group(&closed);
    let next = Feed::open(&mut second, &[ALL]);
    emit(&mut sender, &["After"]);
    assert_eq!(next.after(&mut sender), ["After"]);
    assert_eq!(closed.after(&mut sender), ["Before", "end 0"]);
    assert_eq!(closed.close(&mut first), "InvalidArgs");
}

fn a_feed_ends_with_its_connection_or_when_that_becomes_a_monitor(bus: &Bus) {
    let [mut sender, mut leaver, mut monitor] = bus.clients();
    let feeds = [Feed::open(&mut leaver, &[ALL]), Feed::open(&mut monitor, &[ALL])];
    // The bus is still making these when their connection ends.
    for _ in 0..8 {
        leaver.send(method("Open").arg(texts(&[ALL])));
    }
    bus.disconnect(leaver);
    monitor
        .call(Message::driver("BecomeMonitor").interface(MONITORING).arg(texts(&["member='None'"])).arg(0));
    emit(&mut sender, &["After"]);
    assert_eq!(feeds.map(|feed| feed.after(&mut sender)), [["end 0"]; 2]);
    assert_eq!([totals(bus)["open"], totals(bus)["filtered"]], [0, 0]);
}

/// The name and the text of the error that Open gives.
fn refusal(client: &mut Client, rules: &[&str]) -> String {
    let answer = client.call(method("Open").arg(texts(rules)));
    assert_eq!(answer.kind, kind::ERROR, "{answer:?}");
    format!("{}: {}", answer.error_name(), answer.args[0].text())
}

#[track_caller]
fn assert_refused(client: &mut Client, rules: &[&str], start: &str) {
    let refusal = refusal(client, rules);
    assert!(refusal.starts_with(start), "{refusal}");
}

fn bad_requests_are_refused_with_their_reason(bus: &Bus) {
    let mut client = bus.client();
    assert_refused(&mut client, &["colour='red'"], "MatchRuleInvalid: Unknown key");
    for rule in ["eavesdrop='true'", "destination=':1.0'", "type='method_call'"] {
        assert_refused(&mut client, &[ALL, rule], "MatchRuleInvalid: A feed carries only broadcast signals");
    }
    assert_refused(&mut without_descriptors(bus), &[ALL], "NotSupported: A feed is a descriptor");
    assert_eq!(totals(bus)["open"], 0);
}

fn rules_are_limited(bus: &Bus) {
    let [mut sender, mut client] = bus.clients();
    let rules: Vec<_> = (0..129).map(|number| format!("member='M{number}'")).collect();
    let rules: Vec<_> = rules.iter().map(String::as_str).collect();
    let long = format!("arg0='{}'", "x".repeat(1000));
    for rules in [&rules[..], &[&*long; 16]] {
        assert_refused(&mut client, rules, "LimitsExceeded: A feed takes at most 128 rules");
    }
    let feed = Feed::open(&mut client, &rules[..128]);
    emit(&mut sender, &["M127"]);
    assert_eq!(feed.after(&mut sender), ["M127"]);

    bus.reconfigure(&limit("max_match_rules_per_connection", 129));
    client.add_match("member='Other'");
    assert_refused(&mut client, &[ALL], "LimitsExceeded: Connection");
    assert_eq!(client.call(Message::driver("AddMatch").arg(ALL)).error_name(), "LimitsExceeded");
    assert_eq!(feed.set_rules(&mut client, &rules[1..]), "");
    emit(&mut sender, &["M0"]);
    assert_eq!(feed.after(&mut sender), NOTHING);
}

/// Connections with as many feeds as a user may have. Their sockets are closed, which ends no feed.
fn hoard(bus: &Bus) -> [Client; 16] {
    let mut clients = bus.clients();
    for client in &mut clients {
        (0..16).for_each(|_| drop(Feed::open(client, &[])));
    }
    clients
}

/// A bus gives feeds an eighth of its descriptors.
fn require_descriptors(feeds: u64) {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
    if limit.is_some_and(|limit| limit < 8 * feeds) {
        skip(format!("{feeds} feeds need a higher limit on descriptors"));
    }
}

fn feeds_are_limited_by_connection_and_by_user(bus: &Bus) {
    require_descriptors(256);
    let ([mut first, _rest @ ..], mut late) = (hoard(bus), bus.client());
    assert_refused(&mut first, &[], "LimitsExceeded: This connection already has 16 feeds");
    assert_refused(&mut late, &[], "LimitsExceeded: This user already has 256 feeds");
    bus.disconnect(first);
    Feed::open(&mut late, &[]);
}

fn the_bus_has_only_so_many_feeds(bus: &Bus) {
    require_descriptors(1024);
    let user = User::named("daemon");
    bus.reconfigure(r#"<policy context="default"><allow user="*"/></policy>"#);
    let _clients =
        [61_001, 61_002, 61_003, 61_004].map(|uid| User { uid, ..user.clone() }.act(|| hoard(bus)));
    assert_refused(&mut bus.client(), &[], "LimitsExceeded: This bus already has 1024 feeds");
}
