//! zbus as a [`Client`], on a current-thread runtime.

use std::ffi::{CStr, CString};

use anyhow::{Context, Result, bail};
use busway_load::client::{Client, Member};
use busway_load::value::{Container, Value};
use futures_util::StreamExt;
use tokio::runtime::{Builder, Runtime};
use zbus::{Array, Dict, Message, MessageStream, ObjectPath, Signature, Structure, Variant};

pub struct Connection {
    /// Only where it is read, since a full stream stops its connection.
    inbox: Option<MessageStream>,
    connection: zbus::Connection,
    runtime: Runtime,
}

impl Client for Connection {
    const LIBRARY: &str = "zbus";
    type Message = Message;

    fn open(address: &str) -> Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        Ok(Self { inbox: None, connection: runtime.block_on(busway::connect(address))?, runtime })
    }

    fn open_to_receive(address: &str) -> Result<Self> {
        let opened = Self::open(address)?;
        Ok(Self { inbox: Some(MessageStream::from(&opened.connection)), ..opened })
    }

    fn emit(&self, signal: Member, body: &[Value]) -> Result<()> {
        let (path, interface, name) =
            (signal.path.to_str()?, signal.interface.to_str()?, signal.name.to_str()?);
        Ok(self.runtime.block_on(self.connection.emit_signal(
            None::<&str>,
            path,
            interface,
            name,
            &structure(body)?,
        ))?)
    }

    /// zbus keeps nothing back.
    fn drain(&self) -> Result<()> {
        Ok(())
    }

    fn ask(&self, destination: &CStr, method: Member, body: &[Value]) -> Result<Vec<Value>> {
        let (to, interface) = (Some(destination.to_str()?), Some(method.interface.to_str()?));
        let (path, name) = (method.path.to_str()?, method.name.to_str()?);
        // A structure cannot be empty.
        Self::body(&if body.is_empty() {
            self.runtime.block_on(self.connection.call_method(to, path, interface, name, &()))?
        } else {
            self.runtime.block_on(self.connection.call_method(
                to,
                path,
                interface,
                name,
                &structure(body)?,
            ))?
        })
    }

    fn next(&mut self, name: &CStr) -> Result<Message> {
        let inbox = self.inbox.as_mut().context("the connection only sends")?;
        loop {
            let message = self.runtime.block_on(inbox.next()).context("the bus hung up")??;
            if message.header().member().is_some_and(|member| member.as_bytes() == name.to_bytes()) {
                return Ok(message);
            }
        }
    }

    fn body(message: &Message) -> Result<Vec<Value>> {
        let body = message.body();
        if body.is_empty() {
            return Ok(Vec::new());
        }
        body.deserialize::<Structure>()?.fields().iter().map(value).collect()
    }

    fn answer(&self, call: &Message, body: &[Value]) -> Result<()> {
        Ok(self.runtime.block_on(self.connection.reply(&call.header(), &structure(body)?))?)
    }
}

fn structure(values: &[Value]) -> Result<Structure<'_>> {
    let mut builder = Structure::builder();
    for value in values {
        builder.push_value(variant(value)?);
    }
    Ok(builder.build()?)
}

fn variant(value: &Value) -> Result<Variant<'_>> {
    Ok(match value {
        Value::Text(text) => text.to_str()?.into(),
        Value::Path(path) => ObjectPath::try_from(path.to_str()?)?.into(),
        Value::Number(number) => (*number).into(),
        Value::Real(real) => (*real).into(),
        Value::Container(container, items) => match (container, &items[..]) {
            (Container::Variant, [inner]) => Variant::Variant(Box::new(variant(inner)?)),
            (_, []) => Array::new(&Signature::Str).into(),
            (_, entries) => dictionary(entries)?.into(),
        },
    })
}

fn dictionary(entries: &[Value]) -> Result<Dict<'_, '_>> {
    let mut dictionary = None;
    for entry in entries {
        let Value::Container(Container::Entry, pair) = entry else { bail!("no load sends such an array") };
        let [key, value] = &pair[..] else { bail!("an entry is a pair") };
        let (key, value) = (variant(key)?, variant(value)?);
        dictionary
            .get_or_insert_with(|| Dict::new(key.value_signature(), value.value_signature()))
            .append(key, value)?;
    }
    dictionary.context("a dictionary has entries")
}

fn value(variant: &Variant) -> Result<Value> {
    Ok(match variant {
        Variant::Str(text) => Value::text(text)?,
        Variant::ObjectPath(path) => Value::Path(CString::new(path.as_str())?),
        Variant::U32(number) => Value::Number(*number),
        Variant::F64(real) => Value::Real(*real),
        Variant::Variant(inner) => Value::variant(value(inner)?),
        Variant::Array(items) => {
            Value::Container(Container::Array, items.iter().map(value).collect::<Result<_>>()?)
        }
        Variant::Dict(entries) => {
            let entries = entries.iter().map(|(key, item)| Ok((value(key)?, value(item)?)));
            Value::dictionary(entries.collect::<Result<Vec<_>>>()?)
        }
        _ => bail!("no load sends this type"),
    })
}
