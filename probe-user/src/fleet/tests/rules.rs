//! One fault is one incident, and two stay two.

use proptest::prelude::*;

use super::*;

const ZONE: &str = "topology.kubernetes.io/zone";
const BLOCKED: &str = "tunnel_blocked";

#[test]
fn a_healthy_fleet_is_complete_only_if_every_node_has_a_verdict() {
    assert!(Scene::of(5).expect(&[]).is_complete());
    let doubts: [fn(&mut Value); 8] = [
        |it| it["details"]["etcd"]["blind"] = json!(["no hook"]),
        |it| it["details"]["setup"]["in_boot_grace"] = true.into(),
        |it| it["details"]["routing"]["is_starting"] = true.into(),
        |it| it["details"]["routing"]["suspicion"] = "a peer may be lost".into(),
        |it| it["checks"]["routing"] = "wobbly".into(),
        |it| it["checks"]["routing"] = "failed".into(),
        |it| it["schema"] = 2.into(),
        |it| it["time"] = json!(at(0)),
    ];
    for doubt in doubts {
        let found = Scene::of(5).edit(2..=2, doubt).expect(&[]);
        assert!(
            !found.is_complete() && found.nodes[1].standing == Standing::NoVerdict,
            "{:?}",
            found.nodes[1]
        );
    }
    let found = Scene::of(5).silent(2..=2).expect(&[]);
    assert!(!found.is_complete() && found.nodes[1].standing == Standing::Silent);
}

#[test]
fn a_node_that_kubernetes_keeps_pods_from_is_not_healthy() {
    let with = |scene: Scene, kind: &str, status: &str| {
        let mut scene = scene.label(1..=3, ZONE, "a");
        let condition = json!({"type": kind, "status": status, "message": "as it says"});
        scene.objects.as_mut().unwrap()[1]["status"]["conditions"] = json!([condition]);
        scene.overview()
    };
    for (kind, status, reason) in [
        ("Ready", "Unknown", "reaches the API server"),
        ("Ready", "False", "NotReady (as it says)"),
        ("NetworkUnavailable", "True", "has NetworkUnavailable"),
    ] {
        let found = with(Scene::of(3), kind, status);
        let node = &found.nodes[1];
        assert!(!found.is_complete() && node.standing == Standing::NoVerdict);
        assert!(node.reason.as_ref().unwrap().contains(reason), "{node:?}");
    }
    assert!(with(Scene::of(3), "Ready", "True").is_complete());
    assert!(with(Scene::of(3), "NetworkUnavailable", "False").is_complete());
    let explained = Scene::of(3).fails(2..=2, "setup", "network_not_ready");
    assert_eq!(with(explained, "Ready", "False").nodes[1].reason, None);
}

#[test]
fn a_windows_node_is_listed_and_withholds_no_verdict() {
    let mut gathered = Scene::of(3)
        .label(3..=3, "kubernetes.io/os", "windows")
        .gathered();
    gathered.reports.pop();
    let found = overview(gathered);
    assert!(found.is_complete() && found.nodes[2].standing == Standing::NotCovered);
}

#[test]
fn nodes_that_die_together_are_one_incident_and_a_later_one_is_another() {
    let scene = Scene::of(40)
        .label(1..=40, ZONE, "a")
        .label(1..=6, ZONE, "b")
        .dead(1..=6)
        .later()
        .dead(30..=30);
    let found = scene.expect(&[
        "Unreachable peer_unreachable n1..n6",
        "Unreachable peer_unreachable n30",
    ]);
    assert_eq!(shared(&found.incidents[0].shared), ["zone b"]);
    assert_eq!(found.incidents[1].seen_by.len(), 33);
}

#[test]
fn two_dead_nodes_are_one_incident_only_if_they_share_a_place() {
    let scene = Scene::of(12).label(1..=12, ZONE, "a").dead(3..=4);
    scene.expect(&[
        "Unreachable peer_unreachable n3",
        "Unreachable peer_unreachable n4",
    ]);
    scene
        .label(3..=4, ZONE, "b")
        .expect(&["Unreachable peer_unreachable n3 n4"]);
}

#[test]
fn the_last_node_standing_is_not_at_fault() {
    let survivor = || Scene::of(3).loses_all(1..=1, "peer_unreachable");
    survivor().silent(2..=3).expect(&[
        "Unreachable peer_unreachable n2",
        "Unreachable peer_unreachable n3",
    ]);
    survivor()
        .loses(2..=3, 1..=1, "peer_unreachable")
        .expect(&["Unreachable peer_unreachable n1"]);
    Scene::of(4)
        .fails(2..=4, "routing", "local_firewall")
        .loses_all(1..=1, BLOCKED)
        .expect(&["Node local_firewall n2 n3 n4"]);
}

#[test]
fn a_few_saved_reports_of_many_excuse_nobody() {
    let of_many =
        |it: &mut Value| it["details"]["routing"]["summary"] = "99 of 99 peers lost".into();
    let scene = Scene::of(2)
        .edit(1..=2, of_many)
        .loses_all(1..=1, BLOCKED)
        .fails(2..=2, "routing", "device_down");
    assert_eq!(scene.overview().incidents.len(), 2);
}

#[test]
fn the_side_that_knows_a_reason_names_the_cause() {
    Scene::of(6)
        .loses_all(1..=1, "tunnel_tcp_blocked")
        .loses_at(2..=3, 1..=1, "checksum_errors", "peer")
        .loses(4..=6, 1..=1, "tunnel_tcp_blocked")
        .expect(&["Unreachable checksum_errors n1"]);
    Scene::of(6)
        .loses_at(1..=1, 2..=2, "peer_port_closed", "peer")
        .loses(2..=2, 1..=1, BLOCKED)
        .expect(&["Path peer_port_closed n2"]);
}

#[test]
fn an_entry_is_the_fault_of_the_few_that_lack_it_or_of_the_node_that_all_lack() {
    let lacking = |nodes| Scene::of(20).loses_at(nodes, 20..=20, "route_missing", "local");
    lacking(1..=2)
        .loses(20..=20, 1..=2, BLOCKED)
        .expect(&["Node route_missing n1 n2"]);
    lacking(1..=19)
        .loses_all(20..=20, BLOCKED)
        .expect(&["Unreachable route_missing n20"]);
}

#[test]
fn a_new_node_that_no_firewall_admits_is_not_at_fault() {
    Scene::of(8)
        .loses_at(1..=7, 8..=8, "local_firewall", "local")
        .loses_all(8..=8, BLOCKED)
        .expect(&["Node local_firewall n1..n7"]);
}

#[test]
fn a_fault_that_peers_cannot_feel_explains_nothing() {
    for (check, cause) in [
        ("routing", "masquerade_missing"),
        ("setup", "ipam_exhausted"),
    ] {
        let scene = Scene::of(8)
            .fails(1..=1, check, cause)
            .loses(2..=8, 1..=1, BLOCKED);
        scene.expect(&["Unreachable tunnel_blocked n1", &format!("Node {cause} n1")]);
    }
}

#[test]
fn a_lost_subnet_file_does_not_explain_a_tunnel_that_is_set_up_and_silent() {
    Scene::of(5)
        .fails(1..=1, "setup", "subnet_file_missing")
        .loses_all(1..=1, BLOCKED)
        .loses(2..=5, 1..=1, BLOCKED)
        .expect(&[
            "Unreachable tunnel_blocked n1",
            "Node subnet_file_missing n1",
        ]);
}

#[test]
fn a_plugin_that_fails_once_its_node_is_cut_off_is_no_second_incident() {
    let (cut, fails) = (
        |it: Scene| it.fails(1..=1, "routing", "device_down"),
        |it: Scene| it.fails(1..=1, "setup", "cni_failing"),
    );
    fails(cut(Scene::of(5)).later()).expect(&["Node device_down n1"]);
    cut(fails(Scene::of(5)).later()).expect(&["Node cni_failing n1", "Node device_down n1"]);
}

#[test]
fn a_split_names_its_smaller_side_and_what_each_side_shares() {
    for (edge, size) in [(2, 5), (3, 40), (150, 400)] {
        let scene = Scene::of(size)
            .label(1..=size, ZONE, "a")
            .label(1..=edge, ZONE, "b");
        let found = scene.apart(1..=edge, edge + 1..=size, BLOCKED).overview();
        let [split] = &found.incidents[..] else {
            panic!("{:#?}", found.incidents)
        };
        assert_eq!(
            (split.kind, split.nodes.len(), split.seen_by.len()),
            (Kind::Split, edge, size)
        );
        assert_eq!(
            [0, 1].map(|side| shared(&split.sides[side].shared)),
            [["zone b"], ["zone a"]]
        );
        assert!(found.reach.groups.len() <= 5);
    }
}

#[test]
fn a_split_stays_one_while_its_findings_open_or_a_node_of_it_is_silent() {
    let opening = Scene::of(6)
        .loses(1..=4, 5..=5, BLOCKED)
        .loses(5..=6, 1..=1, BLOCKED);
    opening.expect(&["Split tunnel_blocked n5 n6"]);
    Scene::of(9)
        .apart(1..=6, 7..=9, "peer_unreachable")
        .silent(9..=9)
        .expect(&["Split peer_unreachable n7 n8 n9"]);
}

#[test]
fn a_split_that_may_have_more_sides_than_the_reports_show_says_so() {
    let scene =
        Scene::of(330)
            .apart(1..=110, 111..=330, BLOCKED)
            .apart(111..=220, 221..=330, BLOCKED);
    let found = scene.expect(&["Split tunnel_blocked n1..n110"]);
    assert!(
        found.incidents[0]
            .evidence
            .concat()
            .contains("may be split again")
    );
}

#[test]
fn loss_inside_each_subnet_is_one_incident_that_says_so() {
    let mut scene = Scene::of(60);
    for (number, nodes) in [1..=30, 31..=55, 56..=60].into_iter().enumerate() {
        scene = scene.edit(nodes.clone(), |it| {
            it["host"]["subnets"] = json!([format!("10.{number}.0.0/16")])
        });
        scene = scene.loses(nodes.clone(), nodes, "pod_traffic_blocked");
    }
    let found = scene.expect(&["Path pod_traffic_blocked n1..n60"]);
    assert!(
        found.incidents[0]
            .summary
            .contains("nodes of the same subnet")
    );
}

#[test]
fn a_split_hides_no_other_fault() {
    Scene::of(20)
        .apart(1..=14, 15..=18, BLOCKED)
        .later()
        .apart(1..=1, 2..=2, BLOCKED)
        .apart(3..=3, 4..=4, "mtu_blackhole")
        .dead(20..=20)
        .fails(19..=19, "routing", "local_firewall")
        .loses(1..=18, 19..=19, BLOCKED)
        .expect(&[
            "Split tunnel_blocked n15..n18",
            "Node local_firewall n19",
            "Unreachable peer_unreachable n20",
            "Path tunnel_blocked n1 n2",
            "Path mtu_blackhole n3 n4",
        ]);
}

#[test]
fn two_nodes_that_have_each_lost_a_few_peers_are_no_split() {
    Scene::of(30)
        .apart(1..=1, 10..=14, BLOCKED)
        .later()
        .apart(2..=2, 14..=19, BLOCKED)
        .expect(&[
            "Unreachable tunnel_blocked n2",
            "Unreachable tunnel_blocked n1",
        ]);
}

#[test]
fn the_same_setup_fault_on_two_fifths_says_what_sets_them_apart() {
    let found = Scene::of(50)
        .label(1..=50, "karpenter.sh/nodepool", "old")
        .label(31..=50, "karpenter.sh/nodepool", "new")
        .label(1..=40, ZONE, "a")
        .label(41..=50, ZONE, "b")
        .edit(30..=50, |it| it["host"]["kernel"] = "6.12".into())
        .fails(31..=50, "setup", "subnet_file_missing")
        .fails(31..=50, "routing", "device_missing")
        .loses(1..=30, 31..=50, "peer_port_closed")
        .expect(&["Node subnet_file_missing n31..n50"]);
    assert_eq!(
        shared(&found.incidents[0].shared),
        ["pool new", "kernel 6.12"]
    );
}

#[test]
fn two_plugins_that_fail_are_two_faults() {
    Scene::of(10)
        .says(1..=3, "failed", ["setup", "cni_failing", "calico", "local"])
        .says(4..=5, "failed", ["setup", "cni_failing", "multus", "local"])
        .expect(&["Node cni_failing n1 n2 n3", "Node cni_failing n4 n5"]);
}

#[test]
fn an_etcd_member_is_blamed_once_and_by_its_own_reason() {
    let refused = || {
        Scene::of(5).says(
            1..=2,
            "degraded",
            ["etcd", "etcd_refused", "10.0.0.3:2380", "peer"],
        )
    };
    refused().expect(&["Node etcd_refused n3"]);
    refused()
        .fails(3..=3, "etcd", "etcd_not_started")
        .expect(&["Node etcd_not_started n3"]);
    let timeout = |endpoint| ["etcd", "etcd_timeout", endpoint, "path"];
    Scene::of(5)
        .says(1..=1, "failed", timeout("10.0.0.2:2379"))
        .says(1..=1, "failed", timeout("10.0.0.3:2379"))
        .expect(&["Node etcd_timeout n1"]);
}

#[test]
fn what_the_cluster_shares_is_one_incident_and_blames_no_node() {
    let dns = |replica| ["services", "dns_server_failing", replica, "peer"];
    let found = Scene::of(4)
        .says(1..=3, "degraded", dns("10.244.1.4:53"))
        .says(2..=3, "degraded", dns("10.244.2.4:53"))
        .expect(&["Shared dns_server_failing n1 n2 n3"]);
    let standings = Vec::from_iter(found.nodes.iter().map(|it| it.standing));
    assert_eq!(standings[..3], [Standing::Affected; 3]);
}

#[test]
fn a_node_that_alone_cannot_reach_the_api_server_is_at_fault() {
    let lost = [
        "services",
        "api_server_unreachable",
        "10.0.0.1:6443",
        "path",
    ];
    (Scene::of(4).says(3..=3, "degraded", lost)).expect(&["Node api_server_unreachable n3"]);
    (Scene::of(4).says(2..=3, "degraded", lost)).expect(&["Shared api_server_unreachable n2 n3"]);
}

#[test]
fn an_api_server_whose_etcd_has_failed_is_that_fault() {
    Scene::of(4)
        .says(
            2..=4,
            "degraded",
            [
                "services",
                "api_server_unreachable",
                "10.0.0.1:6443",
                "peer",
            ],
        )
        .fails(1..=1, "etcd", "etcd_not_started")
        .expect(&["Node etcd_not_started n1"]);
}

#[test]
fn routes_to_a_removed_node_are_a_note_only_where_every_node_is_known() {
    let scene = || Scene::of(5).loses(1..=5, 9..=9, "peer_unreachable");
    let found = scene().label(1..=5, ZONE, "a").expect(&[]);
    assert!(found.notes[0].contains("10.0.0.9"));
    scene().expect(&["Unreachable peer_unreachable 10.0.0.9"]);
    // It may be a second address of the silent node.
    scene()
        .label(1..=5, ZONE, "a")
        .silent(5..=5)
        .expect(&["Unreachable peer_unreachable 10.0.0.9"]);
}

#[test]
fn a_newer_daemons_causes_merge_by_their_locus_and_subject() {
    Scene::of(6)
        .fails(1..=1, "routing", "cosmic_rays")
        .loses(2..=6, 1..=1, "pod_traffic_blocked")
        .expect(&["Node cosmic_rays n1"]);
    Scene::of(6)
        .apart(1..=4, 5..=6, "solar_wind")
        .expect(&["Split solar_wind n5 n6"]);
    Scene::of(6)
        .loses_all(1..=1, "solar_wind")
        .loses(2..=6, 1..=1, "solar_wind")
        .expect(&["Unreachable solar_wind n1"]);
    Scene::of(6)
        .fails(1..=4, "dns", "no_upstream")
        .expect(&["Node no_upstream n1..n4"]);
}

#[test]
fn nodes_that_share_a_host_name_are_both_heard() {
    let found = Scene::of(3)
        .edit(1..=3, |it| it["node"] = "localhost".into())
        .fails(2..=2, "setup", "cni_failing")
        .overview();
    assert_eq!((found.nodes.len(), found.incidents.len()), (3, 1));
}

#[test]
fn a_wrong_clock_does_not_move_the_onset() {
    let mut gathered = Scene::of(3)
        .fails(1..=1, "routing", "device_down")
        .gathered();
    gathered
        .reports
        .iter_mut()
        .for_each(|it| it.set_clock(at(7200)));
    assert_eq!(overview(gathered).incidents[0].since, at(3600));
}

const CAUSES: [(&str, &str); 12] = [
    ("routing", BLOCKED),
    ("routing", "peer_unreachable"),
    ("routing", "local_firewall"),
    ("routing", "route_missing"),
    ("routing", "packet_loss"),
    ("routing", "subnet_conflict"),
    ("routing", "novel"),
    ("routing", "vtep_mac_mismatch"),
    ("setup", "subnet_file_missing"),
    ("setup", "cni_failing"),
    ("etcd", "etcd_timeout"),
    ("etcd", "etcd_no_quorum"),
];

proptest! {
    #![proptest_config(crate::base::seeded(200))]

    #[test]
    fn no_finding_is_ever_dropped(
        claims in prop::collection::vec((1..9_usize, 0..14_usize, 0..CAUSES.len(), 0..3_usize, 0..200_i64), 0..40),
        silent in 0..3_usize,
    ) {
        let mut scene = Scene::of(8 + silent).silent(9..=8 + silent);
        for (node, about, cause, locus, since) in claims {
            let (check, cause) = CAUSES[cause];
            let subject = match about {
                0 | 13 => "flannel.1".into(),
                12 => "10.244.0.0/24".into(),
                peer => address(peer),
            };
            let state = if about == 0 { "failed" } else { "degraded" };
            scene.add(node, state, finding(check, cause, &subject, ["local", "peer", "path"][locus], since));
        }
        let fleet = Fleet::new(scene.gathered(), at(0));
        let faults = blame::blame(&fleet, fleet.claims()).faults;
        for claim in fleet.claims() {
            let mut kept = faults.iter().flat_map(|it| &it.claims);
            prop_assert!(kept.any(|it| std::ptr::eq(it.finding, claim.finding)), "{:?}", claim.finding);
        }
        let incidents = fleet.overview(None).unwrap().incidents;
        prop_assert!(incidents.iter().all(|it| !it.nodes.is_empty() && !it.seen_by.is_empty()));
        prop_assert_eq!(fleet.timeline(None).unwrap().incidents.is_empty(), incidents.is_empty());
    }
}

#[test]
fn a_node_with_a_stale_entry_stays_the_only_one_at_fault_when_it_accuses_its_peer() {
    let first = || Scene::of(4).loses_at(3..=3, 2..=2, "vtep_mac_mismatch", "peer");
    first().expect(&["Node vtep_mac_mismatch n2"]);
    let later = first().loses_at(2..=2, 3..=3, "vtep_mac_mismatch", "peer");
    later.hears(2..=2).expect(&["Node vtep_mac_mismatch n2"]);
}

#[test]
fn the_next_step_covers_each_of_a_few_nodes() {
    let advise = |report: &mut Value| {
        for finding in report["findings"].as_array_mut().unwrap() {
            finding["next"] = format!("restart {}", finding["subject"].as_str().unwrap()).into();
        }
    };
    let scene = Scene::of(6).loses_at(1..=1, 4..=5, "vtep_mac_mismatch", "peer");
    let found = scene
        .edit(1..=1, advise)
        .expect(&["Node vtep_mac_mismatch n4 n5"]);
    assert_eq!(
        found.incidents[0].next,
        "restart 10.0.0.4; and restart 10.0.0.5"
    );
}

#[test]
fn a_stopped_agent_is_noted_before_anything_fails() {
    let stop =
        |report: &mut Value| report["details"]["routing"]["stopped_agent"] = "flanneld".into();
    let found = Scene::of(3).edit(2..=2, stop).expect(&[]);
    assert!(
        found.notes[0].starts_with("flanneld is not running on n2,"),
        "{found:#?}"
    );
}
