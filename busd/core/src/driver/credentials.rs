//! The methods of `org.freedesktop.DBus` that say who owns a name.

use super::{Call, NAME, Sequel};
use crate::error::Error;
use crate::marshal::{Value, Writer};
use crate::{Bus, Credentials};

/// The credentials of a name's owner. `wanted` is what the error says could not be had.
fn look_up<'a>(bus: &'a Bus, name: &str, wanted: &'static str) -> Result<&'a Credentials, Error> {
    if name == NAME {
        return Ok(&bus.settings.credentials);
    }
    let owner = bus.names.owner(name).and_then(|owner| bus.peers.get(owner));
    owner.map(|peer| &peer.credentials).ok_or_else(|| Error::NoOwner(wanted, name.into()))
}

pub(super) fn user(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let name = call.arguments.string();
    let uid = look_up(bus, name, "UID")?.uid.ok_or_else(|| Error::NoUserId(name.into()))?;
    Ok(Writer::of(Value::U32(uid)))
}

pub(super) fn process(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let name = call.arguments.string();
    let pid = look_up(bus, name, "PID")?.pid.ok_or_else(|| Error::NoProcessId(name.into()))?;
    Ok(Writer::of(Value::U32(pid)))
}

/// Only Solaris has such data.
pub(super) fn audit_data(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let name = call.arguments.string();
    look_up(bus, name, "audit session data")?;
    Err(Error::NoAuditData(name.into()))
}

/// dbus-daemon answers only while it mediates for SELinux, which this bus never does.
pub(super) fn selinux_context(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let name = call.arguments.string();
    look_up(bus, name, "security context")?;
    Err(Error::NoSecurityContext(name.into()))
}

pub(super) fn all(bus: &mut Bus, call: &mut Call<'_>) -> Result<Writer, Error> {
    let name = call.arguments.string();
    let credentials = look_up(bus, name, "credentials")?;
    // An answer is sent even to a full queue, where descriptors must not pile up.
    let wanted = credentials.pid.is_some()
        && bus.peers.get(call.from).is_some_and(|caller| caller.accepts_descriptors)
        && call.host.backlog(call.from).check_room(&bus.settings.limits).is_ok();
    let descriptor = wanted.then(|| call.host.process_descriptor(bus.names.owner(name))).flatten();
    let process = descriptor.map(|descriptor| {
        call.sequel = Sequel::AnswerWith(descriptor);
        Value::Descriptor(0)
    });
    // The specification wants the groups sorted, and the label with exactly one NUL.
    let groups = credentials.groups.clone().map(|mut groups| {
        groups.sort_unstable();
        groups.dedup();
        groups
    });
    let label: Option<Vec<u8>> = (credentials.security_label.as_ref())
        .map(|label| label.iter().copied().take_while(|&byte| byte != 0).chain([0]).collect());
    Ok(Writer::dictionary([
        ("ProcessID", credentials.pid.map(Value::U32)),
        ("UnixUserID", credentials.uid.map(Value::U32)),
        ("UnixGroupIDs", groups.as_deref().map(Value::U32s)),
        ("LinuxSecurityLabel", label.as_deref().map(Value::Bytes)),
        ("ProcessFD", process),
    ]))
}
