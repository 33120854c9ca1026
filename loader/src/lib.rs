//! Loads Busway's BPF programs and gives typed views of their maps.
