//! The black-box suite. It is one executable, because linking is the slow part of building it.

mod activation;
mod auth;
mod busdctl;
mod by_hand;
mod cells;
mod configuration;
mod confinement;
mod credentials;
mod delivery;
mod denial;
mod descriptor_budget;
mod descriptors;
mod differential;
mod driver;
mod faults;
mod feed_bounds;
mod feed_clients;
mod feed_reader;
mod feeds;
mod figures;
mod flags;
mod flights;
mod framer;
mod inspection;
mod invalid;
mod lane;
mod launcher;
mod limits;
mod live;
mod lookups;
mod match_keys;
mod matches;
mod misuse;
mod monitors;
mod multicast;
mod names;
mod oddities;
mod order;
mod outages;
mod policy;
mod policy_changes;
mod policy_rules;
mod pools;
mod privileges;
mod programs;
mod quotas;
mod reexec;
mod reference;
mod replay;
mod replies;
mod resources;
mod shape_command;
mod soak;
mod startup;
mod stats;
mod stream_rights;
mod streams;
mod systemd;
mod tap;
mod tcp;
mod verbs;
mod verbs_failing;
mod worker;
mod zbus_crate;

use std::process::ExitCode;

fn main() -> ExitCode {
    if let Ok(plan) = std::env::var(worker::PLAN) {
        worker::work(serde_json::from_str(&plan).expect("a plan"));
        return ExitCode::SUCCESS;
    }
    if let Ok(role) = std::env::var(zbus_crate::ROLE) {
        zbus_crate::play(&role);
        return ExitCode::SUCCESS;
    }
    if let Ok(role) = std::env::var(outages::ROLE) {
        outages::play(&role);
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
        feeds::register,
        feed_bounds::register,
        feed_clients::register,
        resources::register,
        programs::register,
        zbus_crate::register,
        busdctl::register,
        privileges::register,
        lane::register,
        by_hand::register,
        misuse::register,
        flights::register,
        framer::register,
        order::register,
        differential::register,
        soak::register,
        credentials::register,
        policy_rules::register,
        policy_changes::register,
        limits::register,
        quotas::register,
        descriptor_budget::register,
        denial::register,
        outages::register,
        monitors::register,
        tap::register,
        multicast::register,
        pools::register,
        reexec::register,
        inspection::register,
        activation::register,
    ] {
        register(&mut suite);
    }
    for register in [
        policy::register,
        configuration::register,
        confinement::register,
        lookups::register,
        flags::register,
        tcp::register,
        systemd::register,
        launcher::register,
        stats::register,
        live::register,
        figures::register,
        replay::register,
        verbs::register,
        verbs_failing::register,
        shape_command::register,
        streams::register,
        stream_rights::register,
        reference::register,
    ] {
        suite.full_only(register);
    }
    suite.run()
}
