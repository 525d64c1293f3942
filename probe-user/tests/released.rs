//! What earlier releases offered to other programs. This does not compile if a path is gone.
#![allow(unused_imports)]

use netvitals::report::{Report, State};

mod active {
    use netvitals::active::{Outcome, Prober, Rejections};
}
mod active_schedule {
    use netvitals::active::schedule::{SWEEP_RATE, Schedule, Visit, can_probe, every_probe};
}
mod active_wire {
    use netvitals::active::wire::{
        ETHERTYPE_ARP, ETHERTYPE_IPV6, Rejection, Reply, UDP, arp_request, echo_request,
        encapsulated_arp, parse_arp, parse_icmp4, parse_icmp6, parse_rejection4, parse_rejection6,
        solicitation,
    };
}
mod active_wire_icmp4 {
    use netvitals::active::wire::icmp4::{
        CODE_PORT, CODE_TOO_BIG, ECHO_REPLY, ECHO_REQUEST, UNREACHABLE,
    };
}
mod active_wire_icmp6 {
    use netvitals::active::wire::icmp6::{
        ADVERTISEMENT, CODE_PORT, ECHO_REPLY, ECHO_REQUEST, SOLICITATION, TIME_EXCEEDED,
        UNREACHABLE,
    };
}
mod board {
    use netvitals::board::{Board, RunningCall};
}
mod cli {
    use netvitals::cli::{Cli, main};
}
mod clock {
    use netvitals::clock::{Moment, Span};
}
mod diagnosis {
    use netvitals::diagnosis::{
        Assessment, Cause, Impact, Key, OpenFinding, Symptom, Tracker, Verdict,
    };
}
mod diagnosis_etcd {
    use netvitals::diagnosis::etcd::assess;
}
mod diagnosis_routing {
    use netvitals::diagnosis::routing::{Diagnosis, Policy, diagnose, path_test, row};
}
mod diagnosis_setup {
    use netvitals::diagnosis::setup::assess;
}
mod errno {
    use netvitals::errno::Errno;
}
mod event {
    use netvitals::event::{
        CniResult, CniStep, CniSyscall, Connect, ConnectResult, Direction, DroppedPackets, Event,
        Exit, Kind, Layer, Miss, PacketKind, Phase, SyscallName, Traffic, Verb, What,
    };
}
mod history {
    use netvitals::history::{Episode, History};
}
mod host_cni {
    use netvitals::host::cni::{Inspection, Surveyor};
}
mod host_cni_config {
    use netvitals::host::cni::config::{OnInvalid, find, parse};
}
mod host_cni_running {
    use netvitals::host::cni::running::{Found, Role, find, is_alive};
}
mod host_cni_toml {
    use netvitals::host::cni::toml::values;
}
mod host_flannel {
    use netvitals::host::flannel::Flannel;
}
mod host_manifests {
    use netvitals::host::manifests::find;
}
mod host_netlink {
    use netvitals::host::netlink::{Decoded, Gaps, Netlink, Replies, decode, snapshot};
}
mod host_processes {
    use netvitals::host::processes::{
        OWN_PID_NAMESPACE, Process, ProcessScan, blindness, command_line, is_root, list, name_of,
        network_of, own_network, read, start_of, stat_of,
    };
}
mod host_root {
    use netvitals::host::root::{FileError, FileKind, HostRoot, MAX_ENTRIES};
}
mod host_sockets {
    use netvitals::host::sockets::{MAX_CONNECTIONS, held_by, owner, route_error, survey};
}
mod host_subnet_file {
    use netvitals::host::subnet_file::{DEFAULT_PATH, SubnetFile, SubnetFileError};
}
mod host_sysctls {
    use netvitals::host::sysctls::{conntrack, of_overlay, require_sight};
}
mod kernel {
    use netvitals::kernel::{BTF_PATH, Hooks, Loader, Object, Plain};
}
mod kernel_btf {
    use netvitals::kernel::btf::KernelTypes;
}
mod kernel_cni {
    use netvitals::kernel::cni::{CniPrograms, HOOKS, Lost, decode, socket_address};
}
mod kernel_etcd {
    use netvitals::kernel::etcd::{EtcdPrograms, HOOKS, Reading};
}
mod kernel_overlay {
    use netvitals::kernel::overlay::{
        DeviceTraffic, DropSample, HOOKS, OverlayPrograms, Traffic, active_peer_limit, decode_drop,
    };
}
mod kernel_rights {
    use netvitals::kernel::rights::{REMEDY, RIGHTS, Right};
}
mod monitor {
    use netvitals::monitor::{Monitor, launch};
}
mod net {
    use netvitals::net::{
        Ifindex, MacAddress, Vni, address_from, as_ipv6, block_around, is_routable, network_around,
    };
}
mod observe_etcd {
    use netvitals::observe::etcd::{
        Activity, Client, Connection, Endpoint, Failure, HEALTH_PORT, Happening, History, Manifest,
        Progress, Sockets, Stall, Streak,
    };
}
mod observe_routing {
    use netvitals::observe::routing::{
        Action, Activity, Arrival, Change, Conntrack, Counterpart, Departed, Discord, Dropped,
        Entries, Evidence, ExpectedDevice, Hop, Link, LinkKind, MAIN_TABLE, Method, Mishap,
        Neighbor, Observations, Overlay, PEER_LIMIT, PROBE_PATIENCE, Packet, Peer, PeerId,
        PeerName, Probe, Reason, Route, Routing, Size, Streak, Sysctls, TABLE_LIMIT, Tables, Trial,
        TunnelKey, Underlay, Volume, Vxlan,
    };
}
mod observe_setup {
    use netvitals::observe::setup::{
        Action, Call, CallId, Calls, Change, Config, FailedSyscall, FailingPod, Failure,
        Installation, LOOPBACK, Network, Noticed, Obstacle, Output, Owner, Pods, ProgramFault,
        Record, Request, Service, Setup, Start, Step, SubnetFault, Syscall, SyscallLog, Target,
        UnusableProgram, Wait, file_name,
    };
}
mod output_http {
    use netvitals::output::http::Server;
}
#[cfg(feature = "kubernetes")]
mod output_kubernetes {
    use netvitals::output::kubernetes::{FAILURE_TAINT, TaintPolicy, Writer};
}
mod output_metrics {
    use netvitals::output::metrics::{CONTENT_TYPE, register, render};
}
mod output_pcap {
    use netvitals::output::pcap::Capture;
}
mod output_text {
    use netvitals::output::text::{
        CallTrees, CauseList, EventLine, FindingText, HistoryText, PathText, PeerTable, PeerWords,
        ReportText, RunbookEntry, between, peer_totals, size, state_word, style_of,
    };
}
mod peers {
    use netvitals::peers::{Entry, Health, PathTest, PeerRow, Step, StepOutcome};
}
mod report {
    use netvitals::report::{Check, Detail, Finding, Locus, PerCheck, Report, SCHEMA, State};
}
mod settings {
    use netvitals::settings::{CniSettings, Purpose, Settings};
}
mod text {
    use netvitals::text::{plural, printable, roughly, some_of};
}
mod watch {
    use netvitals::watch::{Context, Events, Losses, Wakeups, Watch, spawn};
}
mod watch_etcd {
    use netvitals::watch::etcd::EtcdWatch;
}
mod watch_routing {
    use netvitals::watch::routing::RoutingWatch;
}
mod watch_setup {
    use netvitals::watch::setup::SetupWatch;
}

#[test]
fn a_saved_report_of_schema_1_opens_whole() {
    let saved = include_str!("report-schema-1.json");
    let report: Report = serde_json::from_str(saved).unwrap();
    assert_eq!(report.checks.routing, State::Degraded);
    let original: serde_json::Value = serde_json::from_str(saved).unwrap();
    assert_eq!(serde_json::to_value(report).unwrap(), original);
}
