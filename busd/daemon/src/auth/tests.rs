use super::*;
use crate::privileges::{Account, Ids};

/// Claims uid 1000, which the client of these tests has.
const AUTH: &str = "AUTH EXTERNAL 31303030";
const OK: &str = "OK f00d";
const REJECTED: &str = "REJECTED EXTERNAL";

const ALL: [Mechanism; 3] = [Mechanism::External, Mechanism::CookieSha1, Mechanism::Anonymous];
const ALL_REJECTED: &str = "REJECTED EXTERNAL DBUS_COOKIE_SHA1 ANONYMOUS";

/// The door of a bus that belongs to "ada", whose uid is 7.
fn door(mechanisms: &[Mechanism], allow_anonymous: bool) -> Rc<Door> {
    let ids = Ids { uid: 7, gid: 7, groups: vec![7] };
    Door::new(
        "f00d",
        mechanisms,
        allow_anonymous,
        Some(Account { name: "ada".into(), home: "/nonexistent".into(), ids }),
    )
}

/// Sends some more lines, and returns the answers as one text.
fn tell(handshake: &mut Handshake, lines: &str) -> (Result<Progress, AuthError>, String) {
    let mut output = Vec::new();
    let progress = handshake.feed(&mut lines.replace('\n', "\r\n").as_bytes().into(), &mut output);
    (progress, String::from_utf8(output).unwrap().trim_end().replace("\r\n", "\n"))
}

/// A client over TCP that has been sent a challenge.
fn challenged() -> Handshake {
    let mut handshake = Handshake::new(door(&[], false), None);
    assert_eq!(
        tell(&mut handshake, "\0AUTH DBUS_COOKIE_SHA1 37\n"),
        (Ok(Progress::NeedCookie), String::new())
    );
    handshake.supply(Some(Cookie::new(5, "c0ffee".into(), [0xab; 16])));
    let challenge = hex::encode(format!("org_freedesktop_general 5 {}", "ab".repeat(16)));
    assert_eq!(tell(&mut handshake, "").1, format!("DATA {challenge}"));
    handshake
}

fn feed(bytes: &[u8]) -> (Result<Progress, AuthError>, Vec<String>) {
    let mut output = Vec::new();
    let progress =
        Handshake::new(door(&[Mechanism::External], false), Some(1000)).feed(&mut bytes.into(), &mut output);
    (progress, str::from_utf8(&output).unwrap().split_terminator("\r\n").map(String::from).collect())
}

fn say(lines: &[&str]) -> (Result<Progress, AuthError>, Vec<String>) {
    feed(format!("\0{}\r\n", lines.join("\r\n")).as_bytes())
}

#[test]
fn a_handshake_cut_anywhere_gives_the_same_answers_and_leaves_the_first_message() {
    let bytes = b"\0AUTH EXTERNAL\r\nDATA\r\nNEGOTIATE_UNIX_FD\r\nBEGIN\r\nl\x01\r\n\xff";
    for size in 1..=bytes.len() {
        let mut handshake = Handshake::new(door(&[Mechanism::External], false), Some(1000));
        let (mut input, mut output) = (BytesMut::new(), Vec::new());
        let mut progress = handshake.feed(&mut input, &mut output);
        for piece in bytes.chunks(size) {
            input.extend_from_slice(piece);
            progress = handshake.feed(&mut input, &mut output);
        }
        assert_eq!(progress, Ok(Progress::Done { accepts_descriptors: true, identity: Identity::Socket }));
        assert_eq!(output, b"DATA\r\nOK f00d\r\nAGREE_UNIX_FD\r\n");
        assert_eq!(input, b"l\x01\r\n\xff"[..]);
    }
}

#[test]
fn descriptors_are_accepted_only_if_negotiated_after_authentication() {
    let (progress, _) = say(&["NEGOTIATE_UNIX_FD", AUTH, "BEGIN"]);
    assert_eq!(progress, Ok(Progress::Done { accepts_descriptors: false, identity: Identity::Socket }));
}

#[test]
fn only_the_peers_own_uid_is_accepted() {
    // The long one is 1000 modulo 2^32.
    for identity in ["1000", "0", "100", "10000", "1000 ", "1000\0", "4294968296", "root", "é"] {
        let expected = if identity == "1000" { OK } else { REJECTED };
        let encoded = hex::encode(identity);
        assert_eq!(say(&[&format!("AUTH EXTERNAL {encoded}")]).1, [expected], "{identity:?}");
        assert_eq!(say(&["AUTH EXTERNAL", &format!("DATA {encoded}")]).1, ["DATA", expected], "{identity:?}");
    }
}

#[test]
fn each_command_gets_the_answer_of_its_state() {
    let error = |text| format!("ERROR \"{text}\"");
    let (idle, early) = (error("Not currently in an auth conversation"), error("Need to authenticate first"));
    let (unknown, binary) = (error("Unknown command"), error("Command contained non-ASCII"));
    let in_progress = error("Sent AUTH while another AUTH in progress");
    let (late_auth, late_data) =
        (error("Sent AUTH while expecting BEGIN"), error("Sent DATA while expecting BEGIN"));
    let bad_hex = error("Invalid hex encoding");
    let table: [(&str, [&str; 3]); _] = [
        ("AUTH", [REJECTED, &in_progress, &late_auth]),
        ("AUTH ANONYMOUS zz", [REJECTED, &in_progress, &late_auth]),
        ("AUTH EXTERNAL ", ["DATA", &in_progress, &late_auth]),
        ("AUTH\tEXTERNAL  31303030", [OK, &in_progress, &late_auth]),
        ("AUTH EXTERNAL 31303030 ", [&bad_hex, &in_progress, &late_auth]),
        ("DATA", [&idle, OK, &late_data]),
        ("DATA zz", [&idle, &bad_hex, &late_data]),
        ("CANCEL", [&idle, REJECTED, REJECTED]),
        ("ERROR why", [REJECTED; 3]),
        ("NEGOTIATE_UNIX_FD", [&early, &early, "AGREE_UNIX_FD"]),
        ("", [&unknown; 3]),
        (" AUTH", [&unknown; 3]),
        ("begin", [&unknown; 3]),
        ("AUTH\nEXTERNAL", [&unknown; 3]),
        ("BEGIN é", [&binary; 3]),
        ("BEGIN\0", [&binary; 3]),
    ];
    for (command, answers) in table {
        for (before, expected) in ["AUTH", "AUTH EXTERNAL", AUTH].into_iter().zip(answers) {
            let (progress, answers) = say(&[before, command]);
            assert_eq!(
                (progress, answers[1].as_str()),
                (Ok(Progress::NeedMore), expected),
                "{before}, {command}"
            );
        }
    }
}

#[test]
fn begin_without_authentication_disconnects() {
    for lines in [
        &["BEGIN"][..],
        &["AUTH EXTERNAL", "BEGIN"],
        &["AUTH EXTERNAL 30", "BEGIN"],
        &[AUTH, "CANCEL", "BEGIN"],
    ] {
        assert_eq!(say(lines).0, Err(AuthError::EarlyBegin), "{lines:?}");
    }
}

#[test]
fn the_sixth_rejection_is_sent_and_is_the_last() {
    let after = |failures| say(&[vec!["AUTH"; failures], vec![AUTH, "BEGIN"]].concat());
    assert_eq!(after(5).0, Ok(Progress::Done { accepts_descriptors: false, identity: Identity::Socket }));
    assert_eq!(after(6), (Err(AuthError::TooManyRejections), vec![REJECTED.to_owned(); 6]));
}

#[test]
fn the_first_byte_must_be_nul() {
    assert_eq!(feed(b"AUTH\r\n"), (Err(AuthError::NoNul), vec![]));
}

#[test]
fn a_line_is_bounded_with_or_without_its_ending_but_messages_behind_begin_are_not() {
    assert_eq!(say(&[&"x".repeat(MAX_LINE - 2)]).0, Ok(Progress::NeedMore));
    assert_eq!(say(&[&"x".repeat(MAX_LINE - 1)]).0, Err(AuthError::LineTooLong));
    assert_eq!(feed(&[0; 1 + MAX_LINE]).0, Err(AuthError::LineTooLong));
    assert_eq!(
        say(&[AUTH, "BEGIN", &"x".repeat(2 * MAX_LINE)]).0,
        Ok(Progress::Done { accepts_descriptors: false, identity: Identity::Socket })
    );
}

#[test]
fn a_client_cannot_pile_up_answers() {
    let (progress, answers) = say(&[""; 100_000]);
    assert_eq!(progress, Err(AuthError::TooManyCommands));
    assert!(answers.concat().len() <= MAX_ANSWERS);
}

#[test]
fn only_the_digest_of_both_challenges_and_the_cookie_proves_the_owner() {
    let digest = "4dac64cca88a5c6ef82dfe4ebc1d428222f350f4";
    let respond =
        |response: &str| tell(&mut challenged(), &format!("DATA {}\nBEGIN\n", hex::encode(response)));
    let done = Progress::Done { accepts_descriptors: false, identity: Identity::Owner };
    assert_eq!(respond(&format!("mine {digest}")), (Ok(done), OK.into()));
    for wrong in [&format!("other {digest}"), &format!("mine {}", &digest[..38]), "mine ", digest, ""] {
        assert_eq!(respond(wrong), (Err(AuthError::EarlyBegin), ALL_REJECTED.into()), "{wrong}");
    }
}

#[test]
fn the_keyring_is_read_only_for_the_bus_s_own_user() {
    for (claim, is_owner) in [("7", true), ("ada", true), ("0", false), ("root", false), ("", false)] {
        let mut handshake = Handshake::new(door(&ALL, false), Some(0));
        let (progress, _) =
            tell(&mut handshake, &format!("\0AUTH DBUS_COOKIE_SHA1 {}\n", hex::encode(claim)));
        assert_eq!(progress, Ok(if is_owner { Progress::NeedCookie } else { Progress::NeedMore }), "{claim}");
        handshake.supply(None);
        assert_eq!(tell(&mut handshake, "BEGIN\n").0, Err(AuthError::EarlyBegin));
    }
}

#[test]
fn an_anonymous_client_gets_in_only_where_that_is_allowed() {
    let outcome = |mechanisms, allowed| {
        tell(&mut Handshake::new(door(mechanisms, allowed), Some(7)), "\0AUTH ANONYMOUS 6869\nBEGIN\n").0
    };
    assert_eq!(
        outcome(&ALL, true),
        Ok(Progress::Done { accepts_descriptors: false, identity: Identity::Anonymous })
    );
    assert_eq!(outcome(&ALL, false), Err(AuthError::Anonymous));
    assert_eq!(outcome(&[Mechanism::External], true), Err(AuthError::EarlyBegin));
}

#[test]
fn tcp_has_neither_external_nor_descriptors() {
    let mut handshake = Handshake::new(door(&ALL, true), None);
    let claims =
        format!("\0AUTH EXTERNAL\nAUTH EXTERNAL 37\nAUTH EXTERNAL {}\n", hex::encode(u32::MAX.to_string()));
    assert_eq!(tell(&mut handshake, &claims).1, [ALL_REJECTED; 3].join("\n"));
    let (progress, _) = tell(&mut handshake, "AUTH ANONYMOUS\nNEGOTIATE_UNIX_FD\nBEGIN\n");
    assert_eq!(progress, Ok(Progress::Done { accepts_descriptors: false, identity: Identity::Anonymous }));
}
