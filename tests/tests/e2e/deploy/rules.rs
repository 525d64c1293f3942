//! One incident is one alert, however many nodes see it.

use serde_json::json;

use super::fleet::{FAULT, Fleet, Nodes, address};
use super::{RULES, documents, items, string, text};

const SPLIT: &str = r#"alertname="NetvitalsClusterSplit""#;
const CLUSTER_FAILED: &str = r#"alertname="NetvitalsClusterFailed""#;

fn with_node_7_dead(size: u32) -> Fleet {
    let mut fleet = Fleet::of(size);
    fleet
        .each(7..=7, |probe| probe.down = FAULT)
        .lose(1..=size, 7..=7, "peer_unreachable", FAULT);
    fleet
}

#[test]
fn one_dead_node_among_100_is_one_alert_that_names_it() {
    with_node_7_dead(100).expect_only(&[r#"alertname="NetvitalsNodeUnreachable",node="node-7""#]);
}

#[test]
fn an_unreachable_node_links_to_its_cause() {
    with_node_7_dead(8).expect_text(
        "NetvitalsNodeUnreachable",
        json!({"node": "node-7", "severity": "critical"}),
        json!({
            "summary": "7 nodes cannot reach the pods of node-7.",
            "description": "peer_unreachable (7 findings): docs/runbook.md#peer_unreachable\n",
            "runbook_url": "docs/alerts.md#netvitalsnodeunreachable",
        }),
    );
}

#[test]
fn a_node_that_knows_it_has_failed_speaks_for_its_peers() {
    Fleet::of(100)
        .fail(7..=7, "routing", "tunnel_blocked", "flannel.1")
        .fail(7..=7, "setup", "cni_stalled", "calico")
        .lose(1..=100, 7..=7, "tunnel_blocked", FAULT)
        .expect_only(&[r#"alertname="NetvitalsNodeFailed",node="node-7""#]);
}

#[test]
fn a_node_without_its_agent_is_one_alert_though_peers_lose_it_too() {
    Fleet::of(10)
        .fail(
            7..=7,
            "setup",
            "subnet_file_missing",
            "/run/flannel/subnet.env",
        )
        .lose(1..=10, 7..=7, "peer_port_closed", FAULT)
        .expect_only(&[r#"alertname="NetvitalsNodeFailed",node="node-7""#]);
}

#[test]
fn a_missed_scrape_does_not_page_again() {
    Fleet::of(10)
        .fail(7..=7, "routing", "device_down", "flannel.1")
        .lose(1..=10, 7..=7, "tunnel_blocked", FAULT)
        .each(7..=7, |probe| probe.down = 20..22)
        .expect_only(&[r#"alertname="NetvitalsNodeFailed",node="node-7""#]);
}

/// Each of `nodes` is away in this minute, and starts in the next.
fn restart(fleet: &mut Fleet, nodes: Nodes, minute: u32) -> &mut Fleet {
    fleet.each(nodes, |probe| {
        probe.down = minute..minute + 1;
        probe.starting = minute + 1..minute + 2;
    })
}

#[test]
fn a_restart_does_not_make_an_alert_wait_again() {
    let mut fleet = Fleet::of(4);
    fleet.fail(2..=2, "routing", "device_missing", "flannel.1");
    (fleet.each(2..=2, |probe| probe.starting = 6..8))
        .expect_first("NetvitalsNodeFailed", FAULT.start + 2)
        .expect_only(&[r#"alertname="NetvitalsNodeFailed",node="node-2""#]);

    let mut fleet = with_node_7_dead(8);
    restart(&mut fleet, 1..=6, 7)
        .expect_first("NetvitalsNodeUnreachable", FAULT.start + 5)
        .expect_only(&[r#"alertname="NetvitalsNodeUnreachable",node="node-7""#]);
}

#[test]
fn a_restart_neither_delays_a_warning_nor_ends_it() {
    for minute in [8, 25] {
        let mut fleet = Fleet::of(4);
        fleet.lose(1..=2, 1..=2, "mtu_blackhole", FAULT);
        restart(&mut fleet, 1..=4, minute)
            .expect_first("NetvitalsDegraded", FAULT.start + 10)
            .expect_only(&[r#"alertname="NetvitalsDegraded",cause="mtu_blackhole""#]);
    }
}

#[test]
fn a_node_that_fails_as_it_shuts_down_is_silent() {
    Fleet::of(4)
        .each(2..=2, |probe| {
            probe.report("setup", "failed", "runtime_down", "containerd", 5..6);
            (probe.down, probe.starting) = (6..9, 9..10);
        })
        .expect_only(&[]);
}

#[test]
fn a_dead_etcd_member_is_one_alert_over_ipv6_too() {
    Fleet::of(5)
        .each(3..=3, |probe| {
            probe.address = "2001:db8::3".into();
            probe.down = FAULT;
        })
        .lose(1..=5, 3..=3, "peer_unreachable", FAULT)
        .each(1..=2, |probe| {
            probe.report(
                "etcd",
                "degraded",
                "etcd_timeout",
                "[2001:db8::3]:2380",
                FAULT,
            )
        })
        .expect_only(&[r#"alertname="NetvitalsNodeUnreachable",node="node-3""#]);
}

#[test]
fn a_peer_that_was_never_scraped_is_named_by_its_address() {
    Fleet::of(8)
        .each(7..=7, |probe| probe.absent = 0..FAULT.end)
        .lose(1..=8, 7..=7, "route_missing", FAULT)
        .expect_only(&[r#"alertname="NetvitalsNodeUnreachable",node="192.0.2.7""#]);
}

#[test]
fn a_reused_address_names_its_new_holder() {
    Fleet::of(8)
        .each(7..=7, |probe| probe.absent = 2..FAULT.end)
        .each(8..=8, |probe| {
            probe.address = address(7);
            probe.absent = 0..3;
            probe.down = FAULT;
        })
        .lose(1..=6, 8..=8, "peer_unreachable", FAULT)
        .expect_only(&[r#"alertname="NetvitalsNodeUnreachable",node="node-8""#]);
}

#[test]
fn a_split_is_one_alert_whatever_the_sizes() {
    for (edge, size) in [(2, 4), (2, 30), (22, 44)] {
        Fleet::of(size)
            .lose(1..=edge, edge + 1..=size, "tunnel_blocked", FAULT)
            .lose(edge + 1..=size, 1..=edge, "tunnel_blocked", FAULT)
            .expect_only(&[SPLIT]);
    }
}

#[test]
fn a_split_is_one_alert_when_prometheus_sees_one_side() {
    Fleet::of(40)
        .each(1..=25, |probe| probe.down = FAULT)
        .lose(26..=40, 1..=25, "peer_unreachable", FAULT)
        .expect_only(&[SPLIT]);
}

#[test]
fn a_fault_on_every_node_is_one_alert() {
    Fleet::of(100)
        .fail(1..=100, "routing", "tunnel_blocked", "flannel.1")
        .expect_only(&[CLUSTER_FAILED]);
}

#[test]
fn a_fault_on_many_nodes_is_one_alert_with_their_peers_findings() {
    Fleet::of(30)
        .fail(
            1..=12,
            "setup",
            "subnet_file_missing",
            "/run/flannel/subnet.env",
        )
        .fail(1..=12, "routing", "device_missing", "flannel.1")
        .lose(13..=30, 1..=12, "peer_port_closed", FAULT)
        .expect_only(&[CLUSTER_FAILED]);
}

#[test]
fn etcd_down_on_every_control_plane_node_is_one_alert() {
    Fleet::of(50)
        .fail(1..=3, "etcd", "etcd_refused", "127.0.0.1:2379")
        .expect_only(&[CLUSTER_FAILED]);
}

#[test]
fn dns_that_every_node_has_lost_is_one_page() {
    Fleet::of(12)
        .each(1..=12, |it| {
            it.report(
                "services",
                "degraded",
                "dns_no_endpoints",
                "10.96.0.10:53",
                FAULT,
            )
        })
        .expect_only(&[r#"alertname="NetvitalsClusterServiceDown""#]);
}

#[test]
fn one_dead_dns_replica_is_a_warning() {
    Fleet::of(12)
        .each(1..=12, |it| {
            it.report(
                "services",
                "degraded",
                "dns_server_failing",
                "10.244.1.4:53",
                FAULT,
            )
        })
        .expect_only(&[r#"alertname="NetvitalsDegraded",cause="dns_server_failing""#]);
}

#[test]
fn a_wide_fault_does_not_hide_another_kind_on_one_node() {
    Fleet::of(20)
        .fail(1..=10, "setup", "cni_failing", "calico")
        .fail(15..=15, "routing", "device_down", "vxlan.calico")
        .expect_only(&[
            CLUSTER_FAILED,
            r#"alertname="NetvitalsNodeFailed",node="node-15""#,
        ]);
}

#[test]
fn a_node_that_loses_some_packets_is_one_warning() {
    Fleet::of(10)
        .lose(1..=10, 7..=7, "packet_loss", FAULT)
        .expect_only(&[r#"alertname="NetvitalsDegraded",cause="packet_loss""#]);
}

#[test]
fn one_bad_path_is_one_warning() {
    Fleet::of(10)
        .lose(1..=2, 1..=2, "mtu_blackhole", FAULT)
        .expect_only(&[r#"alertname="NetvitalsDegraded",cause="mtu_blackhole""#]);
}

#[test]
fn a_scale_down_is_silent_even_if_routes_stay_behind() {
    Fleet::of(20)
        .each(6..=20, |probe| {
            probe.down = 5..8;
            probe.absent = 8..FAULT.end;
        })
        .lose(1..=5, 6..=20, "peer_unreachable", FAULT)
        .expect_only(&[]);
}

#[test]
fn a_rolling_reboot_is_silent() {
    let mut fleet = Fleet::of(10);
    for node in 1..=10 {
        let reboot = 3 * node..3 * node + 4;
        fleet
            .each(node..=node, |probe| probe.down = reboot.clone())
            .lose(1..=10, node..=node, "peer_unreachable", reboot);
    }
    fleet.expect_only(&[]);
}

#[test]
fn a_blind_stuck_or_silent_probe_alerts() {
    Fleet::of(10)
        .each(1..=1, |probe| probe.blind = FAULT)
        .each(2..=2, |probe| probe.stuck = FAULT)
        .each(3..=3, |probe| probe.down = FAULT)
        .expect_only(&[
            r#"alertname="NetvitalsProbeBlind",node="node-1""#,
            r#"alertname="NetvitalsProbeStuck",node="node-2""#,
            r#"alertname="NetvitalsProbeDown",node="node-3""#,
        ]);
}

#[test]
fn no_probe_at_all_alerts() {
    Fleet::of(3)
        .each(1..=3, |probe| probe.absent = FAULT)
        .expect_only(&[r#"alertname="NetvitalsAbsent""#]);
}

#[test]
fn every_alert_has_an_entry_and_links_to_the_docs() {
    let (file, page) = (documents(&text(RULES)), text("docs/alerts.md"));
    let alerts: Vec<_> = items(&file[0]["groups"][0]["rules"])
        .filter(|rule| rule["alert"].is_string())
        .collect();
    assert_eq!(alerts.len(), page.matches("\n### ").count());
    for alert in alerts {
        let name = string(&alert["alert"]);
        assert!(
            page.contains(&format!("\n### {name}\n")),
            "{name} has no entry"
        );
        let link = string(&alert["annotations"]["runbook_url"]);
        assert!(
            link == format!("docs/alerts.md#{}", name.to_lowercase())
                || link == "docs/runbook.md#{{ $labels.cause }}",
            "{name} links to {link}"
        );
    }
}
