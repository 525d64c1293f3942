//! Which tests run on which kernel.

use clap::ValueEnum;

use super::kernel::Series;

/// The kernels of the short form.
pub const IN_CI: [Series; 2] = [Series::V5_10, Series::V6_12];
/// On both: a fault of each signal, the two full tables, and the BTF offsets.
const SHORT: &[&str] = &[
    "connections::each_connection",
    "vm::a_fault_of_each",
    "vm::full_",
    "trust::offsets",
];
/// What is different on an old kernel.
const SHORT_ON_OLD: &[&str] = &[
    "forward_policy_of_drop_is_named::FLANNEL",
    "old_kernels::sockets_that_close",
    "old_kernels::the_charts_capabilities",
    "old_kernels::tunnel_address",
    "why::watching::without_privilege_a_rule",
];
/// Lockdown, and each kind of tunnel blocked and repaired.
const SHORT_ON_NEW: &[&str] = &[
    "lockdown::confidentiality",
    "networks::path::blocked_tunnel_is_named_and_clears::guest::CALICO_IPIP",
    "networks::path::blocked_tunnel_is_named_and_clears::guest::FLANNEL_WIREGUARD",
    "networks::path::blocked_tunnel_is_named_and_clears::guest::GENEVE_FLOW_BASED",
];
/// What depends most on the kernel's version: every signal, most causes on flannel, a plugin's
/// syscalls, and a blocked way on each transport. The other tests are about rules.
const MATRIX: &[&str] = &[
    "^vm::",
    "^signals::",
    "^services::(guest|proxy::deleted_nftables|dns::dns_without)",
    "^why::(drops::(a_|each_)|watching::(a_tunnels|without_privilege_a_rule))",
    "^routing::connections::",
    "^trust::(crash|offsets|packets|without_programs)",
    "::FLANNEL$",
    "^etcd::faults::(each_way_that_a_firewall|connection_older|missing_routes)",
    "^setup::(failures::a_plugin_that_crashes|hangs::each_kind_of_wait|overload::the_next_owner)",
    "syscalls_of_a_plugin",
    "networks::healthy::idle_then_busy_cluster::.*(CALICO_IPIP|L_WIREGUARD|_FLOW_BASED|CALICO_BGP)$",
    "networks::path::blocked_tunnel_is_named.*(CALICO_IPIP|_WIREGUARD|_FLOW_BASED|KUBE_ROUTER)$",
    "networks::path::narrow_hop.*(CALICO_IPIP|CILIUM_GENEVE)$",
    "networks::path::source_check_on_a_peer.*HOST_GW$",
    "networks::node::forward_policy_of_drop.*(CALICO_IPIP|L_WIREGUARD|HOST_GW)$",
    "networks::node::own_firewall.*(CALICO_IPIP|L_WIREGUARD|_FLOW_BASED)$",
    "networks::commands::trace_shows.*(CALICO_IPIP|L_WIREGUARD|_FLOW_BASED)$",
    "networks::cloud::forward_policy_of_drop.*WEAVE$",
    "antrea::blocked_tunnel",
    "open_vswitch::healthy_then_blocked",
];

/// One boot of a kernel, and the tests that run on it.
pub struct Guest {
    pub series: Series,
    /// Extended regular expressions. The guest fails if one of them matches no test's name.
    pub patterns: Vec<String>,
    /// Whether it gets BIRD, etcd, Open vSwitch and OVN, which are large.
    pub has_servers: bool,
}

impl Guest {
    /// What CI runs.
    pub fn short_form() -> Vec<Self> {
        let guests = IN_CI.into_iter().zip([SHORT_ON_OLD, SHORT_ON_NEW]);
        Vec::from_iter(guests.map(|(series, own)| Self {
            has_servers: false,
            ..Self::new(series, SHORT.iter().chain(own))
        }))
    }

    pub fn matrix() -> Vec<Self> {
        Self::on_each_kernel(MATRIX)
    }

    pub fn on_each_kernel(patterns: &[impl ToString]) -> Vec<Self> {
        let kernels = Series::value_variants().iter();
        Vec::from_iter(kernels.map(|&series| Self::new(series, patterns)))
    }

    /// Divides the tests of these exact `names` among at most `count` guests of the newest kernel.
    pub fn sharing(names: &[String], count: usize) -> Vec<Self> {
        let patterns = Vec::from_iter(names.iter().map(|name| format!("^{name}$")));
        let share = |first| patterns.iter().skip(first).step_by(count);
        let guests = 0..count.min(names.len());
        Vec::from_iter(guests.map(|first| Self::new(Series::V6_12, share(first))))
    }

    fn new<'a>(
        series: Series,
        patterns: impl IntoIterator<Item = &'a (impl ToString + 'a)>,
    ) -> Self {
        Self {
            series,
            patterns: Vec::from_iter(patterns.into_iter().map(ToString::to_string)),
            has_servers: true,
        }
    }
}

/// The short form's patterns are plain words, so this agrees with the guests' grep.
pub fn is_in_short_form(test: &str) -> bool {
    let words = [SHORT, SHORT_ON_OLD, SHORT_ON_NEW].concat();
    words.into_iter().any(|word| test.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_test_goes_to_one_guest_and_no_guest_is_idle() {
        let shares = |count| {
            let guests = Guest::sharing(&["a", "b", "c"].map(String::from), count);
            Vec::from_iter(guests.iter().map(|guest| guest.patterns.join(" ")))
        };
        assert_eq!(shares(2), ["^a$ ^c$", "^b$"]);
        assert_eq!(shares(8), ["^a$", "^b$", "^c$"]);
    }
}
