//! Plays recorded D-Bus traffic against a private bus.
