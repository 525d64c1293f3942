//! The programs that sum up what happens to the pods' TCP connections.

use std::net::{IpAddr, SocketAddr};

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray};
use bytemuck::Contiguous;
use netvitals_common::outcomes::{Kind, LostTranslation, OutcomesLayout, Sum, SumKey};

use super::plain_address;
use crate::base::net::Ifindex;
use crate::checks::routing::delivery::{Endpoint, Outcome};
use crate::sys::bpf::batch::BatchMap;
use crate::sys::bpf::{Loader, Object};
use crate::sys::conntrack::Flow;

/// It stands for all of the object's tracepoints, whose own names are those of other hooks.
pub const HOOK: &str = "pod_sockets";
const KINDS: usize = Kind::MAX_VALUE as usize + 1;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../../bpf/outcomes.bpf.o");

pub struct OutcomePrograms {
    _object: Object,
    sums: [BatchMap<SumKey, Sum>; 2],
    lost_translations: BatchMap<LostTranslation, u8>,
    totals: PerCpuArray<MapData, u64>,
    totals_before: [u64; KINDS],
}

/// One second's connections over one link to one address, that had one outcome.
pub struct Sample {
    pub link: Ifindex,
    /// The first of them, as the pod's socket has it.
    pub flow: Flow,
    pub outcome: Outcome,
    pub count: u64,
}

impl OutcomePrograms {
    pub fn attach(loader: &mut Loader) -> Result<Self> {
        let mut object = loader.load::<OutcomesLayout>(OBJECT)?;
        loader.ensure_enabled(HOOK)?;
        for tracepoint in [
            "inet_sock_set_state",
            "tcp_retransmit_skb",
            "tcp_retransmit_synack",
            "kfree_skb",
        ] {
            loader.attach_unchecked(&mut object, tracepoint)?;
        }
        Ok(Self {
            sums: [
                BatchMap::take(&mut object, "FAILURES")?,
                BatchMap::take(&mut object, "ANSWERS")?,
            ],
            lost_translations: BatchMap::take(&mut object, "LOST_TRANSLATIONS")?,
            totals: object.take_map("TOTALS")?,
            totals_before: [0; KINDS],
            _object: object,
        })
    }

    /// How many connections have had each outcome since the last call. The counts are exact.
    pub fn new_totals(&mut self) -> Result<Vec<(Outcome, u64)>> {
        let mut totals = Vec::new();
        for (kind, before) in (0..).zip(&mut self.totals_before) {
            let total: u64 = self.totals.get(&kind, 0)?.iter().sum();
            let growth = total.saturating_sub(std::mem::replace(before, total));
            totals.extend(outcome(kind).zip(Some(growth)));
        }
        Ok(totals)
    }

    /// Empties the kernel's sums.
    pub fn take_samples(&mut self) -> Result<Vec<Sample>> {
        let mut samples = Vec::new();
        for sums in &mut self.sums {
            sums.drain(|key, sum| samples.extend(decode(key, &sum[0])))?;
        }
        Ok(samples)
    }

    /// The endpoints of the connections that have died on this node, each with its client.
    pub fn take_endpoints(&mut self) -> Result<Vec<(IpAddr, Endpoint)>> {
        let mut endpoints = Vec::new();
        self.lost_translations.drain(|it, _| {
            let endpoint = Endpoint {
                service: SocketAddr::new(plain_address(it.service), it.service_port as u16),
                address: plain_address(it.endpoint),
            };
            endpoints.push((plain_address(it.client), endpoint));
        })?;
        Ok(endpoints)
    }
}

fn decode(key: &SumKey, sum: &Sum) -> Option<Sample> {
    Some(Sample {
        link: Ifindex(key.link),
        flow: Flow {
            source: SocketAddr::new(plain_address(sum.local), sum.local_port),
            destination: SocketAddr::new(plain_address(key.remote), sum.remote_port),
        },
        outcome: outcome(key.kind)?,
        count: sum.count,
    })
}

fn outcome(kind: u32) -> Option<Outcome> {
    Some(match Kind::from_integer(kind)? {
        Kind::Connected => Outcome::Connected,
        Kind::Refused => Outcome::Refused,
        Kind::Accepted => Outcome::Accepted,
        Kind::Unanswered => Outcome::Unanswered,
        Kind::Stalled => Outcome::Stalled,
        Kind::HalfOpen => Outcome::HalfOpen,
    })
}
