//! Noticing changes in the configuration's directories and the services'.
//!
//! The kernel queues an event before the call that made the change returns. So whoever drops in a service file
//! and then calls the service finds it, if the queue is read before the bus gives up on the name.

use busway_config::{Config, ServiceDir};
use busway_core::Service;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// For the nearest ancestor of a directory that does not exist.
const APPEARING: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::MOVED_TO)
    .union(WatchFlags::MOVE_SELF)
    .union(WatchFlags::ONLYDIR)
    .union(WatchFlags::MASK_ADD);

const CHANGING: WatchFlags = APPEARING
    .union(WatchFlags::CLOSE_WRITE)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVED_FROM);

/// A directory's stake in one of the kernel's watches.
struct Watch {
    descriptor: i32,
    /// If the watch is on an ancestor: the entry that leads toward the directory.
    toward: Option<OsString>,
    reloads: bool,
}

pub struct Watcher {
    inotify: Option<OwnedFd>,
    /// A change in these calls for a reload.
    directories: BTreeSet<PathBuf>,
    service_dirs: Vec<ServiceDir>,
    watches: Vec<Watch>,
    /// Some directory cannot be watched.
    blind: bool,
    /// The core's table may lack a service.
    outdated: bool,
}

impl Watcher {
    pub fn new(config: &Config) -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).inspect_err(|error| {
            tracing::warn!("cannot watch the configuration ({error}); send SIGHUP after changing it");
        });
        let mut watcher = Self {
            blind: inotify.is_err(),
            inotify: inotify.ok(),
            directories: BTreeSet::new(),
            service_dirs: Vec::new(),
            watches: Vec::new(),
            outdated: true,
        };
        watcher.follow(config);
        watcher
    }

    /// It is readable when there is something for [`Self::poll`].
    pub fn descriptor(&self) -> Option<&OwnedFd> {
        self.inotify.as_ref()
    }

    /// Turns to a new configuration's directories. Returns whether one was read before it was watched.
    pub fn follow(&mut self, config: &Config) -> bool {
        let directories: BTreeSet<_> = config.watched.iter().cloned().collect();
        let grown = !directories.is_subset(&self.directories);
        self.directories = directories;
        self.service_dirs.clone_from(&config.service_dirs);
        // Its table of services may be older than the last one from here.
        self.outdated = true;
        self.renew();
        grown
    }

    /// Reads the queue, and returns whether the configuration has changed.
    pub fn poll(&mut self) -> bool {
        let Some(inotify) = &self.inotify else { return false };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        let (mut changed, mut reload) = (false, false);
        while let Ok(event) = events.next() {
            let lost = event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            // An event without a name is about the watched directory itself.
            let names = event.file_name().map(|name| name.to_bytes());
            let concerns = |watch: &&Watch| {
                let entries = watch.toward.as_ref().zip(names);
                lost || (watch.descriptor == event.wd()
                    && entries.is_none_or(|(toward, name)| toward.as_bytes() == name))
            };
            for watch in self.watches.iter().filter(concerns) {
                (changed, reload) = (true, reload || watch.reloads);
            }
        }
        if changed {
            self.outdated = true;
            self.renew();
        }
        reload
    }

    /// The services that are now on the disk, unless the last [`Self::poll`] has shown them to be the same.
    pub fn rescan(&mut self) -> Option<BTreeMap<String, Service>> {
        // The reload that follows a change gives the warnings.
        (std::mem::take(&mut self.outdated) || self.blind)
            .then(|| busway_config::services(&self.service_dirs, &mut Vec::new()))
    }

    /// Watches whatever the paths lead to now.
    fn renew(&mut self) {
        let Some(inotify) = &self.inotify else { return };
        let old = std::mem::take(&mut self.watches);
        let was_blind = std::mem::take(&mut self.blind);
        let services = self.service_dirs.iter().map(|directory| (&directory.path, false));
        for (path, reloads) in self.directories.iter().map(|path| (path, true)).chain(services) {
            match add(inotify, path) {
                Ok((descriptor, toward)) => self.watches.push(Watch { descriptor, toward, reloads }),
                Err(error) => {
                    self.blind = true;
                    if reloads && !was_blind {
                        tracing::warn!("cannot watch {path:?} ({error}); send SIGHUP after changing it");
                    }
                }
            }
        }
        for Watch { descriptor, .. } in old {
            if self.watches.iter().all(|watch| watch.descriptor != descriptor) {
                let _ = inotify::remove_watch(inotify, descriptor);
            }
        }
    }
}

/// Watches `path`, or its nearest ancestor that exists.
fn add(inotify: &OwnedFd, path: &Path) -> Result<(i32, Option<OsString>), Errno> {
    let missing = |outcome: &Result<_, _>| matches!(outcome, Err(Errno::NOENT | Errno::NOTDIR));
    let flags = |depth| if depth == 0 { CHANGING } else { APPEARING };
    let chain: Vec<_> = path.ancestors().collect();
    let watch = |depth: usize| inotify::add_watch(inotify, chain[depth], flags(depth));
    let (mut depth, outcome) = (0..chain.len())
        .map(|depth| (depth, watch(depth)))
        .find(|(_, outcome)| !missing(outcome))
        .ok_or(Errno::NOENT)?;
    let mut descriptor = outcome?;
    // `mkdir -p` may have gone further before that watch was there.
    while let Some(Ok(deeper)) = depth.checked_sub(1).map(watch) {
        (depth, descriptor) = (depth - 1, deeper);
    }
    Ok((descriptor, depth.checked_sub(1).and_then(|below| chain[below].file_name()).map(Into::into)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    fn watcher(watched: &[&Path], services: &[&Path]) -> Watcher {
        let mut config = Config::default();
        config.watched = watched.iter().map(Into::into).collect();
        config.service_dirs =
            services.iter().map(|path| ServiceDir { path: path.into(), transient: true }).collect();
        Watcher::new(&config)
    }

    #[test]
    fn a_directory_is_followed_as_it_comes_and_goes() {
        let root = tempfile::tempdir().unwrap();
        let directory = root.path().join("a/b");
        let mut watcher = watcher(&[&directory], &[]);
        fs::create_dir(root.path().join("unrelated")).unwrap();
        assert!(!watcher.poll());
        for _ in 0..2 {
            fs::create_dir_all(&directory).unwrap();
            assert!(watcher.poll() && !watcher.poll());
            fs::write(directory.join("x.conf"), "").unwrap();
            assert!(watcher.poll());
            fs::remove_dir_all(root.path().join("a")).unwrap();
            assert!(watcher.poll());
        }
    }

    #[test]
    fn services_are_read_again_only_after_a_change() {
        let root = tempfile::tempdir().unwrap();
        let mut watcher = watcher(&[], &[root.path()]);
        assert_eq!([watcher.rescan(), watcher.rescan()], [Some(BTreeMap::new()), None]);
        fs::write(root.path().join("a.b.service"), "[D-BUS Service]\nName=a.b\nExec=/bin/true\n").unwrap();
        assert!(!watcher.poll());
        assert!(watcher.rescan().unwrap().contains_key("a.b"));
    }
}
