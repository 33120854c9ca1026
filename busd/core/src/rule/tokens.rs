//! Cuts the text of a match rule into keys and values, with dbus-daemon's quoting.
//!
//! Inside apostrophes everything is literal. Outside, `\'` is an apostrophe and a comma ends the value.

use super::Malformed;

fn is_space(c: char) -> bool {
    matches!(c, ' ' | '\t' | '\n' | '\r')
}

pub(super) fn split(mut text: &str) -> Result<Vec<(&str, String)>, Malformed> {
    let mut pairs = Vec::new();
    loop {
        text = text.trim_start_matches(is_space);
        let (key, rest) = text.split_at(text.find(|c| c == '=' || is_space(c)).unwrap_or(text.len()));
        // dbus-daemon stops at an empty key, even if more follows.
        if key.is_empty() {
            return Ok(pairs);
        }
        let rest = rest.trim_start_matches(is_space).strip_prefix('=').ok_or(Malformed::NoEquals)?;
        let (value, rest) = unquote(rest)?;
        pairs.push((key, value));
        text = rest;
    }
}

/// Returns the first value, and what follows its comma.
fn unquote(text: &str) -> Result<(String, &str), Malformed> {
    let mut value = String::new();
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        match c {
            ',' => break,
            '\'' => {
                let (quoted, rest) = chars.as_str().split_once('\'').ok_or(Malformed::Unbalanced)?;
                value.push_str(quoted);
                chars = rest.chars();
            }
            // A backslash stays before anything but an apostrophe, yet takes a comma's meaning away too.
            '\\' => match chars.next() {
                Some('\'') => value.push('\''),
                next => value.extend(['\\'].into_iter().chain(next)),
            },
            _ => value.push(c),
        }
    }
    Ok((value, chars.as_str()))
}
