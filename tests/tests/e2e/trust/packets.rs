//! Packets that no healthy peer would send.

use netvitals_lab::packet::{self, ETHERTYPE_IPV4, ETHERTYPE_IPV6, ETHERTYPE_VLAN, TCP, UDP, v4};
use netvitals_lab::{Cause, Check, Lab, Mac, Node, State, wait_until};

use crate::signals::device_count;

/// A TCP header with only SYN and ACK set: to netvitals, proof that a peer answers.
const SYN_ACK: [u8; 20] = [
    0x1b, 0x5f, 0xc0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0x50, 0x12, 1, 0, 0, 0, 0, 0,
];

fn inner_packet(from: &Node, to: &Node, protocol: u8, payload: &[u8]) -> Vec<u8> {
    packet::ipv4(
        v4(from.pod_address()),
        v4(to.pod_address()),
        protocol,
        payload,
    )
}

pub fn send_frames(from: &Node, to: &Node, frames: impl IntoIterator<Item = Vec<u8>>) {
    let (socket, overlay) = (from.udp_socket(0), to.overlay());
    for frame in frames {
        socket
            .send_to(
                &packet::vxlan(overlay.vni, &frame),
                (to.address(), overlay.port),
            )
            .unwrap();
    }
}

/// Frames in which a careless parser would see a SYN-ACK, or read past the end.
fn malformed_frames(from: &Node, to: &Node) -> Vec<Vec<u8>> {
    let frame = |ethertype, payload: &[u8]| {
        packet::ethernet(from.vtep().mac, to.vtep().mac, ethertype, payload)
    };
    let patched = |at: usize, byte: u8, payload: &[u8]| {
        let mut packet = inner_packet(from, to, TCP, payload);
        packet[at] = byte;
        frame(ETHERTYPE_IPV4, &packet)
    };
    let whole = frame(ETHERTYPE_IPV4, &inner_packet(from, to, TCP, &SYN_ACK));
    let flags_at = 14 + 20 + 13;
    let mut frames: Vec<_> = (0..=flags_at)
        .map(|length| whole[..length].to_vec())
        .collect();

    let later_fragment = patched(7, 185, &SYN_ACK);
    let options_that_look_like_tcp = patched(0, 0x4a, &[SYN_ACK, [0; 20]].concat());
    let header_longer_than_the_packet = patched(0, 0x4f, &SYN_ACK);
    let header_of_no_length = patched(0, 0x40, &[0; 20]);
    let tagged = [&[0, 5, 0x08, 0][..], &inner_packet(from, to, UDP, &SYN_ACK)].concat();
    let endless_extension_headers = [&[0x60, 0, 0, 0, 2, 0, 0, 64][..], &[0; 32 + 512]].concat();
    let fragmented_on_the_underlay = inner_packet(from, to, UDP, &[0; 9000]);
    frames.extend([
        later_fragment,
        options_that_look_like_tcp,
        header_longer_than_the_packet,
        header_of_no_length,
        frame(ETHERTYPE_VLAN, &tagged),
        frame(ETHERTYPE_VLAN, &[0x81, 0].repeat(40)),
        frame(ETHERTYPE_IPV6, &endless_extension_headers),
        frame(ETHERTYPE_IPV6, &[0x60]),
        frame(ETHERTYPE_IPV4, &fragmented_on_the_underlay),
    ]);
    frames
}

#[test]
fn malformed_frames_are_counted_and_prove_nothing() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let probes = [&[][..], &["--disable-hooks", "tcx"]]
        .map(|hooks| a.serve_with(&[&["--active", "off"], hooks].concat()));
    let before = device_count(a, "rx_packets");
    for _ in 0..20 {
        send_frames(b, a, malformed_frames(b, a));
    }
    // The kernel itself refuses the frames that end inside their IP header.
    let accepted = || device_count(a, "rx_packets") - before;
    wait_until("the device has taken most", || accepted() > 400.0);

    for probe in &probes {
        // Some frames may still be in the kernel's backlog.
        wait_until("the daemon agrees with the device", || {
            let counted = probe.metric(r#"netvitals_vxlan_packets_total{direction="rx"}"#);
            let accepted = accepted();
            (accepted * 0.9..=accepted).contains(&counted)
        });
        assert_eq!(probe.metric(r#"netvitals_peers{state="ok"}"#), 0.0);
    }
    probes[0].stays_quiet();
    assert_eq!(probes[1].report().checks[&Check::Routing], State::Unknown);
    let _real_traffic = a.chatter(&[b]);
    for probe in &probes {
        probe.expect_state(Check::Routing, State::Ok);
    }
}

#[test]
fn flood_of_forged_macs_evicts_no_real_peer() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let (passive, active) = (a.serve_with(&["--active", "off"]), a.serve());
    let memory = passive.process().anonymous_kib();
    let (_sink, sink) = a.udp_sink();
    let datagram = inner_packet(b, a, UDP, &packet::udp(sink.port(), 0, b"forged"));
    send_frames(
        b,
        a,
        (0..100_000_u32).map(u32::to_be_bytes).map(|[w, x, y, z]| {
            packet::ethernet(
                Mac([0x02, 0xf0, w, x, y, z]),
                a.vtep().mac,
                ETHERTYPE_IPV4,
                &datagram,
            )
        }),
    );
    passive.expect_metric(
        r#"netvitals_vxlan_packets_total{direction="rx"}"#,
        99_000.0..,
    );

    let _first_traffic_after_the_flood = a.chatter(&[b, c]);
    passive.expect_metric(r#"netvitals_peers{state="ok"}"#, 2.0..=2.0);
    assert_eq!(passive.metric("netvitals_peers"), 2.0);
    lab.block_tunnel_to(c);
    active.expect_only(Cause::TunnelBlocked, c.address());
    let growth = passive.process().anonymous_kib().saturating_sub(memory);
    assert!(growth < 4 * 1024, "memory grew by {growth} KiB");
}
