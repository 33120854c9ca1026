//! The client's side of Busway's inline lane.
