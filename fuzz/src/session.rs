//! Three peers send anything, to the driver too. The bus sends only valid messages, and only to those who are
//! connected; and once all have left, the kernel's tables are empty.
//!
//! An input is a list of steps: a byte that chooses the peer and whether a descriptor came or was lost, then a message.

use busway_shared::frame::{FIXED_LEN, field};

use crate::Target;
use crate::codec::{Arg, DRIVER, Draft, s};
use crate::fake::{World, descriptors};

pub const TARGET: Target = Target { name: "session", check, seeds };

/// No text holds it.
const SEPARATOR: u8 = 0xfe;

fn check(input: &[u8]) -> bool {
    let mut world = World::with(|settings| settings.policy = crate::policy::session());
    let mut peers: [_; 3] = world.join();
    let mut is_accepted = true;
    for (&choice, message) in input.split(|&byte| byte == SEPARATOR).filter_map(<[u8]>::split_first) {
        let peer = &mut peers[usize::from(choice & 0xf) % 3];
        let mut attached = if choice < 0x80 { [].into() } else { descriptors(1) };
        let (message, World { bus, host, .. }) = (fitted(message).into(), &mut world);
        let outcome = match choice & 0x40 {
            0 => bus.handle_message(*peer, message, &mut attached, host),
            _ => bus.handle_stripped(*peer, message, host),
        };
        if outcome.is_err() {
            is_accepted = false;
            world.leave(*peer);
            [*peer] = world.join();
        }
    }
    peers.into_iter().for_each(|peer| world.leave(peer));
    let host = &world.host;
    assert!(host.buckets.is_empty() && host.shapes.is_empty(), "rules remain");
    assert!(host.owners.is_empty(), "names remain");
    assert!(host.pending.is_empty() && host.timers.is_empty(), "calls remain");
    is_accepted
}

/// Corrects a little-endian message's length, so that its body can grow and shrink.
fn fitted(message: &[u8]) -> Vec<u8> {
    let mut message = message.to_vec();
    if let Some(&[b'l', .., a, b, c, d]) = message.first_chunk::<FIXED_LEN>() {
        let header = FIXED_LEN + (u32::from_le_bytes([a, b, c, d]) as usize).next_multiple_of(8);
        let body = u32::try_from(message.len().saturating_sub(header)).unwrap();
        message[4..8].copy_from_slice(&body.to_le_bytes());
    }
    message
}

fn seeds() -> Vec<Vec<u8>> {
    let about = |method, text| Draft::driver(method).args([s(text)]);
    let request = |flags| Draft::driver("RequestName").args([s("a.b"), Arg::U(flags)]);
    let rule = "sender='a.b',path_namespace='/a',arg0namespace='a'";
    let signal = || Draft::signal("/a/b", "a.b", "C").args([s("a.c")]);
    let mut sessions = vec![
        vec![(0, request(1)), (1, request(2)), (2, request(0)), (1, about("ReleaseName", "a.b"))],
        vec![(0, about("AddMatch", rule)), (1, request(0)), (1, signal()), (0, about("RemoveMatch", rule))],
        vec![
            (0, about("AddMatch", "eavesdrop=true")),
            (1, Draft::call(":1.2", 7)),
            (2, Draft::reply(":1.1", 7)),
        ],
        vec![(0x80, Draft::call(":1.1", 1).with(field::UNIX_FDS, Arg::U(1)))],
        vec![(0x40, Draft::call(":1.1", 1).with(field::UNIX_FDS, Arg::U(1)))],
        vec![(0, Draft::driver(".Properties.Get").args([s(DRIVER), s("Features")]))],
        vec![(0, Draft::driver("StartServiceByName").args([s("a.b"), Arg::U(0)]))],
    ];
    // Every method of the driver, with arguments of the right types.
    let xml = busway_core::introspect();
    let name = |element: &str| element.split('"').nth(1).unwrap().to_owned();
    for interface in xml.split("<interface ").skip(1) {
        for method in interface.split("<method ").skip(1).filter_map(|rest| rest.split("</method>").next()) {
            let inputs = method.split("<arg ").filter(|argument| argument.contains(r#"direction="in""#));
            let arguments = inputs.filter_map(|argument| sample(&name(argument.split_once("type=")?.1)));
            let call =
                Draft::driver(&name(method)).with(field::INTERFACE, s(&name(interface))).args(arguments);
            sessions.push(vec![(1, request(0)), (1, about("AddMatch", rule)), (0, call), (1, signal())]);
        }
    }
    let step = |(choice, draft): (u8, Draft)| [&[choice], &draft.encode()[..], &[SEPARATOR]].concat();
    sessions.into_iter().map(|steps| steps.into_iter().flat_map(step).collect()).collect()
}

fn sample(signature: &str) -> Option<Arg> {
    Some(match signature {
        "s" => s("a.b"),
        "u" => Arg::U(0),
        "v" => Arg::Variant(s("a").into()),
        "as" => Arg::Strings(vec!["member='C'"]),
        "a{ss}" => Arg::Pairs(vec![("A".into(), "b".into())]),
        "a{sv}" => Arg::Texts(vec![("Member", "C")]),
        _ => return None,
    })
}
