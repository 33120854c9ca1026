//! The black-box suite. It is one executable, because linking is the slow part of building it.

mod auth;
mod busdctl;
mod by_hand;
mod delivery;
mod descriptors;
mod driver;
mod faults;
mod invalid;
mod lane;
mod match_keys;
mod matches;
mod misuse;
mod names;
mod oddities;
mod order;
mod privileges;
mod programs;
mod replies;
mod resources;
mod startup;
mod worker;

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Ok(plan) = std::env::var(worker::PLAN) {
        worker::work(serde_json::from_str(&plan).expect("a plan"));
        return ExitCode::SUCCESS;
    }
    let mut suite = busway_tests::Suite::default();
    for register in [
        startup::register,
        auth::register,
        delivery::register,
        descriptors::register,
        invalid::register,
        oddities::register,
        names::register,
        driver::register,
        replies::register,
        match_keys::register,
        matches::register,
        resources::register,
        programs::register,
        busdctl::register,
        privileges::register,
        lane::register,
        by_hand::register,
        misuse::register,
        order::register,
    ] {
        register(&mut suite);
    }
    suite.run()
}
