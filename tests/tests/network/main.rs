//! What the network helper does to packets and to the host, in private network namespaces.

mod frames;
mod ingress_flows;
mod ingress_guard;
mod ingress_host;
mod ingress_processes;
mod rig;
mod sys;

use std::process::ExitCode;

use busway_tests::Suite;

fn main() -> ExitCode {
    let mut suite = Suite::default();
    for register in [
        ingress_flows::register,
        ingress_guard::register,
        ingress_host::register,
        ingress_processes::register,
    ] {
        register(&mut suite);
    }
    suite.run()
}
