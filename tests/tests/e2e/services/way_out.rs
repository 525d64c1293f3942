//! Pods' packets to the outside. The router has no route back to a pod.

use netvitals_lab::{ECHO_PORT, Layout};

use super::*;

#[test]
fn lost_masquerading_is_named() {
    let lab = ServiceLab::new(Backend::IptablesNft);
    let node = lab.client();
    let (probe, _errands) = busy(&lab, node);
    // The API server is outside the pod network too, and is left working.
    node.sh(format!(
        "nft insert rule inet egress out ip daddr {} return",
        lab.outside_address
    ));
    probe
        .expect_only(Cause::EgressNotMasqueraded, "IPv4 masquerading")
        .expect_mention(lab.outside_address);
    node.sh("nft delete table inet egress");
    lab.masquerade(node);
    probe.expect_clear();
}

#[test]
fn with_an_outside_target_an_idle_node_sees_that_ipv6_was_never_masqueraded() {
    let lab = ServiceLab::on(Layout::IPV6, Backend::Nftables);
    let node = lab.client();
    node.sh(format!(
        "nft insert rule inet egress out ip6 daddr {} return",
        lab.outside_address
    ));
    let (_witnesses, target) = (
        lab.lab.start_witnesses(),
        format!("--outside-target=[{}]:{ECHO_PORT}", lab.outside_address),
    );
    let probe = node.serve_with(&["--witness-file=/run/witnesses", &target]);
    probe.expect_only(Cause::EgressNotMasqueraded, "IPv6 masquerading");
}
