//! How a name becomes a pool: by a flag, by Busway's own file, and at a reload.

use std::fs;
use std::path::Path;
use std::process::Command;

use busway_tests::*;

use super::*;
use crate::denial::await_log;

pub fn register(suite: &mut Suite) {
    add!(suite, Target::BUSD, [a_reload_makes_a_pool_of_a_queue_and_ends_it_gently]);
    suite.full_only(|suite| {
        add!(
            suite,
            Target::DAEMON,
            [
                flags_add_to_the_file_and_outlast_a_reload,
                a_reexecution_makes_a_pool_of_a_queue_too,
                a_broken_file_leaves_the_pools_as_they_were,
                what_cannot_name_a_pool_stops_the_start,
            ]
        );
    });
}

fn write_pools(dir: &Path, names: &[&str]) {
    fs::write(dir.join("own.toml"), format!("pools = {names:?}\n")).unwrap();
}

fn command(setup: &Setup, in_file: &[&str], flags: &[&str]) -> Command {
    write_pools(setup.dir(), in_file);
    let mut command = setup.command();
    command.arg("--busway-config").arg(setup.dir().join("own.toml")).args(flags);
    command
}

fn start_with(target: Target, in_file: &[&str], flags: &[&str]) -> Bus {
    let setup = Setup::new(target);
    let mut command = command(&setup, in_file, flags);
    Bus::spawn(setup, &mut command)
}

fn reload_with(bus: &Bus, names: &[&str]) {
    write_pools(bus.dir(), names);
    bus.reload();
}

fn is_pool(bus: &Bus, name: &str) -> bool {
    let mut pair = bus.clients::<2>();
    let answers = pair.each_mut().map(|client| client.request_name(name, 0));
    pair.into_iter().for_each(|client| bus.disconnect(client));
    answers == [1, 1]
}

fn a_reload_makes_a_pool_of_a_queue_and_ends_it_gently(target: Target) {
    let bus = start_with(target, &[], &[]);
    let ([mut caller, mut late], mut all) = (bus.clients(), Vec::from(bus.clients::<2>()));
    all[0].own(POOL);
    assert_eq!((all[1].request_name(POOL, 0), listed(&bus)), (2, None));
    caller.send(work());
    let unanswered = all[0].recv();

    reload_with(&bus, &[POOL]);
    assert_eq!(told(&mut all[1]), ["NameAcquired"]);
    assert_eq!(listed(&bus).unwrap()[0].pending, 1, "a call from before counts");
    bus.expect_carried(2, || assert_eq!(served_by(&mut caller, &mut all, work()), 1));

    // Its members stay, but nobody joins.
    reload_with(&bus, &[]);
    assert_eq!((late.request_name(POOL, 0), member_names(&bus)), (2, names(&all)));
    bus.expect_carried(2, || assert_eq!(served_by(&mut caller, &mut all, work()), 1));
    bus.disconnect(all.remove(0));
    assert_eq!(caller.recv().answers(), Some(unanswered.serial));
    assert!(listed(&bus).is_none() && told(&mut late).is_empty());
    bus.expect_carried(2, || _ = served_by(&mut caller, &mut all, work()));
    bus.disconnect(all.remove(0));
    assert_eq!(told(&mut late), ["NameAcquired"]);
    bus.expect_carried(2, || _ = served_by(&mut caller, std::slice::from_mut(&mut late), work()));
}

fn a_reexecution_makes_a_pool_of_a_queue_too(target: Target) {
    // Apart from the bus's own directory, where a change would cause a reload.
    let (setup, elsewhere) = (Setup::new(target), Setup::new(target));
    write_pools(elsewhere.dir(), &[]);
    let mut command = setup.command();
    let bus = Bus::spawn(setup, command.arg("--busway-config").arg(elsewhere.dir().join("own.toml")));
    let mut all = bus.clients::<2>();
    all[0].own(POOL);
    assert_eq!(all[1].request_name(POOL, 0), 2);
    write_pools(elsewhere.dir(), &[POOL]);
    crate::reexec::reexecute(&bus);
    assert_eq!(told(&mut all[1]), ["NameAcquired"]);
    assert_eq!(member_names(&bus), names(&all));
}

fn flags_add_to_the_file_and_outlast_a_reload(target: Target) {
    let bus = start_with(target, &["a.File", "a.Both"], &["--pool=a.Flag", "--pool", "a.Both"]);
    let pools = || ["a.File", "a.Both", "a.Flag", "a.Later"].map(|name| is_pool(&bus, name));
    assert_eq!(pools(), [true, true, true, false]);
    reload_with(&bus, &["a.Later"]);
    assert_eq!(pools(), [false, true, true, true]);
}

fn a_broken_file_leaves_the_pools_as_they_were(target: Target) {
    let bus = start_with(target, &[POOL], &[]);
    reload_with(&bus, &["a.Later", "nodot"]);
    await_log(&bus, r#"own.toml:1: "nodot" cannot name a pool"#);
    assert!(is_pool(&bus, POOL) && !is_pool(&bus, "a.Later"));
}

fn what_cannot_name_a_pool_stops_the_start(target: Target) {
    let setup = Setup::new(target);
    for name in ["", "nodot", ":1.5", DRIVER, "com.example.*", "a.b,c.d"] {
        for is_flag in [true, false] {
            let output = match is_flag {
                true => run(&mut command(&setup, &[], &[&format!("--pool={name}")])),
                false => run(&mut command(&setup, &[name], &[])),
            };
            let is_told = output.stderr.contains(&format!("{name:?} cannot name a pool"));
            assert!(output.status.code() == Some(1) && is_told, "{output:?}");
        }
    }
}
