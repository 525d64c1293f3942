//! IPVS, which needs a guest's kernel.

use super::*;

#[test]
#[ignore = "needs a guest"]
fn ipvs_that_is_cleared_fails_the_node() {
    expect_rules_to_be_read(&ServiceLab::new(Backend::Ipvs));
}

#[test]
#[ignore = "needs a guest"]
fn ipvs_without_real_servers_for_dns_is_named() {
    expect_no_endpoints_to_be_named(&mut ServiceLab::new(Backend::Ipvs));
}
