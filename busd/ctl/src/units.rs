//! A service manager's configuration, read from its files as systemd would read it.
//!
//! No running manager is asked, so this works in an image too. [`DROP_INS`] are left out of every answer.

mod syntax;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use anyhow::{Context, Result, bail, ensure};

pub use syntax::assignment;

/// Is read before other drop-ins, so that an LD_PRELOAD which one of them sets later on wins.
pub const FIRST: &str = "00-busway.conf";
/// Is read after them, and repeats their LD_PRELOAD.
pub const LAST: &str = "zz-busway.conf";
pub const DROP_INS: [&str; 2] = [FIRST, LAST];

/// How many aliases systemd follows.
const MAX_ALIASES: usize = 8;

pub struct Manager {
    root: PathBuf,
    /// "system" or "user".
    scope: &'static str,
    /// The directory that the administrator, or the user, writes to.
    own: PathBuf,
    /// The directories that hold `SCOPE/` and `SCOPE.conf`, the strongest first.
    bases: Vec<PathBuf>,
    /// Where units are, the strongest first.
    search: Vec<PathBuf>,
}

impl Manager {
    pub fn system(root: &Path) -> Self {
        Self::new(root, "system", &["/etc".into(), "/run".into()], Some("/run".into()))
    }

    pub fn user(root: &Path) -> Result<Self> {
        let variable = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = env::home_dir().context("cannot find the home directory; set HOME")?;
        let runtime = variable("XDG_RUNTIME_DIR");
        let mut bases = vec![variable("XDG_CONFIG_HOME").unwrap_or(home.join(".config")), "/etc".into()];
        bases.extend(runtime.clone());
        bases.extend(["/run".into(), variable("XDG_DATA_HOME").unwrap_or(home.join(".local/share"))]);
        bases.extend(["/usr/local/share".into(), "/usr/share".into()]);
        Ok(Self::new(root, "user", &bases, runtime))
    }

    fn new(root: &Path, scope: &'static str, bases: &[PathBuf], runtime: Option<PathBuf>) -> Self {
        let place = |base: &PathBuf| within(root, base).join("systemd");
        let packaged = ["/usr/local/lib", "/lib", "/usr/lib"].map(PathBuf::from);
        let (own, bases): (_, Vec<_>) =
            (place(&bases[0]), bases.iter().chain(&packaged).map(place).collect());
        let made = |name: &str| runtime.as_ref().map(|runtime| place(runtime).join(name));
        let mut search = vec![own.join(format!("{scope}.control"))];
        search.extend(
            [&format!("{scope}.control"), "transient", "generator.early"].into_iter().filter_map(made),
        );
        let (local, packaged) = bases.split_at(bases.len() - packaged.len());
        search.extend(local.iter().map(|base| base.join(scope)).chain(made("generator")));
        search.extend(packaged.iter().map(|base| base.join(scope)).chain(made("generator.late")));
        Self { root: root.into(), scope, own, bases, search }
    }

    /// Where the drop-ins for `unit` are written.
    pub fn directory_of(&self, unit: &str) -> PathBuf {
        self.own.join(self.scope).join(format!("{unit}.d"))
    }

    /// Where the drop-ins for the manager itself are written.
    pub fn directory(&self) -> PathBuf {
        self.own.join(format!("{}.conf.d", self.scope))
    }

    /// The names of all services that have a file or drop-ins, aliases and templates included.
    pub fn names(&self) -> BTreeSet<String> {
        let names = self.search.iter().flat_map(|directory| entries(directory));
        let names = names.map(|name| name.strip_suffix(".d").unwrap_or(&name).to_owned());
        names.filter(|name| name.ends_with(".service")).collect()
    }

    /// Follows aliases to a service's own name and its file.
    pub fn resolve(&self, unit: &str) -> Result<(String, PathBuf)> {
        let mut name = unit.to_owned();
        let mut search = &self.search[..];
        for _ in 0..MAX_ALIASES {
            let found = [Some(name.clone()), template(&name)].into_iter().flatten().find_map(|name| {
                let index =
                    search.iter().position(|directory| directory.join(&name).symlink_metadata().is_ok())?;
                Some((index, search[index].join(&name), name))
            });
            let (index, file, file_name) = found.with_context(|| {
                format!("there is no {} unit {unit}; `systemctl list-unit-files` lists them", self.scope)
            })?;
            let Ok(target) = fs::read_link(&file) else { return Ok((name, file)) };
            ensure!(target != Path::new("/dev/null"), "{unit} is masked; unmask it first");
            let target_name = target.file_name().unwrap_or_default().to_string_lossy();
            let path = self.follow(&file);
            if !self.search.iter().any(|directory| directory.join(&*target_name).symlink_metadata().is_ok()) {
                return Ok((name, path));
            }
            if target_name == file_name {
                // A link to a file of the same name is no alias.
                if path.is_file() {
                    return Ok((name, path));
                }
                search = &search[index + 1..];
                continue;
            }
            let instance = name.split_once('@').map_or(".service", |(_, rest)| rest);
            (name, search) = (target_name.replace("@.service", &format!("@{instance}")), &self.search);
        }
        bail!("the aliases of {unit} form a loop")
    }

    /// The LD_PRELOAD that the manager gives to a service which sets none.
    pub fn default_preload(&self) -> Result<Option<String>> {
        let file = format!("{}.conf", self.scope);
        let main = self.bases.iter().rev().map(|base| base.join(&file));
        let directories = self.bases.iter().map(|base| base.join(format!("{file}.d")));
        // The manager expands specifiers too, so the value means the same in a unit.
        self.preload(main.chain(drop_ins(directories)), "Manager", "DefaultEnvironment")
    }

    /// Every alias, under the name of the service that it leads to.
    pub fn aliases(&self) -> BTreeMap<String, Vec<String>> {
        let mut aliases = BTreeMap::<_, Vec<_>>::new();
        for name in self.names() {
            if let Ok((unit, _)) = self.resolve(&name)
                && unit != name
            {
                aliases.entry(unit).or_default().push(name);
            }
        }
        aliases
    }

    /// The LD_PRELOAD that a service sets with `Environment=`, with its specifiers unexpanded.
    pub fn own_preload(&self, unit: &str, file: &Path, aliases: &[String]) -> Result<Option<String>> {
        let mut names = Vec::new();
        for name in [unit].into_iter().chain(aliases.iter().map(String::as_str)) {
            names.push(name.to_owned());
            names.extend(template(name));
            let prefix = name.split('@').next().unwrap_or(name);
            names.extend(prefix.rmatch_indices('-').map(|(at, _)| format!("{}.service", &name[..=at])));
        }
        let within = |names: Vec<String>| {
            self.search.iter().flat_map(move |directory| {
                names.iter().map(|name| directory.join(format!("{name}.d"))).collect::<Vec<_>>()
            })
        };
        let drop_ins = drop_ins(within(names).chain(within(vec!["service".into()])));
        self.preload([file.to_owned()].into_iter().chain(drop_ins), "Service", "Environment")
    }

    fn preload(
        &self,
        files: impl Iterator<Item = PathBuf>,
        section: &str,
        key: &str,
    ) -> Result<Option<String>> {
        let mut value = None;
        for file in files {
            match fs::read(self.follow(&file)) {
                Ok(text) => syntax::apply(&String::from_utf8_lossy(&text), section, key, &mut value),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error).with_context(|| format!("cannot read {}", file.display())),
            }
        }
        Ok(value.filter(|value| !value.is_empty()))
    }

    /// An absolute link in an image means a file of that image.
    fn follow(&self, file: &Path) -> PathBuf {
        match fs::read_link(file) {
            Ok(target) if target.is_absolute() => within(&self.root, &target),
            _ => file.to_owned(),
        }
    }
}

/// The full name of the service that a user means by `word`.
pub fn service_name(word: &str) -> Result<String> {
    const OTHER_KINDS: [&str; 10] =
        ["automount", "device", "mount", "path", "scope", "slice", "socket", "swap", "target", "timer"];
    let stem = word.strip_suffix(".service").unwrap_or(word);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b":-_.\\@".contains(&byte);
    ensure!(!stem.is_empty() && stem.bytes().all(is_allowed), "{word:?} is not the name of a unit");
    let kind = word.rsplit_once('.').map_or("", |(_, kind)| kind);
    ensure!(!OTHER_KINDS.contains(&kind), "{word} is not a service; name the service that it starts");
    Ok(format!("{stem}.service"))
}

fn within(root: &Path, path: &Path) -> PathBuf {
    root.join(path.strip_prefix("/").unwrap_or(path))
}

fn template(name: &str) -> Option<String> {
    name.split_once('@').map(|(prefix, _)| format!("{prefix}@.service"))
}

fn entries(directory: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(directory)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

/// The drop-ins in the order of their names. Of those with one name, the earliest directory's counts.
fn drop_ins(directories: impl Iterator<Item = PathBuf>) -> impl Iterator<Item = PathBuf> {
    let mut files = BTreeMap::new();
    for directory in directories {
        for name in entries(&directory).filter(|name| name.ends_with(".conf") && !DROP_INS.contains(&&**name))
        {
            files.entry(name).or_insert_with_key(|name| directory.join(name));
        }
    }
    files.into_values()
}
