//! The rules and the schedule of probes, together, against a simulated network and clock.

mod blocks;
mod causes;
mod cluster;
mod cost;
mod healthy;
mod partial;
mod properties;
mod roster;
mod scale;
mod suspicion;
mod switches;
