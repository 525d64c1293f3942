//! Pods that each have a route of their own, on a node with no table of its peers, as in AWS, GKE
//! and Azure. Only the routes and rules that the pods had earlier show which ones a pod needs.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::LocalPods;
use crate::base::clock::Moment;
use crate::base::net::{Ifindex, is_one_address, network_around};
use crate::base::tables::{MAIN_TABLE, MAX_POD_LINKS, RuleAction, Tables};

/// The priorities of the rules that AWS's VPC CNI adds, and the default prefix of its pods' links.
const TO_POD: u32 = 512;
const FROM_POD: u32 = 1536;
const AWS_LINKS: &str = "eni";

#[derive(Debug, Default)]
pub struct RoutedPods {
    pods: BTreeMap<(IpAddr, Ifindex), RoutedPod>,
    /// The sysctl that turns forwarding off, and since when.
    pub forwarding_off: Option<(String, Moment)>,
}

#[derive(Clone, Copy, Debug)]
pub struct RoutedPod {
    pub address: IpAddr,
    pub link: Ifindex,
    /// The table that a rule sends, or used to send, the pod's packets to.
    table: Option<u32>,
    /// The interface that `table` leads to, or used to lead to.
    pub interface: Option<Ifindex>,
    /// Whether `interface` has ever had an IPv4 address. The VLAN device of a pod with a security
    /// group has none.
    interface_had_address: bool,
    /// The pod's fault, and since when the pod has had any fault.
    pub fault: Option<(RoutedPodFault, Moment)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RoutedPodFault {
    RouteGone,
    /// The pod's packets leave by the primary interface, with an address that belongs to another
    /// interface.
    SourceRuleGone {
        table: u32,
    },
    /// Packets from the pods of other interfaces leave the node instead of reaching the pod.
    DestinationRuleGone,
    NoDefaultRoute {
        table: u32,
    },
    NoAddress {
        interface: Ifindex,
    },
}

impl RoutedPods {
    pub fn iter(&self) -> impl Iterator<Item = &RoutedPod> {
        self.pods.values()
    }

    /// `judged` are the pods that an overlay's rules already look after.
    pub fn refresh(&mut self, tables: &Tables, judged: &LocalPods, now: Moment) {
        let routed = BTreeMap::from_iter(tables.routed_pods());
        // A route is not lost if it moved to another link, or if the link has a route to a new
        // address.
        let has_route = BTreeSet::from_iter(routed.iter().map(|(it, link)| (*link, it.is_ipv6())));
        self.pods.retain(|(address, link), _| {
            tables.links.contains_key(link)
                && routed
                    .get(address)
                    .map_or(!has_route.contains(&(*link, address.is_ipv6())), |it| {
                        it == link
                    })
        });
        for (&address, &link) in routed.iter().take(MAX_POD_LINKS) {
            let pod = RoutedPod {
                address,
                link,
                table: None,
                interface: None,
                interface_had_address: false,
                fault: None,
            };
            // A link with an address of its own is an uplink, or is judged by its subnet.
            if tables.addresses_on(link).all(is_one_address) {
                self.pods.entry((address, link)).or_insert(pod);
            }
        }
        self.pods
            .retain(|(address, _), _| judged.with_address(*address).is_none());

        let rules = PodRules::of(tables);
        for pod in self.pods.values_mut() {
            let fault = match routed.contains_key(&pod.address) {
                true => pod.rule_fault(tables, &rules),
                false => Some(RoutedPodFault::RouteGone),
            };
            pod.fault = fault.map(|it| (it, pod.fault.map_or(now, |(_, since)| since)));
        }
    }
}

#[derive(Default)]
struct PodRules {
    /// The table that each rule looks up, by the rule's priority and the pod's address.
    tables: BTreeMap<(u32, IpAddr), u32>,
    /// Whether a table other than main has a default route, as the table of each secondary
    /// interface does.
    has_other_interface: bool,
}

impl PodRules {
    fn of(tables: &Tables) -> Self {
        let mut found = Self::default();
        for rule in [false, true]
            .into_iter()
            .flat_map(|ipv6| tables.rules(ipv6).iter())
        {
            let pod = if rule.priority == TO_POD {
                rule.to
            } else {
                rule.from
            };
            let pod = pod.filter(|it: &IpNet| is_one_address(*it));
            if let (TO_POD | FROM_POD, Some(pod), RuleAction::Lookup(table)) =
                (rule.priority, pod, rule.action)
            {
                found.tables.insert((rule.priority, pod.addr()), table);
            }
        }
        found.has_other_interface = (tables.routes.to_anywhere())
            .any(|it| it.to.prefix_len() == 0 && it.table != MAIN_TABLE && it.hop().is_some());
        found
    }
}

impl RoutedPod {
    fn rule_fault(&mut self, tables: &Tables, rules: &PodRules) -> Option<RoutedPodFault> {
        let from = rules.tables.get(&(FROM_POD, self.address)).copied();
        self.table = from.or(self.table);
        if let Some(table) = self.table {
            let anywhere = network_around(self.address, 0, 0).addr();
            let interface = tables
                .routes
                .lookup_in(table, anywhere)
                .and_then(|it| it.device());
            self.interface = interface.or(self.interface);
            let has_address = |link| tables.addresses_on(link).any(|it| it.addr().is_ipv4());
            self.interface_had_address |= self.interface.is_some_and(has_address);
            // Forwarding needs no address, but the kernel removes an interface's routes with its
            // last address.
            let has_lost_address = |link: &Ifindex| {
                self.address.is_ipv4()
                    && self.interface_had_address
                    && tables.links.contains_key(link)
                    && !has_address(*link)
            };
            match (from, interface, self.interface.filter(has_lost_address)) {
                (None, ..) => return Some(RoutedPodFault::SourceRuleGone { table }),
                (_, None, Some(interface)) => return Some(RoutedPodFault::NoAddress { interface }),
                (_, None, None) => return Some(RoutedPodFault::NoDefaultRoute { table }),
                (_, Some(_), _) => {}
            }
        }
        let is_aws = self.table.is_some()
            || (tables.name_of(self.link).starts_with(AWS_LINKS) && rules.has_other_interface);
        (is_aws && !rules.tables.contains_key(&(TO_POD, self.address)))
            .then_some(RoutedPodFault::DestinationRuleGone)
    }
}
