//! The `[quota]` tables of Busway's own file.

use std::collections::BTreeMap;
use std::io;

use busway_core::{Quota, Quotas, Resource};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::account::{self, Kind, LookUp};

/// The quotas as they are written, with users by name or number.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "tables: [quota.default] or [quota.user.NAME]")]
pub struct QuotaTables {
    default: Table,
    user: BTreeMap<String, Table>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
struct Table(BTreeMap<Key, Amount>);

// As types of their own, keys and amounts get their own lines in errors.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
struct Key(#[serde(deserialize_with = "key")] Resource);

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct Amount(#[serde(deserialize_with = "amount")] usize);

fn key<'de, D: Deserializer<'de>>(from: D) -> Result<Resource, D::Error> {
    let text = String::deserialize(from)?;
    Resource::ALL.into_iter().find(|resource| resource.key() == text.trim()).ok_or_else(|| {
        let keys = Resource::ALL.map(Resource::key).join(", ");
        D::Error::custom(format!("no quota is called {text:?}; there are {keys}"))
    })
}

fn amount<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    let number = u64::deserialize(from).map_err(|_| {
        D::Error::custom("a quota is a whole number from 0 up, without quotes or a unit, such as 64_000_000")
    })?;
    Ok(number.try_into().unwrap_or(usize::MAX))
}

impl Table {
    fn quota(&self) -> Quota {
        let mut quota = Quota::default();
        for (&Key(resource), &Amount(amount)) in &self.0 {
            quota[resource] = Some(amount);
        }
        quota
    }
}

impl QuotaTables {
    /// Looks up the users, which may block. A user's quota has only what its own table sets. As in a policy, an
    /// unknown user is a warning.
    pub fn resolve(&self, warnings: &mut Vec<String>) -> io::Result<Quotas> {
        self.resolve_with(account::look_up, warnings)
    }

    fn resolve_with(&self, look_up: LookUp, warnings: &mut Vec<String>) -> io::Result<Quotas> {
        let mut users = BTreeMap::new();
        for (name, table) in &self.user {
            match look_up(Kind::User, name.trim()) {
                Ok(uid) if users.insert(uid, table.quota()).is_some() => {
                    return Err(io::Error::other(format!(
                        "[quota.user.{name:?}] is a second table for UID {uid}; join the two"
                    )));
                }
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => {
                    warnings.push(format!("{error}, so its quota is ignored"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Quotas { default: self.default.quota(), users })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(text: &str) -> (io::Result<Quotas>, Vec<String>) {
        let look_up = |_, name: &str| match name {
            "alice" | "1000" => Ok(1000),
            "remote" => Err(io::Error::other("the directory is down")),
            _ => Err(io::Error::new(io::ErrorKind::NotFound, format!("there is no user {name:?}"))),
        };
        let mut warnings = Vec::new();
        (toml::from_str::<QuotaTables>(text).unwrap().resolve_with(look_up, &mut warnings), warnings)
    }

    #[test]
    fn a_users_table_is_kept_by_uid_and_an_unknown_user_is_a_warning() {
        let (quotas, warnings) = resolve("[default]\nrules = 1_000\n[user.alice]\nnames = 0\n[user.bob]\n");
        let quotas = quotas.unwrap();
        assert_eq!(quotas.of(Some(1))[Resource::Rules], Some(1000));
        assert_eq!([Resource::Rules, Resource::Names].map(|it| quotas.of(Some(1000))[it]), [None, Some(0)]);
        assert_eq!(warnings, ["there is no user \"bob\", so its quota is ignored"]);
    }

    #[test]
    fn two_tables_for_one_user_and_a_failed_look_up_are_errors() {
        let error = |text| resolve(text).0.unwrap_err().to_string();
        assert!(error("[user.alice]\n[user.1000]\n").contains("second table for UID 1000"));
        assert_eq!(error("[user.remote]\n"), "the directory is down");
    }
}
