//! Reads D-Bus bus configuration.
