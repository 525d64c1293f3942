//! Builds the kernel programs into the objects that are committed in probe-user/bpf.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::shell::{self, Run, workspace};
use crate::tools::{self, LLVM_BIN};

const TARGET: &str = "bpfel-unknown-none";

pub fn build() -> Result<()> {
    for (committed, fresh) in compile()? {
        if fs::read(&committed).ok().as_ref() != Some(&fresh) {
            fs::write(&committed, fresh)?;
            println!("wrote {}", committed.display());
        }
    }
    Ok(())
}

pub fn check() -> Result<()> {
    for (committed, fresh) in compile()? {
        let same = fs::read(&committed).is_ok_and(|bytes| bytes == fresh);
        ensure!(
            same,
            "{} is stale; run `cargo xtask build-ebpf`",
            committed.display()
        );
    }
    Ok(())
}

pub fn lint() -> Result<()> {
    shell::cargo()
        .args(["fmt", "--check"])
        .current_dir(workspace().join("probe-ebpf"))
        .run()?;
    cargo("clippy")?.args(["--", "--deny", "warnings"]).run()
}

/// Each object's place in the repository, and what it should hold.
fn compile() -> Result<Vec<(PathBuf, Vec<u8>)>> {
    cargo("build")?.run()?;
    let built = target_folder().join(TARGET).join("release");
    let mut objects = Vec::new();
    for program in fs::read_dir(workspace().join("probe-ebpf/src/bin"))? {
        let name = program?.file_name();
        let stripped = built.join(&name).with_extension("bpf.o");
        // The loader needs BTF, which this keeps. DWARF is nine tenths of the size.
        Command::new(Path::new(LLVM_BIN).join("llvm-objcopy"))
            .arg("--strip-debug")
            .arg(built.join(&name))
            .arg(&stripped)
            .run()?;
        objects.push((
            workspace()
                .join("probe-user/bpf")
                .join(name)
                .with_extension("bpf.o"),
            fs::read(stripped)?,
        ));
    }
    Ok(objects)
}

fn target_folder() -> PathBuf {
    workspace().join("target/ebpf")
}

fn cargo(subcommand: &str) -> Result<Command> {
    let (linker, library) = (tools::bpf_linker()?, tools::rust_src()?);
    let cargo_home = PathBuf::from(env::var_os("CARGO_HOME").context("run this through cargo")?);

    // No path of the build machine may reach the objects, or they would differ between machines.
    let mut prefixes = vec![
        (workspace().to_owned(), "/netvitals"),
        (library.clone(), "/rust"),
    ];
    let registries = fs::read_dir(cargo_home.join("registry/src"))
        .into_iter()
        .flatten()
        .flatten();
    prefixes.extend(registries.map(|registry| (registry.path(), "/crates")));
    let mut flags = vec!["-Clink-arg=--btf".to_owned(), "-Ctarget-cpu=v3".to_owned()];
    flags.extend(
        prefixes
            .iter()
            .map(|(from, to)| format!("--remap-path-prefix={}={to}", from.display())),
    );

    let mut command = shell::cargo();
    // Settings that are meant for the daemon's build would change the objects too.
    shell::remove_variables(&mut command, &["CARGO_PROFILE_", "CARGO_INCREMENTAL"]);
    command
        .current_dir(workspace().join("probe-ebpf"))
        .args([
            subcommand,
            "--quiet",
            "--release",
            "--target",
            TARGET,
            "-Zbuild-std=core",
            "--target-dir",
        ])
        .arg(target_folder())
        .env("CARGO_TARGET_BPFEL_UNKNOWN_NONE_LINKER", linker)
        // Lets stable Rust build `core` for a target that ships without it.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        // aya-ebpf asks, for register layouts that these programs do not use.
        .env("AYA_BPF_TARGET_ARCH", "x86_64")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}
