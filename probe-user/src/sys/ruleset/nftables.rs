//! Asks nf_tables for chains, rules and the elements of sets. iptables-nft writes there too.

use std::io;

use netlink_bindings::nftables::{Nfgenmsg, Request};
use netlink_bindings::traits::{NetlinkRequest, Protocol};
use netlink_bindings::utils::{align, finalize_nested_header, push_header, push_nested_header};

use super::expressions::{self, Attributes};
use super::rule::{Action, Bytes, Rule};
use super::{BaseChain, Family, Hook, MAX_RULES_IN_A_CHAIN, TableName, text, too_many};
use crate::sys::netlink::Replies;

/// The most elements of a map that is read whole.
const MAX_ELEMENTS: usize = 65_536;

pub struct Element {
    pub verdict: Option<Action>,
    pub value: Bytes,
    pub comment: Option<Box<str>>,
}

/// Calls `each` with every reply. There is none for what does not exist, nor without nf_tables.
fn ask<R: NetlinkRequest>(
    request: &R,
    mut each: impl FnMut(R::ReplyType<'_>) -> io::Result<()>,
) -> io::Result<()> {
    let mut read = || {
        let mut replies = Replies::to(request)?;
        while let Some(reply) = replies.read()? {
            each(reply)?;
        }
        match replies.was_interrupted() {
            true => Err(io::Error::new(
                io::ErrorKind::Interrupted,
                "it changed while it was read",
            )),
            false => Ok(()),
        }
    };
    match read() {
        Err(error)
            if matches!(
                error.raw_os_error(),
                Some(libc::EINVAL | libc::EPROTONOSUPPORT | libc::ENOENT)
            ) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

fn header(table: &TableName) -> Nfgenmsg {
    Nfgenmsg {
        nfgen_family: table.family as u8,
        ..Nfgenmsg::new()
    }
}

pub fn generation() -> io::Result<Option<u32>> {
    let mut generation = None;
    ask(
        &Request::new().op_getgen_do(&Nfgenmsg::new()),
        |(_, reply)| {
            generation = reply.get_id().ok();
            Ok(())
        },
    )?;
    Ok(generation)
}

/// Passes on the table and the name of each chain, and its hook if it has one.
pub fn each_chain(
    mut each: impl FnMut(TableName, &str, Option<BaseChain>) -> io::Result<()>,
) -> io::Result<()> {
    let request = Request::new().op_getchain_dump(&Nfgenmsg::new());
    ask(&request, |(header, chain)| {
        let Some(family) = Family::from_repr(header.nfgen_family) else {
            return Ok(());
        };
        let table = TableName {
            is_legacy: false,
            family,
            name: chain
                .get_table()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
        };
        let name = chain.get_name().unwrap_or_default().to_string_lossy();
        let attributes = Attributes(chain.get_buf());
        let base = attributes.get(4).and_then(|hook| {
            Some(BaseChain {
                name: name.to_string(),
                hook: Hook::from_repr(hook.number(1)?)?,
                priority: hook.number(2)?.cast_signed(),
                translates: attributes.get(7).is_some_and(|it| &*text(it.0) == "nat"),
                drops_by_policy: chain.get_policy() == Ok(libc::NF_DROP as u32),
                policy_packets: chain.get_counters().and_then(|it| it.get_packets()).ok(),
            })
        });
        each(table, &name, base)
    })
}

pub fn rules(table: &TableName, chain: &str) -> io::Result<Vec<Rule>> {
    let mut request = Request::new().op_getrule_dump(&header(table));
    request
        .encode()
        .push_table_bytes(table.name.as_bytes())
        .push_chain_bytes(chain.as_bytes());
    let mut rules = Vec::new();
    ask(&request, |(_, rule)| {
        if rules.len() == MAX_RULES_IN_A_CHAIN {
            return Err(too_many(MAX_RULES_IN_A_CHAIN, "rules in a chain"));
        }
        rules.push(expressions::parse(
            Attributes(rule.get_buf()),
            table.family == Family::Ip6,
        ));
        Ok(())
    })?;
    Ok(rules)
}

/// The element that holds `key`, or without a key all of them.
pub fn elements(table: &TableName, set: &str, key: Option<&[u8]>) -> io::Result<Vec<Element>> {
    const INTERVAL_END: u32 = 1;
    let mut found = Vec::new();
    ask(&ElementRequest::new(table, set, key), |reply| {
        let listed = reply.get(3).into_iter().flat_map(Attributes::list);
        let starts = listed.filter(|it| it.number(3).unwrap_or(0) & INTERVAL_END == 0);
        found.extend(starts.map(|it| Element {
            verdict: it.verdict(2),
            value: it.value(2).unwrap_or_default().into(),
            comment: it.comment(6),
        }));
        match found.len() > MAX_ELEMENTS {
            true => Err(too_many(MAX_ELEMENTS, "elements in a map")),
            false => Ok(()),
        }
    })?;
    Ok(found)
}

/// `NFT_MSG_GETSETELEM`, whose replies netlink-bindings 0.3.5 does not decode whole.
struct ElementRequest {
    payload: Vec<u8>,
    is_dump: bool,
}

impl ElementRequest {
    fn new(table: &TableName, set: &str, key: Option<&[u8]>) -> Self {
        let mut payload = header(table).as_slice().to_vec();
        let push = |payload: &mut Vec<u8>, kind, value: &[u8]| {
            push_header(payload, kind, value.len() as u16);
            payload.extend(value);
            align(payload);
        };
        for (kind, name) in [(1, &*table.name), (2, set)] {
            push(&mut payload, kind, &[name.as_bytes(), b"\0"].concat());
        }
        if let Some(key) = key {
            // The list of elements, one element, and its key.
            let nests = [3, 1, 1].map(|kind| push_nested_header(&mut payload, kind));
            push(&mut payload, 1, key);
            (nests.into_iter()).for_each(|at| finalize_nested_header(&mut payload, at));
        }
        Self {
            payload,
            is_dump: key.is_none(),
        }
    }
}

impl NetlinkRequest for ElementRequest {
    type ReplyType<'a> = Attributes<'a>;

    fn protocol(&self) -> Protocol {
        Protocol::Raw {
            protonum: libc::NETLINK_NETFILTER as u16,
            request_type: (libc::NFNL_SUBSYS_NFTABLES << 8 | libc::NFT_MSG_GETSETELEM) as u16,
        }
    }

    /// The reply to a lookup may claim that more will follow, and then only an
    /// acknowledgement ends it.
    fn flags(&self) -> u16 {
        (if self.is_dump {
            libc::NLM_F_DUMP
        } else {
            libc::NLM_F_ACK
        }) as u16
    }

    fn payload(&self) -> &[u8] {
        &self.payload
    }

    fn decode_reply(reply: &[u8]) -> Attributes<'_> {
        Attributes(reply.get(Nfgenmsg::len()..).unwrap_or_default())
    }
}
