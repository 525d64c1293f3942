//! Finds the daemon that runs on this node.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::daemon_client::Daemon;
use super::flags::{DEFAULT_HOLD, duration};
use super::serve::{DEFAULT_LISTEN, listen_address};
use crate::base::clock::Moment;
use crate::contract::reading::lenient::AnyReport;
use crate::sys::processes::{self, Process, ProcessScan, flag};

pub struct LocalDaemon {
    pub pid: u32,
    pub address: SocketAddr,
    pub hold: Duration,
    started: Moment,
}

impl LocalDaemon {
    /// The daemons, the oldest first. They are found among root's processes, not by port, since any
    /// user can listen on a port.
    pub fn all() -> Vec<Self> {
        let own_name = processes::name_of(std::process::id());
        let mut scan = ProcessScan::new(own_name.into_iter().chain(["netvitals".into()]));
        let found = scan.running().unwrap_or_default();
        found.iter().filter_map(Self::of).collect()
    }

    fn of(process: &Process) -> Option<Self> {
        let arguments = process.arguments();
        if !process.is_root || !arguments.iter().any(|word| word == "serve") {
            return None;
        }
        let setting = |name: &str| {
            let variable = format!("NETVITALS_{}", name.to_uppercase());
            let given = flag(&arguments, &[&format!("--{name}")]).map(String::from);
            let value = given.or_else(|| processes::variable(process.pid, &variable));
            value.filter(|value| !value.is_empty())
        };
        let listen = setting("listen");
        let mut address = listen_address(listen.as_deref().unwrap_or(DEFAULT_LISTEN)).ok()?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        Some(Self {
            pid: process.pid,
            address,
            hold: setting("hold")
                .map_or(Ok(DEFAULT_HOLD), |it| duration(&it))
                .ok()?,
            started: processes::moment_of(process.started),
        })
    }

    pub fn age(&self) -> Duration {
        Moment::now().since(self.started)
    }

    pub fn report(&self) -> Option<AnyReport> {
        Daemon::from(self.address).get("/findings").ok()
    }
}
