//! HTTP clients that misbehave must not starve the scrape.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::time::Duration;

use netvitals_lab::{Cause, Lab, PATIENCE, http, repeat, wait_until};

const LISTEN: [&str; 2] = ["--listen", "0.0.0.0:7100"];

#[test]
fn idle_and_slow_clients_are_bounded_and_shed() {
    let lab = Lab::flannel(3);
    let [a, nuisance, prometheus] = lab.nodes();
    let probe = a.serve_with(&LISTEN);
    let (server, at_rest) = (
        SocketAddr::new(a.address(), 7100),
        probe.process().descriptors(),
    );

    let mut clients = Vec::new();
    wait_until("600 clients are connected", || {
        let missing = 600 - clients.len();
        clients.extend((0..missing).map_while(|_| nuisance.connect(server).ok()));
        clients.len() == 600
    });
    let mut slow = clients.split_off(400);
    let _one_byte_at_a_time = repeat(Duration::from_millis(500), move || {
        slow.retain_mut(|client| client.write_all(b"G").is_ok());
    });

    for _ in 0..5 {
        assert_eq!(
            http::get(prometheus, server, "/metrics").unwrap().status,
            200
        );
        let open = probe.process().descriptors();
        assert!(open < at_rest + 300, "{open} descriptors");
    }
    a.remove_route(prometheus);
    probe.expect(Cause::RouteMissing, prometheus);
    // The prober opens sockets as it goes, so the number of descriptors does not tell.
    wait_until("they are all disconnected", || {
        let sockets = a.sh("ss -Htnp state connected sport = :7100");
        !sockets.contains("pid=")
    });
}

#[test]
fn flood_from_one_host_evicts_no_client_of_another() {
    let lab = Lab::flannel(3);
    let [a, nuisance, prometheus] = lab.nodes();
    let probe = a.serve_with(&LISTEN);
    let server = SocketAddr::new(a.address(), 7100);
    // They wait in the listener's queue, so that no timeout runs while the flood is made.
    let mut clients = Vec::new();
    probe.while_stopped(|| {
        clients.push(prometheus.connect(server).unwrap());
        clients.extend((0..200).map(|_| nuisance.connect(server).unwrap()));
    });
    wait_until("the flood's first is evicted", || {
        clients[1].read(&mut [0]).is_ok()
    });
    let mut answer = String::new();
    clients[0].set_read_timeout(Some(PATIENCE)).unwrap();
    clients[0]
        .write_all(b"GET /healthz HTTP/1.0\r\n\r\n")
        .unwrap();
    clients[0].read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.0 200"), "{answer:?}");
}

#[test]
fn oversized_and_meaningless_requests_are_refused() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let probe = a.serve_with(&LISTEN);
    let (server, memory) = (
        SocketAddr::new(a.address(), 7100),
        probe.process().resident_kib(),
    );
    let filler = "x".repeat(32 << 20);
    for request in [
        format!("GET /{filler} HTTP/1.0\r\n\r\n"),
        format!("GET /metrics HTTP/1.0\r\nCookie: {filler}\r\n\r\n"),
        format!(
            "POST /metrics HTTP/1.0\r\nContent-Length: {}\r\n\r\n{filler}",
            filler.len()
        ),
        "\x16\x03\x01\0\0\r\n\r\n".into(),
    ] {
        // A server that hangs up in mid-request has refused it too.
        if let Ok(response) = http::exchange(b, server, request.as_bytes()) {
            assert!(
                (400..500).contains(&response.status),
                "{:.30}: {}",
                request,
                response.headers
            );
        }
    }
    assert_eq!(probe.get("/healthz").status, 200);
    let growth = probe.process().resident_kib().saturating_sub(memory);
    assert!(growth < 8 * 1024, "memory grew by {growth} KiB");
}
