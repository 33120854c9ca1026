//! `org.freedesktop.DBus.Debug.Stats`.

use crate::codec::{DRIVER, Draft};
use crate::fake::{World, user};

#[test]
fn counts_fall_and_peaks_stay() {
    let mut world = World::new();
    let [a, b] = world.join();
    world.connect(user(0), true);
    for peer in [a, b, b] {
        world.request(peer, "a.b", 0);
        world.subscribe(peer, "member=A");
    }
    world.leave(b);
    world.ask_about(a, "RemoveMatch", "member=A");
    let bus = "return([Serial=0 ActiveConnections=1 IncompleteConnections=1 MatchRules=0 PeakMatchRules=3 \
               PeakMatchRulesPerConnection=2 BusNames=2 PeakBusNames=4 PeakBusNamesPerConnection=2])";
    assert_eq!(world.ask(a, Draft::driver(".Debug.Stats.GetStats")), [bus]);

    let mut ask = |name| world.ask_about(a, ".Debug.Stats.GetConnectionStats", name);
    let connection = "return([Serial=1 MatchRules=0 PeakMatchRules=1 BusNames=2 PeakBusNames=2 OutgoingBytes=0 \
                      OutgoingFDs=0 UniqueName=:1.0])";
    assert_eq!([ask("a.b"), ask(":1.1"), ask(DRIVER)], [[connection], ["NameHasNoOwner"], ["InvalidArgs"]]);
}

#[test]
fn a_match_rule_reads_back_as_it_was_added() {
    for rule in [
        "",
        "type='error',interface='a.b',member='C',path='/',sender='d.e',destination=':1.7',eavesdrop='true'",
        r"path_namespace='/',arg0namespace='a',arg1='',arg2='it'\''s',arg3path='/a/',arg63path='/b'",
        "path_namespace='/a/b',arg0='12345678'",
    ] {
        let mut world = World::new();
        let [a, _] = world.join();
        (0..2).for_each(|_| world.subscribe(a, rule));
        let rules = world.ask(a, Draft::driver(".Debug.Stats.GetAllMatchRules"));
        assert_eq!(rules, [format!("return([:1.0=[{rule} {rule}] :1.1=[]])")]);
    }
}
