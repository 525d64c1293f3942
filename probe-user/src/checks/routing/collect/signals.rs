//! Passes each second's counts from the kernel programs to the observations, metrics and events.

use std::cell::LazyCell;

use anyhow::Result;
use netvitals_common::WITNESS_PORT;

use super::programs::DropSample;
use super::{RoutingWatch, events, sysctls};
use crate::base::clock::Moment;
use crate::checks::routing::delivery::{Dropped, Packet, Reason};
use crate::checks::routing::state::{Input, WitnessChange};
use crate::contract::event::{Layer, What};
use crate::engine::settings::Purpose;

/// The history needs only a few of a second's drops and misses; `trace` gets them all.
const EVENTS_FOR_HISTORY: usize = 8;

/// A network policy decides on the first packet of a flow.
fn is_a_witness_denied(dropped: &Dropped, sample: &DropSample) -> bool {
    let Packet::Inner { syn, datagram, .. } = dropped.packet else {
        return false;
    };
    (syn.is_some() || datagram.is_some())
        && dropped.reason.is_firewall()
        && sample.ports.is_some_and(|(_, port)| port == WITNESS_PORT)
}

impl RoutingWatch {
    pub(super) fn read_signals(&mut self, now: Moment) -> Result<()> {
        let Self {
            context,
            routing,
            metrics,
            totals: carried,
            reasons,
            ..
        } = self;
        let Some(programs) = self
            .programs
            .as_mut()
            .filter(|programs| programs.traffic.devices().next().is_some())
        else {
            return Ok(());
        };
        let is_traced = context.settings.purpose == Purpose::Trace;
        let mut allowance = if is_traced {
            usize::MAX
        } else {
            EVENTS_FOR_HISTORY
        };
        let mut emit = |event: &dyn Fn() -> What| {
            if let Some(rest) = allowance.checked_sub(1) {
                allowance = rest;
                context.events.emit(now, event());
            }
        };

        // Drops are applied first, so that a round trip or a forwarded packet in the same second
        // clears them.
        let totals = programs.drops.totals()?;
        if !totals.is_empty() {
            totals
                .into_iter()
                .for_each(|(reason, count)| metrics.dropped(reason, count));
            let conntrack = LazyCell::new(sysctls::conntrack);
            programs.drops.details(|dropped, sample| {
                let dropped = reasons.complete(dropped, &sample, &routing.observations.tables, now);
                let is_netfilter = dropped.reason == Reason::NETFILTER;
                let conntrack = is_netfilter.then(|| *conntrack).flatten();
                routing.apply(now, Input::Dropped(dropped, conntrack));
                if is_a_witness_denied(&dropped, &sample) {
                    routing.apply(now, Input::Witness(WitnessChange::Filtered));
                }
                let observations = &routing.observations;
                if let Some((device, mac)) = dropped.l2_miss(&observations.tables) {
                    metrics.missed(device, Layer::L2, dropped.count);
                    emit(&|| events::l2_miss(observations, device, mac, dropped.count));
                }
                emit(&|| events::dropped(observations, &dropped, &sample));
            })?;
        }
        programs.misses(|device, address, count| {
            routing.apply(now, Input::Missed(device, address, count));
            metrics.missed(device, Layer::L3, count);
            emit(&|| events::l3_miss(&routing.observations, device, address, count));
        })?;

        let (mut has_sent, mut has_received) = (false, false);
        for (device, traffic) in programs.traffic.of_devices()? {
            carried.add_from_programs(device, traffic.sent, traffic.received);
            (has_sent, has_received) = (
                has_sent || traffic.sent.packets > 0,
                has_received || traffic.received.packets > 0,
            );
            if traffic.forwarded > 0 {
                routing.apply(now, Input::Forwarded(device));
            }
            if traffic.has_forwarded_udp && routing.observations.has_netfilter_drops() {
                routing.apply(now, Input::ForwardedUdp(device));
            }
            if traffic.opened.inbound || traffic.opened.outbound {
                routing.apply(now, Input::Opened(device, traffic.opened));
            }
        }
        if has_sent || has_received {
            programs
                .traffic
                .of_peers(|device, peer, activity, handshakes| {
                    routing.apply(now, Input::Traffic(device, peer, *activity));
                    if is_traced {
                        events::traffic(
                            &routing.observations,
                            device,
                            peer,
                            activity.volumes,
                            handshakes,
                        )
                        .for_each(|event| context.events.emit(now, event));
                    }
                })?;
        }
        if has_received {
            programs
                .traffic
                .arrivals(|device, arrival| routing.apply(now, Input::Arrival(device, arrival)))?;
        }

        for (map, lost) in programs.overflows() {
            context.losses.add(map, lost);
            if lost > 0 {
                self.blind_spot = Some((
                    format!("{map} is full, so some packets are not looked at"),
                    now,
                ));
            }
        }
        Ok(())
    }
}
