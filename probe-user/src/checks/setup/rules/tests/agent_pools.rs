//! Pools that a network agent manages.

use super::*;
use crate::checks::setup::state::{AgentPool, EmptyPool, Usage};
use crate::contract::report::Cause::{CniFailing, IpamExhausted};
use crate::contract::report::State::{Degraded, Failed};

const TENANTS: [&str; 2] = ["shop/web-0", "billing/api"];
const CILIUM: &str = "unable to allocate IP via local cilium agent: [POST /ipam][502] postIpamFailure \"range is full\"";

fn usage(range: &str, size: u64, held: u64) -> Usage {
    let ranges = vec![range.parse().unwrap()];
    Usage { ranges, size, held }
}

impl Node {
    fn exhaust_pool(&mut self, pods: &[&str], message: &str, pool: AgentPool) {
        self.keep_failing(pods, message, 1);
        self.give(Input::AgentPool(pool));
        self.keep_failing(pods, message, 2);
    }
}

#[test]
fn a_full_pool_says_how_many_addresses_no_pod_holds_or_else_what_is_known() {
    let allocations = AgentPool::Allocations {
        count: 27,
        without_pod: vec![[10, 0, 3, 9].into()],
    };
    let cases: [(_, _, &[_]); 5] = [
        (
            CILIUM,
            AgentPool::NodeRange(usage("10.128.68.0/23", 509, 31)),
            &[
                "no pod holds 478 of the 509",
                "10.128.68.0/23",
                "cilium-dbg",
            ],
        ),
        (
            "cannot allocate new block due to per host block limit",
            AgentPool::Blocks(usage("100.96.3.0/24", 255, 20)),
            &[
                "no pod holds 235 of the 255",
                "only Calico's datastore",
                "ipam check",
            ],
        ),
        (
            "failed to request 1 IPv4 addresses. IPAM allocated only 0",
            AgentPool::Blocks(usage("10.233.64.0/26", 63, 63)),
            &["no pod holds 0 of the 63", "add a pool"],
        ),
        (
            "add cmd: failed to assign an IP address to container",
            allocations,
            &["no pod holds 1 of the 27", "10.0.3.9", "only EC2 knows"],
        ),
        (
            "not enough IPs available",
            AgentPool::Unseen { pods: 12 },
            &["12 pods with an address", "size is unknown"],
        ),
    ];
    for (message, pool, mentions) in cases {
        let mut node = Node::new();
        node.exhaust_pool(&TENANTS, message, pool);
        node.expect(IpamExhausted, Failed, mentions);
    }
}

#[test]
fn of_a_range_that_all_nodes_share_only_this_nodes_part_is_known() {
    let message = "error at storage engine: Could not allocate IP in range: ip: 172.16.0.1 / - 172.16.0.6 / range: 172.16.0.0/29";
    let mut node = Node::new();
    node.fail_pod(TENANTS[0], message);
    let Some(EmptyPool::Whereabouts(range)) = node.step.model().pool_to_count() else {
        panic!("no range was read");
    };
    node.exhaust_pool(&TENANTS, message, AgentPool::Shared { range, held: 2 });
    let mentions = ["hold 2 of the 6 in 172.16.0.1-172.16.0.6", "cannot tell"];
    node.expect(IpamExhausted, Failed, &mentions);
}

#[test]
fn one_tenants_message_names_the_cause_only_if_pods_fill_the_range() {
    for (held, cause, count) in [
        (252, IpamExhausted, "1 of the 253"),
        (9, CniFailing, "244 of the 253"),
    ] {
        let mut node = Node::new();
        node.start_pod("kube-system/dns");
        let pool = AgentPool::NodeRange(usage("10.0.1.0/24", 253, held));
        node.exhaust_pool(&["shop/web-0", "shop/web-1"], CILIUM, pool);
        node.expect(cause, Degraded, &[count]);
    }
}
