//! Values, and how they are marshalled. Nothing here checks that a value is legal.

use std::fmt;

#[derive(Clone, PartialEq)]
pub enum Value {
    Byte(u8),
    Bool(bool),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    Double(f64),
    Fd(u32),
    Str(String),
    Path(String),
    Signature(String),
    /// An `ay`.
    Bytes(Vec<u8>),
    /// Any other array, with the signature of its elements.
    Array(String, Vec<Value>),
    Struct(Vec<Value>),
    Entry(Box<Value>, Box<Value>),
    Variant(Box<Value>),
    /// A signature, and bytes to write for it as they are, without alignment.
    Raw(String, Vec<u8>),
}

impl Value {
    pub fn path(path: &str) -> Self {
        Self::Path(path.into())
    }

    pub fn raw(signature: &str, bytes: &[u8]) -> Self {
        Self::Raw(signature.into(), bytes.into())
    }

    pub fn variant(inner: impl Into<Self>) -> Self {
        Self::Variant(Box::new(inner.into()))
    }

    pub fn entry(key: impl Into<Self>, value: impl Into<Self>) -> Self {
        Self::Entry(Box::new(key.into()), Box::new(value.into()))
    }

    pub fn array(element: &str, items: impl IntoIterator<Item = Self>) -> Self {
        Self::Array(element.into(), items.into_iter().collect())
    }

    /// An `a{sv}`.
    pub fn properties<'a>(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::array("{sv}", entries.into_iter().map(|(key, value)| Self::entry(key, Self::variant(value))))
    }

    /// An `ay` in which a lost, doubled or misplaced piece shows.
    pub fn pattern(len: usize) -> Self {
        // A prime period, so that no power of two is a multiple of it.
        let period: Vec<u8> = (0..251).collect();
        let mut bytes = period.repeat(len.div_ceil(period.len()));
        bytes.truncate(len);
        Self::Bytes(bytes)
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        match self {
            Self::Str(text) | Self::Path(text) | Self::Signature(text) => text,
            other => panic!("{other:?} is not text"),
        }
    }

    #[track_caller]
    pub fn number(&self) -> u64 {
        match *self {
            Self::U32(number) => number.into(),
            Self::U64(number) => number,
            ref other => panic!("{other:?} is neither a u nor a t"),
        }
    }

    #[track_caller]
    pub fn items(&self) -> &[Self] {
        match self {
            Self::Array(_, items) | Self::Struct(items) => items,
            other => panic!("{other:?} has no items"),
        }
    }

    /// The strings of an `as`.
    #[track_caller]
    pub fn texts(&self) -> Vec<&str> {
        self.items().iter().map(Self::text).collect()
    }

    /// The entries of a dictionary with strings for keys, with the values taken out of their variants.
    #[track_caller]
    pub fn entries(&self) -> impl Iterator<Item = (&str, &Self)> {
        self.items().iter().map(|entry| match entry {
            Self::Entry(key, value) => match &**value {
                Self::Variant(inner) => (key.text(), &**inner),
                plain => (key.text(), plain),
            },
            other => panic!("{other:?} is not a dictionary's entry"),
        })
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().find_map(|(name, value)| (name == key).then_some(value))
    }

    pub fn signature(&self) -> String {
        match self {
            Self::Byte(_) => "y".into(),
            Self::Bool(_) => "b".into(),
            Self::I16(_) => "n".into(),
            Self::U16(_) => "q".into(),
            Self::I32(_) => "i".into(),
            Self::U32(_) => "u".into(),
            Self::I64(_) => "x".into(),
            Self::U64(_) => "t".into(),
            Self::Double(_) => "d".into(),
            Self::Fd(_) => "h".into(),
            Self::Str(_) => "s".into(),
            Self::Path(_) => "o".into(),
            Self::Signature(_) => "g".into(),
            Self::Bytes(_) => "ay".into(),
            Self::Variant(_) => "v".into(),
            Self::Array(element, _) => format!("a{element}"),
            Self::Struct(items) => format!("({})", items.iter().map(Self::signature).collect::<String>()),
            Self::Entry(key, value) => format!("{{{}{}}}", key.signature(), value.signature()),
            Self::Raw(signature, _) => signature.clone(),
        }
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Str(text.into())
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::U32(number)
    }
}

/// Short enough for a failure's report, whatever the value's size.
impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Byte(n) => write!(f, "{n}y"),
            Self::Bool(b) => write!(f, "{b}"),
            Self::I16(n) => write!(f, "{n}n"),
            Self::U16(n) => write!(f, "{n}q"),
            Self::I32(n) => write!(f, "{n}i"),
            Self::U32(n) => write!(f, "{n}u"),
            Self::I64(n) => write!(f, "{n}x"),
            Self::U64(n) => write!(f, "{n}t"),
            Self::Double(n) => write!(f, "{n}d"),
            Self::Fd(n) => write!(f, "{n}h"),
            Self::Str(text) | Self::Path(text) | Self::Signature(text) => {
                write!(f, "{}{:?}", self.signature(), text.chars().take(200).collect::<String>())
            }
            Self::Bytes(bytes) | Self::Raw(_, bytes) => {
                write!(f, "{}[{} bytes]", self.signature(), bytes.len())
            }
            Self::Array(_, items) | Self::Struct(items) => {
                f.debug_list().entries(items.iter().take(32)).finish()
            }
            Self::Entry(key, value) => write!(f, "{key:?}: {value:?}"),
            Self::Variant(inner) => write!(f, "<{inner:?}>"),
        }
    }
}

/// The alignment of the type that `signature` begins with.
pub(super) fn alignment(signature: &str) -> usize {
    match signature.as_bytes().first() {
        Some(b'n' | b'q') => 2,
        Some(b'b' | b'i' | b'u' | b'h' | b's' | b'o' | b'a') => 4,
        Some(b'x' | b't' | b'd' | b'(' | b'{') => 8,
        _ => 1,
    }
}

pub(super) struct Writer {
    pub bytes: Vec<u8>,
    pub big_endian: bool,
}

impl Writer {
    pub fn align(&mut self, to: usize) {
        self.bytes.resize(self.bytes.len().next_multiple_of(to), 0);
    }

    fn number<const N: usize>(&mut self, mut little: [u8; N]) {
        if self.big_endian {
            little.reverse();
        }
        self.align(N);
        self.bytes.extend_from_slice(&little);
    }

    /// Overwrites the 32-bit length at `at`.
    pub fn set_length(&mut self, at: usize, len: usize) {
        let len = u32::try_from(len).expect("a length of 32 bits");
        let bytes = if self.big_endian { len.to_be_bytes() } else { len.to_le_bytes() };
        self.bytes[at..at + 4].copy_from_slice(&bytes);
    }

    fn counted(&mut self, alignment: usize, contents: impl FnOnce(&mut Self)) {
        self.number([0; 4]);
        let at = self.bytes.len() - 4;
        self.align(alignment);
        let start = self.bytes.len();
        contents(self);
        self.set_length(at, self.bytes.len() - start);
    }

    fn signature(&mut self, text: &str) {
        self.bytes.push(u8::try_from(text.len()).expect("a signature of at most 255 bytes"));
        self.bytes.extend_from_slice(text.as_bytes());
        self.bytes.push(0);
    }

    pub fn values(&mut self, values: &[Value]) {
        values.iter().for_each(|value| self.value(value));
    }

    pub fn value(&mut self, value: &Value) {
        match value {
            Value::Byte(n) => self.bytes.push(*n),
            Value::Bool(b) => self.number(u32::from(*b).to_le_bytes()),
            Value::I16(n) => self.number(n.to_le_bytes()),
            Value::U16(n) => self.number(n.to_le_bytes()),
            Value::I32(n) => self.number(n.to_le_bytes()),
            Value::U32(n) | Value::Fd(n) => self.number(n.to_le_bytes()),
            Value::I64(n) => self.number(n.to_le_bytes()),
            Value::U64(n) => self.number(n.to_le_bytes()),
            Value::Double(n) => self.number(n.to_le_bytes()),
            Value::Str(text) | Value::Path(text) => {
                self.counted(1, |out| out.bytes.extend_from_slice(text.as_bytes()));
                self.bytes.push(0);
            }
            Value::Signature(text) => self.signature(text),
            Value::Bytes(bytes) => self.counted(1, |out| out.bytes.extend_from_slice(bytes)),
            Value::Array(element, items) => self.counted(alignment(element), |out| out.values(items)),
            Value::Struct(items) => {
                self.align(8);
                self.values(items);
            }
            Value::Entry(key, value) => {
                self.align(8);
                self.value(key);
                self.value(value);
            }
            Value::Variant(inner) => {
                self.signature(&inner.signature());
                self.value(inner);
            }
            Value::Raw(_, bytes) => self.bytes.extend_from_slice(bytes),
        }
    }
}
