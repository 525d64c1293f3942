//! Has a packet of the witness followed, while a finding has no known cause.

use std::net::IpAddr;
use std::time::Duration;

use tracing::warn;

use super::apply;
use crate::base::clock::Moment;
use crate::checks::routing::explain::witnesses::followed::{UNEXPLAINED, silence};
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::{WitnessChange, WitnessPeer};
use crate::contract::why::Protocol;
use crate::engine::settings::Purpose;
use crate::engine::watch::Context;
use crate::engine::watch::feed::Feed;
use crate::engine::watch::helper::Helper;
use crate::why::collect::WitnessFollower;

/// The programs see every packet of the node while they follow one, which takes up to 3.3 s.
const PAUSE: Duration = Duration::from_secs(30);
/// The same witness's packets are followed no more often than this.
const REPEAT: Duration = Duration::from_secs(300);

struct Order {
    pid: u32,
    listed: IpAddr,
    to: IpAddr,
    protocol: Protocol,
}

pub struct Following {
    context: Context,
    /// Started at the first need.
    helper: Option<Helper<Order, WitnessChange>>,
}

impl Following {
    pub fn new(context: &Context) -> Self {
        Self {
            context: context.clone(),
            helper: None,
        }
    }

    /// `witness` is the pid of this node's.
    pub fn follow(&mut self, routing: &mut Feed<Routing>, witness: Option<u32>, now: Moment) {
        if let Some((_, change)) = self.helper.as_mut().and_then(Helper::reply) {
            apply(routing, now, change);
        }
        let Some(order) = witness.and_then(|pid| self.order(routing, pid, now)) else {
            return;
        };
        if self.helper.is_none() {
            self.helper = self
                .start()
                .inspect_err(|it| warn!("cannot start a thread: {it}"))
                .ok();
        }
        if let Some(helper) = &mut self.helper {
            helper.ask_if_due(now, || order);
        }
    }

    fn order(&self, routing: &Feed<Routing>, pid: u32, now: Moment) -> Option<Order> {
        let is_due = |peer: &&WitnessPeer| {
            let last = peer.followed.as_ref().map(|it| it.1);
            silence(peer).is_some_and(|(_, silent)| last < Some(silent.first.max(now - REPEAT)))
        };
        let due = Vec::from_iter(routing.observations.witnesses.peers.iter().filter(is_due));
        if due.is_empty() || self.context.settings.purpose != Purpose::Serve {
            return None;
        }
        let report = self.context.events.board.report();
        let mut unexplained = report.findings.iter().filter(|it| it.cause == UNEXPLAINED);
        let peer = unexplained.find_map(|finding| {
            // A finding about many peers has a device for its subject.
            let host = finding.subject.parse::<IpAddr>().ok();
            due.iter()
                .find(|it| host.is_none_or(|host| host == it.listed.host))
        })?;
        Some(Order {
            pid,
            listed: peer.listed.address,
            to: peer.address(),
            protocol: silence(peer)?.0,
        })
    }

    fn start(&self) -> std::io::Result<Helper<Order, WitnessChange>> {
        let settings = &self.context.settings;
        let mut follower = WitnessFollower::new(
            &settings.node_name,
            &settings.host_root,
            &settings.disabled_hooks,
        );
        Helper::start("follow", PAUSE, move |order: Order| {
            let ending = follower.follow(order.pid, order.to, order.protocol);
            let ending =
                ending.inspect_err(|it| warn!("cannot follow a packet of the witness: {it:#}"));
            WitnessChange::Followed(order.listed, ending.ok().flatten())
        })
    }
}
