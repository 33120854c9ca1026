//! The D-Bus message bus as a state machine.
