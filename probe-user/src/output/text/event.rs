//! An event as one line: when, what kind, about whom, and what happened.

use std::fmt::{self, Display};
use std::net::{IpAddr, SocketAddr};

use jiff::Timestamp;

use super::{BAD, DIM, DOUBTFUL, GOOD, paint, seconds, size};
use crate::base::text::{plural, roughly};
use crate::contract::event::{
    CniResult, CniStep, CniSyscall, Connect, ConnectResult, Direction, DroppedPackets, Event, Kind,
    Layer, Miss, PacketKind, Phase, Traffic, What,
};

/// Wide enough for `to`, an IPv4 address and a port.
const SUBJECT_WIDTH: usize = 23;

pub struct EventLine<'a>(pub &'a Event);

impl Display for EventLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (subject, story) = match &self.0.what {
            What::Vxlan(traffic) => vxlan(traffic),
            What::Miss(missed) => miss(missed),
            What::Drop(dropped) => drop(dropped),
            What::Connect(connect) => (format!("to {}", connect.endpoint), outcome(connect)),
            What::Cni(step) => (pod(step.pod.as_deref()), cni(step)),
            What::Syscall(made) => (
                pod(made.pod.as_deref()),
                format!("{}: {}", made.plugin, timed_syscall(made)),
            ),
        };
        f.write_str(&line(self.0.time, self.0.what.kind(), &subject, &story))
    }
}

pub(super) fn line(time: Timestamp, kind: Kind, subject: &str, story: &str) -> String {
    let time = paint(DIM, time.strftime("%H:%M:%S%.3f"));
    format!("{time} {kind:<7} {subject:<SUBJECT_WIDTH$} {story}\n")
}

fn way(direction: Direction, peer: Option<IpAddr>, otherwise: Option<&str>) -> String {
    let word = match direction {
        Direction::Tx => "to",
        Direction::Rx => "from",
    };
    match peer {
        Some(peer) => format!("{word} {peer}"),
        None => format!("{word} {}", otherwise.unwrap_or("an unknown peer")),
    }
}

pub(super) fn pod(pod: Option<&str>) -> String {
    pod.unwrap_or("no pod").into()
}

fn vxlan(traffic: &Traffic) -> (String, String) {
    let handshakes = match (traffic.handshakes, traffic.direction) {
        (0, _) => String::new(),
        (count, Direction::Tx) => format!(", {}", plural(count, "TCP SYN")),
        (count, Direction::Rx) => format!(", {}", plural(count, "TCP SYN-ACK")),
    };
    let (packets, bytes) = (plural(traffic.packets, "packet"), size(traffic.bytes));
    (
        way(traffic.direction, traffic.peer, traffic.mac.as_deref()),
        format!("{packets}, {bytes} on {}{handshakes}", traffic.device),
    )
}

fn miss(miss: &Miss) -> (String, String) {
    let (lack, noun) = match miss.layer {
        Layer::L2 => ("no FDB entry", "packet"),
        Layer::L3 => ("no neighbor entry", "lookup"),
    };
    let (lack, count) = (paint(BAD, lack), plural(miss.count, noun));
    (
        way(Direction::Tx, miss.peer, Some(&miss.address)),
        format!("{lack} for {} on {}, {count}", miss.address, miss.device),
    )
}

fn drop(dropped: &DroppedPackets) -> (String, String) {
    let noun = match dropped.packet {
        PacketKind::Outer => "tunnel packet",
        PacketKind::Inner | PacketKind::Local => "pod packet",
    };
    let end = |address: Option<IpAddr>, port, pod: &Option<String>| {
        let end = match (address?, port) {
            (address, Some(port)) => SocketAddr::new(address, port).to_string(),
            (address, None) => address.to_string(),
        };
        Some(
            pod.as_ref()
                .map_or(end.clone(), |pod| format!("{end} ({pod})")),
        )
    };
    let flow = end(dropped.source, dropped.source_port, &dropped.source_pod)
        .zip(end(
            dropped.destination,
            dropped.destination_port,
            &dropped.destination_pod,
        ))
        .map_or_else(String::new, |(from, to)| format!(" {from} > {to}"));
    let (reason, count) = (paint(BAD, &dropped.reason), plural(dropped.count, noun));
    let sample = if dropped.count == 1 { ":" } else { ", such as" };
    let chain = dropped.chain.as_ref().map(|it| format!(" in chain {it}"));
    let chain = chain.unwrap_or_default();
    (
        match dropped.packet {
            PacketKind::Local => "on this node".into(),
            _ => way(dropped.direction, dropped.peer, None),
        },
        format!(
            "{reason}{chain}, {count}{sample} {}{flow}",
            dropped.protocol
        ),
    )
}

fn outcome(connect: &Connect) -> String {
    let style = match connect.result {
        ConnectResult::Ok => GOOD,
        ConnectResult::Cancelled => DOUBTFUL,
        ConnectResult::Refused | ConnectResult::Timeout | ConnectResult::Unroutable => BAD,
    };
    let mut story = paint(style, connect.result);
    if let Some(errno) = &connect.errno {
        story += &format!(" ({errno})");
    }
    if connect.duration_seconds > 0.0 {
        story += &format!(" after {}", roughly(seconds(connect.duration_seconds)));
    }
    if let (Some(process), Some(pid)) = (&connect.process, connect.pid) {
        story += &format!(", by {process} (pid {pid})");
    }
    story
}

fn cni(step: &CniStep) -> String {
    let program = format!("{} {}", step.plugin, step.command);
    match &step.phase {
        Phase::Start => format!("{program} started (pid {})", step.pid),
        end => format!("{program} {}", ending(end)),
    }
}

/// What became of a program, after its name.
pub(super) fn ending(phase: &Phase) -> String {
    let Phase::End {
        result,
        exit,
        duration_seconds,
        message,
        ..
    } = phase
    else {
        return paint(DOUBTFUL, "is still running");
    };
    let took = roughly(seconds(*duration_seconds));
    match (result, message) {
        (CniResult::Ok, _) => format!("{} in {took}", paint(GOOD, "ok")),
        (_, None) => format!("{} after {took}", paint(BAD, exit)),
        (_, Some(message)) => format!("{} after {took}: {message}", paint(BAD, exit)),
    }
}

pub(super) fn syscall(made: &CniSyscall) -> String {
    let result = match &made.errno {
        None => "ok".into(),
        Some(errno) if made.routine => errno.clone(),
        Some(errno) => paint(BAD, errno),
    };
    format!("{} {}: {result}", made.syscall, made.target)
}

pub(super) fn timed_syscall(made: &CniSyscall) -> String {
    let took = match made.duration_seconds.map(seconds) {
        None => return syscall(made),
        Some(took) if took.as_millis() == 0 => format!("{} µs", took.as_micros()),
        Some(took) => roughly(took),
    };
    format!("{} in {took}", syscall(made))
}
