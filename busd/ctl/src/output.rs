//! All that busdctl prints. Text from the bus cannot act on the terminal, and a closed pipe is no error.
//!
//! Colour and the pager are for a terminal only.

mod pager;
mod table;

use std::env;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result};
use clap::builder::styling::{AnsiColor, Style};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

pub use table::{Cell, Table};

pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const DOUBTFUL: Style = AnsiColor::Yellow.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const STRONG: Style = Style::new().bold();

/// What stands for a figure that is not known.
pub const UNKNOWN: &str = "-";

/// Padding stops here, so that one peer's long text does not push everybody's columns off the screen.
const WIDEST: usize = 48;

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Output")]
pub struct Options {
    /// Print JSON: on one line, or indented with --json=pretty
    #[arg(long, global = true, value_name = "MODE", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "short")]
    json: Option<Json>,
    /// Print JSON, indented on a terminal
    #[arg(short = 'j', global = true)]
    json_to_suit: bool,
    /// Do not show long output in a pager
    #[arg(long, global = true)]
    no_pager: bool,
    /// Leave out the headings of tables, and summaries
    #[arg(long, global = true)]
    no_legend: bool,
    /// Shorten no value
    #[arg(short = 'l', long, global = true)]
    full: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Json {
    Short,
    Pretty,
    Off,
}

static OPTIONS: OnceLock<Options> = OnceLock::new();

/// Whether standard output is a terminal that can do more than print lines.
pub static IS_SCREEN: LazyLock<bool> = LazyLock::new(|| {
    !cfg!(test) && io::stdout().is_terminal() && env::var_os("TERM").is_some_and(|term| term != "dumb")
});

pub static HAS_COLOUR: LazyLock<bool> =
    LazyLock::new(|| *IS_SCREEN && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()));

impl Options {
    /// Makes these the options of all output.
    pub fn apply(self) {
        OPTIONS.get_or_init(|| self);
    }

    fn get() -> &'static Self {
        OPTIONS.get_or_init(Self::default)
    }
}

pub fn json_mode() -> Json {
    let options = Options::get();
    match (options.json, options.json_to_suit) {
        (Some(mode), _) => mode,
        (None, true) if *IS_SCREEN => Json::Pretty,
        (None, true) => Json::Short,
        (None, false) => Json::Off,
    }
}

pub fn wants_full() -> bool {
    Options::get().full
}

pub fn wants_json() -> bool {
    json_mode() != Json::Off
}

pub fn wants_legend() -> bool {
    !Options::get().no_legend
}

/// Whether a terminal would act on `character`: controls, line separators, and changes of text direction.
pub fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn defuse(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut harmless = String::with_capacity(text.len());
    let mut done = 0;
    for (at, character) in text.char_indices().filter(|&(_, character)| is_active(character)) {
        harmless.extend([&text[done..at], &spell(character)]);
        done = at + character.len_utf8();
    }
    harmless + &text[done..]
}

/// `text`, with what a terminal would act on spelled out.
pub fn printable(text: &str) -> String {
    defuse(text, |character| character.escape_default().to_string())
}

/// [`printable`] text, in `style` on a terminal.
pub fn paint(style: Style, text: &str) -> String {
    if *HAS_COLOUR { format!("{style}{}{style:#}", printable(text)) } else { printable(text) }
}

/// Lines of a label and a value, with the values aligned.
pub fn fields(rows: &[(impl AsRef<str>, String)]) -> String {
    let labels = rows.iter().map(|(label, _)| printable(label.as_ref()) + ":");
    let width = labels.clone().map(|label| label.width()).max().unwrap_or(0).min(WIDEST);
    let line = |(label, (_, value)): (String, &(_, String))| {
        format!("{label}{} {}\n", " ".repeat(width.saturating_sub(label.width())), printable(value))
    };
    labels.zip(rows).map(line).collect()
}

/// JSON and a line's end: one line, unless the options ask for more.
pub fn json(value: &impl Serialize) -> Result<String> {
    let is_pretty = json_mode() == Json::Pretty;
    let text = if is_pretty { serde_json::to_string_pretty(value) } else { serde_json::to_string(value) }?;
    // JSON lets most active characters stand in a string as they are. All of them fit in four digits.
    let spell = |character| match character {
        '\n' => "\n".to_owned(),
        _ => format!("\\u{:04x}", u32::from(character)),
    };
    Ok(defuse(&text, spell) + "\n")
}

/// The line that stands for so many lost things in a stream of them.
pub fn loss(count: u64, thing: &str) -> Result<String> {
    if wants_json() {
        return json(&serde_json::json!({ "type": "lost", "count": count }));
    }
    let plural = if count == 1 { "" } else { "s" };
    Ok(paint(DOUBTFUL, &format!("-- {count} {thing}{plural} lost --")) + "\n")
}

/// Shows a command's result: `value` with --json, and else `text`, which must be [`printable`] already.
pub fn show(value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
    if wants_json() { print(&json(value)?) } else { page(&text()) }
}

/// As [`print`], but through the pager on a terminal.
pub fn page(text: &str) -> Result<()> {
    if *IS_SCREEN && !Options::get().no_pager && !text.is_empty() && pager::show(text) {
        return Ok(());
    }
    print(text)
}

/// Writes the result of [`printable`], [`paint`], [`fields`], [`json`] or a [`Table`] to standard output.
pub fn print(text: &str) -> Result<()> {
    until_closed(stream(text))
}

/// As [`print`], for a command that has to notice that its reader has gone. It belongs in [`until_closed`].
pub fn stream(text: &str) -> Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()).context("cannot write to standard output")
}

/// The result of writing, in which a closed pipe is no error.
pub fn until_closed(result: Result<()>) -> Result<()> {
    let is_closed = |error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe;
    result.or_else(|error| if error.downcast_ref().is_some_and(is_closed) { Ok(()) } else { Err(error) })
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
        let text = fields(&[("a\r", HOSTILE.into()), ("b", "1".into())]);
        assert_eq!(text, "a\\r: é\\u{1b}[2J\\n\\u{9b}\\u{7f}\\u{202e}\nb:   1\n");
    }

    #[test]
    fn json_is_harmless_and_keeps_the_text() {
        let text = json(&HOSTILE).unwrap();
        assert_eq!(text, "\"é\\u001b[2J\\n\\u009b\\u007f\\u202e\"\n");
        assert_eq!(serde_json::from_str::<String>(&text).unwrap(), HOSTILE);
    }
}
