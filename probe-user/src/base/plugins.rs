//! Facts about network plugins that more than one check needs.

use super::tables::Route;

/// The route protocol numbers of Calico's daemons, BIRD and Felix.
pub const CALICO_PROTOCOLS: [u8; 2] = [12, 80];

pub fn is_calicos(route: &Route) -> bool {
    CALICO_PROTOCOLS.contains(&route.protocol)
}

pub const FLANNEL_SUBNET_FILE: &str = "/run/flannel/subnet.env";
