//! What went wrong in a command that goes on all the same. A service can cause any number, so few are kept.

use std::process::ExitCode;

use crate::output;

const MAX_SHOWN: usize = 20;

#[derive(Default)]
pub struct Faults {
    shown: Vec<String>,
    others: usize,
}

impl Faults {
    pub fn add(&mut self, fault: &anyhow::Error) {
        if self.shown.len() < MAX_SHOWN {
            self.shown.push(format!("{fault:#}"));
        } else {
            self.others += 1;
        }
    }

    /// Complains of them, and gives the command's status.
    pub fn report(self) -> ExitCode {
        self.shown.iter().for_each(|fault| output::complain(fault));
        if self.others > 0 {
            output::complain(&format!("{} more errors are not shown", self.others));
        }
        if self.shown.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(2) }
    }
}
