//! The request to have the installed program take the bus's place. The host does it, and whichever program then
//! serves gives the answer.

use serde::{Deserialize, Serialize};

use crate::error::{Error, FAILED};
use crate::marshal::Writer;
use crate::message::Asker;
use crate::{Bus, Host};

/// Part of the saved state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reexecution {
    asker: Option<Asker>,
    /// How many have succeeded.
    pub count: u64,
}

impl Bus {
    pub(crate) fn request_reexecution(&mut self, asker: Asker, host: &mut dyn Host) -> Result<(), Error> {
        if self.reexecution.asker.is_some() {
            return Err(Error::Reexecuting);
        }
        self.reexecution.asker = Some(asker);
        host.reexecute();
        Ok(())
    }

    /// Answers [`Host::reexecute`]. An error is why the old program goes on.
    pub fn reexecution_ended(&mut self, outcome: Result<(), &str>, host: &mut impl Host) {
        let Some(asker) = self.reexecution.asker.take() else { return };
        self.reexecution.count += u64::from(outcome.is_ok());
        match outcome {
            Ok(()) if asker.waits => self.send_return(asker, "", Writer::default(), None, host),
            Ok(()) => {}
            Err(why) => self.send_error(asker, &Error::foreign(FAILED, why), host),
        }
    }
}
