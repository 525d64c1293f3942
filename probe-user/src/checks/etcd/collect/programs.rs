//! The kernel programs that watch connections to etcd's ports.

use std::collections::HashMap;
use std::net::{Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Result, ensure};
use aya::maps::{self, Array, MapData, RingBuf};
use bytemuck::{Contiguous, Zeroable};
use netvitals_common::etcd::{
    Accounts, EtcdLayout, Kind, MAX_PORTS, MAX_TOPICS, RECORDS_PER_SECOND, Record, Sample, Sum,
    Topic,
};

use crate::base::clock::Moment;
use crate::base::errno::Errno;
use crate::base::text::printable;
use crate::checks::etcd::state::{Activity, Client, ConnectionEvent, Failure};
use crate::sys::bpf::{Hooks, Loader, Object, Plain};
use crate::sys::outcomes::{PodSockets, SHARED_TRACEPOINT};

pub const HOOKS: [&str; 3] = [
    "inet_sock_set_state",
    "tcp_retransmit_skb",
    "tcp_destroy_sock",
];

static OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../bpf/etcd.bpf.o");

pub struct EtcdPrograms {
    _object: Object,
    sums: maps::HashMap<MapData, Plain<Topic>, Plain<Sum>>,
    records: RingBuf<MapData>,
    accounts: Array<MapData, Plain<Accounts>>,
    counted: HashMap<Topic, u64>,
    last_accounts: Accounts,
}

/// What happened since the previous reading.
pub struct Reading {
    /// Oldest first.
    pub activities: Vec<Activity>,
    /// Events that were dropped because the kernel's map of sums was full.
    pub lost_sums: u64,
    /// Connects that are in `activities`, but not among [`EtcdPrograms::connects`].
    pub lost_records: u64,
}

impl EtcdPrograms {
    /// A close is reported only for a connection that is younger than `young_age`.
    pub fn attach(
        loader: &mut Loader,
        hooks: &Hooks,
        pod_sockets: Option<&PodSockets>,
        ports: &[u16],
        young_age: Duration,
    ) -> Result<Self> {
        loader.set_global(
            "ETCD_YOUTH",
            u64::try_from(young_age.as_nanos()).unwrap_or(u64::MAX),
        );
        ensure!(ports.len() <= MAX_PORTS, "more than {MAX_PORTS} ports");
        let padded: [u32; MAX_PORTS] =
            std::array::from_fn(|at| ports.get(at).copied().unwrap_or(0).into());
        loader.set_global("ETCD_PORTS", padded);
        let mut object = loader.load::<EtcdLayout>(OBJECT)?;
        for hook in HOOKS {
            let attached = match pod_sockets.filter(|_| hook == SHARED_TRACEPOINT) {
                Some(pod_sockets) => pod_sockets.share_tracepoint(loader, &mut object),
                None => loader.attach(&mut object, hook),
            };
            hooks.record(hook, attached);
        }
        Ok(Self {
            sums: object.take_map("SUMS")?,
            records: object.take_map("RECORDS")?,
            accounts: object.take_map("ACCOUNTS")?,
            _object: object,
            counted: HashMap::new(),
            last_accounts: Accounts::zeroed(),
        })
    }

    /// Becomes readable while [`Self::connects`] has records.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.records.as_fd()
    }

    /// Individual connects. The kernel limits their rate, so some may be missing.
    pub fn connects(&mut self) -> impl Iterator<Item = Activity> {
        let records =
            std::iter::from_fn(|| Some(bytemuck::try_pod_read_unaligned(&self.records.next()?)));
        records
            .take(4 * RECORDS_PER_SECOND as usize)
            .flatten()
            .filter_map(|Record { topic, sample, .. }| decode(&topic, &sample, 1))
    }

    pub fn read(&mut self) -> Result<Reading> {
        let entries = self
            .sums
            .iter()
            .take(MAX_TOPICS as usize)
            .collect::<Result<Vec<_>, _>>()?;
        let mut activities = Vec::new();
        for (Plain(topic), Plain(sum)) in entries {
            let before = self.counted.insert(topic, sum.count).unwrap_or(0);
            if sum.count > before {
                activities.extend(decode(&topic, &sum.latest, sum.count - before));
            } else {
                // Remove only idle entries: an increment between the read and the removal would be
                // lost.
                self.sums.remove(&Plain(topic))?;
                self.counted.remove(&topic);
            }
        }
        activities.sort_by_key(|activity| activity.at);

        let Plain(accounts) = self.accounts.get(&0, 0)?;
        let before = std::mem::replace(&mut self.last_accounts, accounts);
        Ok(Reading {
            activities,
            lost_sums: accounts.lost_sums - before.lost_sums,
            lost_records: accounts.lost_records - before.lost_records,
        })
    }
}

fn decode(topic: &Topic, sample: &Sample, count: u64) -> Option<Activity> {
    let address = Ipv6Addr::from(topic.address).to_canonical();
    let event = match Kind::from_integer(topic.kind)? {
        Kind::Connected => ConnectionEvent::Connected,
        Kind::Reset => ConnectionEvent::Failed(Failure::Reset),
        Kind::Rejected => ConnectionEvent::Failed(Failure::Rejected),
        Kind::TimedOut => ConnectionEvent::Failed(Failure::Unanswered),
        Kind::Unreachable => ConnectionEvent::Failed(Failure::Unreachable {
            errno: Errno(sample.errno.into()),
            after: Duration::from_nanos(sample.elapsed),
        }),
        Kind::NeverSent => ConnectionEvent::Failed(Failure::NeverSent(None)),
        Kind::Cancelled => ConnectionEvent::Cancelled,
        Kind::HungUp => ConnectionEvent::HungUp,
        Kind::Served => ConnectionEvent::Served,
        Kind::Retransmitted => ConnectionEvent::Retransmitted,
        Kind::Accepted => ConnectionEvent::Accepted,
    };
    let name = sample.process.name.split(|&byte| byte == 0).next()?;
    let client = (sample.process.pid != 0).then(|| Client {
        pid: sample.process.pid,
        name: printable(name, 64),
    });
    Some(Activity {
        endpoint: SocketAddr::new(address, topic.port),
        is_local: address.is_loopback() || sample.is_to_self != 0,
        event,
        count,
        client,
        at: Moment::from_nanos(sample.at),
        elapsed: Duration::from_nanos(sample.elapsed),
        bytes_received: sample.bytes_received,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::base::seeded(512))]

        #[test]
        fn a_record_of_a_known_kind_decodes_to_harmless_text(bytes: [u8; size_of::<Record>()], kind in 0u16..16) {
            let Record { topic, sample, .. } = bytemuck::pod_read_unaligned(&bytes);
            let activity = decode(&Topic { kind, ..topic }, &sample, 1);
            prop_assert_eq!(activity.is_some(), kind <= Kind::MAX_VALUE);
            let client = activity.and_then(|activity| activity.client);
            prop_assert!(client.is_none_or(|client| !client.name.contains(char::is_control)));
        }
    }
}
