//! Tests the rules and the probe schedule together, against a simulated network and clock, with no
//! I/O.

mod blocks;
mod causes;
mod cluster;
mod connections;
mod cost;
mod extent;
mod healthy;
mod look_alikes;
mod outvoted;
mod partial;
mod properties;
mod roster;
mod routes;
mod scale;
mod sequences;
mod suspicion;
mod switches;
mod witnesses;
