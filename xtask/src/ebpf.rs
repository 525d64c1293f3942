//! Builds the kernel programs into the objects that are committed in probe-user/bpf.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::workspace;

const TARGET: &str = "bpfel-unknown-none";
const LLVM_BIN: &str = "/usr/lib/llvm-22/bin";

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
    run(Command::new("cargo")
        .args(["fmt", "--check"])
        .current_dir(workspace().join("probe-ebpf")))?;
    run(cargo("clippy")?.args(["--", "--deny", "warnings"]))
}

/// Each object's place in the repository, and what it should hold.
fn compile() -> Result<Vec<(PathBuf, Vec<u8>)>> {
    run(&mut cargo("build")?)?;
    let built = target_folder().join(TARGET).join("release");
    let mut objects = Vec::new();
    for program in fs::read_dir(workspace().join("probe-ebpf/src/bin"))? {
        let name = program?.file_name();
        let stripped = built.join(&name).with_extension("bpf.o");
        // The loader needs BTF, which this keeps. DWARF is nine tenths of the size.
        let mut strip = Command::new(Path::new(LLVM_BIN).join("llvm-objcopy"));
        run(strip
            .arg("--strip-debug")
            .arg(built.join(&name))
            .arg(&stripped))?;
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
    let home = PathBuf::from(env::var_os("HOME").context("HOME is not set")?);
    let tools = home.join(".cache/netvitals");
    let library = rust_library(&tools)?;
    let cargo_home = env::var_os("CARGO_HOME").map_or_else(|| home.join(".cargo"), PathBuf::from);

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

    let mut path = OsString::from(tools.join("bpf-linker/bin:"));
    path.push(env::var_os("PATH").unwrap_or_default());
    let mut command = Command::new("cargo");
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
        .env("PATH", path)
        // Lets stable Rust build `core` for a target that ships without it.
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", library)
        // aya-ebpf asks, for register layouts that these programs do not use.
        .env("AYA_BPF_TARGET_ARCH", "x86_64")
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

/// The source of `core`: rustup's component, or our own copy.
fn rust_library(tools: &Path) -> Result<PathBuf> {
    let sysroot = Command::new("rustc")
        .args(["--print", "sysroot"])
        .output()?
        .stdout;
    let roots = [
        PathBuf::from(String::from_utf8(sysroot)?.trim()),
        tools.join("rust-src"),
    ];
    let found = roots
        .into_iter()
        .map(|root| root.join("lib/rustlib/src/rust/library"))
        .find(|folder| folder.is_dir());
    found.context("rust-src is missing; run `rustup component add rust-src`")
}

fn run(command: &mut Command) -> Result<()> {
    let program = command.get_program().to_string_lossy().into_owned();
    let status = command
        .status()
        .with_context(|| format!("cannot run {program}"))?;
    ensure!(status.success(), "{program} failed");
    Ok(())
}
