//! Which of a path's tries decide each question about it. That depends on what the peer can be
//! made to answer.

use super::{Path, Reach};
use crate::base::clock::{Moment, Span};
use crate::checks::routing::delivery::{PROBE_PATIENCE, Tries};

impl Path {
    /// The time of the last round trip. `None` if the probes since then were lost.
    pub fn working(&self) -> Option<Moment> {
        let probes = &self.evidence.probes;
        let is_sound = probes.lost().is_none() || probes.is_ignored() || probes.has_just_worked();
        self.evidence.round_trip().filter(|_| is_sound)
    }

    /// How long nothing has come back through the tunnel.
    pub fn silence(&self) -> Option<Span> {
        let evidence = &self.evidence;
        let lost = evidence.probes.lost()?.span;
        let lacks_echo = self.entries.reach.learns_gateway() && !self.entries.takes_ip_probes;
        let smallest = match self.takes_neighbor_probes || lacks_echo {
            true => &evidence.neighbor,
            false => &evidence.echo,
        };
        smallest.lost().filter(|it| it.span.last > lost.first)?;
        // Without a gateway, ARP asks for the host's address, which a healthy peer may ignore.
        let is_answer_due = evidence.probes.answered.is_some()
            || match self.entries.reach {
                Reach::Neighbor => self.entries.gateway.is_some(),
                other => other != Reach::LikelyAddress,
            };
        let of_pods = evidence.pods.silence();
        if !is_answer_due || evidence.probes.is_ignored() {
            return Some(of_pods?.overlap(lost)).filter(|it| evidence.round_trip() < Some(it.last));
        }
        // The pods' failures may have been the first sign.
        let silence = evidence.probes.silence()?;
        let first_sign = of_pods.filter(|it| Some(it.first) > evidence.round_trip());
        Some(Span {
            first: first_sign.map_or(silence.first, |it| it.first.min(silence.first)),
            ..silence
        })
    }

    /// How long the pods have failed together with `probes`, while other probes cross.
    fn silence_beside_pods(&self, probes: &Tries) -> Option<Span> {
        let (lost, pods) = (probes.silence()?, self.evidence.pods.silence()?);
        (self.evidence.probes.answered_since(lost.first) && lost.last > pods.first)
            .then(|| pods.overlap(lost))
    }

    /// A peer that answers neither ping nor TCP, and never did, may just have a host firewall.
    pub fn tcp_silence(&self) -> Option<Span> {
        let evidence = &self.evidence;
        let has_control = evidence.echo.answers() || evidence.tcp.answered.is_some();
        (self.silence_beside_pods(&evidence.tcp))
            .filter(|_| has_control && !self.entries.reach.is_host())
    }

    /// The probes that a peer behind a tunnel answers only if it forwards packets.
    pub fn forwarding_probes(&self) -> Option<&Tries> {
        match self.entries.reach {
            Reach::Neighbor | Reach::Bounce if !self.node.ranges.is_empty() => {
                Some(&self.evidence.bounces)
            }
            Reach::Address => Some(&self.evidence.range),
            _ => None,
        }
    }

    pub fn forwarding_silence(&self) -> Option<Span> {
        let (probes, pods) = (self.forwarding_probes()?, self.evidence.pods.silence()?);
        let mut silence = self.silence_beside_pods(probes)?;
        // These probes are the last to be tried, so the pods' failures were the first sign.
        if probes.answered.is_some_and(|at| at < pods.first) {
            silence.first = pods.first;
        }
        Some(silence)
    }

    /// On a direct route, how long the peer's pod addresses have been silent though an answer was due.
    pub fn range_silence(&self) -> Option<Span> {
        let evidence = &self.evidence;
        match self.entries.reach {
            Reach::HostAndSubnet => evidence.range.silence(),
            // A block may have no pod, and then none of its addresses answers.
            Reach::HostAndBlocks => {
                Some((evidence.bounces.silence()?).overlap(evidence.range.lost()?.span))
            }
            _ => None,
        }
    }

    /// How long no address of the peer's blocks has answered a probe or a pod. It may have no pod.
    pub fn block_silence(&self) -> Option<Span> {
        let evidence = &self.evidence;
        let has_answered = evidence
            .range
            .answered
            .or(evidence.bounces.answered)
            .is_some();
        let since = evidence.pods.answered.unwrap_or(Moment::BOOT);
        let lost = evidence.pods.silence().and(evidence.range.lost())?.span;
        Some(lost.overlap(Span {
            first: since,
            ..lost
        }))
        .filter(|_| self.entries.reach == Reach::HostAndBlocks && has_answered)
    }

    /// True if only the peer's host is known to answer, and nothing has `lately` reached its pods.
    pub fn is_range_unproven(&self, lately: Moment) -> bool {
        let (range, pods) = (&self.evidence.range, &self.evidence.pods);
        let is_proven = (range.answered.is_some() && range.losses() < 3)
            || (pods.answered_since(lately) && pods.silence().is_none());
        let has_lost_endpoint = self.entries.health_endpoint.and(range.answered).is_some();
        (self.entries.reach.is_host() || has_lost_endpoint) && !is_proven
    }

    /// True if the peer answers only probes whose TTL expires, as behind a host firewall.
    pub fn ignores_ping(&self) -> bool {
        self.entries.reach != Reach::Neighbor
            && self.evidence.echo.losses() >= 3
            && self.evidence.probes.answers()
    }

    /// Neither ping nor TCP straight to the host is answered.
    pub fn host_is_silent(&self) -> bool {
        self.evidence.host.silence().is_some()
    }

    /// The host answers again, and the tunnel has not had every kind of probe since.
    pub fn host_has_just_returned(&self) -> bool {
        let times = self.evidence.host_returned.zip(self.evidence.probes.lost());
        times.is_some_and(|(returned, lost)| {
            (lost.span.first..lost.span.last).contains(&returned)
                && lost.span.last <= returned + PROBE_PATIENCE
        })
    }
}
