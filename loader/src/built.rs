//! The `bpf` feature, as a type.
//!
//! Without the feature no [`Built`] can exist, and so no view that holds one. The linker then drops the objects
//! and all that loads them. Every build still type-checks it all.

use crate::Cause;

/// Proof that this build has the programs.
pub struct Built(#[cfg(not(feature = "bpf"))] std::convert::Infallible);

impl Built {
    #[inline]
    pub fn check() -> Result<Self, Cause> {
        cfg_select! {
            feature = "bpf" => { Ok(Self()) }
            _ => { Err(Cause::NotBuilt) }
        }
    }

    /// Does nothing. Without the feature, it tells the optimiser that the code around it is never reached.
    #[inline(always)]
    pub(crate) fn witness(&self) {
        #[cfg(not(feature = "bpf"))]
        match self.0 {}
    }
}
