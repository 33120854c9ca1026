//! Runs each test once for each of its targets.
//!
//! Loading the router takes seconds under emulation, so a test that takes a `&Bus` borrows one that earlier
//! tests have used. It has that bus to itself, and the bus is lent again only if the test did not fail, its
//! clients have left, and it still logs everything. A test that takes a `Target` starts its own.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::sync::{Arc, Mutex, RwLock};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::env::is_guest;
use crate::{Bus, Target, scaled};

struct Skipped(String);

/// Ends the test, which is reported as ignored for this reason.
pub fn skip(reason: impl Into<String>) -> ! {
    panic::resume_unwind(Box::new(Skipped(reason.into())))
}

/// Runs a test outside a [`Suite`], where a skip can only be printed.
pub fn or_skip(test: impl FnOnce()) {
    if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(test)) {
        match payload.downcast::<Skipped>() {
            Ok(skipped) => eprintln!("skipped: {}", skipped.0),
            Err(payload) => panic::resume_unwind(payload),
        }
    }
}

/// The buses that no test is using.
#[derive(Default)]
pub struct Pool(Mutex<Vec<Bus>>);

/// A test: a function of either a `&Bus` or a `Target`. `Kind` only tells the two apart.
pub trait Test<Kind>: Clone + Send + 'static {
    fn run(self, target: Target, pool: &Pool);
}

impl<F: Fn(Target) + Clone + Send + 'static> Test<Target> for F {
    fn run(self, target: Target, _: &Pool) {
        self(target);
    }
}

impl<F: Fn(&Bus) + Clone + Send + 'static> Test<Bus> for F {
    fn run(self, target: Target, pool: &Pool) {
        let idle = pool.0.lock().unwrap().extract_if(.., |bus| bus.target() == target).next();
        let bus = idle.unwrap_or_else(|| Bus::start(target));
        let result = panic::catch_unwind(AssertUnwindSafe(|| self(&bus)));
        if result.as_ref().err().is_none_or(|payload| payload.is::<Skipped>()) && !bus.has_rationed_its_log()
        {
            bus.reset();
            pool.0.lock().unwrap().push(bus);
        }
        result.unwrap_or_else(|payload| panic::resume_unwind(payload));
    }
}

#[derive(Default)]
pub struct Suite {
    trials: Vec<(Target, Trial)>,
    pool: Arc<Pool>,
    is_full_only: bool,
    is_alone: bool,
    /// Shared by the tests that run, unless one needs it for itself.
    machine: Arc<RwLock<()>>,
}

/// Adds functions to a suite under their own names: `add!(suite, Target::ALL, [one, another])`.
#[macro_export]
macro_rules! add {
    ($suite:expr, $targets:expr, [$($test:ident),+ $(,)?]) => {
        $($suite.add($targets, concat!(module_path!(), "::", stringify!($test)), $test);)+
    };
}

impl Suite {
    /// Adds a test. In its name, the target takes the place of the first component of `path`.
    pub fn add<Kind>(&mut self, targets: &[Target], path: &str, test: impl Test<Kind>) {
        let name = path.split_once("::").map_or(path, |(_, rest)| rest);
        for &target in targets {
            let (test, pool) = (test.clone(), self.pool.clone());
            let is_left_out = self.is_full_only && scaled(false, true);
            let (is_alone, machine) = (self.is_alone, self.machine.clone());
            let trial = Trial::ignorable_test(format!("{target}::{name}"), move || {
                if is_left_out {
                    return Ok(Completion::ignored_with("BUSWAY_TEST_LIGHT=1, and the kernel plays no part"));
                }
                if is_alone && !is_guest() {
                    return Ok(Completion::ignored_with(
                        "it changes the whole machine, so it needs BUSWAY_TEST_GUEST=1",
                    ));
                }
                let _turn = (is_alone.then(|| machine.write()), (!is_alone).then(|| machine.read()));
                let result = panic::catch_unwind(AssertUnwindSafe(|| test.run(target, &pool)));
                result.map_or_else(outcome, |()| Ok(Completion::Completed))
            });
            self.trials.push((target, trial));
        }
    }

    /// Adds tests that do not depend on the kernel. A light run ignores them.
    pub fn full_only(&mut self, register: impl FnOnce(&mut Self)) {
        self.is_full_only = true;
        register(self);
        self.is_full_only = false;
    }

    /// Adds tests that change the whole machine. They run only in a guest, and with no other test beside them.
    pub fn alone_in_a_guest(&mut self, register: impl FnOnce(&mut Self)) {
        self.is_alone = true;
        register(self);
        self.is_alone = false;
    }

    /// Runs what the command line selects.
    pub fn run(mut self) -> ExitCode {
        self.trials.sort_by_key(|(target, _)| *target);
        let trials = self.trials.into_iter().map(|(_, trial)| trial).collect();
        libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
    }
}

fn outcome(payload: Box<dyn Any + Send>) -> Result<Completion, Failed> {
    if let Some(Skipped(reason)) = payload.downcast_ref() {
        return Ok(Completion::ignored_with(reason));
    }
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref().copied());
    Err(text.unwrap_or("the test panicked").into())
}
