use busway_core::policy::{Action, Context, Filter, Kind, Name};

use super::*;

fn load_rules(rules: &str) -> Result<Config, String> {
    load(&format!("<policy context='default'>{rules}</policy>"))
}

fn action(attributes: &str) -> Action {
    load_rules(&format!("<allow {attributes}/>")).unwrap().policy.sections[0].rules[0].action.clone()
}

#[test]
fn sections_and_rules_keep_their_order() {
    let contexts =
        ["context='mandatory'", "user='root'", "group='root'", "user='54321'", "at_console='false'"];
    let sections =
        contexts.map(|context| format!("<policy {context}><deny own='*'/><allow own='*'/></policy>"));
    let sections = load(&sections.concat()).unwrap().policy.sections;
    assert_eq!(
        Vec::from_iter(sections.iter().map(|section| section.context)),
        [
            Context::Mandatory,
            Context::User(0),
            Context::Group(0),
            Context::User(54321),
            Context::AtConsole(false)
        ]
    );
    assert_eq!(Vec::from_iter(sections[0].rules.iter().map(|rule| rule.allow)), [false, true]);
}

#[test]
fn rules_on_connecting_and_owning_are_read() {
    assert_eq!(action("user='*'"), Action::User(None));
    assert_eq!(action("user='root'"), Action::User(Some(0)));
    assert_eq!(action("group='*'"), Action::Group(None));
    assert_eq!(action("group='7'"), Action::Group(Some(7)));
    assert_eq!(action("own='*' log='true'"), Action::Own(None));
    assert_eq!(action("own='a.b'"), Action::Own(Some(Name::Exact("a.b".into()))));
    assert_eq!(action("own_prefix='*'"), Action::Own(Some(Name::Prefix("*".into()))));
}

#[test]
fn every_attribute_of_a_message_rule_is_read() {
    let send = action(
        "send_destination_prefix='a' send_type='signal' send_path='/p' send_interface='i.f' send_member='M'
         send_broadcast='true' send_requested_reply='false' eavesdrop='true' min_fds='1' max_fds='2' log='true'",
    );
    let filter = Filter {
        peer: Some(Name::Prefix("a".into())),
        kind: Some(Kind::Signal),
        path: Some("/p".into()),
        interface: Some("i.f".into()),
        member: Some("M".into()),
        error: None,
        broadcast: Some(true),
        requested_reply: Some(false),
        eavesdrop: true,
        min_fds: 1,
        max_fds: Some(2),
        log: true,
    };
    assert_eq!(send, Action::Send(filter));
    let (peer, error) = (Some(Name::Exact("a.b".into())), Some("e.f".into()));
    assert_eq!(
        action("receive_sender='a.b' receive_error='e.f' receive_type='error'"),
        Action::Receive(Filter { peer, error, kind: Some(Kind::Error), ..Filter::default() })
    );
}

#[test]
fn a_wildcard_is_no_condition_and_eavesdrop_alone_is_about_receiving() {
    let wildcards = "send_destination='*' send_type='*' send_path='*' send_interface='*' send_member='*'";
    assert_eq!(action(wildcards), Action::Send(Filter::default()));
    assert_eq!(action("eavesdrop='false'"), Action::Receive(Filter::default()));
}

#[test]
fn an_unknown_user_or_group_costs_only_its_own_rules_and_one_warning() {
    let config = load(
        "<policy user='no such'><allow own='*'/></policy><policy group='no such'><allow own='*'/></policy>
         <policy context='default'><deny user='no such'/>
         <allow group='nor such'/><allow own='a.b'/></policy>",
    );
    let config = config.unwrap();
    assert_eq!(Vec::from_iter(config.policy.sections.iter().map(|section| section.rules.len())), [1]);
    assert_warnings(
        &config,
        &[
            ("bus.conf:2", "no user \"no such\""),
            ("bus.conf:2", "no group \"no such\""),
            ("bus.conf:4", "no group \"nor such\""),
        ],
    );
    assert_refused(load("<policy user='no such'><allow/></policy>"), "bus.conf:2", "exactly one of");
}

#[test]
fn a_malformed_rule_is_refused() {
    for (rule, cause) in [
        ("<allow/>", "exactly one of"),
        ("<allow own='*' user='*'/>", "exactly one of"),
        ("<allow own='*' eavesdrop='true'/>", "exactly one of"),
        ("<allow send_path='*' receive_path='*'/>", "exactly one of"),
        ("<allow send_destination='*' send_interfce='a.b'/>", "no attribute \"send_interfce\""),
        ("<allow send_type='call'/>", "send_type is \"call\""),
        ("<allow eavesdrop='yes'/>", "true, false"),
        ("<allow send_path='*' max_fds='many'/>", "max_fds is \"many\""),
        ("<allow send_path='*' min_fds='33554433'/>", "from 0 to 33554432"),
        ("<allow max_fds='1'/>", "exactly one of"),
        ("<deny send_member='M'/>", "send_member needs"),
        ("<deny receive_error='a.b' receive_interface='*'/>", "receive_error cannot"),
        ("<deny send_destination='*' send_destination_prefix='a'/>", "send_destination cannot"),
        ("<deny send_destination='a.b' send_broadcast='true'/>", "a broadcast has no destination"),
        ("<allow own='*'><deny own='*'/></allow>", "<deny> does not belong in <allow>"),
        ("<Deny own='*'/>", "<Deny> does not belong in <policy>"),
    ] {
        assert_refused(load_rules(rule), "bus.conf:2", cause);
    }
    assert_refused(
        load("<policy user='root'><allow user='*'/></policy>"),
        "bus.conf:2",
        "default or mandatory",
    );
    assert_refused(load("<policy at_console='yes'/>"), "bus.conf:2", "true, false");
    assert_refused(load("<policy/>"), "bus.conf:2", "exactly one of");
    assert_refused(load("<policy context='default' user='a'/>"), "bus.conf:2", "exactly one of");
}
