//! Values from the command line, in busctl's notation. What passes here is a valid body.

use std::slice;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use zbus::{ObjectPath, Signature};

use super::value::{Body, Value, types_in};

/// The specification's limits.
const MAX_DEPTH: usize = 64;
const MAX_SIGNATURE: usize = 255;

/// The values that `words` spell, one for each type in `signature`.
pub fn body(signature: &str, words: &[String]) -> Result<Body> {
    let mut words = words.iter();
    let types = parse_signature(signature)?;
    let values = types_in(&types).into_iter().map(|one| value(one, &mut words, 0)).collect::<Result<_>>()?;
    if let Some(extra) = words.next() {
        bail!("too many arguments for the signature, from {extra:?} on; quote a string that has spaces");
    }
    Ok(Body(values))
}

fn parse_signature(text: &str) -> Result<Signature> {
    ensure!(text.len() <= MAX_SIGNATURE, "a signature has at most {MAX_SIGNATURE} characters");
    let signature = Signature::from_message_body_bytes(text.as_bytes()).ok();
    signature.with_context(|| format!("{text:?} is not a signature; give types such as s, ai or a{{sv}}"))
}

fn value(signature: &Signature, words: &mut slice::Iter<String>, depth: usize) -> Result<Value> {
    ensure!(depth <= MAX_DEPTH, "the arguments are nested more than {MAX_DEPTH} deep");
    if let Signature::Structure(fields) = signature {
        return fields
            .iter()
            .map(|field| value(field, words, depth + 1))
            .collect::<Result<_>>()
            .map(Value::Struct);
    }
    let word =
        words.next().with_context(|| format!("too few arguments: a value of type {signature} is missing"))?;
    let mut inner = |signature: &Signature| value(signature, words, depth + 1);
    let length = || integer::<u32>(word).with_context(|| format!("{signature} begins with its length"));
    Ok(match signature {
        Signature::U8 => Value::Byte(integer(word)?),
        Signature::Bool => Value::Bool(boolean(word)?),
        Signature::I16 => Value::I16(integer(word)?),
        Signature::U16 => Value::U16(integer(word)?),
        Signature::I32 => Value::I32(integer(word)?),
        Signature::U32 => Value::U32(integer(word)?),
        Signature::I64 => Value::I64(integer(word)?),
        Signature::U64 => Value::U64(integer(word)?),
        Signature::F64 => Value::Double(double(word)?),
        Signature::Str => Value::Str(word.clone()),
        Signature::ObjectPath => {
            ensure!(
                ObjectPath::try_from(word.as_str()).is_ok(),
                "{word:?} is not an object path, such as /a/b"
            );
            Value::Path(word.clone())
        }
        Signature::Signature => parse_signature(word).map(|_| Value::Signature(word.clone()))?,
        Signature::Array(element) => {
            let items = (0..length()?).map(|_| inner(element));
            Value::Array(element.to_string().into(), items.collect::<Result<_>>()?)
        }
        Signature::Dict { key, value } => {
            let entries = (0..length()?).map(|_| Ok((inner(key)?, inner(value)?)));
            Value::Dict(format!("{}{}", **key, **value).into(), entries.collect::<Result<_>>()?)
        }
        Signature::Variant => match types_in(&parse_signature(word)?)[..] {
            [only] => Value::Variant(inner(only)?.into()),
            _ => bail!("{word:?} is not one type; a variant or a property holds exactly one"),
        },
        _ => bail!("a file descriptor (type h) cannot be given on the command line"),
    })
}

/// Decimal, or after 0x, 0o, 0b or a plain 0 in another base.
fn integer<T: TryFrom<i128>>(word: &str) -> Result<T> {
    let text = word.trim().to_ascii_lowercase();
    let digits = text.strip_prefix(['-', '+']).unwrap_or(&text);
    let (radix, digits) = [(16, "0x"), (8, "0o"), (2, "0b")]
        .into_iter()
        .find_map(|(radix, prefix)| Some((radix, digits.strip_prefix(prefix)?)))
        .unwrap_or((if digits.starts_with('0') { 8 } else { 10 }, digits));
    let is_number = !digits.is_empty() && digits.chars().all(|digit| digit.is_digit(radix));
    ensure!(is_number, "{word:?} is not an integer in base {radix}");
    let size = i128::from_str_radix(digits, radix).ok();
    let number = size.and_then(|size| T::try_from(if text.starts_with('-') { -size } else { size }).ok());
    number.with_context(|| format!("{word:?} is out of range for {}", std::any::type_name::<T>()))
}

fn double(word: &str) -> Result<f64> {
    let number: f64 =
        word.trim().parse().ok().with_context(|| format!("{word:?} is not a number, such as 0.5"))?;
    let has_digits = word.contains(|character: char| character.is_ascii_digit());
    ensure!(number.is_finite() || !has_digits, "{word:?} is out of range for a double");
    Ok(number)
}

pub fn boolean(word: &str) -> Result<bool> {
    match word.to_ascii_lowercase().as_str() {
        "1" | "yes" | "y" | "true" | "t" | "on" => Ok(true),
        "0" | "no" | "n" | "false" | "f" | "off" => Ok(false),
        _ => bail!("{word:?} is neither true nor false"),
    }
}

/// The time between two samples. A shorter one would be mostly the wait for a tap's batch, and the shaper's figures
/// change no faster.
pub fn interval(word: &str) -> Result<Duration> {
    Some(duration(word)?).filter(|time| time.as_millis() >= 100).context("give at least 100ms")
}

/// Seconds, or numbers with units.
pub fn duration(word: &str) -> Result<Duration> {
    let duration = match word.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(word).ok(),
    };
    duration.context("give seconds, or a time such as 500ms or \"1min 30s\"")
}
