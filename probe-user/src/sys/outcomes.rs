//! The programs that sum up what happens to the pods' TCP connections. Several watches read them.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use aya::maps::{MapData, PerCpuArray, ProgramArray};
use bytemuck::Contiguous;
use netvitals_common::outcomes::{
    Kind, LostTranslation, MAX_SUMS, OutcomesLayout, StraySegment, Sum, SumKey,
};
use parking_lot::Mutex;

use super::bpf::batch::BatchMap;
use super::bpf::{Loader, Object, plain_address};
use super::conntrack::{Flow, Translation};
use crate::base::net::Ifindex;
use crate::base::outcome::Outcome;

/// It stands for all of the object's tracepoints, whose own names are those of other hooks.
pub const HOOK: &str = "pod_sockets";
/// The program on it hands the host's own sockets on to another.
pub const SHARED_TRACEPOINT: &str = "inet_sock_set_state";
const KINDS: usize = Kind::MAX_VALUE as usize + 1;
/// A reader that has this much waiting is stuck, and gets no more.
const MAX_WAITING: usize = 4 * MAX_SUMS as usize;

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/outcomes.bpf.o");

#[derive(Clone)]
pub struct PodSockets(Arc<Mutex<Programs>>);

/// Gets every sum, whichever reader takes it from the kernel.
pub struct Reader {
    sockets: PodSockets,
    place: usize,
    totals_before: [u64; KINDS],
}

struct Programs {
    _object: Object,
    sums: [BatchMap<SumKey, Sum>; 2],
    lost_translations: BatchMap<LostTranslation, u8>,
    strays: BatchMap<StraySegment, u8>,
    totals: PerCpuArray<MapData, u64>,
    for_the_host: ProgramArray<MapData>,
    /// For each reader.
    waiting: Vec<News>,
}

#[derive(Default)]
pub struct News {
    pub samples: Vec<Sample>,
    /// New connections that this node translated and then dropped. Their source ports are 0.
    pub lost: Vec<Translation>,
    /// Segments in the midst of a connection that found no socket, in any network namespace.
    pub strays: Vec<Flow>,
}

/// One second's connections over one link to one address, that had one outcome.
#[derive(Clone, Copy)]
pub struct Sample {
    pub link: Ifindex,
    /// The first of them, as the pod's socket has it.
    pub flow: Flow,
    pub outcome: Outcome,
    pub count: u64,
}

impl PodSockets {
    pub fn attach(loader: &mut Loader) -> Result<Self> {
        let mut object = loader.load::<OutcomesLayout>(OBJECT)?;
        loader.ensure_enabled(HOOK)?;
        for tracepoint in [
            SHARED_TRACEPOINT,
            "tcp_retransmit_skb",
            "tcp_retransmit_synack",
            "kfree_skb",
        ] {
            loader.attach_unchecked(&mut object, tracepoint)?;
        }
        let programs = Programs {
            sums: [
                BatchMap::take(&mut object, "FAILURES")?,
                BatchMap::take(&mut object, "ANSWERS")?,
            ],
            lost_translations: BatchMap::take(&mut object, "LOST_TRANSLATIONS")?,
            strays: BatchMap::take(&mut object, "STRAY_SEGMENTS")?,
            totals: object.take_map("TOTALS")?,
            for_the_host: object.take_map("FOR_THE_HOST")?,
            waiting: Vec::new(),
            _object: object,
        };
        Ok(Self(Arc::new(programs.into())))
    }

    /// Has the object's program for [`SHARED_TRACEPOINT`] run for the host's own sockets.
    pub fn share_tracepoint(&self, loader: &mut Loader, object: &mut Object) -> Result<()> {
        loader.ensure_enabled(SHARED_TRACEPOINT)?;
        loader.verify(object, SHARED_TRACEPOINT)?;
        let program = object.tracepoint(SHARED_TRACEPOINT)?.fd()?;
        Ok(self.0.lock().for_the_host.set(0, program, 0)?)
    }

    pub fn reader(&self) -> Reader {
        let waiting = &mut self.0.lock().waiting;
        waiting.push(News::default());
        Reader {
            sockets: self.clone(),
            place: waiting.len() - 1,
            totals_before: [0; KINDS],
        }
    }
}

impl Reader {
    /// How many connections have had each outcome since the last call. The counts are exact.
    pub fn new_totals(&mut self) -> Result<Vec<(Outcome, u64)>> {
        let (programs, mut totals) = (self.sockets.0.lock(), Vec::new());
        for (kind, before) in (0..).zip(&mut self.totals_before) {
            let total: u64 = programs.totals.get(&kind, 0)?.iter().sum();
            let growth = total.saturating_sub(std::mem::replace(before, total));
            totals.extend(outcome(kind).zip(Some(growth)));
        }
        Ok(totals)
    }

    /// Empties the kernel's sums, and returns all that is new to this reader.
    pub fn drain(&mut self) -> Result<News> {
        let (mut programs, mut news) = (self.sockets.0.lock(), News::default());
        for sums in &mut programs.sums {
            sums.drain(|key, sum| news.samples.extend(decode(key, &sum[0])))?;
        }
        (programs.lost_translations).drain(|it, _| news.lost.push(translation(it)))?;
        programs.strays.drain(|it, _| {
            news.strays.push(Flow {
                source: SocketAddr::new(plain_address(it.source), it.source_port),
                destination: SocketAddr::new(plain_address(it.destination), it.destination_port),
            });
        })?;
        let has_room =
            |it: &&mut News| it.samples.len() + it.lost.len() + it.strays.len() < MAX_WAITING;
        for waiting in programs.waiting.iter_mut().filter(has_room) {
            waiting.samples.extend(&news.samples);
            waiting.lost.extend(&news.lost);
            waiting.strays.extend(&news.strays);
        }
        Ok(std::mem::take(&mut programs.waiting[self.place]))
    }

    /// Returns what another reader has drained, so that this one does not cut its seconds in two.
    pub fn take_waiting(&mut self) -> News {
        std::mem::take(&mut self.sockets.0.lock().waiting[self.place])
    }
}

fn translation(lost: &LostTranslation) -> Translation {
    let to = |address, port| Flow {
        source: SocketAddr::new(plain_address(lost.client), 0),
        destination: SocketAddr::new(plain_address(address), port),
    };
    Translation {
        protocol: lost.protocol as u8,
        original: to(lost.service, lost.service_port),
        translated: to(lost.endpoint, lost.endpoint_port),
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
