//! A service's XML description of an object. It is a peer's text, so each of its sizes has a limit.

use anyhow::{Context, Result, anyhow, ensure};
use busway_shared::validate::MAX_NAME;
use roxmltree::{Document, Node, ParsingOptions};

const MAX_BYTES: usize = 4 << 20;
const MAX_ATTRIBUTES: usize = 128;
const MAX_MEMBERS: usize = 10_000;

pub fn parse(xml: &str) -> Result<Document<'_>> {
    ensure!(xml.len() <= MAX_BYTES, "its description is longer than {} MiB", MAX_BYTES >> 20);
    // The customary DOCTYPE must pass. An entity could make a short text a huge one.
    ensure!(!xml.contains("<!ENTITY"), "its description defines an entity");
    // The parser's time grows with the square of the namespaces, and of one element's attributes.
    ensure!(xml.matches("xmlns").count() <= MAX_ATTRIBUTES, "its description has too many namespaces");
    let is_crowded =
        |tag: &str| !tag.starts_with('!') && tag.matches(['"', '\'']).count() > 2 * MAX_ATTRIBUTES;
    ensure!(!xml.split('<').any(is_crowded), "its description has an element with too many attributes");
    let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
    let document = Document::parse_with_options(xml.trim_start(), options)
        .map_err(|fault| anyhow!("its description is malformed XML: {:.200}", fault.to_string()))?;
    ensure!(document.root_element().has_tag_name("node"), "its description is not a <node>");
    Ok(document)
}

pub fn children<'a, 'b>(node: Node<'a, 'b>, tag: &'static str) -> impl Iterator<Item = Node<'a, 'b>> {
    node.children().filter(move |child| child.has_tag_name(tag))
}

/// An interface, or a member of one. The fields stand in the order by which busctl sorts.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Member<'a> {
    pub interface: &'a str,
    /// `interface`, `method`, `property` or `signal`.
    pub kind: &'static str,
    /// Empty for an interface.
    pub name: &'a str,
    pub signature: String,
    pub result: String,
    pub flags: Vec<&'static str>,
}

/// The object's own interfaces and their members, sorted.
pub fn members<'a>(document: &'a Document) -> Result<Vec<Member<'a>>> {
    let mut members = Vec::new();
    for interface in children(document.root_element(), "interface") {
        let owner = attribute(interface, "name")?;
        let inside = ["method", "property", "signal"]
            .into_iter()
            .flat_map(|kind| children(interface, kind).map(move |node| (kind, node)));
        for (kind, node) in [("interface", interface)].into_iter().chain(inside) {
            ensure!(members.len() < MAX_MEMBERS, "it has more than {MAX_MEMBERS} members");
            let (signature, result) = match kind {
                "method" => (arguments(node, "in", "in")?, arguments(node, "out", "in")?),
                "signal" => (arguments(node, "out", "out")?, String::new()),
                "property" => (attribute(node, "type")?.into(), String::new()),
                _ => Default::default(),
            };
            let name = if kind == "interface" { "" } else { attribute(node, "name")? };
            members.push(Member { interface: owner, kind, name, signature, result, flags: flags(node) });
        }
    }
    members.sort();
    Ok(members)
}

fn attribute<'a>(node: Node<'a, '_>, name: &str) -> Result<&'a str> {
    let tag = node.tag_name().name();
    let text = node.attribute(name).with_context(|| format!("an element <{tag}> has no {name}"))?;
    ensure!(text.len() <= MAX_NAME, "the {name} of an element <{tag}> is longer than {MAX_NAME} bytes");
    Ok(text)
}

/// The signature of the arguments that go in `direction`.
fn arguments(member: Node, direction: &str, default: &str) -> Result<String> {
    let chosen =
        children(member, "arg").filter(|arg| arg.attribute("direction").unwrap_or(default) == direction);
    let signature = chosen.map(|arg| attribute(arg, "type")).collect::<Result<String>>()?;
    ensure!(signature.len() <= MAX_NAME, "a signature is longer than {MAX_NAME} bytes");
    Ok(signature)
}

fn flags(node: Node) -> Vec<&'static str> {
    let annotation = |name| {
        let short = |found: &Node| {
            found.attribute("name").and_then(|full| full.strip_prefix("org.freedesktop.DBus.")) == Some(name)
        };
        children(node, "annotation").find(short)?.attribute("value")
    };
    let changes = match annotation("Property.EmitsChangedSignal") {
        Some("const") => Some("const"),
        Some("invalidates") => Some("emits-invalidation"),
        Some("false") => None,
        _ => node.has_tag_name("property").then_some("emits-change"),
    };
    let flags = [
        (annotation("Deprecated") == Some("true")).then_some("deprecated"),
        (annotation("Method.NoReply") == Some("true")).then_some("no-reply"),
        changes,
        matches!(node.attribute("access"), Some("readwrite" | "write")).then_some("writable"),
    ];
    flags.into_iter().flatten().collect()
}
