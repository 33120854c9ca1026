//! One XML element, read strictly, with errors that point at it.
//!
//! Each way to read an element's content refuses the other kinds, so nothing can hide inside one.

use std::fmt::Display;
use std::path::PathBuf;

use roxmltree::Node;

use crate::error::{Error, Place};
use crate::files::Source;

#[derive(Clone, Copy)]
pub(crate) struct Element<'a> {
    node: Node<'a, 'a>,
    source: &'a Source,
}

impl<'a> Element<'a> {
    pub fn new(node: Node<'a, 'a>, source: &'a Source) -> Self {
        Self { node, source }
    }

    pub fn name(self) -> &'a str {
        self.node.tag_name().name()
    }

    pub fn place(self) -> Place {
        self.source.place(self.node.range().start)
    }

    pub fn error(self, cause: impl Display) -> Error {
        self.place().error(cause)
    }

    /// The error for an element that its parent cannot hold.
    pub fn misplaced(self) -> Error {
        let parent = self.node.parent_element().map_or("", |parent| parent.tag_name().name());
        self.error(format!("<{}> does not belong in <{parent}>; see dbus-daemon(1)", self.name()))
    }

    pub fn attributes(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.node.attributes().map(|attribute| (attribute.name(), attribute.value().trim()))
    }

    pub fn attribute(self, name: &str) -> Option<&'a str> {
        self.attributes().find_map(|(key, value)| (key == name).then_some(value))
    }

    pub fn check_attributes(self, known: &[&str]) -> Result<(), Error> {
        let mut attributes = self.node.attributes();
        match attributes.find(|found| found.namespace().is_some() || !known.contains(&found.name())) {
            Some(found) => Err(self.error(format!("<{}> has no attribute {:?}", self.name(), found.name()))),
            None => Ok(()),
        }
    }

    /// The value of an attribute that must be one of `choices`.
    pub fn choice(self, name: &str, choices: &[&str]) -> Result<Option<&'a str>, Error> {
        match self.attribute(name) {
            Some(value) if !choices.contains(&value) => {
                Err(self.error(format!("{name} is {value:?}; write one of: {}", choices.join(", "))))
            }
            value => Ok(value),
        }
    }

    /// The value of an attribute that is `true` or `false`.
    pub fn boolean(self, name: &str) -> Result<Option<bool>, Error> {
        Ok(self.choice(name, &["true", "false"])?.map(|value| value == "true"))
    }

    /// Reads `text`, the value of `name`, as dbus-daemon does with `strtol`: `0x` starts a hexadecimal number
    /// and `0` an octal one, and what follows the digits is ignored. Where that may surprise, it warns.
    pub fn number(self, name: &str, text: &str, most: u64, warnings: &mut Vec<String>) -> Result<u64, Error> {
        let unsigned = text.strip_prefix('+').unwrap_or(text);
        let (radix, rest) = match unsigned.strip_prefix("0x").or(unsigned.strip_prefix("0X")) {
            Some(rest) => (16, rest),
            None => (if unsigned.starts_with('0') { 8 } else { 10 }, unsigned),
        };
        let digits = rest.split(|character: char| !character.is_digit(radix)).next().unwrap_or(rest);
        let value = u64::from_str_radix(digits, radix).ok().filter(|&value| value <= most);
        let value = value
            .ok_or_else(|| self.error(format!("{name} is {text:?}; write a number from 0 to {most}")))?;
        if digits != rest || (radix == 8 && text.parse() != Ok(value)) {
            warnings.push(self.place().warning(format!(
                "{name} is {text:?}, which counts as {value}; write it without unit or leading zero"
            )));
        }
        Ok(value)
    }

    /// The content of an element that holds only elements.
    pub fn children(self) -> Result<impl Iterator<Item = Self>, Error> {
        for node in self.node.children().filter(Node::is_text) {
            let text = node.text().unwrap_or_default();
            if let Some(word) = text.split_whitespace().next() {
                let start = node.range().start + text.len() - text.trim_start().len();
                let cause = format!("<{}> cannot hold the text {word:?}", self.name());
                return Err(self.source.place(start).error(cause));
            }
        }
        Ok(self.node.children().filter(Node::is_element).map(move |node| Self { node, ..self }))
    }

    pub fn check_empty(self) -> Result<(), Error> {
        self.children()?.next().map_or(Ok(()), |child| Err(child.misplaced()))
    }

    /// The content of an element that holds only text, without the white space around it.
    pub fn text(self) -> Result<String, Error> {
        if let Some(node) = self.node.first_element_child() {
            return Err(Self { node, ..self }.misplaced());
        }
        let text: String =
            self.node.children().filter(Node::is_text).filter_map(|node| node.text()).collect();
        match text.trim() {
            "" => Err(self.error(format!("<{}> is empty; give it a value or remove it", self.name()))),
            text => Ok(text.to_owned()),
        }
    }

    /// The content as a path, relative to the file that holds the element.
    pub fn path(self) -> Result<PathBuf, Error> {
        Ok(self.source.directory().join(self.text()?))
    }
}
