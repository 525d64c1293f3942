//! The daemon's side of the witnesses: it finds its own, sends questions from that one's sockets, and
//! tells other daemons about it.

mod asking;
mod following;
mod inquiries;
mod list;
mod own;

use std::net::IpAddr;

use anyhow::Result;

use self::asking::Asker;
use self::following::Following;
use self::inquiries::Inquiries;
use self::list::ListReader;
use self::own::OwnReader;
use super::metrics::Metrics;
use super::probes::Bucket;
use crate::base::clock::Moment;
use crate::checks::routing::explain::witnesses::schedule::{Turns, questions};
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::{Input, Observations, WitnessChange, WitnessPeer};
use crate::engine::settings::Purpose;
use crate::engine::watch::Context;
use crate::engine::watch::feed::Feed;
use crate::witness::wire::NodeId;

pub struct WitnessWatch {
    context: Context,
    list: ListReader,
    own: OwnReader,
    asker: Asker,
    inquiries: Inquiries,
    following: Following,
    turns: Turns,
}

fn apply(routing: &mut Feed<Routing>, now: Moment, change: WitnessChange) {
    routing.apply(now, Input::Witness(change));
}

/// Whether a user who asks about `address` means this witness.
pub fn is_meant(peer: &WitnessPeer, address: IpAddr) -> bool {
    [peer.listed.host, peer.address()].contains(&address)
}

impl WitnessWatch {
    /// `None` if nothing lists the witnesses, or no probe may be sent.
    pub fn start(context: &Context) -> Result<Option<Self>> {
        let settings = &context.settings;
        if !settings.active || !(settings.roster || settings.witness_file.is_some()) {
            return Ok(None);
        }
        let node = NodeId::of(&settings.node_name);
        Ok(Some(Self {
            list: ListReader::start(settings)?,
            own: OwnReader::start(node)?,
            asker: Asker::new(&context.wakeups),
            inquiries: Inquiries::new(node, settings.purpose == Purpose::Serve),
            following: Following::new(context),
            turns: Turns::beginning_at(fastrand::usize(..)),
            context: context.clone(),
        }))
    }

    /// Once a second, before the verdict.
    pub fn follow(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        self.list.follow(routing, now);
        if let Some(sockets) = self.own.follow(routing, now) {
            self.asker.use_sockets(sockets);
        }
        if routing.observations.witnesses.are_expected() {
            self.inquiries.listen(&self.context.wakeups);
        }
        self.following.follow(routing, self.own.pid(), now);
    }

    /// Queues this second's questions, and returns how many they are. With a `focus`, only the
    /// witnesses of that address are asked.
    pub fn begin_round(
        &mut self,
        routing: &mut Feed<Routing>,
        focus: Option<IpAddr>,
        now: Moment,
    ) -> usize {
        let witnesses = &routing.observations.witnesses;
        let visits = match focus {
            _ if witnesses.own.is_none() || self.asker.is_behind() => Vec::new(),
            None => self
                .turns
                .next_round(witnesses, self.context.settings.hold, now),
            Some(address) => {
                let meant = witnesses.peers.iter().filter(|it| is_meant(it, address));
                meant
                    .map(|it| (it.listed.address, questions(it, now)))
                    .collect()
            }
        };
        for (peer, questions) in visits {
            apply(routing, now, WitnessChange::Visited(peer));
            self.asker
                .queue(&routing.observations.witnesses, peer, questions, now);
        }
        self.asker.queued()
    }

    /// False while a question is under way, or the list or this node's witness is still looked for.
    pub fn has_all_answers(&self, observations: &Observations) -> bool {
        observations.witnesses.own.is_some() && self.asker.is_idle()
    }

    /// Reads answers and sends the questions that are due. Returns when to be called again.
    pub fn run(
        &mut self,
        routing: &mut Feed<Routing>,
        bucket: &mut Bucket,
        metrics: &Metrics,
    ) -> Option<Moment> {
        let (observations, now) = (&routing.observations, Moment::now());
        (self.inquiries).answer(observations, |asker| self.own.has_heard(asker, now), now);
        let next = self.asker.run(&observations.witnesses, bucket);
        for (at, change) in self.asker.take_changes() {
            metrics.asked_witness(&change);
            apply(routing, at, change);
        }
        next
    }
}
