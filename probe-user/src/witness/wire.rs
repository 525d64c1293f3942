//! The datagrams between two nodes' witnesses, and between their daemons.
//!
//! Every message has the same header, which zeros may follow. So no answer has to be larger than its
//! question. A later release may give meaning to more flags, but keeps the layout.

use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

use crate::base::net::as_ipv6;

pub const HEADER_BYTES: usize = size_of::<Header>();
const MAGIC: [u8; 4] = *b"nvw1";
const IS_RUNNING: u8 = 1;
const HAS_HEARD_ASKER: u8 = 2;
const IS_FILTERED: u8 = 4;
const NEVER: u32 = u32::MAX;

/// Stands for a Node's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodeId(pub [u8; 8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Message {
    /// Random in a question, and repeated in its answer.
    pub id: u64,
    pub body: Body,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body {
    /// To a witness. The answer is as long as the question, or else only a header.
    Question { wants_same_length: bool },
    /// `None` from a witness that no daemon has told its node.
    Answer(Option<NodeId>),
    /// To a daemon, about its witness. `asker` is the address of the asking node's witness.
    Inquiry { asker: IpAddr },
    /// `None` unless the node's witness runs and keeps up.
    Status(NodeId, Option<Status>),
}

/// What a daemon says of its own witness, in the asker's address family.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub address: IpAddr,
    pub mtu: u16,
    pub running_for: Duration,
    pub has_heard_asker: bool,
    /// Whether that node's own firewall or policy drops the witness's packets.
    pub is_filtered: bool,
    /// How long ago any other witness last answered it, by UDP and by TCP.
    pub udp_answer_age: Option<Duration>,
    pub tcp_answer_age: Option<Duration>,
}

/// Numbers are big-endian, and times in milliseconds.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    magic: [u8; 4],
    kind: u8,
    flags: u8,
    mtu: [u8; 2],
    id: [u8; 8],
    node: [u8; 8],
    address: [u8; 16],
    times: [[u8; 4]; 3],
}

impl NodeId {
    /// FNV-1a, which every release computes alike.
    pub fn of(name: &str) -> Self {
        let step = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(name.bytes().fold(0xcbf2_9ce4_8422_2325, step).to_be_bytes())
    }
}

impl Message {
    /// `None` for anything that is not one of our messages.
    pub fn parse(datagram: &[u8]) -> Option<Self> {
        let header: Header = bytemuck::pod_read_unaligned(datagram.get(..HEADER_BYTES)?);
        let (node, address) = (
            NodeId(header.node),
            Ipv6Addr::from(header.address).to_canonical(),
        );
        let [running_for, udp_answer_age, tcp_answer_age] = header.times.map(|it| {
            let millis = Some(u32::from_be_bytes(it)).filter(|it| *it != NEVER)?;
            Some(Duration::from_millis(millis.into()))
        });
        let status = Status {
            address,
            mtu: u16::from_be_bytes(header.mtu),
            running_for: running_for.unwrap_or_default(),
            has_heard_asker: header.flags & HAS_HEARD_ASKER != 0,
            is_filtered: header.flags & IS_FILTERED != 0,
            udp_answer_age,
            tcp_answer_age,
        };
        let body = match (header.magic, header.kind) {
            (MAGIC, kind @ (1 | 2)) => Body::Question {
                wants_same_length: kind == 2,
            },
            (MAGIC, 3) => Body::Answer((node.0 != [0; 8]).then_some(node)),
            (MAGIC, 4) => Body::Inquiry { asker: address },
            (MAGIC, 5) => Body::Status(node, (header.flags & IS_RUNNING != 0).then_some(status)),
            _ => return None,
        };
        Some(Self {
            id: u64::from_be_bytes(header.id),
            body,
        })
    }

    pub fn header(&self) -> [u8; HEADER_BYTES] {
        let mut header = Header {
            magic: MAGIC,
            id: self.id.to_be_bytes(),
            ..Header::zeroed()
        };
        match self.body {
            Body::Question { wants_same_length } => header.kind = 1 + u8::from(wants_same_length),
            Body::Answer(node) => (header.kind, header.node) = (3, node.map_or([0; 8], |it| it.0)),
            Body::Inquiry { asker } => (header.kind, header.address) = (4, as_ipv6(asker).octets()),
            Body::Status(node, status) => {
                (header.kind, header.node) = (5, node.0);
                status.inspect(|it| it.write(&mut header));
            }
        }
        bytemuck::cast(header)
    }
}

impl Status {
    fn write(&self, header: &mut Header) {
        let millis = |time: Duration| time.as_millis().min((NEVER - 1).into()) as u32;
        let times = [
            Some(self.running_for),
            self.udp_answer_age,
            self.tcp_answer_age,
        ];
        header.times = times.map(|it| it.map_or(NEVER, millis).to_be_bytes());
        (header.address, header.mtu) = (as_ipv6(self.address).octets(), self.mtu.to_be_bytes());
        header.flags = IS_RUNNING
            | (HAS_HEARD_ASKER * u8::from(self.has_heard_asker))
            | (IS_FILTERED * u8::from(self.is_filtered));
    }
}

/// Turns a question into its answer, in place. `None` for anything else, so that two witnesses
/// cannot be made to answer each other.
pub fn answer(datagram: &mut [u8], node: Option<NodeId>) -> Option<&[u8]> {
    let Message {
        id,
        body: Body::Question { wants_same_length },
    } = Message::parse(datagram)?
    else {
        return None;
    };
    let length = if wants_same_length {
        datagram.len()
    } else {
        HEADER_BYTES
    };
    // Repeating the padding would let a forged sender have its own bytes sent to a third party.
    datagram.fill(0);
    datagram[..HEADER_BYTES].copy_from_slice(
        &Message {
            id,
            body: Body::Answer(node),
        }
        .header(),
    );
    Some(&datagram[..length])
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn every_message_reads_as_it_was_written() {
        let node = NodeId::of("worker-1");
        let status = Status {
            address: "fd00::7".parse().unwrap(),
            mtu: 1450,
            running_for: Duration::from_secs(90),
            has_heard_asker: true,
            is_filtered: false,
            udp_answer_age: None,
            tcp_answer_age: Some(Duration::ZERO),
        };
        for body in [
            Body::Question {
                wants_same_length: true,
            },
            Body::Question {
                wants_same_length: false,
            },
            Body::Answer(None),
            Body::Answer(Some(node)),
            Body::Inquiry {
                asker: "10.0.0.1".parse().unwrap(),
            },
            Body::Status(node, None),
            Body::Status(node, Some(status)),
        ] {
            let message = Message { id: 77, body };
            assert_eq!(Message::parse(&message.header()), Some(message));
        }
    }

    /// Two releases run side by side during an upgrade.
    #[test]
    fn the_layout_and_the_names_hash_never_change() {
        let header = Message {
            id: 2,
            body: Body::Answer(Some(NodeId::of("a"))),
        }
        .header();
        let start = b"nvw1\x03\0\0\0\0\0\0\0\0\0\0\x02\xaf\x63\xdc\x4c\x86\x01\xec\x8c";
        assert_eq!(header[..], [&start[..], &[0; 28]].concat());
    }

    proptest! {
        #![proptest_config(crate::base::seeded(2000))]

        #[test]
        fn an_answer_is_never_larger_than_its_question_nor_answered_in_turn(kind in 0..7_u8, rest in vec(any::<u8>(), 0..200)) {
            let mut datagram = [&MAGIC[..], &[kind], &rest].concat();
            let length = datagram.len();
            let reply = answer(&mut datagram, None).map(<[u8]>::to_vec);
            prop_assert_eq!(reply.is_some(), matches!(kind, 1 | 2) && length >= HEADER_BYTES);
            if let Some(mut reply) = reply {
                prop_assert!(reply.len() <= length && reply[HEADER_BYTES..].iter().all(|it| *it == 0));
                prop_assert_eq!(answer(&mut reply, None), None);
            }
        }
    }
}
