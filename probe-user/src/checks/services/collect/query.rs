//! The daemon's DNS questions, and their answers.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Name, Packet, PacketFlag, Question, TYPE};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Answer {
    pub code: u8,
    pub address: Option<IpAddr>,
}

/// `None` if `name` is no valid name.
pub fn question(id: u16, name: &str, ipv6: bool) -> Option<Vec<u8>> {
    let kind = if ipv6 { TYPE::AAAA } else { TYPE::A };
    let mut packet = Packet::new_query(id);
    packet.set_flags(PacketFlag::RECURSION_DESIRED);
    (packet.questions).push(Question::new(
        Name::new(name).ok()?,
        kind.into(),
        CLASS::IN.into(),
        false,
    ));
    packet.build_bytes_vec().ok()
}

/// `None` unless `datagram` answers the question with this `id`.
pub fn answer(id: u16, datagram: &[u8]) -> Option<Answer> {
    let packet = Packet::parse(datagram)
        .ok()
        .filter(|it| it.id() == id && it.has_flags(PacketFlag::RESPONSE))?;
    let address = packet.answers.iter().find_map(|it| match &it.rdata {
        RData::A(it) => Some(Ipv4Addr::from_bits(it.address).into()),
        RData::AAAA(it) => Some(Ipv6Addr::from_bits(it.address).into()),
        _ => None,
    });
    Some(Answer {
        code: packet.rcode() as u8,
        address,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(512))]

        #[test]
        fn only_a_response_with_the_questions_id_is_an_answer(id: u16, code in 0u8..6, tail in prop::collection::vec(any::<u8>(), 0..40)) {
            let mut datagram = question(id, "kubernetes.default.svc.cluster.local", false).unwrap();
            prop_assert_eq!(answer(id, &datagram), None);
            (datagram[2], datagram[3]) = (0x81, 0x80 | code);
            prop_assert_eq!(answer(id, &datagram), Some(Answer { code, address: None }));
            prop_assert_eq!(answer(!id, &datagram), None);
            // Whatever a server claims to add, the code stays or the answer is refused.
            datagram[7] = 1;
            datagram.extend(tail);
            prop_assert!(answer(id, &datagram).is_none_or(|it| it.code == code));
        }
    }
}
