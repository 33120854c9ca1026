//! Unmarshalling. Whatever a bus delivers must be valid, so every fault is a panic.

use super::value::{Value, alignment};

pub(super) struct Reader<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
    pub big_endian: bool,
}

/// The length of the single complete type that `signature` begins with.
fn type_len(signature: &str) -> usize {
    let mut depth = 0;
    for (index, code) in signature.bytes().enumerate() {
        match code {
            b'(' | b'{' => depth += 1,
            b')' | b'}' => depth -= 1,
            _ => {}
        }
        if depth == 0 && code != b'a' {
            return index + 1;
        }
    }
    panic!("the bus delivered the incomplete signature {signature:?}");
}

impl<'a> Reader<'a> {
    fn take(&mut self, len: usize) -> &'a [u8] {
        let bytes = self.bytes.get(self.at..self.at + len).expect("the bus delivered a truncated value");
        self.at += len;
        bytes
    }

    pub fn align(&mut self, to: usize) {
        let padding = self.take(self.at.next_multiple_of(to) - self.at);
        assert!(padding.iter().all(|&byte| byte == 0), "the bus delivered padding that is not zero");
    }

    /// A number's bytes, in little-endian order.
    fn number<const N: usize>(&mut self) -> [u8; N] {
        self.align(N);
        let mut bytes: [u8; N] = self.take(N).try_into().unwrap();
        if self.big_endian {
            bytes.reverse();
        }
        bytes
    }

    pub fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.number())
    }

    fn text(&mut self, len: usize) -> String {
        let text = str::from_utf8(self.take(len)).expect("the bus delivered text that is not UTF-8");
        assert!(!text.contains('\0') && self.take(1) == [0], "the bus delivered a misplaced NUL");
        text.into()
    }

    fn string(&mut self) -> String {
        let len = self.u32();
        self.text(len as usize)
    }

    fn signature(&mut self) -> String {
        let [len] = self.number();
        self.text(len.into())
    }

    fn array(&mut self, element: &str) -> Value {
        let len = self.u32() as usize;
        if element == "y" {
            return Value::Bytes(self.take(len).into());
        }
        self.align(alignment(element));
        let end = self.at + len;
        let mut items = Vec::new();
        while self.at < end {
            items.push(self.value(element));
        }
        assert_eq!(self.at, end, "the bus delivered an array that ends inside an element");
        Value::Array(element.into(), items)
    }

    pub fn values(&mut self, mut signature: &str) -> Vec<Value> {
        let mut values = Vec::new();
        while !signature.is_empty() {
            let (first, rest) = signature.split_at(type_len(signature));
            values.push(self.value(first));
            signature = rest;
        }
        values
    }

    /// Reads one value of a single complete type.
    pub fn value(&mut self, signature: &str) -> Value {
        match signature.as_bytes() {
            b"y" => Value::Byte(self.take(1)[0]),
            b"b" => match self.u32() {
                n @ (0 | 1) => Value::Bool(n == 1),
                n => panic!("the bus delivered the boolean {n}"),
            },
            b"n" => Value::I16(i16::from_le_bytes(self.number())),
            b"q" => Value::U16(u16::from_le_bytes(self.number())),
            b"i" => Value::I32(i32::from_le_bytes(self.number())),
            b"u" => Value::U32(self.u32()),
            b"x" => Value::I64(i64::from_le_bytes(self.number())),
            b"t" => Value::U64(u64::from_le_bytes(self.number())),
            b"d" => Value::Double(f64::from_le_bytes(self.number())),
            b"h" => Value::Fd(self.u32()),
            b"s" => Value::Str(self.string()),
            b"o" => Value::Path(self.string()),
            b"g" => Value::Signature(self.signature()),
            b"v" => {
                let inner = self.signature();
                assert_eq!(type_len(&inner), inner.len(), "the bus delivered a variant of {inner:?}");
                Value::variant(self.value(&inner))
            }
            [b'a', ..] => self.array(&signature[1..]),
            [b'(', _, .., b')'] => {
                self.align(8);
                Value::Struct(self.values(&signature[1..signature.len() - 1]))
            }
            [b'{', .., b'}'] => {
                self.align(8);
                let pair = self.values(&signature[1..signature.len() - 1]);
                let [key, value] = pair.try_into().expect("the bus delivered an entry that is no pair");
                Value::entry(key, value)
            }
            _ => panic!("the bus delivered the signature {signature:?}"),
        }
    }
}
