//! Black-box suites for any bus binary and any lane.
