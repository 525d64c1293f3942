//! Finds this node's witness, borrows its sockets, and sees that it keeps up.

use std::collections::HashMap;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use socket2::Socket;

use super::apply;
use crate::base::clock::Moment;
use crate::base::tables::FarEnd;
use crate::checks::routing::delivery::REPORTING_DELAY;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::{OwnWitness, WitnessChange};
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::sys::witnesses::{WitnessProcess, WitnessScan};
use crate::sys::{netlink, processes};
use crate::witness::lending::Connection;
use crate::witness::list::MAX_WITNESSES;
use crate::witness::wire::NodeId;

const SEARCH_PAUSE: Duration = Duration::from_millis(1500);
/// After a flood or a stall, a witness is not relied on for this long.
const DISTRUST: Duration = Duration::from_secs(5);

pub struct OwnReader {
    search: Helper<Search, Result<Option<Found>, String>>,
    current: Option<Current>,
    why_none: String,
    /// When each other witness's latest question arrived.
    heard: HashMap<IpAddr, Moment>,
}

struct Search {
    far_ends: Vec<FarEnd>,
    listed: Vec<IpAddr>,
    /// The witness in use, which is not the listed one.
    current: Option<u32>,
}

struct Found {
    current: Current,
    sockets: Vec<Socket>,
}

struct Current {
    pid: u32,
    witness: OwnWitness,
    connection: Connection,
    /// Since when a report has been awaited.
    asked: Option<Moment>,
    distrusted_until: Moment,
}

impl OwnReader {
    pub fn start(node: NodeId) -> io::Result<Self> {
        let mut scan = WitnessScan::new();
        let find = move |search: Search| search.run(&mut scan, node).map_err(|it| it.to_string());
        Ok(Self {
            search: Helper::start("witness", SEARCH_PAUSE, find)?.awaited_once(),
            current: None,
            why_none: "it has not been looked for yet".into(),
            heard: HashMap::new(),
        })
    }

    pub fn pid(&self) -> Option<u32> {
        Some(self.current.as_ref()?.pid)
    }

    pub fn has_heard(&self, asker: IpAddr, now: Moment) -> bool {
        self.heard.get(&asker) > Some(&(now - 2 * REPORTING_DELAY))
    }

    /// Returns the sockets to use from now on, if they have changed. Those of a witness that has
    /// ended must be closed, since they keep its pod's network namespace alive.
    pub fn follow(&mut self, routing: &mut Feed<Routing>, now: Moment) -> Option<Vec<Socket>> {
        let mut sockets = None;
        if let Some(Err(_)) = self
            .current
            .as_mut()
            .map(|it| it.exchange(&mut self.heard, now))
        {
            (self.current, sockets) = (None, Some(Vec::new()));
            self.why_none = "it has just ended".into();
        }
        let (tables, witnesses) = (
            &routing.observations.tables,
            &routing.observations.witnesses,
        );
        let listed = &witnesses.listed_here;
        if witnesses.are_expected()
            && !self
                .current
                .as_ref()
                .is_some_and(|it| is_listed(&it.witness, listed))
        {
            self.search.ask_if_due(now, || Search {
                far_ends: tables.links.values().filter_map(|it| it.far_end).collect(),
                listed: listed.clone(),
                current: self.current.as_ref().map(|it| it.pid),
            });
        }
        match self.search.reply().map(|(_, it)| it) {
            Some(Ok(Some(found))) => {
                (self.current, sockets) = (Some(found.current), Some(found.sockets))
            }
            Some(Err(why)) => self.why_none = why,
            Some(Ok(None)) | None => {}
        }
        let own = match &self.current {
            Some(current) if now >= current.distrusted_until => Ok(&current.witness),
            Some(_) => Err("it is flooded, or gets too little CPU to answer in time"),
            None => Err(self.why_none.as_str()),
        };
        let known = witnesses.own.as_ref().map(|it| &it.0);
        let is_same = known.ok_or(witnesses.why_none.as_deref()) == own.map_err(Some);
        if witnesses.are_expected() && (!is_same || sockets.is_some()) {
            apply(
                routing,
                now,
                WitnessChange::Own(own.cloned().map_err(String::from)),
            );
        }
        sockets
    }
}

fn is_listed(witness: &OwnWitness, listed: &[IpAddr]) -> bool {
    witness.addresses.iter().any(|it| listed.contains(it))
}

impl Current {
    /// Reads the last report and asks for the next. An error once the witness has ended.
    fn exchange(&mut self, heard: &mut HashMap<IpAddr, Moment>, now: Moment) -> io::Result<()> {
        heard.retain(|_, at| now.since(*at) <= 2 * REPORTING_DELAY);
        let report = self.connection.next_report()?;
        let is_late = self
            .asked
            .is_some_and(|at| now.since(at) > Duration::from_millis(500));
        if report.as_ref().map_or(is_late, |it| it.was_flooded) {
            self.distrusted_until = now + DISTRUST;
        }
        if let Some(report) = report {
            let room = MAX_WITNESSES.saturating_sub(heard.len());
            heard.extend(report.senders.into_iter().take(room).map(|it| (it, now)));
            self.asked = None;
        }
        if self.asked.is_none() {
            self.connection.ask_for_report()?;
            self.asked = Some(now);
        }
        Ok(())
    }
}

impl Search {
    /// `None` if the witness in use is still the best. A listed one is better than any other.
    fn run(self, scan: &mut WitnessScan, node: NodeId) -> io::Result<Option<Found>> {
        let running = scan.running()?.into_iter();
        let mut candidates =
            Vec::from_iter(running.filter_map(|it| Some((it.pid, self.describe(it)?))));
        candidates
            .sort_by_key(|(pid, it)| (!is_listed(it, &self.listed), Some(*pid) != self.current));
        let Some((pid, witness)) = candidates.into_iter().next() else {
            let why =
                processes::blindness().unwrap_or("none runs behind a link of this node".into());
            return Err(io::Error::other(why));
        };
        if Some(pid) == self.current {
            return Ok(None);
        }
        let (connection, sockets) = Connection::borrow_from(pid, node)
            .map_err(|why| io::Error::other(format!("cannot use the one with pid {pid}: {why}")))?;
        let current = Current {
            pid,
            witness,
            connection,
            asked: None,
            distrusted_until: Moment::BOOT,
        };
        Ok(Some(Found { current, sockets }))
    }

    fn describe(&self, process: WitnessProcess) -> Option<OwnWitness> {
        let mut ends = self
            .far_ends
            .iter()
            .filter(|it| it.namespace == process.namespace);
        ends.find_map(|&end| {
            let addresses =
                Vec::from_iter(netlink::addresses_at(end).ok()?.iter().map(|it| it.addr()));
            let mtu = netlink::mtu_at(end).ok()??;
            (!addresses.is_empty()).then_some(OwnWitness { addresses, mtu })
        })
    }
}
