//! Pods by name, and destinations by name.

use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use netvitals_lab::{Repeat, repeat};

use super::*;

/// A file that only the pod sees.
fn give_file(node: &Node, path: &str, text: &str) {
    node.pod().feed(
        &format!("file=$(mktemp); cat >$file; mount --bind $file {path}; rm $file"),
        text.as_bytes(),
    );
}

/// Answers for `db.shop.svc`, fails for `broken.*`, and knows no other name.
fn serve_dns(socket: UdpSocket, address: Ipv4Addr) -> Repeat {
    socket
        .set_read_timeout(Some(Duration::from_millis(100)))
        .unwrap();
    repeat(Duration::ZERO, move || {
        let mut buffer = [0; 512];
        let (length, client) = socket.recv_from(&mut buffer)?;
        let mut reply = buffer[..length].to_vec();
        reply[2] |= 0x80;
        if reply[12..].starts_with(b"\x02db\x04shop\x03svc\0\0\x01") {
            reply[7] = 1;
            reply.extend(
                [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 5, 0, 4]
                    .into_iter()
                    .chain(address.octets()),
            );
        } else {
            reply[3] = if reply[12..].starts_with(b"\x06broken") {
                2
            } else {
                3
            };
        }
        socket.send_to(&reply, client)
    })
}

#[test]
fn a_name_is_looked_up_with_the_pods_own_files() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    add_service(a, "iptables", echo_of(b));
    let _server = serve_dns(b.pod().udp_socket(53), Ipv4Addr::new(10, 96, 8, 14));
    let server = b.pod_address();
    give_file(
        a,
        "/etc/resolv.conf",
        &format!("nameserver {server}\nsearch other.svc shop.svc\noptions ndots:5\n"),
    );
    give_file(a, "/etc/hosts", &format!("{server} alias\n"));

    why(a, "db:5432", &[])
        .expect("accepted", &[])
        .expect_steps(&[&"db is 10.96.8.14, by DNS", &"as db.shop.svc", &echo_of(b)]);
    why(a, "web:80", &[]).expect("unresolved", &[&"web.other.svc, web.shop.svc, web"]);
    why(a, "broken:80", &[]).expect("unresolved", &[&server, &"SERVFAIL"]);

    a.firewall("forward", "udp dport 53 drop");
    why(a, "db:5432", &[]).expect("dropped", &[&"DNS gives no answer for db", &"FORWARD"]);
    why(a, format!("alias:{ECHO_PORT}"), &[])
        .expect("accepted", &[])
        .expect_steps(&[&"/etc/hosts"]);
}

#[test]
fn a_pod_is_found_by_its_name_without_a_runtime() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let _names = name_pods(a, &[("cart-0", a.pod()), ("agent", a)]);
    let run = |pod, destination: &str| start(a, &[pod, destination, HOST_ROOT, "-ojson"]).wait();
    let destination = echo_of(b).to_string();
    Explanation::of(run("shop/cart-0", &destination))
        .expect("accepted", &[])
        .expect_steps(&[&format!("leaves shop/cart-0 by {}", a.pod_link())]);
    Explanation::of(run("shop/cart-0", &format!("shop/cart-0:{ECHO_PORT}")))
        .expect("accepted", &[&format!("{} (shop/cart-0)", echo_of(a))]);
    for (pod, complaint) in [
        ("shop/cart-1", "no pod shop/cart-1 runs on node-1"),
        ("shop/agent", "shop/agent is on the host's network"),
    ] {
        let refusal = run(pod, &destination);
        assert!(
            refusal.code() == Some(2) && refusal.stderr.contains(complaint),
            "{refusal:#?}"
        );
    }
}
