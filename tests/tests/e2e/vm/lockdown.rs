//! Kernel lockdown, as on Talos with Secure Boot. Nothing ends it, so these run last, and the
//! milder form first.

use std::fs;

use netvitals_lab::{Host, Lab};

use super::require_guest;
use crate::trust::without_programs::expect_a_fault_of_each_check;

fn lock_down(level: &str) {
    require_guest();
    fs::write("/sys/kernel/security/lockdown", level).unwrap();
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn at_integrity_nothing_is_lost() {
    lock_down("integrity");
    let outcome = Host::with_private_files().run_netvitals(&["doctor"]);
    assert!(outcome.succeeded(), "{outcome:#?}");
}

#[test]
#[ignore = "runs in `cargo xtask vm`"]
fn confidentiality_is_named_once_and_faults_are_still_found() {
    lock_down("confidentiality");
    let lab = Lab::flannel(3);
    let outcome = lab.node(1).run_netvitals(&["doctor"]);
    assert_eq!(outcome.code(), Some(1), "{outcome:#?}");
    for words in ["1 problem", "kernel lockdown", "lockdown=integrity"] {
        assert_eq!(outcome.stdout.matches(words).count(), 1, "{outcome:#?}");
    }
    expect_a_fault_of_each_check(&lab, "lockdown");
}
