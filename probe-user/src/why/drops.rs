//! Why the kernel dropped a packet, from its reason, its code and how far the packet had come.

use strum::Display;

use super::scene::{LOOPBACK, Scene};
use super::sighting::{Drop, Sighting};
use crate::base::tables::Decision;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DropCause {
    Netfilter(Hook),
    /// No route, or one that discards.
    Route(Decision),
    Known(&'static Known),
    /// With the kernel's reason or function, if there is one.
    Other(Option<String>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Hook {
    Prerouting,
    Input,
    Forward,
    Output,
    Postrouting,
}

/// A netfilter rule, or a chain's policy, that drops the followed packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DroppingRule {
    pub hook: Hook,
    pub table: String,
    pub chain: String,
    /// Counted from 1. `None` for the chain's policy.
    pub number: Option<usize>,
    pub comment: Option<String>,
    /// True if it tells the sender.
    pub rejects: bool,
    /// False if it has a condition that could not be evaluated.
    pub is_certain: bool,
    /// `None` if it has no counter.
    pub packets: Option<u64>,
    /// The command that lists its chain.
    pub listing: String,
}

/// A cause that has plain words.
#[derive(Debug, PartialEq, Eq)]
pub struct Known {
    reasons: &'static [&'static str],
    /// What stands for it on a kernel without those reasons.
    functions: &'static [&'static str],
    pub words: &'static str,
    pub advice: &'static str,
    /// `{device}` stands for the packet's device.
    pub command: &'static str,
}

pub const NETFILTER: &str = "NETFILTER_DROP";
const NETFILTER_FUNCTIONS: [&str; 2] = ["nf_hook_slow", "nft_do_chain"];

static PROGRAM: Known = Known {
    reasons: &["TC_INGRESS", "TC_EGRESS", "XDP"],
    functions: &["sch_handle_ingress", "sch_handle_egress"],
    words: "a BPF program or a tc filter dropped it",
    advice: "ask the network plugin, whose policy it is likely to be",
    command: "bpftool net show dev {device}",
};

pub static NO_SOCKET: Known = Known {
    reasons: &["NO_SOCKET"],
    functions: &[],
    words: "nothing listens on that port",
    advice: "compare the port with those that are open",
    command: "ss -lntu",
};

static KNOWN: [&Known; 12] = [
    &PROGRAM,
    &NO_SOCKET,
    &Known {
        reasons: &["NEIGH_FAILED", "NEIGH_QUEUEFULL", "NEIGH_DEAD"],
        functions: &[
            "arp_error_report",
            "ndisc_error_report",
            "neigh_invalidate",
            "__neigh_event_send",
        ],
        words: "its next hop does not answer ARP or neighbor discovery",
        advice: "see whether that pod or host still exists",
        command: "ip neigh show dev {device}",
    },
    &Known {
        reasons: &["NEIGH_CREATEFAIL"],
        functions: &[],
        words: "the neighbor table is full",
        advice: "raise gc_thresh3",
        command: "netvitals explain neighbor_table_full",
    },
    &Known {
        reasons: &["NO_TX_TARGET", "VXLAN_NO_REMOTE"],
        functions: &["vxlan_xmit"],
        words: "the device has no FDB entry for its next hop",
        advice: "restart the network plugin's agent",
        command: "bridge fdb show dev {device}",
    },
    &Known {
        reasons: &["IP_RPFILTER"],
        functions: &[],
        words: "the reverse-path filter finds no route back through that device",
        advice: "add the route back to the sender, or loosen rp_filter",
        command: "ip route show table all dev {device}",
    },
    &Known {
        reasons: &["IP_INADDRERRORS"],
        functions: &["ip_error"],
        words: "it is for another host, and forwarding is off",
        advice: "turn forwarding on",
        command: "sysctl -a -r '\\.forwarding'",
    },
    &Known {
        reasons: &["PKT_TOO_BIG"],
        functions: &[],
        words: "it is larger than the next link's MTU",
        advice: "give pods no larger MTU than the links that they use",
        command: "ip link",
    },
    &Known {
        reasons: &["OTHERHOST"],
        functions: &[],
        words: "it was sent to another MAC address than this device's",
        advice: "renew the sender's neighbor entry",
        command: "ip link show {device}",
    },
    &Known {
        reasons: &["VXLAN_VNI_NOT_FOUND"],
        functions: &[],
        words: "no device has the tunnel's VNI",
        advice: "give both nodes the same VNI",
        command: "ip -d link show type vxlan",
    },
    &Known {
        reasons: &["TCP_LISTEN_OVERFLOW", "SOCKET_RCVBUFF", "SOCKET_BACKLOG"],
        functions: &[],
        words: "the application does not keep up, and its socket's queue is full",
        advice: "look at the application",
        command: "ss -lntu",
    },
    &Known {
        reasons: &["QDISC_DROP", "QDISC_OVERLIMIT", "QDISC_CONGESTED"],
        functions: &[],
        words: "the device's queue dropped it",
        advice: "look for a bandwidth limit",
        command: "tc -s qdisc show dev {device}",
    },
];

/// The kernel's reason, or else the one that a newer kernel gives in that function.
pub fn reason_of(drop: &Drop) -> Option<&str> {
    let of_function = || match drop.function.as_deref()? {
        function if NETFILTER_FUNCTIONS.contains(&function) => Some(NETFILTER),
        function => Some(
            KNOWN
                .iter()
                .find(|it| it.functions.contains(&function))?
                .reasons[0],
        ),
    };
    drop.reason.as_deref().or_else(of_function)
}

/// The rule that dropped a packet has counted it. `earlier` is a reading from before the packet was
/// last sent.
pub fn narrow_down(mut suspects: Vec<DroppingRule>, earlier: &[DroppingRule]) -> Vec<DroppingRule> {
    let is_same =
        |a: &DroppingRule, b: &DroppingRule| (&a.listing, a.number) == (&b.listing, b.number);
    let has_moved = |rule: &DroppingRule| {
        earlier
            .iter()
            .any(|it| is_same(it, rule) && it.packets < rule.packets)
    };
    let mut distinct = Vec::<DroppingRule>::new();
    suspects.retain(|it| it.is_certain || it.packets != Some(0));
    for rule in suspects {
        if !distinct.iter().any(|it| is_same(it, &rule)) {
            distinct.push(rule);
        }
    }
    if distinct.iter().any(has_moved) {
        distinct.retain(|it| it.packets.is_none() || has_moved(it));
        if let [only] = &mut distinct[..] {
            only.is_certain = true;
        }
    }
    distinct
}

impl DropCause {
    pub fn of(seen: &Sighting, drop: &Drop, scene: &Scene) -> Self {
        let reason = reason_of(drop);
        if reason == Some(NETFILTER) {
            return Self::Netfilter(Hook::of(seen, drop));
        }
        let known =
            reason.and_then(|reason| KNOWN.into_iter().find(|it| it.reasons.contains(&reason)));
        let discards = |it: &Decision| !it.is_local() && it.device().is_none();
        let is_unrouted = drop.exit.is_none_or(|it| it == LOOPBACK)
            && drop.entrance.is_some_and(|it| it != LOOPBACK)
            && known != Some(&PROGRAM);
        match (scene.route_of(seen, drop.entrance).filter(discards), known) {
            (Some(decision), _) if is_unrouted => Self::Route(decision),
            (_, Some(known)) => Self::Known(known),
            (_, None) => Self::Other(drop.reason.clone().or(drop.function.clone())),
        }
    }
}

impl Hook {
    /// Routing gives a packet its route, and `ip_output` moves it to the route's device just before
    /// POSTROUTING. A packet that is forwarded to the device that it came from looks the same in both.
    pub fn of(seen: &Sighting, drop: &Drop) -> Self {
        match (drop.entrance, drop.exit) {
            (Some(_), None) => Self::Prerouting,
            (Some(_), Some(LOOPBACK)) => Self::Input,
            (entrance, exit @ Some(_)) if seen.device == exit && entrance != exit => {
                Self::Postrouting
            }
            (Some(_), Some(_)) => Self::Forward,
            (None, _) => Self::Output,
        }
    }
}
