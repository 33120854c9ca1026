//! `cargo xtask vm`: the kernel tests, the boot test or any command, under Debian's kernels in QEMU.
//!
//! Older kernels verify and redirect differently from new ones, so loading on the host proves little.

mod boot;
pub mod capture;
mod guest;
mod kernel;

use std::fmt::Write;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::guest::Guest;
use self::kernel::{Kernel, Series};
use crate::cargo::{self, BIN_DIR, Binaries};
use crate::dist;
use crate::packages::{self, Package};
use crate::process::{CommandExt, quote};
use crate::signals::Signals;
use crate::test::{self, REQUIRE_LANE, REQUIRE_TOOLS};

const PACKAGES: &[Package] = &[
    Package { name: "qemu-system-x86", probe: "command -v qemu-system-x86_64" },
    Package { name: "busybox-static", probe: "busybox=$(command -v busybox) && ! ldd \"$busybox\"" },
    Package { name: "kmod", probe: "command -v depmod" },
];

#[derive(clap::Args)]
pub struct Args {
    /// Boot Debian on the package, instead of running the tests
    #[arg(long, conflicts_with = "command")]
    boot: bool,
    /// Boot only this kernel
    #[arg(long)]
    kernel: Option<Series>,
    /// Install missing packages with apt-get
    #[arg(long)]
    install: bool,
    /// Give up on a guest after this long
    #[arg(long, value_name = "SECONDS", default_value_t = 1200)]
    timeout: u64,
    /// Run this as root in each guest, instead of the tests, and exit with its status
    #[arg(last = true)]
    command: Vec<String>,
}

pub fn main(args: &Args) -> Result<ExitCode> {
    ensure!(cfg!(target_arch = "x86_64"), "the guests run this machine's programs, so it must be x86-64");
    packages::require(PACKAGES, args.install)?;
    let work = tempfile::Builder::new().prefix("busway-vm-").tempdir()?;
    let guests = if args.boot {
        packages::require(dist::PACKAGES, args.install)?;
        packages::require(boot::PACKAGES, args.install)?;
        boot::guests(args.kernel, work.path())?
    } else {
        guests(args)?
    };
    let mut signals = Signals::catch()?;
    let mut failure = None;
    for guest @ Guest { kernel, .. } in &guests {
        let outcome = guest::run(guest, Duration::from_secs(args.timeout), &mut signals);
        signals.check()?;
        match &outcome {
            Ok(0) => eprintln!("xtask: Linux {}: passed", kernel.release),
            Ok(status) => eprintln!("xtask: Linux {}: failed with status {status}", kernel.release),
            Err(error) => eprintln!("xtask: Linux {}: {error:#}", kernel.release),
        }
        failure = failure.or(Some(outcome.unwrap_or(1)).filter(|&status| status != 0));
    }
    Ok(ExitCode::from(failure.unwrap_or(0)))
}

/// Guests that run on this machine's files, through an overlay.
fn guests(args: &Args) -> Result<Vec<Guest>> {
    let mut job = String::new();
    for name in ["PATH", "HOME", "RUST_BACKTRACE"] {
        if let Ok(value) = std::env::var(name) {
            writeln!(job, "export {name}={}", quote(&value))?;
        }
    }
    writeln!(job, "export {REQUIRE_LANE}=1 BUSWAY_TEST_LIGHT=1 BUSWAY_TEST_GUEST=1")?;
    // The output is a serial port, which looks like a terminal even when ours is a log.
    writeln!(job, "export TERM=dumb")?;
    if args.command.is_empty() {
        packages::require(test::PACKAGES, args.install)?;
        write_tests(&mut job)?;
    } else {
        writeln!(job, "cd {} || exit", quote_path(&std::env::current_dir()?)?)?;
        writeln!(job, "exec {}", args.command.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" "))?;
    }

    let series = args.kernel.map_or(Series::ALL.to_vec(), |one| vec![one]);
    let guest = |series| {
        let (kernel, init) = (Kernel::fetch(series)?, include_str!("vm/init.sh"));
        Ok(Guest { kernel, parameters: String::new(), init, job: job.clone(), files: Vec::new() })
    };
    series.into_iter().map(guest).collect()
}

/// The tests whose results depend on the kernel: a package's directory, and filters on their names.
const KERNEL_TESTS: &[(&str, &[&str])] =
    &[("loader", &[""]), ("busd/preload", &[""]), ("tests", &["inline::", "mixed::", "::ingress_"])];

fn write_tests(job: &mut String) -> Result<()> {
    writeln!(job, "export {REQUIRE_TOOLS}=1 {BIN_DIR}={}", quote_path(&Binaries::get()?.dir)?)?;
    // Nothing else in the guest makes the device whose first use would load it.
    writeln!(job, "modprobe tun || exit")?;
    writeln!(job, "status=0")?;
    let executables = test::build()?;
    for &(package, filters) in KERNEL_TESTS {
        let directory = cargo::root().join(package);
        writeln!(job, "cd {} || exit", quote_path(&directory)?)?;
        for filter in filters {
            let mut is_matched = false;
            for test in executables.iter().filter(|test| test.package == directory) {
                if Command::new(&test.path).args(["--list", filter]).read()?.contains(": test") {
                    is_matched = true;
                    writeln!(
                        job,
                        "echo {}",
                        quote(&format!("Running {} of {package} {filter}", test.target))
                    )?;
                    writeln!(job, "{} {} || status=1", quote_path(&test.path)?, quote(filter))?;
                }
            }
            // After a renaming, the guests would otherwise pass by running nothing.
            ensure!(is_matched || filter.is_empty(), "no test of {package} matches {filter}");
        }
    }
    Ok(writeln!(job, "exit $status")?)
}

fn quote_path(path: &Path) -> Result<String> {
    path.to_str().map(quote).with_context(|| format!("{} is not UTF-8", path.display()))
}
