//! Saved reports of a fleet that does not exist, for sizes that no lab reaches.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;

use serde_json::{Value, json};

/// A daemon lists no more findings than this.
const LISTED: usize = 100;
const TIME: &str = "2026-03-01T03:12:40Z";
const ZONES: [&str; 3] = ["eu-west-1a", "eu-west-1b", "eu-west-1c"];

type Nodes = RangeInclusive<usize>;

/// Nodes from worker-1 on. The first two fifths are in one zone, the next two in another.
pub struct MadeUpFleet {
    size: usize,
    /// For each fault: the nodes that report it, and what is wrong.
    faults: Vec<(Nodes, Trouble)>,
    dead: Vec<usize>,
}

enum Trouble {
    Own(Value),
    Loses(Nodes, &'static str),
}

impl MadeUpFleet {
    pub fn healthy(size: usize) -> Self {
        Self {
            size,
            faults: Vec::new(),
            dead: Vec::new(),
        }
    }

    /// A dead node, one node's firewall, the last zone cut off, and new nodes without a subnet file.
    pub fn with_four_faults(size: usize) -> Self {
        let (all, new) = (1..=size, size / 2 + 1..=size / 2 + size / 20);
        let mut fleet = Self::healthy(size);
        fleet.dead.push(7);
        fleet.faults.extend([
            (all.clone(), Trouble::Loses(7..=7, "peer_unreachable")),
            (all, Trouble::Loses(12..=12, "tunnel_blocked")),
        ]);
        fleet.fail(12..=12, ["routing", "local_firewall", "flannel.1"], [
            "this node's firewall drops tunnel packets (UDP 8472) from its peers",
            "rule 4 of the chain filter_INPUT in table inet firewalld is the likeliest to drop them",
            "allow UDP 8472 from the other nodes",
        ]);
        fleet.fail(
            new,
            ["setup", "subnet_file_missing", "/run/flannel/subnet.env"],
            [
                "flannel has no usable lease on this node: /run/flannel/subnet.env does not exist",
                "flanneld, which writes it, is not running",
                "find out why flannel's pod does not run on this node",
            ],
        );
        fleet.split(size * 4 / 5);
        fleet
    }

    /// Blocks the tunnels between the nodes up to `edge` and the rest.
    pub fn split(&mut self, edge: usize) {
        let (near, far) = (1..=edge, edge + 1..=self.size);
        self.faults
            .push((near.clone(), Trouble::Loses(far.clone(), "tunnel_blocked")));
        self.faults
            .push((far, Trouble::Loses(near, "tunnel_blocked")));
    }

    pub fn fail(
        &mut self,
        nodes: Nodes,
        [check, cause, subject]: [&str; 3],
        [summary, evidence, next]: [&str; 3],
    ) {
        let finding = json!({
            "check": check, "cause": cause, "subject": subject, "locus": "local",
            "since": "2026-03-01T02:31:07Z", "summary": summary, "evidence": [evidence], "next": next,
        });
        self.faults.push((nodes, Trouble::Own(finding)));
    }

    /// Writes a report for each live node, and the list of Nodes.
    pub fn save(&self, folder: &Path) {
        let write = |name: String, json: Value| {
            fs::write(folder.join(name), json.to_string()).expect("room for a report")
        };
        for node in (1..=self.size).filter(|node| !self.dead.contains(node)) {
            write(format!("worker-{node}.json"), self.report(node));
        }
        let items = Value::from_iter((1..=self.size).map(|node| self.object(node)));
        write("nodes.json".into(), json!({"kind": "List", "items": items}));
    }

    fn zone(&self, node: usize) -> usize {
        (node - 1) * 5 / (2 * self.size)
    }

    fn address(&self, node: usize) -> String {
        format!(
            "10.{}.{}.{}",
            self.zone(node) + 1,
            node / 250,
            node % 250 + 1
        )
    }

    fn object(&self, node: usize) -> Value {
        let lacks_lease = |(nodes, trouble): &(Nodes, Trouble)| {
            nodes.contains(&node) && matches!(trouble, Trouble::Own(it) if it["check"] == "setup")
        };
        let (pool, kernel) = match self.faults.iter().any(lacks_lease) {
            true => ("general-v2", "6.12.20"),
            false => ("general", "6.1.128"),
        };
        let labels = json!({"topology.kubernetes.io/zone": ZONES[self.zone(node)], "karpenter.sh/nodepool": pool});
        let ready = if self.dead.contains(&node) {
            "Unknown"
        } else {
            "True"
        };
        json!({
            "metadata": {"name": format!("worker-{node}"), "labels": labels},
            "status": {
                "addresses": [{"address": self.address(node)}],
                "conditions": [{"type": "Ready", "status": ready}],
                "nodeInfo": {"kernelVersion": kernel},
            },
        })
    }

    fn lost(&self, peer: usize, cause: &str) -> Value {
        let host = self.address(peer);
        let (locus, since, summary) = match cause {
            "peer_unreachable" => (
                "peer",
                "2026-03-01T02:54:31Z",
                "answers neither through flannel.1 nor directly",
            ),
            _ => (
                "path",
                "2026-03-01T03:08:02Z",
                "answers directly, but not through flannel.1 (UDP 8472)",
            ),
        };
        json!({
            "check": "routing", "cause": cause, "subject": host, "locus": locus, "since": since,
            "summary": format!("{host} {summary}"),
            "evidence": [
                "20 TCP SYNs sent to its pods in 18 s, none answered",
                "37 probes sent through the tunnel in 19 s, none answered",
                "route, neighbor and FDB entry are in place",
            ],
            "next": "allow UDP 8472 between the two hosts, both ways; on the peer: netvitals check, or tcpdump -ni any udp port 8472",
        })
    }

    fn report(&self, node: usize) -> Value {
        let mut checks = json!({"routing": "ok", "setup": "ok", "etcd": "unknown"});
        let (mut findings, mut omitted) = (Vec::new(), json!({}));
        for (_, trouble) in self
            .faults
            .iter()
            .filter(|(nodes, _)| nodes.contains(&node))
        {
            match trouble {
                Trouble::Own(finding) => {
                    checks[finding["check"].as_str().expect("a check")] = "failed".into();
                    findings.push(finding.clone());
                }
                // A node that is cut off has only that finding.
                Trouble::Loses(..) if checks["routing"] == "failed" => {}
                Trouble::Loses(peers, cause) => {
                    checks["routing"] = "degraded".into();
                    let is_new = |peer: &usize| {
                        *peer != node && (*cause == "peer_unreachable" || !self.dead.contains(peer))
                    };
                    let mut peers = peers.clone().filter(is_new);
                    findings.extend(
                        peers
                            .by_ref()
                            .take(LISTED)
                            .map(|peer| self.lost(peer, cause)),
                    );
                    if let more @ 1.. = peers.count() {
                        omitted[*cause] = more.into();
                    }
                }
            }
        }
        let detail = json!({"summary": "", "seen_working": true, "notes": [], "blind": [], "in_boot_grace": false});
        json!({
            "schema": 1, "node": format!("worker-{node}"), "time": TIME, "checks": checks,
            "details": {"routing": detail, "setup": detail, "etcd": detail},
            "findings": findings, "omitted": omitted,
            "host": {"addresses": [self.address(node)], "subnets": [format!("10.{}.0.0/16", self.zone(node) + 1)]},
        })
    }
}
