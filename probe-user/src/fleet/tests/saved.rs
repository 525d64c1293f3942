//! Reports that real daemons gave during faults in a lab of network namespaces. Each file of
//! tests/fleet is the /findings of its nodes, one a line. node-N has the address 198.18.N.2.

use std::fs;
use std::path::Path;

use strum::VariantArray;

use super::*;
use crate::checks::replay;
use crate::contract::report::Cause;

const SCENES: [(&str, &[&str]); 19] = [
    ("own_firewall", &["Node local_firewall node-2"]),
    ("forward_policy", &["Node forward_dropped node-2"]),
    ("deleted_device", &["Node device_missing node-3"]),
    ("lost_route", &["Node route_missing node-1"]),
    ("changed_mac_ipv6", &["Node vtep_mac_mismatch node-1"]),
    (
        "changed_macs",
        &["Node vtep_mac_mismatch node-4 node-5 node-6"],
    ),
    ("stale_mac", &["Node vtep_mac_mismatch node-4 node-5"]),
    ("dead_node", &["Unreachable peer_unreachable 198.18.3.2"]),
    (
        "dead_etcd_member",
        &["Unreachable peer_unreachable 198.18.3.2"],
    ),
    ("one_way_node", &["Unreachable tunnel_blocked node-1"]),
    ("narrow_path", &["Unreachable mtu_blackhole node-2"]),
    ("everywhere", &["Unreachable tunnel_blocked node-1..node-4"]),
    ("one_way_path", &["Path tunnel_blocked node-1 node-3"]),
    ("within_subnets", &["Path tunnel_blocked node-1..node-7"]),
    ("split", &["Split tunnel_blocked node-5 node-6"]),
    ("three_subnets", &["Split tunnel_blocked node-3..node-6"]),
    (
        "routes_across_zones",
        &["Split route_missing node-4 node-5"],
    ),
    (
        "split_and_dead_node",
        &[
            "Split tunnel_blocked node-5 node-6",
            "Unreachable peer_unreachable 198.18.7.2",
        ],
    ),
    (
        "firewall_and_lost_entry",
        &["Node local_firewall node-2", "Node fdb_missing node-4"],
    ),
];

fn saved(scene: &str) -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fleet");
    fs::read_to_string(folder.join(format!("{scene}.jsonl"))).unwrap()
}

/// With a list of Nodes, each of which has the label at its position.
fn labelled(scene: &str, label: &str, values: &[&str]) -> Incident {
    let node = |(number, value): (usize, _)| {
        let address = json!({"address": format!("198.18.{number}.2")});
        json!({"metadata": {"name": format!("node-{number}"), "labels": {label: value}}, "status": {"addresses": [address]}})
    };
    let list = json!({"kind": "List", "items": Value::from_iter((1..).zip(values).map(node))});
    let mut incidents = overview(read(&format!("{}{list}", saved(scene)))).incidents;
    assert_eq!(incidents.len(), 1, "{incidents:#?}");
    incidents.remove(0)
}

#[test]
fn each_staged_fault_is_one_incident() {
    for (scene, incidents) in SCENES {
        assert_eq!(
            brief(&overview(read(&saved(scene))).incidents),
            incidents,
            "{scene}"
        );
    }
}

#[test]
fn reports_of_an_earlier_release_are_matched_by_elimination() {
    let simple = [
        "own_firewall",
        "deleted_device",
        "lost_route",
        "dead_node",
        "one_way_node",
        "one_way_path",
        "split",
    ];
    for (scene, incidents) in SCENES.iter().filter(|it| simple.contains(&it.0)) {
        let found = overview(read(&saved(scene).replace("\"host\":", "\"ignored\":")));
        assert_eq!(brief(&found.incidents), *incidents, "{scene}");
        assert!(found.notes[0].starts_with("no address is known"), "{scene}");
    }
    let released = include_str!("../../../tests/report-schema-1.json");
    assert!(read(released).skipped.is_empty());
}

#[test]
fn a_one_way_fault_says_which_way() {
    for (scene, way) in [
        ("one_way_path", "from node-1 to node-3"),
        ("one_way_node", "from the others to node-1"),
    ] {
        let evidence = &overview(read(&saved(scene))).incidents[0].evidence;
        assert!(evidence[0].contains(way), "{evidence:?}");
    }
    let evidence = &overview(read(&saved("split"))).incidents[0].evidence;
    assert!(!evidence.concat().contains("one-way"));
}

#[test]
fn labels_say_what_the_nodes_at_fault_share() {
    const ZONE: &str = "topology.kubernetes.io/zone";
    let sides = labelled("three_subnets", ZONE, &["a", "a", "b", "b", "c", "c"]).sides;
    assert_eq!(
        Vec::from_iter(sides.iter().flat_map(|it| shared(&it.shared))),
        ["zone c", "zone b", "zone a"]
    );
    let image = labelled(
        "changed_macs",
        "example.com/image",
        &["41", "41", "41", "42", "42", "42"],
    );
    assert_eq!(shared(&image.shared), ["example.com/image 42"]);
    let inside = labelled("within_subnets", ZONE, &["a", "a", "a", "b", "b", "c", "c"]);
    assert!(
        inside.summary.contains("nodes of the same zone"),
        "{inside:#?}"
    );
    assert_eq!(labelled("dead_node", ZONE, &["a"; 5]).nodes, ["node-3"]);
}

#[test]
fn the_recording_of_each_cause_gives_an_incident_of_that_cause() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings");
    for cause in Cause::VARIANTS.iter().map(<&str>::from) {
        let played = replay(&fs::read(folder.join(format!("{cause}.rec"))).unwrap()).unwrap();
        let digest = Digest::empty("node", played.report.time)
            .with_history(&json!(played.timeline).to_string(), &Wanted::default());
        let gathered = Gathered {
            reports: vec![digest.unwrap()],
            ..Gathered::default()
        };
        let timeline = Fleet::new(gathered, at(0)).timeline(None).unwrap();
        let incidents = brief(timeline.incidents.iter().map(|it| &it.incident));
        assert!(
            incidents.iter().any(|it| it.contains(cause)),
            "{cause}: {incidents:?}"
        );
    }
}
