//! Healthy situations with the signs of a fault, each beside that fault.

use super::cluster::*;
use crate::base::tables::*;
use crate::contract::report::Cause;

#[test]
fn part_of_a_range_is_diverted_only_if_its_packets_go_nowhere() {
    let part = "10.0.1.128/25".parse().unwrap();
    let to_another_link = route(part, UPLINK, "172.16.0.1".parse().ok());
    let mut cluster = Cluster::running(2);
    cluster.add_route(to_another_link);
    cluster.doubts_while("on purpose", |_| {});
    cluster.add_route(Route {
        action: Action::Blackhole,
        ..to_another_link
    });
    cluster.finds(Cause::RouteDiverted, part);
}
