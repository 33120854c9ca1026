//! `busdctl top`, in batches and in a real terminal.

use std::path::PathBuf;

use busway_tests::*;
use serde_json::json;
use tempfile::TempDir;

use super::*;

pub fn register(suite: &mut Suite) {
    add_for_all_buses!(
        suite,
        [json_has_the_rates_of_peers_and_members, a_pipe_gets_tables, a_terminal_shows_sorts_and_resizes]
    );
    add!(suite, Target::DAEMON, [the_terminal_is_restored_on_every_way_out, a_capture_is_not_for_a_terminal]);
}

fn json_has_the_rates_of_peers_and_members(bus: &Bus) {
    let (mut sender, listeners) = (bus.client(), [subscriber(bus), subscriber(bus)]);
    sender.own("com.example.Noisy");
    let mut top = watch(bus, &["top", "--json", "--interval=1h", "-N11", "--sort=bytes", OURS]);
    (0..10).for_each(|_| _ = sender.send(Message::signal("Small")));
    dbus_send(bus, "Large", &"x".repeat(9000));
    let sample = parse(&top.finish().success());

    let count = |rate: &Json| rate.as_f64().map(|rate| (rate * sample["seconds"].as_f64().unwrap()).round());
    let known = |figure: f64| lists_rules(bus).then_some(figure);
    let peer = |name: String| sample["peers"].as_array().unwrap().iter().find(|it| it["connection"] == name);
    let [large, small] = &sample["members"].as_array().unwrap()[..] else { panic!("{sample}") };
    assert_eq!(json!([large["member"], small["member"]]), json!(["Large", "Small"]));
    assert_eq!([count(&small["messages"]), count(&small["recipients"])], [Some(10.0), known(20.0)]);
    assert_eq!(small["wakeups"].is_number(), has_tap(bus));
    assert_eq!(sample["lost"], json!(has_tap(bus).then_some(0)));

    let noisy = peer(sender.name()).unwrap();
    assert_eq!(json!([noisy["names"], noisy["pid"]]), json!([["com.example.Noisy"], std::process::id()]));
    assert_eq!(count(&noisy["sent"]["messages"]), Some(10.0));
    assert_eq!(peer(listeners[0].name()).and_then(|it| count(&it["received"]["messages"])), known(11.0));
}

fn a_pipe_gets_tables(bus: &Bus) {
    let mut top = watch(bus, &["top", "--interval=100ms"]);
    // It comes later than top, which has to ask who it is.
    let (service, mut caller) = (hostile_service(bus), bus.client());
    eventually("top names the service", || {
        caller.call(Message::call("com.example.Echo", "Echo"));
        let line = top.line();
        assert_harmless(&line);
        line.contains(&format!("{} \\u{{1b}}[2J\\u{{202e}}\"\\n", service.id()))
            && line.ends_with(" com.example.Echo")
    });
    stop(top);
    let text = run(&mut ctl(bus.address(), &["top", "-d100ms", "-n2"])).success();
    assert_eq!(text.matches("MSGS BYTES RCPTS WAKES TYPE").count(), 2, "{text}");
}

/// A tmux of its own, whose one window runs busdctl and then tells how it ended.
struct Terminal {
    server: Process,
    dir: TempDir,
}

const SCRIPT: &str = r#"
    echo before; settings=$(stty -g)
    sh -c 'echo $$ > pid; exec "$@"' sh "$@"
    echo "status $?"; [ "$settings" = "$(stty -g)" ] && echo restored; exec cat"#;

impl Terminal {
    fn run(bus: &Bus, args: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let server = Process::spawn(Self::command(dir.path().into()).args(["-f", "/dev/null", "-D"]));
        eventually("tmux listens", || {
            std::os::unix::net::UnixStream::connect(dir.path().join("tmux")).is_ok()
        });
        let (terminal, program) = (Self { server, dir }, binary("busdctl"));
        let window =
            ["new-session", "-d", "-x100", "-y30", "sh", "-c", SCRIPT, "sh", program.to_str().unwrap()];
        terminal.tmux(&[&window[..], &["--address", bus.address()], args].concat());
        terminal
    }

    fn command(dir: PathBuf) -> Command {
        let mut command = Command::new(tool("tmux"));
        command.args(["-u", "-S"]).arg(dir.join("tmux")).current_dir(dir).env_remove("TMUX");
        command
    }

    #[track_caller]
    fn tmux(&self, args: &[&str]) -> String {
        run(Self::command(self.dir.path().into()).args(args)).success()
    }

    /// Waits for a screen that passes `test`, while `traffic` goes on.
    #[track_caller]
    fn shows(&self, mut traffic: impl FnMut(), test: impl Fn(&str) -> bool) -> String {
        let start = std::time::Instant::now();
        let mut screen = String::new();
        eventually("the screen changes", || {
            traffic();
            screen = self.tmux(&["capture-pane", "-p"]);
            assert!(start.elapsed() < deadline() / 2, "the screen stays\n{screen}{}", self.server.log());
            test(&screen)
        });
        screen
    }

    #[track_caller]
    fn assert_restored(&self, status: u32) -> String {
        let screen = self.shows(|| (), |screen| screen.contains("restored"));
        assert!(screen.starts_with("before\n") && screen.contains(&format!("status {status}\n")), "{screen}");
        assert_eq!(self.tmux(&["display-message", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
        screen
    }
}

fn a_terminal_shows_sorts_and_resizes(bus: &Bus) {
    let (_service, mut sender) = (hostile_service(bus), bus.client());
    let mut traffic = || {
        (0..5).for_each(|_| _ = sender.send(Message::signal("Many")));
        sender.send(Message::signal("Large").arg(Value::pattern(9000)));
        sender.call(Message::call("com.example.Echo", "Echo"));
    };
    let is_above = |screen: &str, a, b| screen.find(a).zip(screen.find(b)).is_some_and(|(a, b)| a < b);
    let terminal = Terminal::run(bus, &["top", "-d", "300ms"]);
    let screen = terminal.shows(&mut traffic, |screen| {
        is_above(screen, "Test.Many", "Test.Large") && screen.contains("\\u{1b}[2J")
    });
    assert!(screen.contains(if has_tap(bus) { "Lost so far: 0" } else { "Lost so far: -" }), "{screen}");

    terminal.tmux(&["send-keys", "b"]);
    terminal.shows(&mut traffic, |screen| is_above(screen, "Test.Large", "Test.Many"));
    terminal.tmux(&["send-keys", "Tab", "Space"]);
    terminal.shows(|| (), |screen| screen.contains("Paused") && !screen.contains("MEMBER"));
    for (size, has_names) in [(["-x3", "-y2"], false), (["-x120", "-y40"], true)] {
        terminal.tmux(&[&["resize-window"][..], &size].concat());
        terminal.shows(|| (), |screen| screen.contains("NAMES") == has_names);
    }
    terminal.tmux(&["send-keys", "q"]);
    terminal.shows(|| (), |screen| screen.contains("status 0\nrestored"));
}

fn the_terminal_is_restored_on_every_way_out(target: Target) {
    let bus = Bus::start(target);
    let start = || {
        let terminal = Terminal::run(&bus, &["top", "-d", "100ms"]);
        terminal.shows(|| (), |screen| screen.contains("MEMBER"));
        terminal
    };
    for key in ["q", "C-c"] {
        let terminal = start();
        terminal.tmux(&["send-keys", key]);
        terminal.assert_restored(0);
    }
    for (signal, status) in [(Signal::TERM, 0), (Signal::HUP, 129)] {
        let terminal = start();
        let pid = std::fs::read_to_string(terminal.dir.path().join("pid")).unwrap().trim().parse().unwrap();
        rustix::process::kill_process(rustix::process::Pid::from_raw(pid).unwrap(), signal).unwrap();
        terminal.assert_restored(status);
    }
    let terminal = start();
    bus.stop(Signal::TERM);
    assert!(terminal.assert_restored(0).contains("the bus has closed the connection"));
}

fn a_capture_is_not_for_a_terminal(bus: &Bus) {
    assert!(Terminal::run(bus, &["capture"]).assert_restored(2).contains("not for a terminal"));
}
