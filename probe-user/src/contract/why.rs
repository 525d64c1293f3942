//! What `netvitals why` says of one connection. The JSON form is a contract.

use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

/// Where one connection went, and where it ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// True if the connection was accepted, or a UDP datagram got a reply.
    pub answered: bool,
    pub outcome: Outcome,
    pub summary: String,
    /// In the packet's order.
    pub steps: Vec<Step>,
    /// What to run or look at. Null if there is nothing to mend.
    pub next: Option<String>,
    /// What limits this explanation.
    pub notes: Vec<String>,
    /// Set if the packet left the node and the reason for its failure lies beyond.
    pub departure: Option<Departure>,
    /// The explanation for each endpoint, with `--each-endpoint`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Explanation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Accepted,
    /// The destination said that nothing listens. The network works.
    Refused,
    /// A packet was seen to be dropped, or an ICMP error says that it was.
    Dropped,
    /// Nothing came back, and no drop was seen.
    Unanswered,
    /// The pod's resolver gave no address for the name.
    Unresolved,
    /// No packet of the connection was seen.
    NotSeen,
    /// Silence proves nothing here, as after a UDP datagram.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Step {
    pub node: String,
    pub kind: StepKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// A name was looked up.
    Name,
    /// The packet left or entered a pod, a device or the node.
    Link,
    /// NAT changed an address.
    Translation,
    Route,
    Tunnel,
    Answer,
    Drop,
    /// Nothing more was seen.
    Silence,
}

/// A packet as it left a node, after any NAT.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Departure {
    pub protocol: Protocol,
    pub source: SocketAddr,
    pub destination: SocketAddr,
    /// The far end of the tunnel, if it took one.
    pub host: Option<IpAddr>,
    /// The port of the pod's socket. With it, `--source-port` sends the same packet again. Null if
    /// the connection was the pod's own.
    pub pod_port: Option<u16>,
    pub packet: Subject,
}

/// The packet that is followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Syn,
    /// A segment of an open connection, as `--size` sends it.
    Data,
    /// A datagram that need not be answered.
    Datagram,
    /// The lookup of the destination's name.
    DnsQuery,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "UPPERCASE")]
pub enum Protocol {
    Tcp,
    Udp,
}

impl Explanation {
    pub fn new(outcome: Outcome, summary: String) -> Self {
        Self {
            answered: outcome == Outcome::Accepted,
            outcome,
            summary,
            steps: Vec::new(),
            next: None,
            notes: Vec::new(),
            departure: None,
            endpoints: Vec::new(),
        }
    }
}

impl Protocol {
    /// As in the IP header.
    pub fn number(self) -> u8 {
        match self {
            Self::Tcp => 6,
            Self::Udp => 17,
        }
    }
}
