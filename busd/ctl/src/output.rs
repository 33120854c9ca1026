//! All that busdctl prints. Text from the bus cannot act on the terminal, and a closed pipe is no error.

use std::io::{self, Write};

use anyhow::{Context, Result};
use serde::Serialize;

/// Whether a terminal would act on `character`: controls, line separators, and changes of text direction.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn defuse(text: &str, spell: impl Fn(char) -> String) -> String {
    text.chars()
        .map(|character| if is_active(character) { spell(character) } else { character.into() })
        .collect()
}

/// `text`, with what a terminal would act on spelled out.
pub fn printable(text: &str) -> String {
    defuse(text, |character| character.escape_default().to_string())
}

/// Lines of a label and a value, with the values aligned.
pub fn fields(rows: &[(String, String)]) -> String {
    let labels = rows.iter().map(|(label, _)| printable(label) + ":");
    // A label from the bus must not push all values off the screen.
    let width = labels.clone().map(|label| label.chars().count()).max().unwrap_or(0).min(40);
    labels.zip(rows).map(|(label, (_, value))| format!("{label:width$} {}\n", printable(value))).collect()
}

/// One line of JSON.
pub fn json(value: &impl Serialize) -> Result<String> {
    // JSON lets most active characters stand in a string as they are. All of them fit in four digits.
    Ok(defuse(&serde_json::to_string(value)?, |character| format!("\\u{:04x}", u32::from(character))) + "\n")
}

/// Writes the result of [`printable`], [`fields`] or [`json`] to standard output.
pub fn print(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Writes one line to standard error.
pub fn complain(text: &str) {
    // There is nowhere left to report a failure.
    let _ = writeln!(io::stderr(), "busdctl: {}", printable(text));
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "é\x1b[2J\n\u{9b}\x7f\u{202e}";

    #[test]
    fn fields_spell_out_what_a_terminal_would_act_on() {
        let text = fields(&[("a\r".into(), HOSTILE.into()), ("b".into(), "1".into())]);
        assert_eq!(text, "a\\r: é\\u{1b}[2J\\n\\u{9b}\\u{7f}\\u{202e}\nb:   1\n");
    }

    #[test]
    fn json_is_harmless_and_keeps_the_text() {
        let text = json(&HOSTILE).unwrap();
        assert_eq!(text, "\"é\\u001b[2J\\n\\u009b\\u007f\\u202e\"\n");
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), HOSTILE);
    }
}
