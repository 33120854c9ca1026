//! Policy in the kernel. The router evaluates no rule: it looks for a decision that the daemon has published.

use crate::maps;
use crate::write::Write;
use busway_shared::frame::field;
use busway_shared::lane::maps::{Atom, Control, Decision};
use busway_shared::lane::{Atomic, Cell, Decline, Fanout, Recipients};
use busway_shared::rule::Matcher;
use busway_shared::validate::Summary;

/// Declines unless policy is known to let this message pass from the sender to each recipient.
#[inline(always)]
pub fn check(
    (write, summary): (Write, &Summary),
    (sender, recipients): (&Cell, &Recipients),
    control: &Control,
    (matcher, fanout): (&mut Matcher, &mut Fanout),
    decision: &mut Decision,
) -> Result<(), Decline> {
    decision.sender_class = sender.class();
    let is_free = |sender_class, recipient: &Cell| {
        sender_class == Decision::UNRESTRICTED && recipient.class() == Decision::UNRESTRICTED
    };
    if recipients.len() == 1
        && recipients.get(0).and_then(maps::cell).is_some_and(|only| is_free(decision.sender_class, only))
    {
        return Ok(());
    }
    decision.kind = summary.kind.into();
    decision.broadcast = (!summary.has(field::DESTINATION)).into();
    decision.path = atom(write, summary, field::PATH, control, matcher)?;
    decision.interface = atom(write, summary, field::INTERFACE, control, matcher)?;
    decision.member = atom(write, summary, field::MEMBER, control, matcher)?;
    decision.error_name = atom(write, summary, field::ERROR_NAME, control, matcher)?;
    let decision = core::cell::Cell::from_mut(decision);
    fanout.each(recipients, write, move |_, _, _, recipient| {
        // SAFETY: no other reference to it is in use while this runs.
        let decision = unsafe { &mut *decision.as_ptr() };
        decision.recipient_class = recipient.class();
        Decline::Policy.unless(is_free(decision.sender_class, recipient) || maps::is_permitted(decision))
    })
}

/// What a field is to the policy.
#[inline(always)]
fn atom(
    write: Write,
    summary: &Summary,
    code: u8,
    control: &Control,
    matcher: &mut Matcher,
) -> Result<u32, Decline> {
    let Some(text) = summary.field(code) else { return Ok(Decision::ABSENT) };
    if control.mentioned_fields.load() >> code & 1 == 0 {
        return Ok(Decision::UNMENTIONED);
    }
    let Some(atom) = maps::atom(Atom::key(code, summary.hash(code))) else {
        return Ok(Decision::UNMENTIONED);
    };
    // Another text under this hash may be hiding the message's own.
    Decline::Policy.unless(matcher.equals(&atom.text, atom.len as usize, write, text))?;
    Ok(atom.value)
}
