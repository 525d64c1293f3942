//! A pod can write part of its plugin's message, so that text must decide nothing.

use std::net::Ipv4Addr;

use super::*;
use crate::checks::setup::state::{LeaseFolder, PoolConfig};
use crate::contract::report::Cause::{
    CniBinaryMissing, CniFailing, IpamExhausted, SubnetFileMissing,
};
use crate::contract::report::State::{Degraded, Failed};

const SHOP: [&str; 2] = ["shop/web-0", "shop/web-1"];
const TENANTS: [&str; 2] = ["shop/web-0", "billing/api"];
const OLD_BRIDGE: &str = "\"cni0\" already has an IP address different from 10.1.0.1/24";
const HINT_MESSAGES: [&str; 9] = [
    "/subnet.env",
    "open /run/flannel/subnet.env: no such file or directory",
    "loadFlannelSubnetEnv failed",
    "failed to find plugin \"made-up\" in path [/cni]",
    "range is full",
    "no IP addresses available in range set: 10.1.0.1-10.1.0.2",
    "no IP addresses available in range set: 10.1.0.9-10.1.0.9",
    "Unauthorized",
    OLD_BRIDGE,
];

impl Node {
    /// A node whose pool has one lease. The range comes from `subnets`, or else from host-local's
    /// error.
    fn with_bridge(subnets: &[&str], bridge_address: [u8; 4]) -> Self {
        let leases = LeaseFolder {
            config: PoolConfig {
                uses_node_ranges: true,
                bridge: Some("cni0".into()),
                ..PoolConfig::default()
            },
            node_subnets: subnets.iter().map(|it| it.parse().unwrap()).collect(),
            leased: vec![Ipv4Addr::new(10, 1, 0, 2).into()],
            bridge_addresses: vec![bridge_address.into()],
        };
        let mut node = Self::with(|it| it.leases = Some(leases));
        node.start_pod("other/api");
        node.wait(5);
        node
    }

    fn keep_failing_beside_surveys(&mut self, pods: &[&str], message: &str) {
        for _ in 0..3 {
            self.keep_failing(pods, message, 1);
            self.change(|_| {});
        }
        self.wait(1);
    }
}

#[test]
fn nothing_that_one_tenant_writes_picks_the_cause_the_subject_or_the_state() {
    for words in HINT_MESSAGES {
        let quoted = format!("failed to parse '{words}' as JSON");
        for message in [quoted, format!("no network named {words}")] {
            for (pods, subnets) in [
                (&SHOP[..1], &[][..]),
                (&SHOP, &[]),
                (&SHOP, &["10.1.0.0/24"]),
            ] {
                let mut node = Node::with_bridge(subnets, [10, 1, 0, 1]);
                node.keep_failing_beside_surveys(pods, &message);
                let finding = node.expect(CniFailing, Degraded, &[words]);
                assert_eq!(finding.subject, "net");
                assert_eq!(node.history, [None, Some(CniFailing)], "{message}");
                assert_eq!(node.step.model().installation.full_pool(), None);
            }
        }
    }
}

#[test]
fn quoted_words_are_no_hint_in_any_number_of_namespaces() {
    for words in HINT_MESSAGES {
        let mut node = Node::new();
        node.keep_failing(&TENANTS, &format!("failed to parse '{words}' as JSON"), 12);
        let finding = node.expect(CniFailing, Failed, &[]);
        assert_eq!(finding.impact, Impact::FailedUnproven, "{words}");
    }
}

#[test]
fn a_pods_name_neither_blames_the_node_nor_excuses_it() {
    for name in [
        "subnet.env",
        "unauthorized",
        "annotation-api",
        "noavailableaddress",
    ] {
        let mut node = Node::new();
        let pods = [format!("a/{name}"), format!("b/{name}")];
        for _ in 0..12 {
            for pod in &pods {
                let call = node.add("net", pod);
                node.fail_open(call, &format!("/var/lib/net/{name}"));
                node.refuse(call, 999, &format!("no answer for /pods/{name}"));
            }
            node.wait(12);
        }
        let finding = node.expect(CniFailing, Failed, &[]);
        assert_eq!(finding.impact, Impact::FailedUnproven, "{name}");
    }
}

#[test]
fn one_pod_that_asks_for_flannel_does_not_fail_a_node_of_another_network() {
    let mut node = Node::without_lease();
    node.start_pod("other/api");
    for _ in 0..4 {
        let call = node.add("net", "shop/web-0");
        node.fail_open(call, "/run/flannel/subnet.env");
        node.refuse(call, 999, HINT_MESSAGES[1]);
        node.wait(12);
    }
    node.expect(CniFailing, Degraded, &["subnet.env: ENOENT"]);
}

#[test]
fn several_namespaces_confirm_a_hint() {
    for (message, cause, subject) in [
        (
            "connection is unauthorized: Unauthorized",
            CniFailing,
            "net",
        ),
        (OLD_BRIDGE, CniFailing, "net"),
        (
            HINT_MESSAGES[1],
            SubnetFileMissing,
            "/run/flannel/subnet.env",
        ),
    ] {
        let mut node = Node::new();
        node.keep_failing(&TENANTS, message, 20);
        let finding = node.expect(cause, Failed, &[]);
        assert_eq!(
            (finding.impact, &finding.subject.to_string()[..]),
            (Impact::Failed, subject)
        );
    }
    let mut node = Node::new();
    let message =
        "error adding container to network \"a\": failed to find plugin \"ptp\" in path [/cni]";
    node.keep_failing(&TENANTS, message, 3);
    assert_eq!(node.expect(CniBinaryMissing, Failed, &[]).subject, "ptp");
}

#[test]
fn a_stale_bridge_address_fails_the_node_even_in_one_namespace() {
    let mut node = Node::with_bridge(&["10.1.0.0/24"], [10, 7, 0, 1]);
    node.keep_failing_beside_surveys(&SHOP, OLD_BRIDGE);
    let mentions = ["cni0 has 10.7.0.1, and the pods' gateway is 10.1.0.1"];
    assert_eq!(
        node.expect(CniFailing, Failed, &mentions).impact,
        Impact::Failed
    );
}

#[test]
fn a_range_is_learned_from_host_local_even_behind_the_multus_daemon() {
    let mut node = Node::with_bridge(&[], [10, 1, 0, 1]);
    for pod in SHOP.repeat(2) {
        let shim = node.add("multus-shim", pod);
        let call = node.call(Verb::Add, "calico", pod);
        node.refuse_in(call, "host-local", NO_ADDRESS);
        node.refuse(shim, 999, NO_ADDRESS);
        node.change(|_| {});
        node.wait(7);
    }
    let mentions = ["multus-shim > calico > host-local"];
    assert_eq!(
        node.expect(IpamExhausted, Failed, &mentions).impact,
        Impact::Failed
    );
}

#[test]
fn failing_dels_fail_the_node_only_across_namespaces() {
    for (pods, state) in [(SHOP, Degraded), (TENANTS, Failed)] {
        let mut node = Node::new();
        for pod in pods.repeat(4) {
            let call = node.call(Verb::Del, "net", pod);
            node.refuse(call, 999, "Unauthorized");
            node.wait(6);
        }
        node.expect(CniFailing, state, &["every DEL"]);
    }
}

#[test]
fn waiting_for_a_controllers_annotation_is_not_the_pods_mistake() {
    let mut node = Node::new();
    let message = "CNI request failed with status 400: '[a/b 5e] failed to get pod annotation: \
        timed out waiting for annotations: context deadline exceeded'";
    node.keep_failing(&TENANTS, message, 3);
    node.expect(CniFailing, Failed, &["waiting for annotations"]);
}
