//! Incidents of WireGuard, and the secrets that its netlink hands to whoever asks.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use netvitals_lab::{Layout, Process};
use rustix::process::Signal;

use super::*;

on_layouts!(peer_with_a_new_key_gives_no_handshake:; guest: FLANNEL_WIREGUARD, CALICO_WIREGUARD);
fn peer_with_a_new_key_gives_no_handshake(lab: &Lab) {
    let b = lab.node(2);
    let (probe, _traffic) = watch_busy(lab);
    let fault = b.replace_wireguard_key();
    expect_cut_off(lab, b);
    probe
        .expect_only(Cause::TunnelBlocked, b.address())
        .expect_mention("handshake")
        .expect_mention("key");
    fault.repair();
    expect_recovery(&probe);
}

/// A node behind NAT published an address at which nobody can reach it.
#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn endpoint_that_leads_nowhere_is_named() {
    let lab = Lab::new(Layout::FLANNEL_WIREGUARD, 3);
    let [a, b, _] = lab.nodes();
    // With its sessions gone the peer sends nothing, which would teach us its true address.
    for (node, peer) in [(a, b), (b, a)] {
        node.forget(peer);
        node.program(peer);
    }
    a.set_wireguard_peer(b, "endpoint 192.168.36.9:51877");
    expect_cut_off(&lab, b);
    let probe = a.serve();
    probe.expect_only(Cause::PeerUnreachable, "192.168.36.9");
    expect_reach(b, a);
    expect_recovery(&probe);
}

/// A node came back with a new key, which took over its ranges and left the old entry with none.
#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn stale_peer_without_ranges_is_healthy() {
    let lab = Lab::new(Layout::FLANNEL_WIREGUARD, 3);
    let [a, b, _] = lab.nodes();
    a.sh(format!(
        "wg set {} peer $(wg genkey | wg pubkey) endpoint {}:{} persistent-keepalive 2",
        a.device(),
        b.address(),
        a.overlay().port
    ));
    let (probe, _traffic) = watch_busy(&lab);
    expect_reach(a, b);
    expect_healthy(&probe);
}

on_layouts!(peer_that_does_not_encrypt_is_judged_by_the_main_table:;
    guest: CALICO_WIREGUARD, WIREGUARD_OVER_DIRECT);
fn peer_that_does_not_encrypt_is_judged_by_the_main_table(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    a.stop_encrypting_to(b);
    b.stop_encrypting_to(a);
    lab.block_tunnel_to(b);
    expect_reach(a, b);
    let (probe, _traffic) = watch_busy(lab);
    expect_healthy(&probe);
    let (cause, _fault) = match a.gateway() == b.gateway() {
        true => (Cause::PodTrafficBlocked, lab.check_addresses_of(b)),
        false => (Cause::TunnelBlocked, lab.drop_in_transit("meta l4proto 4")),
    };
    expect_cut_off(lab, b);
    probe.expect_only(cause, b.address());
}

on_layouts!(blocked_way_that_encryption_leaves_unused_is_healthy:;
    guest: CALICO_WIREGUARD, WIREGUARD_OVER_DIRECT);
fn blocked_way_that_encryption_leaves_unused_is_healthy(lab: &Lab) {
    let [a, b, _] = lab.nodes();
    lab.drop_in_transit("meta l4proto 4");
    lab.check_addresses_of(b);
    expect_reach(a, b);
    let (probe, _traffic) = watch_busy(lab);
    expect_healthy(&probe);
}

/// The ways in which a program might write down `key`, cut short in case only a part gets out.
fn spellings(node: &Node, key: [u8; 32]) -> Vec<Vec<u8>> {
    let part = &key[6..18];
    let join = |spell: fn(&u8) -> String, gap| Vec::from_iter(part.iter().map(spell)).join(gap);
    let texts = [
        node.feed("base64", part).trim().to_owned(),
        join(|byte| format!("{byte:02x}"), ""),
        join(u8::to_string, ","),
        join(u8::to_string, ", "),
    ];
    Vec::from_iter(
        texts
            .map(String::into_bytes)
            .into_iter()
            .chain([part.into()]),
    )
}

fn holds(bytes: &[u8], secret: &[u8]) -> bool {
    // SAFETY: both pointers come with the lengths of their slices.
    let found = unsafe {
        libc::memmem(
            bytes.as_ptr().cast(),
            bytes.len(),
            secret.as_ptr().cast(),
            secret.len(),
        )
    };
    !found.is_null()
}

/// The heap and the stacks of a stopped process.
fn own_memory(process: &Process) -> Vec<u8> {
    let folder = format!("/proc/{}", process.pid());
    let (memory, mut bytes) = (File::open(format!("{folder}/mem")).unwrap(), vec![]);
    let regions = fs::read_to_string(format!("{folder}/maps")).unwrap();
    for region in regions.lines().filter(|line| line.contains(" rw-p ")) {
        let mut edges = region
            .split(['-', ' '])
            .map(|it| u64::from_str_radix(it, 16).unwrap());
        let (start, end) = (edges.next().unwrap(), edges.next().unwrap());
        let mut part = vec![0; (end - start) as usize];
        memory.read_exact_at(&mut part, start).unwrap();
        bytes.append(&mut part);
    }
    bytes
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn no_key_is_shown_logged_recorded_or_kept() {
    let lab = Lab::new(Layout::FLANNEL_WIREGUARD, 3);
    let [a, b, _] = lab.nodes();
    let secrets = a.wireguard_secrets().map(|key| spellings(a, key)).concat();
    let has_secret = |bytes: &[u8]| secrets.iter().any(|secret| holds(bytes, secret));
    assert!(
        has_secret(a.sh("wg show all dump").as_bytes()),
        "the search is blind"
    );

    let probe = a.serve_with(&["--record=/run/serve.rec", "--log-level=trace"]);
    lab.block_tunnel_to(b);
    expect_cut_off(&lab, b);
    probe.expect(Cause::TunnelBlocked, b.address());
    let mut outputs = Vec::from(["/findings", "/metrics"].map(|page| probe.get(page).body));
    for words in [
        &["check", "--output=json", "--record=/run/check.rec"][..],
        &["peers", "--output=json"],
        &["peers", &b.address().to_string()],
        &["trace", "--duration=2s"],
        &["doctor"],
    ] {
        let outcome = a.run_netvitals(words);
        assert!(!outcome.stdout.is_empty(), "{words:?}: {outcome:#?}");
        outputs.extend([outcome.stdout, outcome.stderr]);
    }
    // It may be stopped in the midst of reading the device, but not every time.
    wait_until("the daemon's memory holds no key", || {
        let mut memory = vec![];
        probe.while_stopped(|| memory = own_memory(probe.process()));
        !has_secret(&memory)
    });
    probe.process().signal(Signal::TERM);
    outputs.push(probe.process().wait().stderr);
    outputs.push(a.sh("zcat </run/serve.rec; zcat </run/check.rec"));
    for output in outputs {
        assert!(!has_secret(output.as_bytes()), "a key is in:\n{output}");
    }
    let replayed = a.run_netvitals(&["replay", "/run/serve.rec"]).stdout;
    assert!(replayed.contains("tunnel_blocked"), "{replayed}");
}
