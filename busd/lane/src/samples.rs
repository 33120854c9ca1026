//! Messages for the unit tests, marshalled without the code under test.

use busway_shared::frame::{field, kind};

#[derive(Clone)]
pub enum Value {
    Text(String),
    Path(String),
    Signature(String),
    Number(u32),
}

#[derive(Clone)]
pub struct Sample {
    pub big_endian: bool,
    pub kind: u8,
    pub fields: Vec<(u8, Value)>,
    pub body: Vec<u8>,
}

impl Sample {
    pub fn call(destination: &str) -> Self {
        Self { big_endian: false, kind: kind::CALL, fields: Vec::new(), body: Vec::new() }
            .with(field::PATH, Value::Path("/".into()))
            .with(field::MEMBER, Value::Text("Do".into()))
            .with(field::DESTINATION, Value::Text(destination.into()))
    }

    /// A reply that holds one string.
    pub fn reply(text: &str, big_endian: bool) -> Self {
        let mut reply = Self { big_endian, kind: kind::RETURN, fields: Vec::new(), body: Vec::new() };
        reply.body = reply.string(text);
        reply.with(field::REPLY_SERIAL, Value::Number(1)).with(field::SIGNATURE, Value::Signature("s".into()))
    }

    /// A call whose body is made of the bytes that mean something elsewhere in a stream.
    pub fn random(random: &mut fastrand::Rng) -> Self {
        let mut sample = Self::call(&format!("a.{}", "b".repeat(random.usize(1..24))));
        sample.big_endian = random.bool();
        sample.body = (0..random.usize(..60)).map(|_| b"\xfflB\r\n\0"[random.usize(..6)]).collect();
        sample.fields.push((field::SIGNATURE, Value::Signature("y".repeat(sample.body.len()))));
        sample.fields.push((field::REPLY_SERIAL, Value::Number(random.u32(1..))));
        random.shuffle(&mut sample.fields);
        sample
    }

    pub fn with(mut self, code: u8, value: Value) -> Self {
        self.fields.push((code, value));
        self
    }

    fn number(&self, number: usize) -> Vec<u8> {
        let number = u32::try_from(number).unwrap();
        if self.big_endian { number.to_be_bytes() } else { number.to_le_bytes() }.into()
    }

    fn string(&self, text: &str) -> Vec<u8> {
        [&self.number(text.len()), text.as_bytes(), b"\0"].concat()
    }

    pub fn bytes(&self) -> Vec<u8> {
        let mut fields = Vec::new();
        for (code, value) in &self.fields {
            let (signature, value) = match value {
                Value::Text(text) => (b's', self.string(text)),
                Value::Path(path) => (b'o', self.string(path)),
                Value::Signature(text) => {
                    (b'g', [&[text.len().try_into().unwrap()], text.as_bytes(), b"\0"].concat())
                }
                Value::Number(number) => (b'u', self.number(*number as usize)),
            };
            fields.resize(fields.len().next_multiple_of(8), 0);
            fields.extend([*code, 1, signature, 0].into_iter().chain(value));
        }
        let start = vec![if self.big_endian { b'B' } else { b'l' }, self.kind, 0, 1];
        let mut bytes =
            [start, self.number(self.body.len()), self.number(1), self.number(fields.len()), fields].concat();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        bytes.extend(&self.body);
        bytes
    }
}

/// Cuts bytes into parts of random lengths, some of them empty.
pub fn cut<'a>(mut bytes: &'a [u8], random: &mut fastrand::Rng) -> Vec<&'a [u8]> {
    let longest = [2, 30, 400][random.usize(..3)];
    let mut parts = Vec::new();
    while !bytes.is_empty() {
        parts.push(bytes.split_off(..random.usize(..=longest).min(bytes.len())).unwrap());
    }
    parts
}
