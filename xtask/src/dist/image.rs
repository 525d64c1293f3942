//! Builds OCI image archives without a container engine. The same files always give the same digest.
//!
//! The `ocidir` crate would save about 20 lines here, but adds some 60 crates and 44 s of CPU to the
//! build of xtask. It also needs OpenSSL's headers, which xtask cannot install before it is built.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{VERSION, install, read};
use crate::architecture::Architecture;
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

pub fn pack(binary: &Path, tag: &str, archive: &Path) -> Result<()> {
    let layout = tempfile::tempdir()?;
    Image::of_binary(layout.path(), binary)?.archive(layout.path(), &image_name(tag), archive)
}

/// A multi-architecture image, with one manifest for each binary.
pub fn pack_for_several(binaries: &[PathBuf], archive: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let layout = scratch.path();
    let manifests = binaries
        .iter()
        .map(|binary| {
            let mut manifest = Image::of_binary(layout, binary)?.manifest.descriptor;
            let architecture = Architecture::of_program(binary)?.name();
            manifest["platform"] = json!({"architecture": architecture, "os": "linux"});
            Ok(manifest)
        })
        .collect::<Result<Vec<_>>>()?;
    let index = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.index.v1+json",
        "manifests": manifests,
    });
    let index = Blob::store(layout, "index.v1+json", index.to_string().as_bytes())?;
    archive_layout(layout, index, &image_name(VERSION), archive)
}

/// Makes an image of the files under `root`. `config` says what it runs.
pub fn pack_folder(
    root: &Path,
    name: &str,
    config: &Value,
    storage: Layer,
    archive: &Path,
) -> Result<()> {
    let (layout, architecture) = (tempfile::tempdir()?, Architecture::of_this_machine()?);
    let image = Image::of_folder(layout.path(), root, architecture, config, storage)?;
    image.archive(layout.path(), name, archive)
}

fn image_name(tag: &str) -> String {
    format!("localhost/netvitals:{tag}")
}

/// The blobs of an image for one architecture.
struct Image {
    manifest: Blob,
    config: Blob,
    layer: Blob,
}

impl Image {
    fn of_binary(layout: &Path, binary: &Path) -> Result<Self> {
        let root = tempfile::tempdir()?;
        let root = root.path();
        install(&read(binary)?, &root.join("usr/bin/netvitals"), 0o755)?;
        let config = json!({"Entrypoint": ["/usr/bin/netvitals"], "Cmd": ["serve"], "Env": ["PATH=/usr/bin"]});
        let architecture = Architecture::of_program(binary)?;
        let image = Self::of_folder(layout, root, architecture, &config, Layer::Compressed)?;
        let size = fs::metadata(layout.join(&image.layer.path))?.len();
        ensure!(
            size <= MAX_BYTES,
            "the image takes {size} bytes, and may take {MAX_BYTES}"
        );
        Ok(image)
    }

    fn of_folder(
        layout: &Path,
        root: &Path,
        architecture: Architecture,
        config: &Value,
        storage: Layer,
    ) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        let layer = scratch.path().join("layer");
        tar(root, &layer)?;
        let config = json!({
            "architecture": architecture.name(),
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", sha256(&layer)?)]},
        });
        let config = Blob::store(layout, "config.v1+json", config.to_string().as_bytes())?;
        let layer = match storage {
            Layer::Plain => Blob::store(layout, "layer.v1.tar", &read(&layer)?)?,
            Layer::Compressed => {
                Command::new("gzip").arg("-9n").arg(&layer).run()?;
                let compressed = read(&layer.with_extension("gz"))?;
                Blob::store(layout, "layer.v1.tar+gzip", &compressed)?
            }
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": config.descriptor,
            "layers": [layer.descriptor],
        });
        Ok(Self {
            manifest: Blob::store(layout, "manifest.v1+json", manifest.to_string().as_bytes())?,
            config,
            layer,
        })
    }

    /// Also writes the `manifest.json` that `docker load` reads, which allows only one architecture.
    fn archive(self, layout: &Path, name: &str, archive: &Path) -> Result<()> {
        let docker_index =
            json!([{"Config": self.config.path, "Layers": [self.layer.path], "RepoTags": [name]}]);
        fs::write(layout.join("manifest.json"), docker_index.to_string())?;
        archive_layout(layout, self.manifest, name, archive)
    }
}

/// Writes an `index.json` that points to `top` under `name`, and archives the whole layout.
fn archive_layout(layout: &Path, top: Blob, name: &str, archive: &Path) -> Result<()> {
    let mut top = top.descriptor;
    top["annotations"] =
        json!({"org.opencontainers.image.ref.name": name, "io.containerd.image.name": name});
    for (file, contents) in [
        ("oci-layout", json!({"imageLayoutVersion": "1.0.0"})),
        (
            "index.json",
            json!({"schemaVersion": 2, "manifests": [top]}),
        ),
    ] {
        fs::write(layout.join(file), contents.to_string())?;
    }
    tar(layout, archive)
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

/// Archives what is in `folder`, without times and owners, which differ between builds.
pub(super) fn tar(folder: &Path, archive: &Path) -> Result<()> {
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
