//! End-to-end tests: the netvitals binary on a real kernel, in a lab of network namespaces.
//!
//! They need root and the programs that `cargo xtask test` installs.

mod commands;
mod deploy;
mod doctor;
mod errors;
mod etcd;
mod fleet;
mod lab;
mod layouts;
mod routing;
mod services;
mod setup;
mod signals;
mod troubleshooting;
mod trust;
mod vm;
mod why;
