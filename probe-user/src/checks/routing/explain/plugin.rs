//! Rules that compare the node with what its network plugin says.

use std::time::Duration;

use ipnet::IpNet;

use super::context::FEW;
use super::fault::{Fault, FindingText, Gathered};
use crate::base::clock::{Moment, Span};
use crate::base::text::{shell_word, some_of};
use crate::checks::routing::state::Observations;
use crate::checks::routing::topology::FlannelLease;
use crate::contract::report::{Cause, Locus, Subject};
use crate::engine::assessment::Impact;

pub fn judge(observations: &Observations, gathered: &mut Gathered, now: Moment) {
    let outside_network = subnet_outside_network(observations, now);
    let masquerade = masquerade_missing(observations, now).filter(|_| outside_network.is_none());
    let outside = observations.outside;
    let pods_get_out = || outside.has_answered && outside.failures.is_none_or(|it| it.count < FEW);
    for (name, fault) in [
        ("flannel's network", outside_network),
        (
            "masquerade",
            gathered.unless_outvoted(masquerade, pods_get_out),
        ),
        ("bridge netfilter", bridge_netfilter_off(observations, now)),
    ] {
        gathered.add(name, Impact::Degraded, Duration::ZERO, fault);
    }
}

/// The lease, unless an earlier network plugin may have left it behind.
fn lease(observations: &Observations) -> Option<&FlannelLease> {
    let lease = observations.flannel.as_ref()?;
    let mut overlays = observations.overlays.values();
    // k3s may run without its flannel.
    let has_agent = lease
        .agent
        .as_ref()
        .is_some_and(|it| !it.name.starts_with("k3s"));
    (has_agent || overlays.any(|it| lease.is_of(it))).then_some(lease)
}

/// The agent of a known network plugin, if it is not running.
pub fn stopped_agent(observations: &Observations) -> Option<&'static str> {
    observations.agents.as_ref()?;
    let lacks_felix =
        observations.overlays.values().any(|it| it.is_calicos()) && !observations.runs_calico();
    let lacks_flanneld = observations.flannel.as_ref().is_some_and(|lease| {
        let mut devices = observations.overlays.values().map(|it| &it.addresses);
        let mut deleted = observations.deleted.iter().map(|it| &it.addresses);
        lease.agent.is_none()
            && (devices.any(|it| lease.is_for(it)) || deleted.any(|it| lease.is_for(it)))
    });
    lacks_flanneld
        .then_some("flanneld")
        .or(lacks_felix.then_some("calico-node"))
}

pub fn note_of_stopped(name: &str) -> String {
    format!(
        "{name} is not running on this node, so nothing follows changes among the peers or repairs the tables"
    )
}

/// flannel's rules and routes cover only its network, and this node's pods are outside that
/// network.
fn subnet_outside_network(observations: &Observations, now: Moment) -> Option<Fault<'_>> {
    let lease = lease(observations)?;
    let is_outside = |subnet: &IpNet| !lease.networks.iter().any(|it| it.contains(subnet));
    let subnet = lease.subnets.iter().map(IpNet::trunc).find(is_outside)?;
    let text = move || {
        let networks = some_of(&lease.networks);
        FindingText {
            subject: Subject::Range(subnet),
            summary: format!("this node's pods are in {subnet}, which is outside flannel's network {networks}"),
            evidence: vec!["flannel's subnet file has both; its rules masquerade and admit only that network".into()],
            next: "make Network in flannel's net-conf.json the cluster's pod range (--cluster-cidr of the controller manager), and restart flannel".into(),
        }
    };
    Some(Fault::new(
        Cause::PodRangeMismatch,
        Locus::Local,
        Span::at(now),
        text,
    ))
}

/// flannel says that it masquerades, but no NAT rule matches the pods' packets.
fn masquerade_missing(observations: &Observations, now: Moment) -> Option<Fault<'_>> {
    let lease = lease(observations).filter(|_| observations.masquerades_pods() == Some(false))?;
    let subnet = lease.subnets.iter().find(|it| it.addr().is_ipv4())?.trunc();
    let text = move || {
        FindingText {
        subject: Subject::Range(subnet),
        summary: format!("no rule masquerades packets from {subnet}, so pods get no answer from outside the pod network"),
        evidence: vec![
            "flannel's subnet file has FLANNEL_IPMASQ=true".into(),
            "no chain after POSTROUTING, in nf_tables or iptables-legacy, changes the source of those packets".into(),
        ],
        next: "restart flannel's pod on this node, and find what flushed the rules, such as a reload of the firewall; to confirm: iptables -t nat -S | grep MASQUERADE".into(),
    }
    };
    Some(Fault::new(Cause::MasqueradeMissing,
        Locus::Local,
        Span::at(now), text).doubt_unless(
        !observations.outside.has_answered,
        "but some hosts outside do answer, so something else may masquerade, and the others may be down",
    ))
}

/// Packets across the pods' bridge bypass netfilter. A Service's answer from a pod on the same
/// bridge then keeps the pod's own address.
fn bridge_netfilter_off(observations: &Observations, now: Moment) -> Option<Fault<'_>> {
    let nat = observations.nat.as_ref().filter(|it| it.has_services)?;
    let (sysctl, bridge) = (observations.overlays.values()).find_map(|it| {
        it.settings
            .bridge_filter_off
            .as_ref()
            .zip(it.pod_bridge.as_ref())
    })?;
    let text = move || FindingText {
        subject: sysctl.as_str().into(),
        summary: format!(
            "packets across {bridge} bypass netfilter, so a Service fails whenever its endpoint is on this node too"
        ),
        evidence: vec![
            format!("{sysctl} is 0, or br_netfilter is not loaded"),
            "kube-proxy has its rules here".into(),
        ],
        next: format!(
            "modprobe br_netfilter; sysctl -w {}=1; and add both to /etc/modules-load.d and /etc/sysctl.d",
            shell_word(sysctl)
        ),
    };
    Some(Fault::new(Cause::BridgeNetfilterOff,
        Locus::Local,
        Span::at(now), text).doubt_unless(
        !nat.marks_every_source,
        "but kube-proxy may masquerade all traffic to Services, which avoids that; setting the bridge's netfilter sysctl to 1 leaves no doubt",
    ))
}
