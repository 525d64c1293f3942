//! netvitals runs as root on every node, during outages: it must not harm its host, read healthy
//! while blind, or be thrown by what it is sent.

mod blindness;
mod clients;
mod coexistence;
mod confinement;
mod crash;
mod host;
mod log;
mod offsets;
mod packets;
mod reuse;
