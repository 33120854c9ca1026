//! libbusway.so, which puts an unchanged program on Busway's inline lane.
