//! Giving up every capability, for good. Capabilities belong to a thread, so this comes before any other starts.

use anyhow::{Context, Result, ensure};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

pub fn drop_all() -> Result<()> {
    let held = thread::capabilities(None).context("cannot read this process's capabilities")?;
    if held.permitted.is_empty() {
        return Ok(());
    }
    if held.effective.contains(CapabilitySet::SETPCAP) {
        // It fails at the first number that this kernel does not know.
        let each = (0..u64::BITS).map(|number| CapabilitySet::from_bits_retain(1 << number));
        let _ = { each }.try_for_each(thread::remove_capability_from_bounding_set);
    }
    // Otherwise root would get them all back by executing anything.
    thread::set_no_new_privs(true).context("cannot set no_new_privs")?;
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
        .context("cannot drop this process's capabilities")?;
    ensure!(thread::capabilities(None)?.permitted.is_empty(), "capabilities remain after dropping them");
    Ok(())
}
