//! A journey in plain words, one step for each thing that happened to the packet.

use super::ending::Ending;
use super::journey::Journey;
use super::scene::{LOOPBACK, Pod};
use super::sighting::{Direction, Event, Sighting};
use super::verdict::{Netfilter, drop_text};
use crate::base::tables::LinkKind;
use crate::base::tables::text::route_text;
use crate::base::text::roughly;
use crate::contract::why::{Step, StepKind, Subject};

struct Story<'a> {
    journey: &'a Journey<'a>,
    netfilter: &'a Netfilter,
    steps: Vec<Step>,
}

pub fn steps(journey: &Journey<'_>, ending: &Ending<'_>, netfilter: &Netfilter) -> Vec<Step> {
    let mut story = Story {
        journey,
        netfilter,
        steps: Vec::new(),
    };
    for (at, seen) in journey.request.iter().enumerate() {
        let (before, after) = (&journey.request[..at], &journey.request[at + 1..]);
        story.translate_destination(seen, before.last().copied());
        match seen.event {
            Event::Sent if seen.namespace == journey.scene.namespace => {
                story.route(seen, before.last().copied());
                story.translate_source(seen, before.last().copied());
                story.leave_node(seen, after);
            }
            Event::Sent => story.leave_pod(seen),
            Event::Received => story.arrive(seen, before.last().copied()),
            Event::Dropped(_) | Event::Quoted(_) => {}
        }
    }
    story.end(ending);
    story.steps
}

impl Story<'_> {
    fn add(&mut self, kind: StepKind, text: String) {
        let node = self.journey.scene.node.clone();
        self.steps.push(Step { node, kind, text });
    }

    fn translate_destination(&mut self, seen: &Sighting, before: Option<&Sighting>) {
        let (scene, now) = (self.journey.scene, seen.packet.destination);
        let was = before.map_or(self.journey.attempt.destination, |it| it.packet.destination);
        if was == now {
            return;
        }
        let endpoint = scene.endpoint(now);
        let text = match (scene.pod_in(seen.namespace), &self.netfilter.service) {
            (Some(pod), _) => format!("inside {}, {was} becomes {endpoint}", pod.label()),
            (None, Some(service)) => format!("Service {service} at {was} picks {endpoint}"),
            (None, None) => format!("{was} is translated to {endpoint}"),
        };
        self.add(StepKind::Translation, text);
    }

    fn translate_source(&mut self, seen: &Sighting, before: Option<&Sighting>) {
        let source = seen.packet.source;
        if before.is_some_and(|it| it.packet.source != source) {
            self.add(StepKind::Translation, format!("is masqueraded as {source}"));
        }
    }

    fn leave_pod(&mut self, seen: &Sighting) {
        let scene = self.journey.scene;
        let Some(pod) = scene.pod_in(seen.namespace) else {
            return;
        };
        let (packet, name) = (seen.packet, pod.label());
        let what = match self.journey.attempt.subject {
            Subject::Syn => "a SYN".into(),
            Subject::DnsQuery => "a DNS query".into(),
            Subject::Data => format!("a segment of {} bytes", packet.length),
            Subject::Datagram => format!("a datagram of {} bytes", packet.length),
        };
        let way = match scene.link(scene.namespace, pod.link) {
            _ if seen.device == Some(LOOPBACK) => format!("stays inside {name}"),
            Some(link) => format!("leaves {name} by {}", link.name),
            None => format!("leaves {name} by its {}", scene.device_name(seen)),
        };
        self.add(
            StepKind::Link,
            format!("{what} from {} {way}", packet.source),
        );
    }

    fn arrive(&mut self, seen: &Sighting, before: Option<&Sighting>) {
        let scene = self.journey.scene;
        if seen.namespace != scene.namespace {
            return;
        }
        let device = scene.device_name(seen);
        match (before, seen.tunnel) {
            (_, Some(tunnel)) => {
                let (traffic, host) = (tunnel.traffic(), tunnel.source.ip());
                let text = format!("arrives on {device}, as {traffic} from {host}");
                self.add(StepKind::Link, text);
            }
            (Some(before), None) if before.tunnel.is_some() => {
                self.add(StepKind::Tunnel, format!("comes out of {device}"));
            }
            (None, None) => self.add(StepKind::Link, format!("arrives on {device}")),
            (Some(_), None) => {}
        }
        match before.is_some_and(|it| scene.is_at_a_switch(it)) {
            false if scene.is_at_a_switch(seen) => {
                self.add(
                    StepKind::Link,
                    format!("goes into Open vSwitch at {device}"),
                );
            }
            true if scene.is_at_a_switch(seen)
                && seen.device != before.and_then(|it| it.device) =>
            {
                self.add(
                    StepKind::Link,
                    format!("comes out of Open vSwitch at {device}"),
                );
            }
            _ => {}
        }
    }

    /// How it got from the device that it came in on to the one that sends it.
    fn route(&mut self, seen: &Sighting, before: Option<&Sighting>) {
        let scene = self.journey.scene;
        let Some(before) = before.filter(|it| it.event == Event::Received) else {
            return;
        };
        let device = scene.device_name(seen);
        let route = scene.route_of(seen, before.device).and_then(|it| it.route);
        let text = match (route, scene.master_of(seen)) {
            (_, Some(master)) if scene.master_of(before) == Some(master) => match master.kind {
                LinkKind::Switch => format!("comes out of Open vSwitch at {device}"),
                _ => format!("crosses the bridge {}", master.name),
            },
            (Some(route), _) if route.device() == seen.device => {
                format!("takes the route \"{}\"", route_text(&scene.tables, &route))
            }
            // The bridge's netfilter has translated it, and has passed it straight to the port.
            (_, Some(master)) if master.kind == LinkKind::Bridge => {
                format!("crosses the bridge {}", master.name)
            }
            _ => format!("is steered to {device} by a BPF program, a mark or a second next hop"),
        };
        self.add(StepKind::Route, text);
    }

    fn leave_node(&mut self, seen: &Sighting, after: &[&Sighting]) {
        let scene = self.journey.scene;
        let device = scene.device_name(seen);
        let kind = scene.link(seen.namespace, seen.device).map(|it| it.kind);
        let is_last = after.iter().all(|it| it.drop().is_some());
        if let Some(name) = kind.and_then(LinkKind::tunnel_name) {
            let host = after.first().and_then(|it| it.tunnel);
            let towards = host.map(|it| format!(" towards {}", it.destination.ip()));
            let text = format!("enters {device} ({name}){}", towards.unwrap_or_default());
            self.add(StepKind::Tunnel, text);
        } else if let Some(pod) = scene.server_behind(seen).map(Pod::label) {
            self.add(StepKind::Link, format!("enters {pod} by {device}"));
        } else if let Some(tunnel) = seen.tunnel.filter(|_| is_last) {
            let (traffic, host) = (tunnel.traffic(), tunnel.destination.ip());
            let text = format!("leaves by {device}, as {traffic} to {host}");
            self.add(StepKind::Link, text);
        } else if kind == Some(LinkKind::Switch) {
            self.add(
                StepKind::Link,
                format!("goes into Open vSwitch at {device}"),
            );
        } else if is_last {
            self.add(StepKind::Link, format!("leaves by {device}"));
        }
    }

    fn end(&mut self, ending: &Ending<'_>) {
        let (journey, scene) = (self.journey, self.journey.scene);
        let took = roughly(journey.attempt.took);
        let on_node = || (journey.answer.iter()).filter(|it| it.namespace == scene.namespace);
        let way = match (&scene.client, &scene.server) {
            (Some(_), None) => on_node()
                .find(|it| it.event == Event::Received && it.tunnel.is_none())
                .map(|it| format!("comes back by {}", scene.device_name(it))),
            (None, _) => on_node()
                .find(|it| it.event == Event::Sent)
                .map(|it| format!("goes back by {}", scene.device_name(it))),
            (Some(_), Some(_)) => None,
        };
        let way = way.unwrap_or("comes back".into());
        let timed = match journey.attempt.reply {
            Some(_) => format!("{way}, after {took}"),
            None => way.clone(),
        };
        let (kind, text) = match ending {
            Ending::Accepted => (StepKind::Answer, format!("the answer {timed}")),
            Ending::Refused | Ending::Reset => (StepKind::Answer, format!("a refusal {timed}")),
            Ending::Rejected(error) => {
                let text = format!("{} answers with ICMP: {}", error.from, error.kind);
                (StepKind::Drop, text)
            }
            Ending::Dropped(seen, cause) => {
                if seen.direction == Direction::Answer {
                    self.add(StepKind::Answer, "the destination answers".into());
                }
                let text = drop_text(scene, seen, cause, self.netfilter);
                (StepKind::Drop, format!("DROPPED {text}"))
            }
            Ending::Untranslated(answer) => {
                let text = format!(
                    "the answer {way} from {}, and the pod discards it",
                    answer.packet.source
                );
                (StepKind::Drop, text)
            }
            Ending::NotSent(errno) => (StepKind::Drop, format!("the socket fails with {errno}")),
            Ending::OutOfSight(seen) if seen.direction == Direction::Answer => {
                let text = format!("the answer {way}, and is not seen again");
                (StepKind::Silence, text)
            }
            Ending::OutOfSight(_) => (StepKind::Silence, "is not seen again".into()),
            Ending::Delivered | Ending::Left(_) => {
                (StepKind::Silence, format!("nothing comes back in {took}"))
            }
            Ending::NotSeen => (StepKind::Silence, "no packet of it is seen".into()),
        };
        self.add(kind, text);
    }
}
