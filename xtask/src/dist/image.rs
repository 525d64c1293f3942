//! OCI image archives, such as the one that holds the binary and nothing else. They need no
//! container engine, and the same files always give the same digest.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{VERSION, architecture, install, read};
use crate::shell::Run;

/// Every node pulls the image, perhaps over a network that is already in trouble.
const MAX_BYTES: u64 = 15_000_000;

/// How an image's one layer is stored.
#[derive(Clone, Copy)]
pub enum Layer {
    Compressed,
    /// Larger, and faster to make and to import.
    Plain,
}

pub fn pack(binary: &Path, archive: &Path) -> Result<()> {
    let root = tempfile::tempdir()?;
    install(
        &read(binary)?,
        &root.path().join("usr/bin/netvitals"),
        0o755,
    )?;
    let name = format!("localhost/netvitals:{VERSION}");
    let config =
        json!({"Entrypoint": ["/usr/bin/netvitals"], "Cmd": ["serve"], "Env": ["PATH=/usr/bin"]});
    pack_folder(root.path(), &name, &config, Layer::Compressed, archive)?;
    let size = fs::metadata(archive)?.len();
    ensure!(
        size <= MAX_BYTES,
        "the image takes {size} bytes, and may take {MAX_BYTES}"
    );
    Ok(())
}

/// Makes an image of the files under `root`. `config` says what it runs.
pub fn pack_folder(
    root: &Path,
    name: &str,
    config: &Value,
    form: Layer,
    archive: &Path,
) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [layer, layout] = ["layer", "layout"].map(|name| scratch.path().join(name));
    tar(root, &layer)?;
    let config = json!({
        "architecture": architecture()?,
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer)?)]},
    });
    let config = Blob::store(&layout, "config.v1+json", config.to_string().as_bytes())?;
    let layer = match form {
        Layer::Plain => Blob::store(&layout, "layer.v1.tar", &read(&layer)?)?,
        Layer::Compressed => {
            Command::new("gzip").arg("-9n").arg(&layer).run()?;
            let compressed = read(&layer.with_extension("gz"))?;
            Blob::store(&layout, "layer.v1.tar+gzip", &compressed)?
        }
    };
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.manifest.v1+json",
        "config": config.descriptor,
        "layers": [layer.descriptor],
    });
    let mut manifest =
        Blob::store(&layout, "manifest.v1+json", manifest.to_string().as_bytes())?.descriptor;

    manifest["annotations"] =
        json!({"org.opencontainers.image.ref.name": name, "io.containerd.image.name": name});
    let index = json!({"schemaVersion": 2, "manifests": [manifest]});
    let docker_index = json!([{"Config": config.path, "Layers": [layer.path], "RepoTags": [name]}]);
    for (file, contents) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        ("index.json", index),
        ("manifest.json", docker_index),
    ] {
        fs::write(layout.join(file), contents.to_string())?;
    }
    tar(&layout, archive)
}

/// A file of the image, named by its hash.
struct Blob {
    path: String,
    descriptor: Value,
}

impl Blob {
    fn store(layout: &Path, kind: &str, contents: &[u8]) -> Result<Self> {
        let unnamed = layout.join("blobs/sha256/unnamed");
        install(contents, &unnamed, 0o644)?;
        let hash = sha256(&unnamed)?;
        let path = format!("blobs/sha256/{hash}");
        fs::rename(unnamed, layout.join(&path))?;
        let descriptor = json!({
            "mediaType": format!("application/vnd.oci.image.{kind}"),
            "digest": format!("sha256:{hash}"),
            "size": contents.len(),
        });
        Ok(Self { path, descriptor })
    }
}

fn sha256(file: &Path) -> Result<String> {
    let line = Command::new("sha256sum").arg("--zero").arg(file).read()?;
    let (hash, _) = line.split_once(' ').context("sha256sum printed no hash")?;
    Ok(hash.into())
}

/// Archives what is in `folder`, leaving out all that differs between builds.
fn tar(folder: &Path, archive: &Path) -> Result<()> {
    let mut entries = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name()))
        .collect::<Result<Vec<_>>>()?;
    entries.sort();
    Command::new("tar")
        .current_dir(folder)
        .args(["--sort=name", "--mtime=@0", "--mode=u=rwX,go=rX"])
        .args(["--owner=0", "--group=0", "--numeric-owner", "-cf"])
        .arg(archive)
        .args(entries)
        .run()
}
