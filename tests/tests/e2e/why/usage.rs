//! What `why` prints, what it refuses, and what it leaves alone.

use std::io::Read;
use std::sync::mpsc;

use super::*;
use crate::troubleshooting::schema::validate;

#[test]
fn the_text_gives_the_verdict_first_and_the_json_fits_its_schema() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let accepted = why(a, echo_of(b), &[]).json;
    let fault = lab.block_tunnel_to(b);
    validate(
        "why",
        &format!("{accepted}\n{}", why(a, echo_of(b), &[]).json),
    )
    .unwrap();
    validate(
        "why",
        &accepted.to_string().replace("\"accepted\"", "\"fine\""),
    )
    .unwrap_err();
    fault.repair();

    a.sh("iptables -A FORWARD -m comment --comment \"$(printf 'odd\\033[2J')\" -j DROP");
    let text = start(
        a,
        &["--pid", &a.pod().pid().to_string(), &echo_of(b).to_string()],
    )
    .wait()
    .stdout;
    let lines = Vec::from_iter(text.lines());
    assert!(
        lines[0].starts_with("dropped on node-1") && lines[0].contains("odd\\u{1b}[2J"),
        "{text}"
    );
    assert!(lines[2].starts_with("node-1  a SYN from"), "{text}");
    assert!(
        lines[lines.len() - 1].starts_with("next: on node-1: nft list chain ip filter FORWARD"),
        "{text}"
    );
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let (pod, host, echo) = (
        a.pod().pid().to_string(),
        a.pid().to_string(),
        echo_of(b).to_string(),
    );
    for (words, complaint) in [
        (&["--pid", &pod, "10.0.0.1"][..], "no port"),
        (&["--pid", &pod, "10.0.0.1:70000"], "1 to 65535"),
        (&["--pid", "4194305", &echo], "no process has the pid"),
        (&["--pid", &host, &echo], "on the host's network"),
        (&["--pid", &pod, &echo, "--size=9000"], "at most 1450 bytes"),
        (&["--pid", &pod, &echo, "--size=9"], "a size is"),
        (&["cart", &echo], "NAMESPACE/NAME"),
        (
            &["shop/cart", &echo, "--host-root=/run"],
            "/var/log/pods does not exist",
        ),
        (&[&echo], "--pid"),
    ] {
        let refusal = start(a, words).wait();
        let is_clear = refusal.stderr.contains(complaint) && refusal.stderr.lines().count() == 1;
        assert!(
            refusal.code() == Some(2) && is_clear,
            "{words:?}: {refusal:#?}"
        );
    }
}

#[test]
fn the_application_gets_no_payload_and_no_rule_changes() {
    let lab = Lab::flannel(2);
    let [a, b] = lab.nodes();
    let (address, (tell, received)) = (SocketAddr::new(b.pod_address(), 5432), mpsc::channel());
    let _server = b.pod().listen(address, move |mut client| {
        let length = client.read_to_end(&mut Vec::new());
        tell.send(length.ok()).map_err(std::io::Error::other)
    });
    add_service(a, "iptables", address);
    let rules =
        || a.sh("nft --stateless list ruleset; cat /proc/net/ip_tables_names 2>/dev/null || :");
    let before = rules();
    why(a, SERVICE, &[]).expect("accepted", &[&address]);
    assert_eq!(received.recv_timeout(PATIENCE), Ok(Some(0)));
    assert_eq!(rules(), before);
}
