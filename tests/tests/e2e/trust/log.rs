//! A collector that has stopped reading the log.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;

use netvitals_lab::{Cause, Lab};
use rustix::process::Signal;

use super::serve_within;

#[test]
fn full_pipe_stops_neither_a_check_nor_the_exit() {
    let lab = Lab::flannel(3);
    let [a, b, _] = lab.nodes();
    a.sh("mkfifo /run/log");
    let mut pipe = OpenOptions::new()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(a.path("/run/log"))
        .unwrap();
    while pipe.write(&[b'\n'; 4096]).is_ok() {}

    let probe = serve_within(a, "2>/run/log");
    a.remove_route(b);
    probe.expect(Cause::RouteMissing, b);
    a.program(b);
    probe.expect_clear();
    probe.process().signal(Signal::TERM);
    assert_eq!(probe.process().wait().code(), Some(0));
}
