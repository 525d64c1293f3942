//! The routing check: each cause with its repair, and the healthy situations that resemble them.
//!
//! Node `a` runs netvitals, the fault concerns `b`, and `c` is a healthy peer that must be spared.

mod busy;
mod connections;
mod diversions;
mod firewall;
mod healthy;
mod ipcache_cost;
mod loss;
mod networks;
mod node;
mod path;
mod peer;
mod pods;
mod prober;
mod report;
mod some_reasons;
mod tables;
