//! Match rules: their syntax, what they select, and their index.

use crate::codec::{Arg, Draft, s};
use crate::fake::{NOTHING, World, user};

fn signal() -> Draft {
    Draft::signal("/a/b", "a.b", "C")
}

fn selects(rule: &str, signal: Draft) -> bool {
    let mut world = World::new();
    let [sender, subscriber] = world.join();
    world.subscribe(subscriber, rule);
    world.send(sender, signal);
    !world.heard(subscriber).is_empty()
}

#[test]
fn each_key_of_the_header_selects_and_rejects() {
    for (key, matching, other) in [
        ("type", "signal", "method_call"),
        ("sender", ":1.0", ":1.1"),
        ("sender", ":1.0", "org.freedesktop.DBus"),
        ("interface", "a.b", "a.bc"),
        ("member", "C", "c"),
        ("path", "/a/b", "/a"),
        ("path_namespace", "/a", "/a/b/c"),
        ("path_namespace", "/", "/b"),
    ] {
        assert!(selects(&format!("{key}='{matching}'"), signal()), "{key}={matching}");
        assert!(!selects(&format!("{key}='{other}'"), signal()), "{key}={other}");
    }
    assert!(!selects("destination=':1.1'", signal()));
}

#[test]
fn each_key_of_the_body_selects_and_rejects() {
    for (rule, matching, other) in [
        ("arg0='/x'", s("/x"), Arg::O("/x".into())),
        ("arg0=''", s(""), Arg::U(0)),
        ("arg0path='/x/'", Arg::O("/x/y".into()), s("/xy")),
        ("arg0path='/x/y'", s("/x/"), s("/x")),
        ("arg0namespace='x.y'", s("x.y.z"), s("x.yz")),
    ] {
        assert!(selects(rule, signal().args([matching])), "{rule}");
        assert!(!selects(rule, signal().args([other])) && !selects(rule, signal()), "{rule}");
    }
}

#[test]
fn a_rule_can_name_all_64_arguments() {
    let rule: String = (0..64).map(|number| format!("arg{number}=x,")).collect();
    assert!(selects(&rule, signal().args(vec![s("x"); 64])));
    assert!(!selects(&rule, signal().args(vec![s("x"); 63].into_iter().chain([s("y")]))));
}

#[test]
fn values_are_unquoted_as_dbus_daemon_does_it() {
    for (rule, value) in [
        (r"arg0=''\'''", "'"),
        (r"arg0=\'", "'"),
        (r"arg0='\'", r"\"),
        (r"arg0=\", r"\"),
        (r"arg0=\\", r"\\"),
        (r"arg0=a\,b", r"a\,b"),
        ("arg0=','", ","),
        (" arg0 = a'b' , ", " ab "),
        ("arg0=é,=ignored", "é"),
    ] {
        assert!(selects(rule, signal().args([s(value)])), "{rule}");
        assert!(!selects(rule, signal().args([s("other")])), "{rule}");
    }
}

#[test]
fn a_malformed_rule_can_be_neither_added_nor_removed() {
    let mut world = World::new();
    let [a] = world.join();
    let malformed = "type , member=A,, member='A bogus=1 type=nothing type=signal,type=signal sender=a \
        destination=a interface=a member=a.b path=a path_namespace=/a/ path=/,path_namespace=/ eavesdrop=1 arg= \
        arg64= arg-1= arg++1= argpath= arg0x= arg08= arg1namespace=a arg0namespace=a. arg0=,arg0path= arg8=,arg010=";
    for method in ["AddMatch", "RemoveMatch"] {
        for rule in malformed.split(' ') {
            assert_eq!(world.ask_about(a, method, rule), ["MatchRuleInvalid"], "{rule}");
        }
        assert_eq!(world.ask_about(a, method, &" ".repeat(1025)), ["LimitsExceeded"]);
    }
}

#[test]
fn equal_rules_are_indexed_once_and_removed_one_by_one() {
    let mut world = World::new();
    let [a, b] = world.join();
    world.subscribe(a, "member=C,path_namespace=/a");
    world.subscribe(a, "path_namespace='/a',member='C',eavesdrop=false");
    assert_eq!(world.host.buckets.values().flatten().count(), 1);
    assert_eq!(world.ask_about(b, "RemoveMatch", "member=C,path_namespace=/a"), ["MatchRuleNotFound"]);
    for other in ["path_namespace=/b", "path_namespace=/a,type=signal", "path_namespace=/a,eavesdrop=true"] {
        assert_eq!(world.ask_about(a, "RemoveMatch", &format!("member=C,{other}")), ["MatchRuleNotFound"]);
    }

    for _ in 0..2 {
        assert_eq!(world.ask(a, signal()), ["C()"]);
        assert_eq!(world.ask_about(a, "RemoveMatch", "member=C,path_namespace=/a"), ["return()"]);
    }
    assert_eq!(world.ask(a, signal()), NOTHING);
    assert!(world.host.buckets.is_empty() && world.host.shapes.is_empty());
}

#[test]
fn the_limit_on_rules_counts_repeats() {
    let mut world = World::with(|it| it.limits.max_match_rules_per_connection = 2);
    let [a] = world.join();
    world.subscribe(a, "type=error");
    world.subscribe(a, "type=error");
    assert_eq!(world.ask_about(a, "AddMatch", ""), ["LimitsExceeded"]);
    world.ask_about(a, "RemoveMatch", "type=error");
    world.subscribe(a, "");
}

#[test]
fn only_the_privileged_may_ask_to_eavesdrop_and_they_get_only_broadcasts() {
    let mut world = World::new();
    let ([a], stranger) = (world.join(), world.join_as(user(5), true));
    assert_eq!(world.ask_about(stranger, "AddMatch", "eavesdrop=true"), ["AccessDenied"]);
    world.subscribe(a, "eavesdrop=true");
    world.send(stranger, signal().to(":1.1"));
    world.send(stranger, signal());
    assert_eq!(world.heard(a), ["C()"]);
}

#[test]
fn a_rule_about_a_departed_peer_goes_with_it_if_that_peer_had_rules() {
    let mut world = World::new();
    let [a, with_rules, without] = world.join();
    world.subscribe(with_rules, "member=C");
    for rule in ["sender=:1.1", "sender=:1.1,destination=:1.1", "sender=:1.2"] {
        world.subscribe(a, rule);
    }
    world.leave(with_rules);
    world.leave(without);
    assert!(world.host.buckets.is_empty());
    assert_eq!(world.ask_about(a, "RemoveMatch", "sender=:1.1"), ["MatchRuleNotFound"]);
    assert_eq!(world.ask_about(a, "RemoveMatch", "sender=:1.2"), ["return()"]);
}

#[test]
fn among_5000_peers_with_100_000_rules_a_departure_changes_only_its_own() {
    let mut world = World::new();
    let peers: [_; 5000] = world.join();
    for (number, &peer) in peers.iter().enumerate() {
        world.subscribe(peer, "member=Shared");
        for rule in 1..20 {
            world.subscribe(peer, &format!("type=signal,interface=a.b,path=/p{number}/r{rule}"));
        }
    }
    assert_eq!(world.host.shapes.len(), 2);
    assert_eq!(world.ask(peers[7], signal().at("/p7/r3")), ["C()"]);

    // Its unique name, its 20 rules' places and numbers, and the one rule that moves into the gap in the shared bucket.
    world.host.changes = 0;
    world.leave(peers[7]);
    assert_eq!(world.host.changes, 42);
}
