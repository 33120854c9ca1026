//! What all commands share: colour and a pager on a terminal only, a closed pipe, and peers' text.

use std::fs::read_to_string;
use std::os::unix::fs::symlink;
use std::process::Command;

use busway_tests::*;

use super::{busdctl, ctl, json, text};

const COMMANDS: [&str; 9] = [
    "status",
    "status com.example.Name",
    "list",
    "rules",
    "audit",
    "explain emit / a.b C",
    "pending",
    "programs",
    "quota",
];

pub fn register(suite: &mut Suite) {
    suite.full_only(|suite| {
        add!(
            suite,
            Target::DAEMON,
            [
                colour_is_for_a_terminal_that_wants_it,
                the_pager_is_for_a_terminal_and_may_be_missing,
                every_command_has_json_and_bears_a_closed_pipe,
                every_command_has_a_manual_page_and_is_completed,
            ]
        );
        add!(suite, Target::PLAIN, [a_peers_text_does_not_reach_the_terminal]);
    });
}

/// What a pseudo-terminal gets from busdctl.
fn on_a_terminal(bus: &Bus, words: &str, variables: &[(&str, &str)]) -> String {
    let mut command = Command::new(tool("script"));
    command.args(["--quiet", "--command", &format!("\"$BUSDCTL\" {words}"), "/dev/null"]);
    command.env("BUSDCTL", binary("busdctl")).env("DBUS_SESSION_BUS_ADDRESS", bus.address());
    command.env_remove("NO_COLOR").envs([("SHELL", "/bin/sh"), ("TERM", "xterm"), ("PAGER", "")]);
    run(command.envs(variables.iter().copied())).success().replace("\r\n", "\n")
}

fn colour_is_for_a_terminal_that_wants_it(bus: &Bus) {
    assert!(on_a_terminal(bus, "list", &[]).starts_with("\x1b[1mCONNECTION\x1b[0m"));
    for plain in [
        on_a_terminal(bus, "list", &[("NO_COLOR", "1")]),
        on_a_terminal(bus, "list", &[("TERM", "dumb")]),
        on_a_terminal(bus, "list | cat", &[]),
    ] {
        assert!(plain.starts_with("CONNECTION") && !plain.contains('\x1b'), "{plain:?}");
    }
}

fn the_pager_is_for_a_terminal_and_may_be_missing(bus: &Bus) {
    let pager = [("PAGER", "sed 's/^/paged /'")];
    assert!(on_a_terminal(bus, "list", &pager).starts_with("paged "));
    for words in ["list --no-pager", "--no-pager list", "list | cat", "list --json"] {
        assert!(!on_a_terminal(bus, words, &pager).contains("paged "), "{words}");
    }
    assert!(on_a_terminal(bus, "list", &[("PAGER", "/no/such/pager")]).contains("CONNECTION"));
    assert_eq!(on_a_terminal(bus, "list", &[("PAGER", "true")]), "");
}

fn every_command_has_json_and_bears_a_closed_pipe(bus: &Bus) {
    let mut client = bus.client();
    client.own("com.example.Name");
    for command in COMMANDS {
        let words: Vec<_> = command.split(' ').collect();
        assert!(json(bus, &words).is_object());
        assert!(text(bus, &[&["--json=pretty"], &words[..]].concat()).starts_with("{\n  \""));
        let (_, writer) = std::io::pipe().unwrap();
        let output = ctl(bus.address(), &words).stdout(writer).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        assert_eq!(run(&mut ctl("unix:path=/dev/null/absent", &words)).status.code(), Some(2));
    }
}

fn every_command_has_a_manual_page_and_is_completed(target: Target) {
    let setup = Setup::new(target);
    let shown = run(busdctl(&["generate", "--json"]).arg(setup.dir())).success();
    let shown: serde_json::Value = serde_json::from_str(&shown).unwrap();
    let [manuals, bash, zsh, fish] =
        [&shown["manuals"], &shown["completions"][0], &shown["completions"][1], &shown["completions"][2]]
            .map(|path| path.as_str().unwrap());
    let script = r#". "$0"; COMP_WORDS=(busdctl "$@"); COMP_CWORD=$#; _busdctl busdctl "${!#}"; echo "${COMPREPLY[*]}""#;
    let complete =
        |words: &[&str]| run(Command::new(tool("bash")).args(["-c", script, bash]).args(words)).success();
    assert_eq!(complete(&["aud"]), "audit\n");
    assert_eq!(complete(&["explain", "call", "--se"]), "--sender\n");

    let help = run(&mut busdctl(&["--help"])).success();
    let commands = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    let commands = commands.map_while(|line| line.split_whitespace().next()).filter(|name| *name != "help");
    let commands: Vec<_> = commands.collect();
    assert!(commands.contains(&"rules") && commands.contains(&"call"), "{help}");
    for name in commands {
        let page = read_to_string(format!("{manuals}/busdctl-{name}.1")).expect(name);
        assert!(page.contains(r"\-\-json"), "{page}");
        assert!([zsh, fish].iter().all(|file| read_to_string(file).unwrap().contains(name)), "{name}");
    }
}

fn a_peers_text_does_not_reach_the_terminal(bus: &Bus) {
    const HOSTILE: &str = "\x1b[2J\u{9b}\r\n\u{202e}";
    let program = bus.dir().join(HOSTILE);
    symlink(tool("dbus-test-tool"), &program).unwrap();
    let _service = Process::spawn(bus.command(&program).args(["black-hole", "--name=com.example.Name"]));
    eventually("the service has its name", || bus.has_owner("com.example.Name"));
    let mut client = bus.client();
    client.add_match(&format!("arg0='{HOSTILE}'"));
    client.send(Message::call("com.example.Name", "Wait"));
    client.sync();

    let explain = format!("explain emit / a.b C s '{HOSTILE}'");
    let refused = format!("explain emit '{HOSTILE}' a.b C");
    let pending = (bus.target() != Target::Reference).then_some("pending");
    for words in
        ["list", "status com.example.Name", "rules", "audit", &explain, &refused].into_iter().chain(pending)
    {
        for option in ["", "--json"] {
            let shown = on_a_terminal(bus, &format!("{option} {words}"), &[("NO_COLOR", "1")]);
            assert!(
                shown.contains("[2J") && !shown.contains(['\x1b', '\u{9b}', '\r', '\u{202e}']),
                "{shown:?}"
            );
        }
    }
    assert_eq!(json(bus, &["status", "com.example.Name"])["process"], HOSTILE);
    std::fs::remove_file(program).unwrap();
}
