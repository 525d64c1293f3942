//! Which packets have had answers from outside the cluster.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{Attempt, Sender, Way};
use crate::base::clock::Moment;
use crate::base::net::{is_private, is_routable};

/// A network may route pods' addresses to one of these parts, and not to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outside {
    pub is_ipv6: bool,
    pub is_private: bool,
}

/// When each kind of packet was last answered.
#[derive(Clone, Copy, Debug, Default)]
pub struct Answers {
    pub to_the_host: Option<Moment>,
    pub masqueraded: Option<Moment>,
    pub unchanged: Option<Moment>,
}

#[derive(Clone, Debug, Default)]
pub struct WayOut(BTreeMap<Outside, Answers>);

impl Outside {
    pub fn of(address: IpAddr) -> Self {
        Self {
            is_ipv6: address.is_ipv6(),
            is_private: is_private(address),
        }
    }

    /// False for an address that may be another pod's. Pod networks are at most a /8, or in IPv6 a /32.
    pub fn lies_beyond(pod: IpAddr, address: IpAddr) -> bool {
        let network = IpNet::new_assert(pod, if pod.is_ipv4() { 8 } else { 32 });
        is_routable(address) && !network.contains(&address)
    }
}

impl WayOut {
    pub fn answers(&self, part: Outside) -> Answers {
        self.0.get(&part).copied().unwrap_or_default()
    }

    pub fn note_answer(&mut self, attempt: &Attempt) {
        let address = attempt.target.address.ip();
        let answers = self.0.entry(Outside::of(address)).or_default();
        let latest = match (attempt.sender, attempt.way) {
            (Sender::Host, _) => &mut answers.to_the_host,
            (_, Way::Masqueraded) => &mut answers.masqueraded,
            (Sender::Pod(pod) | Sender::Witness(pod), Way::Unchanged)
                if Outside::lies_beyond(pod, address) =>
            {
                &mut answers.unchanged
            }
            _ => return,
        };
        *latest = Some(attempt.time.last).max(*latest);
    }
}
