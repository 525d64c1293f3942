//! `fleet` during an outage, with daemons that keep their findings from other hosts.

use netvitals_lab::{Cause, Daemon, Lab, Process, Subject, wait_until};

use super::*;

fn start(lab: &Lab) -> (Vec<Daemon>, Vec<String>) {
    let nodes = lab.all_nodes().iter();
    let with_source = nodes.map(|it| {
        let probe = it.serve_with(&["--listen", "0.0.0.0:19480"]);
        (probe, format!("--from={}", it.address()))
    });
    with_source.unzip()
}

fn fleet(lab: &Lab, sources: &[String], words: &[&str]) -> Process {
    Process::spawn(lab.router().netvitals(&["fleet"]).args(words).args(sources))
}

#[test]
fn metrics_alone_name_the_node_at_fault_and_a_watcher_sees_it_come_and_go() {
    let lab = Lab::flannel(4);
    let [a, b, _, _] = lab.nodes();
    a.write_subnet_file();
    let (probes, sources) = start(&lab);
    let watcher = fleet(&lab, &sources, &["--watch"]);
    let last = || {
        (watcher
            .stdout()
            .lines()
            .rfind(|it| it.starts_with("4 nodes")))
        .map(String::from)
    };
    let shows = |words: &str| last().is_some_and(|it| it.contains(words));
    wait_until("all are healthy", || shows("no fault found"));
    let note = format!("flanneld is not running on {}", a.name());
    wait_until("the agent is missed", || watcher.stdout().contains(&note));

    let fault = b.firewall("input", format!("{} drop", b.tunnel_packets()));
    let _traffic = a.chatter(&[b]);
    let since = probes[1].expect(Cause::LocalFirewall, Subject::Any).since;
    probes[0].expect(Cause::TunnelBlocked, b);
    let now = fleet(&lab, &sources, &["-ojson"]).wait();
    assert_eq!(incidents(&now), [format!("local_firewall {}", b.name())]);
    let start = &now.json::<Value>()["incidents"][0]["since"];
    assert!(start.as_str().unwrap() <= &*since.to_string(), "{start}");
    wait_until("the watcher shows it", || shows("local_firewall"));
    fault.repair();
    wait_until("the watcher shows its end", || shows("no fault found"));
}

#[test]
fn a_dead_node_does_not_get_its_whole_time() {
    let lab = Lab::flannel(3);
    let (probes, sources) = start(&lab);
    let _fault = lab.node(3).firewall("input", "drop");
    probes[0].expect(Cause::PeerUnreachable, lab.node(3));
    let outcome = fleet(&lab, &sources, &[]).wait();
    let waited = outcome.stdout.split_once("gave no answer in ").unwrap().1;
    assert!(!waited.starts_with("10 s"), "{outcome:#?}");
    assert_eq!(outcome.code(), Some(1));
}

/// One node's agent has stopped, and so misses that another's device was made anew.
#[test]
fn a_stale_entry_is_the_fault_of_its_holder_alone() {
    let lab = Lab::flannel(3);
    let [a, stale, renewed] = lab.nodes();
    let (old, new) = (renewed.vtep().mac, "3e:d1:9c:04:77:b2");
    let (device, gateway) = (renewed.device(), renewed.vtep().address);
    renewed.sh(format!("ip link set {device} address {new}"));
    renewed.program_all();
    a.sh(format!(
        "ip neighbor replace {gateway} lladdr {new} dev {device} nud permanent
        bridge fdb del {old} dev {device}; bridge fdb add {new} dev {device} dst {}",
        renewed.address()
    ));
    let (_traffic, _more) = (stale.chatter(&[renewed]), renewed.chatter(&[stale]));
    let flags = ["--listen", "0.0.0.0:19480", "--expose-findings"];
    let probes = [a, stale, renewed].map(|it| it.serve_with(&flags));
    probes[2].expect(Cause::VtepMacMismatch, stale);
    probes[1].expect(Cause::VtepMacMismatch, renewed);
    let sources = [a, stale, renewed].map(|it| format!("--from={}", it.address()));
    let found = incidents(&fleet(&lab, &sources, &["-ojson"]).wait());
    assert_eq!(found, [format!("vtep_mac_mismatch {}", stale.name())]);
}
