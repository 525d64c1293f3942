//! Netlink's attributes, in replies and in requests.

use std::net::IpAddr;

use netlink_packet_core::{NLM_F_REQUEST, NetlinkBuffer, NlasIterator};

use crate::base::net::address_from;

#[derive(Clone, Copy)]
pub struct Attributes<'a>(pub &'a [u8]);

impl<'a> Attributes<'a> {
    /// The kind and the value of each.
    pub fn iter(self) -> impl Iterator<Item = (u16, &'a [u8])> {
        let attributes = NlasIterator::new(self.0).map_while(Result::ok);
        attributes.filter_map(|it| {
            let (kind, length) = (it.kind(), usize::from(it.length()));
            Some((kind, it.into_inner().get(4..length)?))
        })
    }

    pub fn get(self, kind: u16) -> Option<&'a [u8]> {
        self.iter()
            .find(|(it, _)| *it == kind)
            .map(|(_, value)| value)
    }

    pub fn array<const N: usize>(self, kind: u16) -> Option<[u8; N]> {
        self.get(kind)?.try_into().ok()
    }

    pub fn number(self, kind: u16) -> Option<u32> {
        self.array(kind).map(u32::from_ne_bytes)
    }

    pub fn is_set(self, kind: u16) -> bool {
        self.array(kind).is_some_and(|[flag]| flag != 0)
    }

    pub fn address(self, kind: u16) -> Option<IpAddr> {
        address_from(self.get(kind)?)
    }

    pub fn text(self, kind: u16) -> Option<&'a [u8]> {
        self.get(kind)?.split(|byte| *byte == 0).next()
    }

    pub fn nested(self, kind: u16) -> Self {
        Self(self.get(kind).unwrap_or_default())
    }
}

/// A message's fixed header, and the attributes after it.
pub fn split<const N: usize>(payload: &[u8]) -> Option<([u8; N], Attributes<'_>)> {
    payload
        .split_first_chunk()
        .map(|(header, rest)| (*header, Attributes(rest)))
}

pub fn word(header: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_ne_bytes(*header.get(at..)?.first_chunk()?))
}

pub fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let length = 4 + value.len() as u16;
    let mut bytes = [&length.to_ne_bytes()[..], &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub fn request(kind: u16, flags: u16, payload: &[u8]) -> Vec<u8> {
    let mut request = [&[0; 16], payload].concat();
    let length = request.len() as u32;
    let mut message = NetlinkBuffer::new(&mut request);
    message.set_length(length);
    message.set_message_type(kind);
    message.set_flags(NLM_F_REQUEST | flags);
    request
}
