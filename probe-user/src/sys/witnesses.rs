//! Finds the witness processes behind this node's own links. Several nodes may share one kernel.

use std::ffi::CStr;
use std::io;
use std::time::Duration;

use super::netlink;
use super::processes::{self, ProcessScan};

const NAME: &CStr = c"netvitals-witness";

#[derive(Clone, Copy, Debug)]
pub struct WitnessProcess {
    pub pid: u32,
    /// As a link's far end names it.
    pub namespace: u32,
}

pub struct WitnessScan(ProcessScan);

/// Gives this process the name by which a daemon finds it, whatever its file is called.
pub fn take_name() -> io::Result<()> {
    Ok(rustix::thread::set_name(NAME)?)
}

impl WitnessScan {
    pub fn new() -> Self {
        Self(ProcessScan::in_other_networks([NAME.to_string_lossy()]))
    }

    /// The newest first.
    pub fn running(&mut self) -> io::Result<Vec<WitnessProcess>> {
        let behind_a_link = |pid| {
            Some(WitnessProcess {
                pid,
                namespace: netlink::namespace_of(pid).ok()??,
            })
        };
        let newest_first = self.0.running()?.into_iter().rev();
        Ok(newest_first
            .filter_map(|it| behind_a_link(it.pid))
            .collect())
    }
}

impl WitnessProcess {
    /// When the oldest process of its pod started, counted from boot. The container itself may have
    /// restarted since.
    pub fn pod_started(self) -> Option<Duration> {
        let network = processes::network_of(self.pid).ok()?;
        let pids = processes::list().ok()?;
        let of_pod = pids.filter(|pid| processes::network_of(*pid).ok() == Some(network));
        (of_pod.filter_map(processes::stat_of))
            .map(|it| processes::start_of(&it))
            .min()
    }
}
