//! Reads the addresses, MTUs and sysctls of this node's pods, and starts and stops captures on their links.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use super::sysctls;
use crate::base::clock::Moment;
use crate::base::net::Ifindex;
use crate::base::tables::{FarEnd, MAX_POD_LINKS};
use crate::checks::routing::explain::wants_capture_on_pods;
use crate::checks::routing::model::Routing;
use crate::checks::routing::state::Input;
use crate::engine::watch::feed::Feed;
use crate::sys::netlink;

/// No notification says when a pod's address changes. Nearly all pods get their address in their
/// first second, so the pause between readings equals the link's age, up to this limit.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const MOST_IN_A_SECOND: usize = 512;
const SYSCTLS_IN_A_SECOND: usize = 8;

#[derive(Default)]
pub struct PodReader {
    links: BTreeMap<Ifindex, Known>,
    /// The link whose sysctls were read last.
    turn: Option<Ifindex>,
    /// Why some pods are not known.
    pub read_error: Option<String>,
}

#[derive(Clone, Copy)]
struct Known {
    far_end: FarEnd,
    found: Moment,
    next: Moment,
}

/// The programs are attached or detached at the next refresh, which the input triggers.
pub fn follow_captures(routing: &mut Feed<Routing>, now: Moment) {
    let is_wanted = wants_capture_on_pods(&routing.observations, now);
    if is_wanted != routing.observations.pod_drops.capturing_since.is_some() {
        routing.apply(now, Input::CapturingPods(is_wanted));
    }
}

fn read_far_end(
    routing: &mut Feed<Routing>,
    link: Ifindex,
    end: FarEnd,
    now: Moment,
) -> io::Result<()> {
    let addresses = netlink::addresses_at(end)?;
    if addresses != routing.observations.pods.addresses_at(link) {
        routing.apply(now, Input::PodAddresses(link, addresses));
    }
    let known = routing.observations.pods.mtu_at(link);
    if let Some(mtu) = netlink::mtu_at(end)?.filter(|it| Some(*it) != known) {
        routing.apply(now, Input::PodMtu(link, mtu));
    }
    Ok(())
}

impl PodReader {
    /// Reads the links that are closed, and a few others in turn. A failed read changes nothing.
    pub fn read_sysctls(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        let observations = &routing.observations;
        let links = observations
            .tables
            .links
            .iter()
            .filter(|(_, it)| it.far_end.is_some() && it.master.is_none());
        let later = links
            .map(|(index, _)| *index)
            .filter(|it| Some(*it) > self.turn);
        let due = Vec::from_iter(later.take(SYSCTLS_IN_A_SECOND));
        self.turn = due.get(SYSCTLS_IN_A_SECOND - 1).copied();
        for link in Vec::from_iter(observations.pods.closed().chain(due)) {
            let observations = &routing.observations;
            let read = sysctls::of_pod_link(observations.tables.name_of(link));
            if let Some(read) = read.filter(|it| Some(*it) != observations.pods.sysctls_at(link)) {
                routing.apply(now, Input::LinkSysctls(link, read));
            }
        }
    }

    pub fn read(&mut self, routing: &mut Feed<Routing>, now: Moment) {
        self.read_error = None;
        let observations = &routing.observations;
        let are_judged = !observations.overlays.is_empty()
            || observations.switch.gateway.is_some()
            || observations.connections.has_recent_failures(now);
        let links = observations.tables.links.iter().filter(|_| are_judged);
        let with_far_end = links.filter_map(|(&index, link)| {
            let far_end = link.far_end?;
            let known = self
                .links
                .get(&index)
                .copied()
                .filter(|it| it.far_end == far_end);
            Some((
                index,
                known.unwrap_or(Known {
                    far_end,
                    found: now,
                    next: now,
                }),
            ))
        });
        self.links = with_far_end.take(MAX_POD_LINKS + 1).collect();
        if self.links.len() > MAX_POD_LINKS {
            self.read_error = Some(format!(
                "more than {MAX_POD_LINKS} links lead to other namespaces, and the rest are not looked into"
            ));
        }
        let due = self.links.iter_mut().filter(|(_, it)| it.next <= now);
        for (&index, link) in due.take(MOST_IN_A_SECOND) {
            if let Err(error) = read_far_end(routing, index, link.far_end, now) {
                self.read_error = Some(format!(
                    "cannot read the addresses of this node's pods, which takes CAP_NET_ADMIN: {error}"
                ));
                return;
            }
            link.next = now + now.since(link.found).min(LONGEST_PAUSE);
        }
    }
}
