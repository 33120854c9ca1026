//! Reading the configuration, and reading it again.

use std::fs;
use std::path::Path;

use busway_tests::*;
use rustix::process::Signal;

use crate::activation::{activatable, with_services};
use crate::policy::{default_policy, may_own};
use crate::startup::refusal;

pub fn register(suite: &mut Suite) {
    add!(
        suite,
        Target::BUSES,
        [
            sighup_reloads,
            a_change_in_an_included_directory_reloads,
            a_broken_reload_keeps_the_old_configuration
        ]
    );
    add!(
        suite,
        Target::PLAIN,
        [
            odd_files_do_not_stop_a_start,
            odd_service_files_do_not_stop_a_start,
            includes_obey_their_conditions
        ]
    );
    add!(
        suite,
        Target::DAEMON,
        [check_config_warns_and_starts_nothing, errors_name_the_file_the_line_and_the_cause]
    );
}

fn denying(name: &str) -> String {
    default_policy(&format!(r#"<deny own="{name}"/>"#))
}

fn file_denying(name: &str) -> String {
    format!("<busconfig>\n{}\n</busconfig>\n", denying(name))
}

fn with_directory(target: Target) -> Setup {
    let setup = Setup::new(target).with("<includedir>more</includedir>");
    fs::create_dir(setup.dir().join("more")).unwrap();
    setup
}

fn sighup_reloads(target: Target) {
    let bus = Bus::start(target);
    let mut client = bus.client();
    bus.write_local(&denying("a.b"));
    assert!(may_own(&mut client, "a.b"), "a single included file is not watched");
    bus.signal(Signal::HUP);
    eventually("the new rule holds", || !may_own(&mut client, "a.b"));
}

fn a_change_in_an_included_directory_reloads(target: Target) {
    let bus = with_directory(target).start();
    let (mut client, file) = (bus.client(), bus.dir().join("more/new.conf"));
    fs::write(&file, file_denying("a.written")).unwrap();
    eventually("a new file counts", || !may_own(&mut client, "a.written"));
    // As a package manager replaces a file.
    fs::write(bus.dir().join("draft"), file_denying("a.renamed")).unwrap();
    fs::rename(bus.dir().join("draft"), &file).unwrap();
    eventually("a replaced file counts", || !may_own(&mut client, "a.renamed"));
    assert!(may_own(&mut client, "a.written"));
    fs::remove_file(&file).unwrap();
    eventually("a removed file no longer counts", || may_own(&mut client, "a.renamed"));
}

fn a_broken_reload_keeps_the_old_configuration(target: Target) {
    let bus = Bus::start(target);
    let [mut client, mut other] = bus.clients();
    bus.reconfigure(&denying("a.old"));
    bus.write_local(&(denying("a.new") + "<nonsense/>"));
    bus.signal(Signal::HUP);
    eventually("the bus complains", || bus.log().contains("nonsense"));
    let error = client.call(Message::driver("ReloadConfig"));
    assert!(error.error_name() == "Failed" && error.args[0].text().contains("nonsense"), "{error:?}");
    assert!(!may_own(&mut client, "a.old") && may_own(&mut client, "a.new"));
    client.round_trip(&mut other);
    bus.reconfigure(&denying("a.new"));
    assert!(may_own(&mut client, "a.old") && !may_own(&mut client, "a.new"));
}

fn write_odd_files(dir: &Path) {
    let stranger = r#"<policy user="no-such-user"><deny own="a.stranger"/></policy>
                      <policy context="default"><deny group="no-such-group"/></policy>"#;
    for (name, text) in [
        ("empty.conf", String::new()),
        ("broken.conf", format!("<busconfig>{}", denying("a.broken"))),
        ("stranger.conf", format!("<busconfig>{stranger}{}</busconfig>", denying("a.beside"))),
        ("bom.conf", format!("\u{feff}{}", file_denying("a.bom"))),
        ("crlf.conf", file_denying("a.crlf").replace('\n', "\r\n")),
        ("old.conf.dpkg-old", file_denying("a.old")),
    ] {
        fs::write(dir.join(name), text).unwrap();
    }
    std::os::unix::fs::symlink("nowhere", dir.join("dangling.conf")).unwrap();
}

fn odd_files_do_not_stop_a_start(target: Target) {
    let setup = with_directory(target);
    write_odd_files(&setup.dir().join("more"));
    let bus = setup.start();
    let mut client = bus.client();
    for _ in 0..2 {
        assert_eq!(["a.broken", "a.stranger", "a.old"].map(|name| may_own(&mut client, name)), [true; 3]);
        assert_eq!(["a.beside", "a.bom", "a.crlf"].map(|name| may_own(&mut client, name)), [false; 3]);
        bus.reload();
    }
}

fn odd_service_files_do_not_stop_a_start(target: Target) {
    let setup = with_services(target, &[("a.twice", "Exec=/bin/false"), ("a.execless", "")]);
    let dir = setup.dir().join("services");
    for (name, text) in [
        ("again.service", "[D-BUS Service]\nName=a.twice\nExec=/bin/false\n"),
        ("misnamed.service", "[D-BUS Service]\nName=a.misnamed\nExec=/bin/false\n"),
        ("a.crlf.service", "[D-BUS Service]\r\nName=a.crlf\r\nExec=/bin/false\r\n"),
        ("a.empty.service", ""),
        ("a.broken.service", "[D-BUS"),
    ] {
        fs::write(dir.join(name), text).unwrap();
    }
    std::os::unix::fs::symlink("nowhere", dir.join("a.dangling.service")).unwrap();
    assert_eq!(activatable(&setup.start()), ["a.crlf", "a.misnamed", "a.twice"]);
}

fn includes_obey_their_conditions(target: Target) {
    if Path::new("/sys/fs/selinux/enforce").exists() {
        skip("SELinux is enabled");
    }
    let setup = Setup::new(target).with(
        r#"<include>plain.conf</include><include ignore_missing="yes">missing.conf</include>
           <include if_selinux_enabled="yes">selinux.conf</include><includedir>missing</includedir>"#,
    );
    assert!(refusal(&mut setup.command()).contains("plain.conf"));
    fs::write(setup.dir().join("plain.conf"), file_denying("a.plain")).unwrap();
    fs::write(setup.dir().join("selinux.conf"), file_denying("a.selinux")).unwrap();
    let bus = setup.start();
    let mut client = bus.client();
    assert!(!may_own(&mut client, "a.plain") && may_own(&mut client, "a.selinux"));
}

fn check_config(setup: &Setup) -> Output {
    run(setup.target.command().arg("--check-config").arg("--config-file").arg(setup.file()))
}

fn check_config_warns_and_starts_nothing(target: Target) {
    let setup = with_directory(target);
    assert_eq!(check_config(&setup).status.code(), Some(0));
    write_odd_files(&setup.dir().join("more"));
    let output = check_config(&setup);
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    for part in ["empty.conf", "broken.conf", "dangling.conf", "stranger.conf:1", "no-such-user"] {
        assert!(output.stderr.contains(part), "no {part} in {output:?}");
    }
    assert!(!setup.dir().join("bus").exists());
}

fn errors_name_the_file_the_line_and_the_cause(target: Target) {
    for (element, cause) in [
        ("<nonsense/>", "nonsense"),
        (r#"<limit name="max_joy">1</limit>"#, "max_joy"),
        (r#"<limit name="max_message_size">-5</limit>"#, "max_message_size"),
        (r#"<policy context="default"><allow send_colour="red"/></policy>"#, "send_colour"),
        (r#"<policy context="sometimes"/>"#, "sometimes"),
        ("<include>missing.conf</include>", "missing.conf"),
    ] {
        let setup = Setup::new(target).with("<include>bad.conf</include>");
        fs::write(setup.dir().join("bad.conf"), format!("<busconfig>\n\n{element}\n</busconfig>")).unwrap();
        let checked = check_config(&setup);
        assert_eq!(checked.status.code(), Some(1), "{checked:?}");
        for complaint in [checked.stderr, refusal(&mut setup.command())] {
            assert!(complaint.contains("bad.conf:3") && complaint.contains(cause), "{element}: {complaint}");
        }
    }
}
