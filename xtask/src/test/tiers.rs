//! Which command runs each test.
//!
//! Tier one is `cargo test`: the product's unit tests. The tests that need root are sorted here,
//! each into one suite, and every suite belongs to tier two or to tier three.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::programs::Test;
use crate::shell::{Run, workspace};
use crate::vm;

#[derive(Clone, Copy)]
pub enum Program {
    /// tests/tests/e2e
    EndToEnd,
    /// tests/tests/cluster
    Cluster,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Suite {
    Lab,
    Kubelets,
    ShortGuests,
    Source,
    LongLab,
    LongKubelets,
    Upgrade,
    Soak,
    LongGuests,
    Measurements,
}

impl Suite {
    /// `#[ignore]` takes a test out of tier two, and its module then says what it needs.
    pub fn of(program: Program, test: &Test) -> Self {
        let name = &test.name;
        let needs_guest = name.starts_with("vm::") || name.contains("::guest::");
        match program {
            Program::Cluster if !test.is_ignored => Self::Kubelets,
            Program::Cluster if name.starts_with("upgrade::") => Self::Upgrade,
            Program::Cluster if name.starts_with("soak::") => Self::Soak,
            Program::Cluster => Self::LongKubelets,
            Program::EndToEnd if !test.is_ignored => Self::Lab,
            Program::EndToEnd if needs_guest && vm::is_in_short_form(name) => Self::ShortGuests,
            Program::EndToEnd if needs_guest => Self::LongGuests,
            Program::EndToEnd if name.starts_with("deploy::source::") => Self::Source,
            Program::EndToEnd if name.contains("_cost::") => Self::Measurements,
            Program::EndToEnd => Self::LongLab,
        }
    }

    pub fn program(self) -> Program {
        match self {
            Self::Kubelets | Self::LongKubelets | Self::Upgrade | Self::Soak => Program::Cluster,
            _ => Program::EndToEnd,
        }
    }

    /// What follows `cargo xtask` to run it.
    pub fn command(self) -> &'static str {
        match self {
            Self::Lab | Self::Kubelets | Self::ShortGuests => "test",
            Self::Source => "release source",
            Self::LongLab => "release lab",
            Self::LongKubelets => "release cluster",
            Self::Upgrade => "release upgrade",
            Self::Soak => "release soak",
            Self::LongGuests => "release guests",
            Self::Measurements => "release measurements",
        }
    }
}

/// Fails if the sources hold a test that is not among `in_a_tier`: one in a file that no `mod`
/// names, one in a package or program that no command runs, or an ignored unit test.
pub fn check_that_none_is_left_out(in_a_tier: &[String]) -> Result<()> {
    let functions = BTreeSet::from_iter(in_a_tier.iter().filter_map(|it| it.rsplit("::").next()));
    let files = Command::new("grep")
        .args(["-rlF", "--include=*.rs", "--exclude-dir=target", "#[test]"])
        .current_dir(workspace())
        .read()?;
    let mut left_out = Vec::new();
    for file in files.lines() {
        let source = fs::read_to_string(workspace().join(file))?;
        let missing = test_functions(&source).filter(|name| !functions.contains(name));
        left_out.extend(missing.map(|name| format!("\n  {file}: {name}")));
    }
    ensure!(
        left_out.is_empty(),
        "no tier runs these tests:{}",
        left_out.concat()
    );
    Ok(())
}

/// The names of the functions marked as tests, but for those that a macro names.
fn test_functions(source: &str) -> impl Iterator<Item = &str> {
    let mut lines = source.lines().map(str::trim);
    let signatures = std::iter::from_fn(move || {
        lines.find(|line| *line == "#[test]")?;
        lines.find_map(|line| line.strip_prefix("fn "))
    });
    let names = signatures.filter_map(|signature| signature.split('(').next());
    names.filter(|name| !name.starts_with('$'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ignored_test_goes_where_its_module_says_and_else_to_the_long_ones() {
        use Program::{Cluster, EndToEnd};
        for (program, name, suite) in [
            (EndToEnd, "vm::full_neighbor_table", Suite::ShortGuests),
            (EndToEnd, "vm::new", Suite::LongGuests),
            (EndToEnd, "routing::new::guest::OVN", Suite::LongGuests),
            (EndToEnd, "deploy::source::new", Suite::Source),
            (EndToEnd, "routing::ipcache_cost::new", Suite::Measurements),
            (EndToEnd, "new_check::new", Suite::LongLab),
            (Cluster, "upgrade::new", Suite::Upgrade),
            (Cluster, "soak::new", Suite::Soak),
            (Cluster, "new_check::new", Suite::LongKubelets),
        ] {
            let suite_if = |is_ignored| {
                let name = name.into();
                Suite::of(program, &Test { name, is_ignored })
            };
            assert_eq!(suite_if(true), suite, "{name}");
            assert_eq!(suite_if(false).command(), "test", "{name}");
        }
    }

    #[test]
    fn tests_are_found_behind_other_attributes_and_not_in_macros() {
        let source = "fn helper() {}\n#[test]\n#[ignore]\nfn one() {}\n\
            \t#[test]\n\tfn $layout() {}\n#[test]\nfn two(case in cases()) {}";
        assert_eq!(Vec::from_iter(test_functions(source)), ["one", "two"]);
    }

    #[test]
    fn a_test_in_no_tier_is_named_with_its_file() {
        let error = check_that_none_is_left_out(&[]).unwrap_err().to_string();
        assert!(
            error.contains("xtask/src/test/tiers.rs: a_test_in_no_tier_is_named_with_its_file")
        );
    }
}
