//! A rule that the bus accepts is shown as a text that names the same rule, and leaves nothing behind.

use crate::Target;
use crate::codec::Draft;
use crate::fake::World;

pub const TARGET: Target = Target { name: "rule", check, seeds };

fn check(input: &[u8]) -> bool {
    let Some(text) = str::from_utf8(input).ok().filter(|text| !text.contains('\0')) else { return false };
    let mut world = World::new();
    let [peer] = world.join();
    let answer = world.ask_about(peer, "AddMatch", text);
    if answer != ["return()"] {
        assert!(answer == ["MatchRuleInvalid"] || answer == ["LimitsExceeded"], "{answer:?}");
        return false;
    }
    world.send(peer, Draft::signal("/a/b", "a.b", "C").args([crate::codec::s("a.b")]));
    world.take(peer);
    let listing = world.ask(peer, Draft::driver(".Debug.Stats.GetAllMatchRules")).concat();
    let shown = listing.strip_prefix("return([:1.0=[").and_then(|rest| rest.strip_suffix("]])")).unwrap();
    // Quoting can make it too long to be sent back.
    let shown = if shown.len() > busway_shared::index::MAX_RULE { text } else { shown };
    assert_eq!(world.ask_about(peer, "RemoveMatch", shown), ["return()"], "shown as {shown:?}");
    assert_eq!(world.ask_about(peer, "RemoveMatch", text), ["MatchRuleNotFound"]);
    assert!(world.host.buckets.is_empty() && world.host.shapes.is_empty());
    true
}

fn seeds() -> Vec<Vec<u8>> {
    crate::texts(&[
        "type='signal',sender='a.b',interface='a.b',member='C',path='/a/b'",
        r"arg0=''\''',arg1='\',arg2=',',arg63='\\'",
        "type=method_call,destination=:1.7,eavesdrop=true,path_namespace=/",
        " arg0namespace =a.b,arg0x2path='/é/',arg010=",
    ])
}
