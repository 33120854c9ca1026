use super::*;

fn load_rules(rules: &str) -> Result<Config, String> {
    Machine::new().load_file(format!("<busconfig><policy context='default'>\n{rules}</policy></busconfig>"))
}

#[test]
fn every_deny_is_refused_whomever_it_is_for() {
    for scope in
        ["context='default'", "context='mandatory'", "user='nobody'", "group='x'", "at_console='true'"]
    {
        assert_refused(
            load(&format!("<policy {scope}>\n<deny own='a.b'/></policy>")),
            "bus.conf:3",
            "<deny>",
        );
    }
}

#[test]
fn what_no_rule_allows_is_denied_and_so_refused() {
    assert_refused(Machine::new().load_file("<busconfig/>"), "bus.conf:1", SEND);
    assert_refused(load_rules(&format!("{RECEIVE}{OWN}")), "bus.conf:1", SEND);
    assert_refused(load_rules(&format!("{SEND}{OWN}")), "bus.conf:1", RECEIVE);
    assert_refused(load_rules(&format!("{SEND}{RECEIVE}<allow own_prefix='*'/>")), "bus.conf:1", OWN);
}

#[test]
fn a_rule_with_a_condition_does_not_allow_everything() {
    for condition in [
        "send_destination='a.b'",
        "send_destination_prefix='*'",
        "send_destination='*' send_interface='a.b'",
        "send_path='/'",
        "send_type='signal'",
        "send_broadcast='false'",
        "send_destination='*' max_fds='0'",
        "send_destination='*' min_fds='1'",
    ] {
        assert_refused(load_rules(&format!("<allow {condition}/>{RECEIVE}{OWN}")), "bus.conf:1", SEND);
    }
}

#[test]
fn rules_for_some_users_do_not_allow_everybody() {
    let only_root =
        |rules: &str, for_root: &str| load_rules(&format!("{rules}</policy><policy user='root'>{for_root}"));
    assert_refused(only_root(&format!("{RECEIVE}{OWN}"), SEND), "bus.conf:1", SEND);
    assert_refused(only_root(&format!("{RECEIVE}{SEND}"), OWN), "bus.conf:1", OWN);
}

#[test]
fn everything_can_be_allowed_in_other_words() {
    let by_type = ["method_call", "method_return", "error", "signal"]
        .map(|name| format!("<allow send_type='{name}'/>"));
    for send in [&by_type.concat(), "<allow send_interface='*' min_fds='0'/><allow send_path='/a'/>"] {
        assert_eq!(load_rules(&format!("{send}<allow eavesdrop='false'/>{OWN}")), Ok(Config::default()));
    }
}

#[test]
fn a_later_rule_that_names_nothing_replaces_the_earlier_ones() {
    let narrower = "<policy user='nobody'><allow send_destination='*' max_fds='0'/></policy>";
    assert_refused(load(narrower), "bus.conf:1", SEND);
    assert_eq!(
        load(&format!("<policy context='mandatory'>{SEND}</policy>{narrower}")),
        Ok(Config::default())
    );
}

#[test]
fn unrequested_replies_need_leave_to_be_both_sent_and_received() {
    for (rules, expected) in [
        ("<allow send_destination='*'/><allow receive_sender='*'/>", false),
        ("<allow send_destination='*' eavesdrop='true'/><allow eavesdrop='true'/>", true),
        ("<allow send_requested_reply='false'/><allow receive_requested_reply='false'/>", true),
        ("<allow send_requested_reply='false'/><allow receive_sender='*'/>", false),
        ("<allow send_destination='*'/><allow eavesdrop='true'/>", false),
        ("<allow send_requested_reply='false'/><allow eavesdrop='true'/><allow send_path='*'/>", false),
    ] {
        assert_eq!(load_rules(&format!("{rules}{OWN}")).unwrap().unrequested_replies, expected, "{rules}");
    }
}

#[test]
fn only_a_wildcard_lets_other_users_connect() {
    for (rule, any_user, warnings) in
        [("user='*'", true, 0), ("group='*'", true, 0), ("user='nobody'", false, 1)]
    {
        let config = load(&format!("<policy context='default'><allow {rule}/></policy>")).unwrap();
        assert_eq!((config.any_user, config.warnings.len()), (any_user, warnings), "{rule}");
    }
    assert_refused(load("<policy user='a'><allow user='*'/></policy>"), "bus.conf:2", "default or mandatory");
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
        ("<allow send_path='*' max_fds='many'/>", "max_fds must be a number"),
        ("<allow own='*'><deny own='*'/></allow>", "<deny> does not belong in <allow>"),
        ("<Deny own='*'/>", "<Deny> does not belong in <policy>"),
    ] {
        assert_refused(load_rules(rule), "bus.conf:2", cause);
    }
    assert_refused(load("<policy/>"), "bus.conf:2", "exactly one of");
    assert_refused(load("<policy context='default' user='a'/>"), "bus.conf:2", "exactly one of");
}
