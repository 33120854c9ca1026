//! Values in busctl's three forms. No text in them can act on a terminal.

use std::fmt::{self, Write};

use anyhow::Result;

use super::value::{Body, Value, signature_of};
use crate::output::{self, Json, STRONG};

#[derive(Clone, Copy)]
pub enum Form {
    /// The notation of the command line.
    Terse,
    Verbose,
    Json,
}

impl Form {
    pub fn chosen(is_verbose: bool) -> Self {
        match (output::wants_json(), is_verbose) {
            (true, _) => Self::Json,
            (false, true) => Self::Verbose,
            (false, false) => Self::Terse,
        }
    }

    /// Prints a reply, unless it is empty.
    pub fn print_body(self, Body(values): &Body) -> Result<()> {
        let signature = signature_of(values);
        Printer::print(|out| match self {
            _ if values.is_empty() => Ok(()),
            Self::Terse => {
                out.write_str(&signature)?;
                values.iter().try_for_each(|value| terse(out, value))?;
                writeln!(out)
            }
            Self::Verbose => {
                block(out, 0, "MESSAGE", &signature, |out| verbose_all(out, 1, values))?;
                writeln!(out)
            }
            Self::Json => {
                json_typed(out, 0, &signature, |out| json_list(out, 1, values))?;
                writeln!(out)
            }
        })
    }

    /// Prints a property's value.
    pub fn print_value(self, value: &Value) -> Result<()> {
        Printer::print(|out| match self {
            Self::Terse => {
                out.write_str(&value.signature())?;
                terse(out, value)?;
                writeln!(out)
            }
            Self::Verbose => verbose(out, 0, value),
            Self::Json => {
                json_typed(out, 0, &value.signature(), |out| json(out, 1, value))?;
                writeln!(out)
            }
        })
    }
}

/// Prints a value as JSON, without its type.
pub fn print_json(value: &Value) -> Result<()> {
    Printer::print(|out| json(out, 0, value).and_then(|()| writeln!(out)))
}

/// A message as `busctl monitor --json` has it: these fields, and then its payload. `None` is null.
pub fn message_json(fields: &[(&str, Option<Value>)], body: Option<&Body>) -> Result<String> {
    let entries =
        fields.iter().map(|(key, value)| (*key, value.as_ref(), None)).chain([("payload", None, body)]);
    let mut text = String::new();
    json_container(&mut text, 0, ['{', '}'], entries, |out, (key, value, body)| {
        json_key(out, key)?;
        match (value, body) {
            (Some(value), _) => json(out, 1, value),
            (_, Some(Body(values))) => {
                json_typed(out, 1, &signature_of(values), |out| json_list(out, 2, values))
            }
            (None, None) => out.write_str("null"),
        }
    })?;
    Ok(text + "\n")
}

/// A value in the notation of the command line, without its type.
pub fn terse_text(value: &Value) -> String {
    let mut text = String::new();
    // A string takes whatever is written to it.
    let _ = terse(&mut text, value);
    text.trim_start().into()
}

/// Prints as it goes: with its indentation, the text can be hundreds of times as long as the message.
struct Printer {
    pending: String,
    result: Result<()>,
}

impl Printer {
    fn print(write: impl FnOnce(&mut dyn Write) -> fmt::Result) -> Result<()> {
        let mut printer = Self { pending: String::new(), result: Ok(()) };
        let written = write(&mut printer);
        printer.result?;
        written?;
        output::print(&printer.pending)
    }
}

impl Write for Printer {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.pending.push_str(text);
        if self.pending.len() >= 1 << 16 {
            self.result = output::print(&std::mem::take(&mut self.pending));
        }
        self.result.as_ref().map_err(|_| fmt::Error).copied()
    }
}

/// The name of a basic value's type, and its text. Containers have neither.
fn basic(value: &Value) -> (&'static str, String) {
    match value {
        Value::Byte(number) => ("BYTE", number.to_string()),
        Value::Bool(truth) => ("BOOLEAN", truth.to_string()),
        Value::I16(number) => ("INT16", number.to_string()),
        Value::U16(number) => ("UINT16", number.to_string()),
        Value::I32(number) => ("INT32", number.to_string()),
        Value::U32(number) => ("UINT32", number.to_string()),
        Value::I64(number) => ("INT64", number.to_string()),
        Value::U64(number) => ("UINT64", number.to_string()),
        Value::Double(number) => ("DOUBLE", six_digits(*number)),
        Value::Fd(number) => ("UNIX_FD", number.to_string()),
        Value::Str(text) => ("STRING", text.clone()),
        Value::Path(text) => ("OBJECT_PATH", text.clone()),
        Value::Signature(text) => ("SIGNATURE", text.clone()),
        Value::Bytes(_) | Value::Array(..) | Value::Dict(..) | Value::Struct(_) | Value::Variant(_) => {
            Default::default()
        }
    }
}

/// The digits and the exponent of a finite number.
fn scientific(number: f64, decimals: usize) -> (String, i32) {
    let text = format!("{number:.decimals$e}");
    let (digits, exponent) = text.split_once('e').unwrap_or_default();
    (digits.into(), exponent.parse().unwrap_or(0))
}

/// C's `%g`.
fn six_digits(number: f64) -> String {
    if !number.is_finite() {
        let sign = if number.is_sign_negative() { "-" } else { "" };
        return format!("{sign}{}", if number.is_nan() { "nan" } else { "inf" });
    }
    let (digits, exponent) = scientific(number, 5);
    match format!("{digits}e{exponent}").parse::<f64>() {
        Ok(rounded) if (-4..6).contains(&exponent) => rounded.to_string(),
        _ => format!("{}e{exponent:+03}", digits.trim_end_matches('0').trim_end_matches('.')),
    }
}

/// Writes each word after a space.
fn terse(out: &mut dyn Write, value: &Value) -> fmt::Result {
    match value {
        Value::Str(text) | Value::Path(text) | Value::Signature(text) => {
            out.write_str(" \"")?;
            text.bytes().try_for_each(|byte| match byte {
                b'\\' | b'"' | b'\'' => write!(out, "\\{}", char::from(byte)),
                b' '..=b'~' => out.write_char(byte.into()),
                7..=13 => write!(out, "\\{}", char::from(b"abtnvfr"[usize::from(byte - 7)])),
                _ => write!(out, "\\{byte:03o}"),
            })?;
            out.write_char('"')
        }
        Value::Bytes(bytes) => {
            write!(out, " {}", bytes.len())?;
            bytes.iter().try_for_each(|byte| write!(out, " {byte}"))
        }
        Value::Array(_, items) => {
            write!(out, " {}", items.len())?;
            items.iter().try_for_each(|item| terse(out, item))
        }
        Value::Dict(_, entries) => {
            write!(out, " {}", entries.len())?;
            entries.iter().flat_map(|(key, value)| [key, value]).try_for_each(|item| terse(out, item))
        }
        Value::Struct(fields) => fields.iter().try_for_each(|field| terse(out, field)),
        Value::Variant(inner) => {
            write!(out, " {}", inner.signature())?;
            terse(out, inner)
        }
        _ => write!(out, " {}", basic(value).1),
    }
}

const INDENT: &str = "        ";

fn block(
    out: &mut dyn Write,
    depth: usize,
    kind: &str,
    contents: &str,
    inside: impl FnOnce(&mut dyn Write) -> fmt::Result,
) -> fmt::Result {
    let indent = INDENT.repeat(depth);
    writeln!(out, "{indent}{kind} \"{contents}\" {{")?;
    inside(out)?;
    writeln!(out, "{indent}}};")
}

fn verbose_all<'a>(
    out: &mut dyn Write,
    depth: usize,
    values: impl IntoIterator<Item = &'a Value>,
) -> fmt::Result {
    values.into_iter().try_for_each(|value| verbose(out, depth, value))
}

fn verbose(out: &mut dyn Write, depth: usize, value: &Value) -> fmt::Result {
    let deeper = depth + 1;
    match value {
        Value::Bytes(bytes) => block(out, depth, "ARRAY", "y", |out| {
            bytes.iter().try_for_each(|&byte| verbose(out, deeper, &Value::Byte(byte)))
        }),
        Value::Array(element, items) => {
            block(out, depth, "ARRAY", element, |out| verbose_all(out, deeper, items))
        }
        Value::Dict(entry, entries) => block(out, depth, "ARRAY", &format!("{{{entry}}}"), |out| {
            entries.iter().try_for_each(|(key, value)| {
                block(out, deeper, "DICT_ENTRY", entry, |out| verbose_all(out, deeper + 1, [key, value]))
            })
        }),
        Value::Struct(fields) => {
            block(out, depth, "STRUCT", &signature_of(fields), |out| verbose_all(out, deeper, fields))
        }
        Value::Variant(inner) => {
            block(out, depth, "VARIANT", &inner.signature(), |out| verbose(out, deeper, inner))
        }
        _ => {
            let (kind, text) = basic(value);
            let is_text = matches!(value, Value::Str(_) | Value::Path(_) | Value::Signature(_));
            let quote = if is_text { "\"" } else { "" };
            writeln!(out, "{}{kind} {quote}{}{quote};", INDENT.repeat(depth), output::paint(STRONG, &text))
        }
    }
}

/// Writes a JSON array or object, whose items `each` writes.
fn json_container<T>(
    out: &mut dyn Write,
    depth: usize,
    [open, close]: [char; 2],
    items: impl IntoIterator<Item = T>,
    mut each: impl FnMut(&mut dyn Write, T) -> fmt::Result,
) -> fmt::Result {
    let new_line = |out: &mut dyn Write, depth| match output::json_mode() {
        Json::Pretty => write!(out, "\n{}", "\t".repeat(depth)),
        _ => Ok(()),
    };
    out.write_char(open)?;
    let mut items = items.into_iter().peekable();
    while let Some(item) = items.next() {
        new_line(out, depth + 1)?;
        each(out, item)?;
        if items.peek().is_some() { out.write_char(',')? } else { new_line(out, depth)? }
    }
    out.write_char(close)
}

fn json_list(out: &mut dyn Write, depth: usize, items: &[Value]) -> fmt::Result {
    json_container(out, depth, ['[', ']'], items, |out, item| json(out, depth + 1, item))
}

fn json_text(out: &mut dyn Write, text: &str) -> fmt::Result {
    out.write_str(output::json(&text).map_err(|_| fmt::Error)?.trim_end())
}

fn json_key(out: &mut dyn Write, key: &str) -> fmt::Result {
    json_text(out, key)?;
    out.write_str(if output::json_mode() == Json::Pretty { " : " } else { ":" })
}

fn json_typed(
    out: &mut dyn Write,
    depth: usize,
    signature: &str,
    data: impl Fn(&mut dyn Write) -> fmt::Result,
) -> fmt::Result {
    json_container(out, depth, ['{', '}'], ["type", "data"], |out, key| {
        json_key(out, key)?;
        if key == "type" { json_text(out, signature) } else { data(out) }
    })
}

/// As in C, where it depends on the size of a `long double`. busctl writes so many decimals.
const DECIMAL_DIG: usize = cfg_select! {
    any(target_arch = "x86", target_arch = "x86_64") => 21,
    target_pointer_width = "32" => 17,
    _ => 36,
};

fn json(out: &mut dyn Write, depth: usize, value: &Value) -> fmt::Result {
    match value {
        Value::Double(number) if number.is_finite() => {
            // Adding zero takes the sign off a negative zero.
            let (digits, exponent) = scientific(number + 0.0, DECIMAL_DIG);
            write!(out, "{digits}e{exponent:+03}")
        }
        Value::Double(_) | Value::Fd(_) => out.write_str("null"),
        Value::Str(text) | Value::Path(text) | Value::Signature(text) => json_text(out, text),
        Value::Bytes(bytes) => {
            json_container(out, depth, ['[', ']'], bytes, |out, byte| write!(out, "{byte}"))
        }
        Value::Array(_, items) | Value::Struct(items) => json_list(out, depth, items),
        Value::Dict(_, entries) => json_container(out, depth, ['{', '}'], entries, |out, (key, value)| {
            match key {
                // Six digits could make two keys one.
                Value::Double(number) => json_key(out, &format!("{number:?}"))?,
                _ => json_key(out, &basic(key).1)?,
            }
            json(out, depth + 1, value)
        }),
        Value::Variant(inner) => {
            json_typed(out, depth, &inner.signature(), |out| json(out, depth + 1, inner))
        }
        _ => out.write_str(&basic(value).1),
    }
}
