//! The cluster's Nodes, as the API server lists them.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::clock::Moment;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RosterChange {
    /// Why it may be out of date, from now on.
    Stale(Option<String>),
}

#[derive(Debug, Default)]
pub(crate) struct Roster {
    stale: Option<String>,
}

impl Roster {
    /// Returns whether some node's addresses or pod ranges have changed.
    pub(super) fn apply(&mut self, change: RosterChange, _now: Moment) -> bool {
        let RosterChange::Stale(why) = change;
        self.stale = why;
        false
    }

    /// The name of the Node that has this address of a host.
    pub fn name_of(&self, _host: IpAddr) -> Option<&str> {
        None
    }

    /// This node's own pod ranges.
    pub fn own_ranges(&self) -> &[IpNet] {
        &[]
    }

    /// Each pod range of each other Node, with that node's address in the same family if it has one.
    pub fn pod_ranges(&self) -> impl Iterator<Item = (IpNet, IpAddr)> {
        std::iter::empty()
    }

    /// False if the Node that had this address has been deleted. `None` if that is not known.
    pub fn is_member(&self, _host: IpAddr) -> Option<bool> {
        None
    }
}
