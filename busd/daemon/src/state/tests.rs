//! The states of every version stay readable, and no other is taken for one. `docs/upgrading.md` says how to add one.

use super::{File, MAGIC, Prepared, State, VERSION, decode, encode, shape};
use crate::startup::{read_for_rehearsal, rehearse};
use anyhow::Result;
use busway_config::Config;
use busway_core::saved::Keep;
use serde_json::{Value, json, to_value};
use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

fn stored(version: u32, extension: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/state/{version}.{extension}"))
}

fn sample(version: u32) -> Vec<u8> {
    fs::read(stored(version, "state")).unwrap()
}

/// Takes a state over, and returns the server's part as this program would save it.
fn take_over(bytes: &[u8]) -> Result<Value> {
    let directory = tempfile::tempdir()?;
    let file = directory.path().join("bus.conf");
    fs::write(&file, "<busconfig><listen>unix:path=/none</listen></busconfig>")?;
    let prepared = Prepared { config: Config::load(&file, None)?, quotas: Default::default() };
    let runtime = crate::tasks::runtime()?;
    let _inside = runtime.enter();
    let (state, mut kept) = read_for_rehearsal(Cursor::new(bytes))?;
    Ok(to_value(rehearse(state, &mut kept, prepared)?.save(&mut Keep::default()))?)
}

fn complaint(bytes: &[u8]) -> String {
    format!("{:#}", take_over(bytes).expect_err("it was taken over"))
}

fn items(list: &Value) -> &[Value] {
    list.as_array().unwrap_or_else(|| panic!("not a list: {list}"))
}

fn find(list: &Value, wanted: impl Fn(&Value) -> bool) -> &Value {
    items(list).iter().find(|item| wanted(item)).unwrap_or_else(|| panic!("it is not in {list}"))
}

#[test]
fn the_state_has_the_shape_of_its_version() {
    let (shape, file) = (shape::of::<File<State>>(), stored(VERSION, "shape"));
    if std::env::var_os("BUSWAY_TEST_SAMPLE").is_some() {
        fs::write(&file, &shape).unwrap();
    }
    let stored = fs::read_to_string(file).unwrap();
    let change = stored.lines().zip(shape.lines()).enumerate().find(|(_, (was, is))| was != is);
    assert!(stored == shape, "this needs a new version of the state: {change:?}");
}

#[test]
fn the_sample_of_every_version_is_taken_over() {
    for version in 1..=VERSION {
        assert_eq!(sample(version)[MAGIC.len()..][..4], version.to_le_bytes());
        take_over(&sample(version)).unwrap();
    }
}

#[test]
fn the_latest_sample_is_written_again_as_it_was() {
    let mut written = Vec::new();
    encode(&decode::<File<State>>(Cursor::new(sample(VERSION))).unwrap(), &mut written).unwrap();
    assert!(written == sample(VERSION));
}

#[test]
fn the_first_sample_holds_what_its_bus_held() {
    let (state, _) = read_for_rehearsal(Cursor::new(sample(1))).unwrap();
    assert_eq!(state.origin.flagged_pools, ["com.example.Pool"]);
    assert_eq!(
        state.listeners.iter().map(|&(_, is_inline)| is_inline).collect::<Vec<_>>(),
        [true, false, false]
    );
    let state = to_value(state).unwrap();
    assert_eq!(state["helper"]["has_framer"], true);
    assert_eq!(state["starter"]["running"][0]["name"], "com.example.Slow");
    assert_eq!(state["history"]["unresolved"], json!([["User", "no-such-user"]]));
    let shaper = &state["network"]["service"][1];
    assert_eq!([&shaper["all"]["1"]["name"], &shaper["last_id"]], [&json!("film"), &json!(1)]);
    let (server, lanes) = (&state["server"], &state["server"]["lanes"]["Ok"]);
    assert!(lanes["lanes"][0][0].is_object() && lanes["taps"][0].is_number());
    assert_eq!([&server["framers"], &server["timers"]].map(|list| items(list).len()), [1, 1]);

    let resumed = take_over(&sample(1)).unwrap();
    let core = &resumed["core"];
    let queue = |name| find(&core["names"]["queues"], |queue| queue[0] == name);
    let owners_and_claims = |queue: &Value| (queue[1].as_u64().unwrap(), items(&queue[2]).len());
    assert_eq!(["com.example.Name", "com.example.Pool"].map(queue).map(owners_and_claims), [(1, 3), (2, 2)]);
    let twice = find(&core["peers"], |peer| peer["rules"][0][1] == 2);
    assert_eq!(twice["rules"][0][0], r"member='Ruled',sender='com.example.Sender',arg0='it'\''s'");
    find(&core["peers"], |peer| peer["monitors"][0][0] == "member='Seen'");
    assert_eq!(core["activation"]["environment"], json!({ "KEPT": "yes" }));
    let waiters = &core["activation"]["starts"][0][3];
    assert!(items(&waiters[0]["Message"]["descriptors"]).len() == 1 && waiters[1]["Call"].is_array());
    assert_eq!(
        [&core["calls"], &core["feeds"]["feeds"], &core["taps"]].map(|list| items(list).len()),
        [5, 1, 1]
    );
    assert!(core["reexecution"]["asker"].is_object());
    for key in ["id", "names_given", "tokens", "feeds", "taps", "statistics"] {
        assert_eq!(core[key], server["core"][key], "{key}");
    }

    let connection = |wanted: fn(&Value) -> bool| &find(&resumed["connections"], |one| wanted(&one[1]))[1];
    let halfway = &connection(|one| !items(&one["inbox"]["descriptors"]).is_empty())["inbox"];
    assert_eq!(items(&halfway["bytes"]).len(), 1000);
    connection(|one| one["handshake"]["Ok"]["state"]["Data"].is_object());
    connection(|one| !items(&one["outbox"][0]).is_empty() && one["unread_descriptors"] == 64);
    assert_eq!(items(&resumed["ledger"]).len(), 6);
}

#[test]
fn a_state_that_is_cut_short_or_goes_on_is_refused() {
    let whole = sample(VERSION);
    for len in (0..whole.len()).step_by(61).chain([whole.len() - 1]) {
        let words = if len < MAGIC.len() + 4 { "not a bus's state" } else { "the state is damaged" };
        assert!(complaint(&whole[..len]).contains(words), "{len}");
    }
    assert!(complaint(&[&whole[..], &[0]].concat()).contains("goes on after its end"));
}

#[test]
fn a_state_of_a_later_version_is_refused() {
    let mut later = sample(VERSION);
    later[MAGIC.len()..][..4].copy_from_slice(&(VERSION + 1).to_le_bytes());
    assert_eq!(
        complaint(&later),
        format!("the state has version {}, and this busd reads only up to {VERSION}", VERSION + 1)
    );
}

#[test]
fn a_corrupt_state_is_refused_with_what_is_wrong() {
    let altered = |alter: fn(&mut File<State>)| {
        let (mut file, mut bytes) = (decode(Cursor::new(sample(VERSION))).unwrap(), Vec::new());
        alter(&mut file);
        encode(&file, &mut bytes).unwrap();
        complaint(&bytes)
    };
    assert!(altered(|file| file.descriptors.truncate(9)).contains("a descriptor is not as it was saved"));
    assert!(altered(|file| file.descriptors[1] = file.descriptors[0]).contains("a descriptor twice"));
    assert!(altered(|file| file.blobs.clear()).contains("a message is not"));
    assert!(altered(|file| file.blobs.fill("nonsense".into())).contains("a waiting message is not"));

    let overwritten = |old: &[u8], new: &[u8]| {
        let mut bytes = sample(VERSION);
        let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
        bytes[at..][..new.len()].copy_from_slice(new);
        complaint(&bytes)
    };
    assert!(overwritten(b"member='Ruled'", b"nonkey").contains("a match rule is not"));
    assert!(overwritten(b"com.example.Pool", b"\xff").contains("the state is damaged"));
    assert!(overwritten(MAGIC, b"?").contains("not a bus's state"));
}
