//! `history`, for someone who arrives after the fault has gone.

use netvitals_lab::{Cause, Lab};

use super::*;

#[test]
fn a_closed_finding_is_shown_with_its_own_events() {
    let lab = Lab::flannel(3);
    let [a, b, c] = lab.nodes();
    let probe = a.serve_with(&["--listen", "127.0.0.1:19480"]);
    let history = || a.run_netvitals(&["history"]).stdout;
    assert!(history().starts_with("no finding"));

    let (_server, busy) = (c.echo_server(2379), SocketAddr::new(c.address(), 2379));
    let client = a.clone();
    let _noise = repeat(RETRY / 20, move || client.echoes(busy, 1));
    let _client = keep_being_refused(a, b, 2379);
    let endpoint = SocketAddr::new(b.address(), 2379);
    probe.expect(Cause::EtcdRefused, endpoint);
    assert!(history().contains("OPEN"));
    let _repaired = b.echo_server(2379);
    probe.expect_clear();

    let text = history();
    assert!(
        text.starts_with(&format!("etcd_refused  {endpoint}, closed")),
        "{text}"
    );
    assert!(
        text.contains("refused (ECONNREFUSED)") && text.contains("ok after"),
        "{text}"
    );
    assert!(!text.contains(&busy.to_string()), "{text}");
}
