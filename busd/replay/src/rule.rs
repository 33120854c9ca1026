//! The texts of match rules.

use anyhow::Result;
use busway_capture::BUS;

use crate::is_unique;

/// Replaces the unique names that the bus compares with its own. Those in the arguments of a peer's signal stay,
/// as they do in that signal.
pub fn translate(text: &str, mut rename: impl FnMut(&str) -> Result<String>) -> Result<String> {
    let Some(mut pairs) = busway_core::split_rule(text) else { return Ok(text.into()) };
    let is_about_bus = pairs.iter().any(|(key, value)| {
        matches!((*key, value.as_str()), ("sender" | "interface", BUS) | ("member", "NameOwnerChanged"))
    });
    let mut is_changed = false;
    for (key, value) in &mut pairs {
        let is_name = matches!(*key, "sender" | "destination") || (is_about_bus && key.starts_with("arg"));
        if is_name && is_unique(value) {
            *value = rename(value)?;
            is_changed = true;
        }
    }
    Ok(if is_changed {
        busway_core::join_rule(pairs.iter().map(|(key, value)| (*key, value.as_str())))
    } else {
        text.into()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_names_that_the_bus_compares_with_its_own_are_replaced() {
        for (recorded, replayed) in [
            (r"sender=:1.5, arg0=':1.6',arg1=it\'s", r"sender=':1.50',arg0=':1.6',arg1='it'\''s'"),
            ("member='NameOwnerChanged',arg0=':1.6'", "member='NameOwnerChanged',arg0=':1.60'"),
            ("sender=a.b, member=M", "sender=a.b, member=M"),
            ("sender=':1.5", "sender=':1.5"),
        ] {
            assert_eq!(translate(recorded, |name| Ok(format!("{name}0"))).unwrap(), replayed);
        }
    }
}
