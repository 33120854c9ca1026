//! Each attribute of a send or receive rule. On `inline`, the kernel must carry what a rule allows once the
//! daemon has seen its like, and must never carry what lies just beside that.

use busway_tests::*;

use crate::descriptors::file_with;
use crate::policy::{default_policy, enforce};

const RECIPIENT: &str = "com.example.Recipient";
const SENDER: &str = "com.example.Sender";
/// A third client owns these two. The recipient waits for the first, and the sender for the second.
const AWAITED: [&str; 2] = ["org.example.Awaited.ByRecipient", "org.example.Awaited.BySender"];
const OTHER: &str = "com.example.Other";

#[derive(Clone)]
struct Case {
    name: String,
    rules: String,
    allowed: Vec<Message>,
    denied: Vec<Message>,
}

pub fn register(suite: &mut Suite) {
    // The cases of one side are mostly those of the other, so a light run takes one.
    let sides = scaled(&["send", "receive"][..], &["send"]);
    for case in sides.iter().flat_map(|side| either_side(side)).chain(one_side()) {
        let name = format!("{}::{}", module_path!(), case.name);
        suite.add(scaled(Target::ALL, Target::INLINE), &name, move |bus: &Bus| check(bus, &case));
    }
    add!(
        suite,
        scaled(Target::ALL, Target::INLINE),
        [
            an_error_is_denied_by_its_name,
            a_plain_denial_spares_requested_replies,
            an_unrequested_reply_needs_a_rule_of_its_own,
            a_broadcast_is_judged_for_each_recipient,
        ]
    );
}

fn case(name: &str, rules: &str, allowed: Vec<Message>, denied: Vec<Message>) -> Case {
    Case { name: name.into(), rules: rules.into(), allowed, denied }
}

fn call(member: &str) -> Message {
    Message::call(RECIPIENT, member)
}

fn unicast() -> Message {
    Message::signal("Open").to(RECIPIENT)
}

fn broadcast() -> Message {
    Message::signal("Open")
}

fn with_descriptors(count: usize) -> Message {
    (0..count).fold(unicast(), |message, _| message.fd(file_with("")))
}

/// `X_` stands for `send_` or `receive_`.
fn either_side(side: &str) -> Vec<Case> {
    let (open, bare) = (|| call("Open"), || call("Open").without(field::INTERFACE));
    let cases = vec![
        case("type", r#"<deny X_type="signal"/>"#, vec![open()], vec![unicast(), broadcast()]),
        case(
            "a_denied_interface_covers_calls_without_one",
            r#"<deny X_interface="com.example.Other"/>"#,
            vec![open(), open().interface("com.example.Other.More")],
            vec![open().interface(OTHER), broadcast().interface(OTHER), bare()],
        ),
        case(
            "an_allowed_interface_does_not",
            r#"<deny X_type="method_call"/><allow X_interface="com.example.Test"/>"#,
            vec![open()],
            vec![open().interface(OTHER), bare()],
        ),
        case(
            "a_denied_member_of_an_allowed_interface",
            r#"<deny X_type="method_call"/><allow X_interface="com.example.Test"/>
               <deny X_interface="com.example.Test" X_member="Secret"/>"#,
            vec![open(), call("Secre"), call("Secrets"), call("Open").big_endian(true)],
            vec![call("Secret"), call("Secret").big_endian(true), Message::signal("Secret")],
        ),
        case(
            "a_denied_path_of_an_allowed_interface",
            r#"<deny X_type="method_call"/><allow X_interface="com.example.Test"/><deny X_path="/secret"/>"#,
            vec![open(), open().path("/secret/below"), open().path("/"), broadcast()],
            vec![open().path("/secret"), broadcast().path("/secret")],
        ),
        case(
            "all_attributes_must_match",
            r#"<deny X_type="method_call" X_path="/secret" X_interface="com.example.Test" X_member="Open"/>"#,
            vec![
                open(),
                call("Shut").path("/secret"),
                open().path("/secret").interface(OTHER),
                unicast().path("/secret"),
            ],
            vec![open().path("/secret")],
        ),
        case(
            "the_last_rule_decides_however_broad",
            r#"<deny X_path="/a" X_member="Open"/><allow X_path="/a"/><allow X_path="/b" X_member="Open"/>
               <deny X_path="/b"/>"#,
            vec![open().path("/a")],
            vec![open().path("/b")],
        ),
        case(
            "a_star_matches_anything",
            r#"<deny X_type="*" X_path="*" X_interface="*" X_member="*"/>"#,
            vec![],
            vec![open(), bare(), broadcast()],
        ),
        case(
            "min_fds_and_max_fds",
            r#"<deny X_type="signal" min_fds="2" max_fds="3"/>"#,
            [0, 1, 4].map(with_descriptors).into(),
            [2, 3].map(with_descriptors).into(),
        ),
        case(
            "an_allowance_without_descriptors",
            r#"<deny X_type="signal"/><allow X_type="signal" max_fds="0"/>"#,
            vec![unicast()],
            vec![with_descriptors(1)],
        ),
    ];
    let prefix = format!("{side}_");
    let adapt = |case: Case| Case {
        name: format!("{side}::{}", case.name),
        rules: case.rules.replace("X_", &prefix),
        ..case
    };
    cases.into_iter().map(adapt).collect()
}

fn one_side() -> Vec<Case> {
    let all = || vec![call("Open"), unicast(), broadcast()];
    let denies = |name, attribute: &str| case(name, &format!("<deny {attribute}/>"), vec![], all());
    let spares = |name, attribute: &str| case(name, &format!("<deny {attribute}/>"), all(), vec![]);
    vec![
        denies("send::destination", r#"send_destination="com.example.Recipient""#),
        spares("send::another_destination", r#"send_destination="com.example.Sender""#),
        denies("send::a_queued_destination", r#"send_destination="org.example.Awaited.ByRecipient""#),
        denies("send::a_prefix", r#"send_destination_prefix="com.example""#),
        denies("send::a_prefix_that_is_the_name", r#"send_destination_prefix="com.example.Recipient""#),
        denies("send::a_prefix_of_a_queued_name", r#"send_destination_prefix="org.example.Awaited""#),
        // dbus-daemon takes these for rules about everything, and forgets all before them.
        denies("send::a_bare_denial_of_broadcasts", r#"send_broadcast="true""#),
        denies("receive::a_bare_denial_of_eavesdropping", r#"eavesdrop="true""#),
        spares("send::a_prefix_is_whole_words", r#"send_destination_prefix="com.example.Recip""#),
        denies("receive::sender", r#"receive_sender="com.example.Sender""#),
        spares("receive::another_sender", r#"receive_sender="com.example.Recipient""#),
        denies("receive::a_queued_sender", r#"receive_sender="org.example.Awaited.BySender""#),
        spares(
            "receive::a_denial_of_eavesdropping_alone",
            r#"receive_interface="com.example.Test" eavesdrop="true""#,
        ),
        case(
            "send::broadcasts",
            r#"<deny send_type="signal" send_broadcast="true"/>"#,
            vec![unicast()],
            vec![broadcast()],
        ),
        case(
            "send::unicasts",
            r#"<deny send_type="signal" send_broadcast="false"/>"#,
            vec![broadcast()],
            vec![unicast()],
        ),
    ]
}

/// The router learns from the first message, and must carry the second.
#[track_caller]
pub fn assert_allowed(bus: &Bus, sender: &mut Client, recipient: &mut Client, message: &Message) {
    let mut exchange = || {
        let serial = sender.send(message.clone());
        eventually("the message arrives or is refused", || recipient.has_input() || sender.has_input());
        assert!(recipient.has_input(), "{message:?} was answered by {:?}", sender.recv());
        let arrived = recipient.recv();
        assert_eq!((arrived.sender(), arrived.serial), (&*sender.name(), serial));
        if message.kind == kind::CALL {
            recipient.send(arrived.reply());
            assert_eq!(sender.answer(serial).kind, kind::RETURN);
        }
    };
    exchange();
    if message.fds.is_empty() {
        let count = if message.kind == kind::CALL { 2 } else { 1 };
        bus.expect_carried(count, exchange);
    }
}

#[track_caller]
pub fn assert_denied(bus: &Bus, sender: &mut Client, recipient: &mut Client, message: &Message) {
    let mut exchange = || {
        let serial = sender.send(message.clone());
        let errors = sender.drain();
        let arrived = recipient.drain();
        assert!(arrived.is_empty(), "{arrived:?} got through");
        let errors: Vec<_> = errors.iter().map(|error| (error.answers(), error.error_name())).collect();
        let is_broadcast = message.field(field::DESTINATION).is_none();
        assert_eq!(errors, Vec::from_iter((!is_broadcast).then_some((Some(serial), "AccessDenied"))));
    };
    exchange();
    // A message with descriptors never tries the kernel.
    let declines = u64::from(message.fds.is_empty());
    let is_declined = |traffic: &Traffic| (traffic.kernel, traffic.declined("policy")) == (0, declines);
    bus.expect_traffic("the router to decline it for the policy's sake", is_declined, exchange);
}

fn check(bus: &Bus, case: &Case) {
    let [mut sender, mut recipient, mut owner] = bus.clients();
    sender.own(SENDER);
    recipient.own(RECIPIENT);
    recipient.add_match(&format!("sender='{}'", sender.name()));
    for (name, waiter) in AWAITED.into_iter().zip([&mut recipient, &mut sender]) {
        owner.own(name);
        assert_eq!(waiter.request_name(name, 0), 2);
    }
    enforce(bus, &default_policy(&case.rules));
    for message in &case.allowed {
        assert_allowed(bus, &mut sender, &mut recipient, message);
    }
    for message in &case.denied {
        assert_denied(bus, &mut sender, &mut recipient, message);
        if message.field(field::DESTINATION).is_some() {
            let by_unique_name = message.clone().to(&recipient.name());
            assert_denied(bus, &mut sender, &mut recipient, &by_unique_name);
        }
    }
}

/// Whether the caller gets the answer that `answer` makes for its call.
fn answer_arrives(caller: &mut Client, callee: &mut Client, answer: impl Fn(&Message) -> Message) -> bool {
    caller.send(Message::call(&callee.name(), "Open"));
    let call = callee.recv();
    callee.send(answer(&call));
    callee.drain();
    caller.drain().iter().any(|message| message.sender() == callee.name())
}

fn an_error_is_denied_by_its_name(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    for side in ["send", "receive"] {
        let rule = r#"<deny X_type="error" X_error="com.example.Secret" X_requested_reply="true"/>"#;
        enforce(bus, &default_policy(&rule.replace("X_", &format!("{side}_"))));
        for (name, arrives) in [("com.example.Open", true), ("com.example.Secret", false)].repeat(3) {
            assert_eq!(answer_arrives(&mut caller, &mut callee, |call| call.error(name)), arrives, "{name}");
        }
    }
}

fn a_plain_denial_spares_requested_replies(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    for (rule, arrives) in [
        (r#"<deny send_type="method_return"/>"#, true),
        (r#"<deny send_type="method_return" send_requested_reply="true"/>"#, false),
        (r#"<deny receive_type="method_return"/>"#, true),
        (r#"<deny receive_type="method_return" receive_requested_reply="true"/>"#, false),
    ] {
        enforce(bus, &default_policy(rule));
        for _ in 0..3 {
            assert_eq!(answer_arrives(&mut caller, &mut callee, Message::reply), arrives, "{rule}");
        }
    }
}

fn an_unrequested_reply_needs_a_rule_of_its_own(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    for side in ["send", "receive"] {
        for (requested, arrives) in [("true", false), ("false", true)] {
            let rules = format!(
                r#"<deny {side}_type="method_return" {side}_requested_reply="true"/>
                   <allow {side}_type="method_return" {side}_requested_reply="{requested}"/>"#
            );
            enforce(bus, &default_policy(&rules));
            let call = Message::call(&callee.name(), "Open");
            assert_allowed(bus, &mut caller, &mut callee, &call);
            callee.send(Message::reply_to(&caller.name(), 1 << 30));
            callee.drain();
            assert_eq!(caller.drain().len(), usize::from(arrives), "{rules}");
        }
    }
}

fn a_broadcast_is_judged_for_each_recipient(bus: &Bus) {
    let [mut sender, mut shielded, mut listener] = bus.clients();
    shielded.own(RECIPIENT);
    enforce(bus, &default_policy(r#"<deny send_destination="com.example.Recipient"/>"#));
    listener.add_match("member='Open'");
    assert_allowed(bus, &mut sender, &mut listener, &broadcast());
    shielded.add_match("member='Open'");
    let serial = sender.send(broadcast());
    assert_eq!(listener.recv().serial, serial);
    listener.remove_match("member='Open'");
    assert_denied(bus, &mut sender, &mut shielded, &broadcast());
}
