//! The events that no client sends: time, the disk, the helper and the ends of services.

use super::{Errand, Server};
use crate::activation::Failure;
use crate::settings;
use busway_config::{Config, History};
use busway_core::Token;
use std::fmt::Display;
use std::os::fd::OwnedFd;
use tokio::time::Instant;

impl Server {
    /// Tells the core of the timers that have expired, and returns when the next one does.
    pub fn expire_timers(&mut self) -> Option<Instant> {
        let now = Instant::now();
        while let Some(token) = self.peers.timers.take_expired(now) {
            self.bus.timer_expired(token, &mut self.peers);
        }
        self.commit(None);
        self.peers.timers.next()
    }

    /// It is readable when [`Self::notice_changes`] has something to do.
    pub fn changes(&self) -> Option<&OwnedFd> {
        self.peers.watcher.descriptor()
    }

    pub fn notice_changes(&mut self) {
        self.peers.notice_changes();
    }

    pub fn request_reload(&mut self) {
        self.bus.request_reload(&mut self.peers);
        self.commit(None);
    }

    pub fn history(&self) -> History {
        self.settings.history.clone()
    }

    pub fn reload(&mut self, config: Config) {
        if self.peers.watcher.follow(&config) {
            self.peers.errands.push_back(Errand::Changed);
        }
        let (settings, limits) = settings::reloadable(&config);
        if let Some(lanes) = self.lanes() {
            lanes.set_max_message(settings.max_message);
        }
        self.peers.show_limits(&settings);
        self.settings = settings;
        self.apply_quotas(&limits);
        self.bus.set_pools(self.quotas.pools(), &mut self.peers);
        self.bus.reload(config.policy, limits, config.services, &mut self.peers);
        self.commit(None);
    }

    pub fn reload_failed(&mut self, why: &dyn Display) {
        self.bus.reload_failed("org.freedesktop.DBus.Error.Failed", &why.to_string(), &mut self.peers);
        self.commit(None);
    }

    /// The helper has made the maps for many rules, or says why not. Returns whether they are in use.
    pub fn open_annex(&mut self, maps: Result<[OwnedFd; 2], String>) -> bool {
        let is_open = self.lanes().is_some_and(|lanes| lanes.open_annex(maps));
        if is_open {
            self.bus.publish_rules(&mut self.peers);
        }
        self.commit(None);
        is_open
    }

    pub fn start_failed(&mut self, token: Token, failure: &Failure) {
        self.bus.start_failed(token, &failure.name, &failure.text, &mut self.peers);
        self.commit(None);
    }
}
