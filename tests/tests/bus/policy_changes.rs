//! The kernel keeps up with the policy: a real system's, and one whose rules or owners change under it.

use std::fs;

use busway_tests::*;

use crate::policy::{default_policy, enforce, may_own, sparing_the_driver};
use crate::policy_rules::{assert_allowed, assert_denied};

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        scaled(Target::ALL, Target::INLINE),
        [
            a_reload_binds_peers_that_are_connected,
            a_reload_binds_the_reply_to_an_earlier_call,
            rules_follow_a_name_to_its_next_owner,
            rules_follow_the_senders_names,
            a_newcomer_inherits_no_permission,
            nothing_denied_arrives_after_the_answer_to_a_reload,
            nothing_denied_arrives_after_taking_a_name,
            nothing_denied_arrives_after_releasing_a_name,
            the_installed_system_policy_is_enforced_in_the_kernel,
        ]
    );
}

const NAME: &str = "com.example.Guarded";
const DENY: &str = r#"<deny send_path="/secret"/>"#;
const DENY_TO_OWNER: &str = r#"<deny send_path="/secret" send_destination="com.example.Guarded"/>"#;
const ALLOW_TO_OWNER: &str =
    r#"<deny send_path="/secret"/><allow send_path="/secret" send_destination="com.example.Guarded"/>"#;

fn secret(recipient: &Client) -> Message {
    Message::call(&recipient.name(), "Tell").path("/secret")
}

fn release(client: &mut Client) {
    assert_eq!(client.release_name(NAME), 1);
    client.drain();
}

fn a_reload_binds_peers_that_are_connected(bus: &Bus) {
    let [mut sender, mut recipient] = bus.clients();
    let call = secret(&recipient);
    // The second mentions another path in the place that the denied one will take.
    for lenient in ["", r#"<deny send_path="/other"/>"#] {
        bus.reconfigure(&default_policy(lenient));
        assert_allowed(bus, &mut sender, &mut recipient, &call);
        bus.reconfigure(&default_policy(DENY));
        assert_denied(bus, &mut sender, &mut recipient, &call);
        assert_allowed(bus, &mut sender, &mut recipient, &call.clone().path("/other"));
    }
}

fn a_reload_binds_the_reply_to_an_earlier_call(bus: &Bus) {
    let [mut caller, mut callee] = bus.clients();
    let call = secret(&callee);
    assert_allowed(bus, &mut caller, &mut callee, &call);
    let [first, second] = [(); 2].map(|()| {
        caller.send(call.clone());
        callee.recv()
    });
    enforce(bus, &default_policy(DENY));
    callee.send(first.reply());
    assert_eq!(caller.recv().answers(), Some(first.serial));
    enforce(bus, &default_policy(r#"<deny send_type="method_return" send_requested_reply="true"/>"#));
    assert_eq!(callee.call(second.reply()).error_name(), "AccessDenied");
    assert!(caller.drain().iter().all(|message| message.sender() == DRIVER));
}

fn rules_follow_a_name_to_its_next_owner(bus: &Bus) {
    enforce(bus, &default_policy(ALLOW_TO_OWNER));
    let [mut sender, mut first, mut second] = bus.clients();
    let (to_first, to_second) = (secret(&first), secret(&second));
    first.own(NAME);
    assert_allowed(bus, &mut sender, &mut first, &to_first);
    assert_denied(bus, &mut sender, &mut second, &to_second);
    assert_eq!(second.request_name(NAME, 0), 2);
    assert_allowed(bus, &mut sender, &mut second, &to_second);
    release(&mut first);
    second.drain();
    assert_denied(bus, &mut sender, &mut first, &to_first);
    assert_allowed(bus, &mut sender, &mut second, &to_second.to(NAME));

    // Leaving the queue changes no owner, and is announced to nobody.
    assert_eq!(first.request_name(NAME, 0), 2);
    assert_allowed(bus, &mut sender, &mut first, &to_first);
    release(&mut first);
    assert_denied(bus, &mut sender, &mut first, &to_first);
}

fn rules_follow_the_senders_names(bus: &Bus) {
    enforce(bus, &default_policy(&format!(r#"<deny receive_sender="{NAME}"/>"#)));
    let [mut sender, mut recipient] = bus.clients();
    let call = secret(&recipient);
    assert_allowed(bus, &mut sender, &mut recipient, &call);
    sender.own(NAME);
    assert_denied(bus, &mut sender, &mut recipient, &call);
    release(&mut sender);
    assert_allowed(bus, &mut sender, &mut recipient, &call);
}

/// It is likely to get the lane that has just been given back.
fn a_newcomer_inherits_no_permission(bus: &Bus) {
    enforce(bus, &default_policy(ALLOW_TO_OWNER));
    let [mut sender, mut owner] = bus.clients();
    owner.own(NAME);
    let call = secret(&owner);
    assert_allowed(bus, &mut sender, &mut owner, &call);
    bus.disconnect(owner);
    let mut newcomer = bus.client();
    let call = secret(&newcomer);
    assert_denied(bus, &mut sender, &mut newcomer, &call);
}

/// Sends secrets in bursts, until the call between two of them is answered with an error.
fn flood(sender: &mut Client, recipient: &str) {
    loop {
        for _ in 0..8 {
            sender.send(Message::signal("Secret").path("/secret").to(recipient));
        }
        if sender.call(Message::call(recipient, "More")).kind == kind::ERROR {
            return drop(sender.drain());
        }
    }
}

/// While two senders flood it, the recipient makes the call that `open` returns, which forbids their secrets.
fn race(bus: &Bus, mut open: impl FnMut(&mut Client) -> Message) {
    let [mut recipient, one, other] = bus.clients();
    let (name, mut senders) = (recipient.name(), [one, other]);
    let mut rng = fastrand::Rng::with_seed(3);
    let mut rounds = || {
        for _ in 0..scaled(30, 4) {
            let close = open(&mut recipient);
            recipient.drain();
            let (mut until_closing, mut late) = (rng.u32(40..120), 0);
            std::thread::scope(|scope| {
                for sender in &mut senders {
                    scope.spawn(|| flood(sender, &name));
                }
                let (mut serial, mut is_closed, mut stopped) = (None, false, 0);
                while stopped < 2 {
                    let message = recipient.recv();
                    match message.member() {
                        "Secret" if is_closed => late += 1,
                        "Secret" if serial.is_none() => {
                            until_closing -= 1;
                            serial = (until_closing == 0).then(|| recipient.send(close.clone()));
                        }
                        "More" if is_closed => {
                            recipient.send(message.error("com.example.Enough"));
                            stopped += 1;
                        }
                        "More" => drop(recipient.send(message.reply())),
                        _ => is_closed |= serial.is_some() && message.answers() == serial,
                    }
                }
            });
            assert_eq!(late, 0, "secrets arrived after the answer to {close:?}");
        }
    };
    bus.expect_traffic("the kernel to take part", |traffic| traffic.kernel > 0, &mut rounds);
}

fn nothing_denied_arrives_after_the_answer_to_a_reload(bus: &Bus) {
    // From a policy that needs no decisions, and from one that does.
    let mut lenient = ["", r#"<deny send_path="/other"/>"#].into_iter().cycle();
    race(bus, |_| {
        bus.reconfigure(&default_policy(lenient.next().unwrap()));
        bus.write_local(&sparing_the_driver(&default_policy(DENY)));
        Message::driver("ReloadConfig")
    });
}

fn nothing_denied_arrives_after_taking_a_name(bus: &Bus) {
    enforce(bus, &default_policy(DENY_TO_OWNER));
    race(bus, |recipient| {
        recipient.release_name(NAME);
        Message::driver("RequestName").arg(NAME).arg(0)
    });
}

fn nothing_denied_arrives_after_releasing_a_name(bus: &Bus) {
    enforce(bus, &default_policy(ALLOW_TO_OWNER));
    race(bus, |recipient| {
        recipient.own(NAME);
        Message::driver("ReleaseName").arg(NAME)
    });
}

/// The installed policies, without the elements that would touch this machine's own bus and services.
pub fn installed_policies() -> String {
    let Ok(text) = fs::read_to_string("/usr/share/dbus-1/system.conf") else {
        skip("there is no /usr/share/dbus-1/system.conf")
    };
    let policies = text.split("<policy ").skip(1).map(|rest| rest.split_once("</policy>").unwrap().0);
    let policies: String = policies.map(|policy| format!("<policy {policy}</policy>\n")).collect();
    policies + "<includedir>/usr/share/dbus-1/system.d</includedir>"
}

fn the_installed_system_policy_is_enforced_in_the_kernel(target: Target) {
    const SERVICE: &str = "org.freedesktop.login1";
    if !fs::exists(format!("/usr/share/dbus-1/system.d/{SERVICE}.conf")).unwrap() {
        skip("systemd-logind's policy is not installed");
    }
    let user = User::named("daemon");
    let mut setup = Setup::new(target).with(&installed_policies()).with("<include>ours.conf</include>");
    fs::write(setup.dir().join("ours.conf"), include_str!("../../../busd/dist/org.busway.conf")).unwrap();
    setup.policy.clear();
    let bus = setup.start();
    let mut service = User::named("root").act(|| bus.client());
    let [mut caller, mut stranger] = user.act(|| bus.clients());
    assert!(!may_own(&mut caller, SERVICE));
    service.own(SERVICE);

    let manager = |member| Message::call(SERVICE, member).interface("org.freedesktop.login1.Manager");
    let get = Message::call(SERVICE, "Get").interface("org.freedesktop.DBus.Properties");
    for call in [manager("ListSessions"), get.clone()] {
        assert_allowed(&bus, &mut caller, &mut service, &call);
    }
    caller.add_match(&format!("sender='{SERVICE}'"));
    assert_allowed(&bus, &mut service, &mut caller, &Message::signal("SessionNew"));
    for call in [manager("CreateSession"), get.clone().with(field::MEMBER, "Set")] {
        assert_denied(&bus, &mut caller, &mut service, &call);
    }
    let elsewhere = get.to(&stranger.name());
    assert_denied(&bus, &mut caller, &mut stranger, &elsewhere);
}
