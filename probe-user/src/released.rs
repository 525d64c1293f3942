//! Methods that an earlier release had under other names. Nothing here calls them.

use std::net::IpAddr;

use crate::board::Board;
use crate::clock::Moment;
use crate::diagnosis::routing::expected_device;
use crate::host::flannel::Flannel;
use crate::net::Ifindex;
use crate::observe::routing::{
    Arrival, Candidate, DropEvidence, Evidence, ExpectedDevice, Link, Mismatch, Overlay, Tables,
    Transport, Vxlan,
};

impl Board {
    pub fn trouble(&self) -> Option<String> {
        self.liveness_error()
    }
}

impl Flannel {
    pub fn expected_device(&mut self, tables: &Tables) -> Option<ExpectedDevice> {
        expected_device(&self.read(false).lease?, tables)
    }
}

impl Evidence {
    pub fn befell(&mut self, kind: DropEvidence, count: u64, now: Moment) {
        self.drops.record(kind, count, now);
    }
}

impl Overlay {
    pub fn new(index: Ifindex, link: &Link, vxlan: Vxlan) -> Self {
        Self::with(index, link, Transport::Vxlan(vxlan))
    }

    pub fn refresh(&mut self, tables: &Tables, link: &Link, vxlan: Vxlan, now: Moment) -> bool {
        let candidate = Candidate {
            index: self.index,
            link: link.clone(),
            transport: Transport::Vxlan(vxlan),
            survey: vxlan.survey(tables, self.index, self.flushed_paths()),
        };
        self.update(tables, candidate, now)
    }

    pub fn discord(&self, tables: &Tables, arrival: &Arrival) -> Option<Mismatch> {
        self.mismatch(tables, arrival)
    }

    pub fn overhead(host: IpAddr) -> u32 {
        Vxlan::overhead(host)
    }
}
