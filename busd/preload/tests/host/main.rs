//! The library's behaviour in a host process.
//!
//! Each scenario runs in a copy of this program, under `LD_PRELOAD` and `BUSWAY_INLINE=force`, against a real bus.
//! It passes if that copy exits with success and has printed nothing.

#[macro_use]
mod sys;

mod choice;
mod cost;
mod descriptors;
mod host;
mod io;
mod peer;
mod processes;
mod release;
mod threads;

use std::env;
use std::path::Path;
use std::process::{Command, ExitCode};

use busway_tests::{Bus, Suite, Target, add, binary, run};

use crate::host::Host;

/// Tells a copy which scenario to run.
const SCENARIO: &str = "BUSWAY_TEST_SCENARIO";

/// A name, and what the host does.
type Scenario = (&'static str, fn(&Host));

/// Lists functions under their own names.
#[macro_export]
macro_rules! scenarios {
    ($($function:ident),+ $(,)?) => {
        &[$((concat!(module_path!(), "::", stringify!($function)), $function)),+]
    };
}

const ON_THE_LANE: [&[Scenario]; 5] =
    [choice::ON_THE_LANE, descriptors::ALL, io::ALL, processes::ALL, threads::ALL];

fn main() -> ExitCode {
    if let Ok(wanted) = env::var(SCENARIO) {
        let all = [&ON_THE_LANE.concat(), choice::ELSEWHERE, cost::TRACED].concat();
        let (_, scenario) = all.iter().find(|(name, _)| *name == wanted).expect("a known scenario");
        // Unwinding would wait for threads that a failed scenario leaves blocked.
        std::panic::set_hook(Box::new(|failure| {
            eprintln!("{failure}");
            sys::_exit(1);
        }));
        // Scenarios count on the numbers that their descriptors get.
        sys::closefrom(3);
        scenario(&Host::new());
        return ExitCode::SUCCESS;
    }
    let mut suite = Suite::default();
    let groups = ON_THE_LANE.map(|group| (Target::INLINE, group));
    for (targets, group) in
        groups.into_iter().chain([(&[Target::Reference, Target::Daemon][..], choice::ELSEWHERE)])
    {
        for &(name, _) in group {
            suite.add(targets, name, move |bus: &Bus| play(bus, name, &binary("libbusway.so")));
        }
    }
    use {cost::*, release::*};
    add!(
        suite,
        Target::INLINE,
        [
            other_descriptors_cost_no_system_call,
            a_message_costs_only_the_programs_own_calls,
            messages_that_wait_together_cost_two_calls_in_all
        ]
    );
    add!(
        suite,
        Target::DAEMON,
        [another_bus_costs_one_failed_call, the_release_build_needs_only_libc_and_cannot_panic]
    );
    add!(suite, Target::INLINE, [the_release_build_passes_every_scenario]);
    suite.run()
}

/// Gives a command what a copy needs, apart from the library.
fn prepare<'a>(command: &'a mut Command, bus: &Bus, scenario: &str) -> &'a mut Command {
    command
        .env(SCENARIO, scenario)
        .env("DBUS_SESSION_BUS_ADDRESS", bus.address())
        .env("BUSWAY_INLINE", "force")
}

fn play(bus: &Bus, scenario: &str, library: &Path) {
    let mut command = Command::new(env::current_exe().unwrap());
    let output = run(prepare(&mut command, bus, scenario).env("LD_PRELOAD", library));
    assert!(
        output.status.success() && output.stdout.is_empty() && output.stderr.is_empty(),
        "{scenario}: {}\n{}{}",
        output.status,
        output.stdout,
        output.stderr
    );
}
