//! Busway's own configuration file, for what dbus-daemon's format has no element: it would refuse one.
//!
//! Every value is checked while it is parsed, so that each error has its line.

use std::num::NonZeroU32;
use std::path::Path;

use busway_shared::validate::Syntax;
use ipnet::IpNet;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::QuotaTables;
use crate::error::Error;
use crate::files::{self, Source};

const SYSTEM_FILE: &str = "/etc/busway/system.toml";

/// `IFNAMSIZ`, less the NUL.
const MAX_INTERFACE_NAME: usize = 15;

/// The content of Busway's own file. The default asks for nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Own {
    /// The interfaces whose ingress is shaped, each once.
    #[serde(deserialize_with = "interfaces")]
    pub shape: Vec<String>,
    #[serde(deserialize_with = "guard")]
    pub guard: Option<Guard>,
    /// Whether the interfaces' XDP hooks may be used. The default is that they may.
    pub xdp: Option<bool>,
    pub quota: QuotaTables,
    /// The names that several connections may own together, each once.
    #[serde(deserialize_with = "pools")]
    pub pools: Vec<String>,
}

/// Who may open connections to the `tcp:` listeners. It has an interface, and `allow` or `rate`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table: [guard]")]
#[non_exhaustive]
pub struct Guard {
    #[serde(deserialize_with = "interfaces")]
    pub interfaces: Vec<String>,
    /// Without it, any source may. No prefix has a bit set beyond its length.
    #[serde(default, deserialize_with = "prefixes")]
    pub allow: Option<Vec<IpNet>>,
    /// New connections a second, from one source.
    pub rate: Option<NonZeroU32>,
    /// How many of them may come at once. The default is `rate`.
    pub burst: Option<NonZeroU32>,
    /// IPv6 addresses that agree in this many bits share one `rate`. The default is 64.
    #[serde(default, deserialize_with = "prefix_length")]
    pub ipv6_prefix: Option<u8>,
}

impl Own {
    pub fn load(path: &Path) -> Result<Self, Error> {
        Self::parse(&Source::read(path).map_err(|cause| Error::unreadable(path, &cause))?)
    }

    /// Reads the system bus's file, which need not exist.
    pub fn system() -> Result<Self, Error> {
        let path = Path::new(SYSTEM_FILE);
        let source = files::optional(Source::read(path)).map_err(|cause| Error::unreadable(path, &cause))?;
        source.as_ref().map_or_else(|| Ok(Self::default()), Self::parse)
    }

    /// Adds interfaces to shape.
    pub fn shaping(mut self, more: &[String]) -> Self {
        self.shape = distinct(self.shape.into_iter().chain(more.iter().cloned()));
        self
    }

    fn parse(source: &Source) -> Result<Self, Error> {
        let text = source.text()?.trim_start();
        toml::from_str(text).map_err(|fault| {
            let start = fault.span().map_or(0, |span| span.start);
            let rest = text.get(start..).and_then(|rest| rest.lines().next()).unwrap_or_default();
            // It cannot be seen, and comes with text copied from a web page.
            let hint = if rest.contains('\u{a0}') { "; the line has a no-break space" } else { "" };
            // The message may quote a key, which may hold anything.
            source.place(start).error(fault.message().replace(char::is_control, " ") + hint)
        })
    }
}

/// Checks a name by the kernel's rules. The interface need not exist.
pub fn interface_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    let is_odd = |one: char| one.is_whitespace() || one.is_control() || "/:%".contains(one);
    if matches!(name, "" | "." | "..") || name.len() > MAX_INTERFACE_NAME || name.contains(is_odd) {
        return Err(format!(
            "{text:?} cannot name a network interface: a name has 1 to {MAX_INTERFACE_NAME} bytes, \
             and no space, '/', ':' or '%'"
        ));
    }
    Ok(name.into())
}

/// Checks a name that a pool can have.
pub fn pool_name(text: &str) -> Result<String, String> {
    let name = text.trim();
    if !Syntax::BusName.accepts(name.as_bytes()) || name.starts_with(':') || name == "org.freedesktop.DBus" {
        return Err(format!(
            "{text:?} cannot name a pool: that takes a well-known name, like \"com.example.Name\""
        ));
    }
    Ok(name.into())
}

fn distinct(names: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = std::collections::HashSet::new();
    names.filter(|name| seen.insert(name.clone())).collect()
}

// As types of their own, a list's items get their own lines in errors.
#[derive(Deserialize)]
struct Interface(#[serde(deserialize_with = "interface")] String);

#[derive(Deserialize)]
struct Prefix(#[serde(deserialize_with = "prefix")] IpNet);

#[derive(Deserialize)]
struct Pool(#[serde(deserialize_with = "pool")] String);

fn pool<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    pool_name(&String::deserialize(from)?).map_err(D::Error::custom)
}

fn pools<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(distinct(Vec::<Pool>::deserialize(from)?.into_iter().map(|one| one.0)))
}

fn interface<'de, D: Deserializer<'de>>(from: D) -> Result<String, D::Error> {
    interface_name(&String::deserialize(from)?).map_err(D::Error::custom)
}

fn prefix<'de, D: Deserializer<'de>>(from: D) -> Result<IpNet, D::Error> {
    let text = String::deserialize(from)?;
    let bare = |_| text.trim().parse::<std::net::IpAddr>().map(IpNet::from);
    let fault = match text.trim().parse::<IpNet>().or_else(bare) {
        Ok(prefix) if prefix == prefix.trunc() => return Ok(prefix),
        Ok(prefix) => {
            format!("has bits beyond its length; write \"{}\" or \"{}\"", prefix.trunc(), prefix.addr())
        }
        Err(_) => "is no address or prefix; write it like \"192.0.2.0/24\" or \"2001:db8::/32\"".into(),
    };
    Err(D::Error::custom(format!("{text:?} {fault}")))
}

fn interfaces<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Ok(distinct(Vec::<Interface>::deserialize(from)?.into_iter().map(|one| one.0)))
}

fn prefixes<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Vec<IpNet>>, D::Error> {
    let prefixes = Vec::<Prefix>::deserialize(from)?;
    if prefixes.is_empty() {
        return Err(D::Error::custom("`allow` is empty; list a prefix, or leave it out to allow any source"));
    }
    Ok(Some(prefixes.into_iter().map(|one| one.0).collect()))
}

fn prefix_length<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u8>, D::Error> {
    let bits = i64::deserialize(from)?;
    let fault = || D::Error::custom(format!("an IPv6 prefix has 1 to 128 bits, not {bits}"));
    u8::try_from(bits).ok().filter(|bits| (1..=128).contains(bits)).map(Some).ok_or_else(fault)
}

fn guard<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Guard>, D::Error> {
    let guard = Guard::deserialize(from)?;
    let fault = if guard.interfaces.is_empty() {
        "the guard has no interface; list one in `interfaces`"
    } else if guard.burst.is_some() && guard.rate.is_none() {
        "the guard has a `burst` but no `rate`; add one"
    } else if guard.ipv6_prefix.is_some() && guard.rate.is_none() {
        "the guard has an `ipv6_prefix` but no `rate`; add one"
    } else if guard.allow.is_none() && guard.rate.is_none() {
        "the guard would drop nothing; give it `allow`, `rate` or both"
    } else {
        return Ok(Some(guard));
    };
    Err(D::Error::custom(fault))
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE: &str = "shape = [\"eth0\", \"wlan0\", \"eth0\"]\n\n[guard]\ninterfaces = [\"eth0\"]\n\
                         allow = [\"192.0.2.0/24\", \"2001:db8::1\"]\nrate = 5\n";

    fn parse(text: &str) -> Result<Own, String> {
        Own::parse(&Source::new(Path::new("own.toml"), text.as_bytes())).map_err(|error| error.to_string())
    }

    #[test]
    fn every_key_is_read_and_flags_add_interfaces() {
        let own = parse(WHOLE).unwrap().shaping(&["wlan0".into(), "usb0".into()]);
        assert_eq!(own.shape, ["eth0", "wlan0", "usb0"]);
        let guard = own.guard.unwrap();
        let allowed = ["192.0.2.0/24", "2001:db8::1/128"].map(|text| text.parse().unwrap());
        assert_eq!(
            (guard.allow.unwrap(), guard.rate, guard.burst),
            (allowed.into(), NonZeroU32::new(5), None)
        );
        assert_eq!(parse("xdp = false").unwrap().xdp, Some(false));
        assert_eq!(parse("# nothing\n"), Ok(Own::default()));
    }

    #[test]
    fn each_pool_counts_once_and_without_the_space_around_it() {
        assert_eq!(parse(r#"pools = ["a.b", " c.d ", "a.b"]"#).unwrap().pools, ["a.b", "c.d"]);
    }

    #[test]
    fn a_file_as_people_save_it_reads_as_a_clean_one() {
        let untidy = format!("\u{feff}\r\n  {}", WHOLE.replace('\n', " \r\n").replace("0\"", "0 \""));
        assert_eq!(parse(&untidy), parse(WHOLE));
    }

    #[test]
    fn an_error_names_the_line_and_the_cause() {
        let guard = |rest| format!("\n[guard]\ninterfaces = [\"eth0\"]\n{rest}");
        for (text, line, cause) in [
            ("\n\nshapes = []".into(), 3, "unknown field `shapes`, expected one of `shape`, `guard`, `xdp`"),
            ("shape = \"eth0\"".into(), 1, "expected a sequence"),
            ("pools = \"a.b\"".into(), 1, "expected a sequence"),
            ("pools = [\n\"a.b\",\n\":1.5\"]".into(), 3, "\":1.5\" cannot name a pool"),
            ("pools = [\"org.freedesktop.DBus\"]".into(), 1, "cannot name a pool"),
            ("xdp =\u{a0}false".into(), 1, "no-break space"),
            ("shape = [eth0]".into(), 1, "quoted"),
            ("shape = [\n\"eth0\",\n\"a/b\"]".into(), 3, "\"a/b\" cannot name a network interface"),
            ("shape = [\"sixteen-letters-\"]".into(), 1, "1 to 15 bytes"),
            ("\"a\\nb\" = 1".into(), 1, "unknown field `a b`"),
            (guard("rate = 0"), 4, "nonzero"),
            (guard("rate = -1"), 4, "-1"),
            (guard("rates = 1"), 4, "unknown field `rates`"),
            (guard("allow = [\"192.0.2.0/33\"]"), 4, "is no address or prefix"),
            (guard("allow = [\"192.0.2.1/24\"]"), 4, "write \"192.0.2.0/24\" or \"192.0.2.1\""),
            (guard("allow = []"), 4, "`allow` is empty"),
            (guard("burst = 3"), 2, "no `rate`"),
            (guard("ipv6_prefix = 56"), 2, "no `rate`"),
            (guard("rate = 1\nipv6_prefix = 129"), 5, "1 to 128 bits, not 129"),
            (guard(""), 2, "would drop nothing"),
            ("[guard]\nrate = 1".into(), 1, "missing field `interfaces`"),
            ("[quota]\nrules = 1".into(), 2, "expected `default` or `user`"),
            (
                "[quota.default]\nnames = 1\nrule = 1".into(),
                3,
                "no quota is called \"rule\"; there are bytes",
            ),
            ("[quota.user.0]\nnames = 1\nbytes = \"1M\"".into(), 3, "without quotes or a unit"),
            ("[quota.default]\ncalls = -1".into(), 2, "from 0 up"),
        ] {
            let error = parse(&text).unwrap_err();
            assert!(error.starts_with(&format!("own.toml:{line}: ")) && error.contains(cause), "{error}");
        }
    }
}
