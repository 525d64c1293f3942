//! Reads one kubeconfig as kubectl does. The `kube` crate differs in the details handled here.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use kube::config::Kubeconfig;
use serde_saphyr::DuplicateKeyPolicy;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// If a key is repeated, the last value wins. Only the first YAML document is used.
fn parse(text: &str) -> Option<Kubeconfig> {
    let options = serde_saphyr::options! { duplicate_keys: DuplicateKeyPolicy::LastWins };
    let documents = serde_saphyr::from_multiple_with_options(text, options).ok()?;
    let first = documents.into_iter().next();
    first.map_or(Some(Kubeconfig::default()), |it| {
        serde_json::from_value(it).ok()
    })
}

pub fn read(path: &Path) -> Result<Kubeconfig> {
    let mut bytes = Vec::new();
    fs::File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it has more than {} MiB",
        MAX_FILE_BYTES >> 20
    );
    // The parser's own message quotes the file, and so perhaps a token.
    let mut file = parse(&encoding_rs::UTF_8.decode(&bytes).0).context(
        "it is not a kubeconfig; `kubectl config view --kubeconfig FILE` says where it goes wrong",
    )?;

    // An empty value counts as unset, and a relative path starts at the file's folder.
    let unset = |value: &mut Option<String>| drop(value.take_if(|it| it.is_empty()));
    let resolve = |value: &mut Option<String>| {
        unset(value);
        let folder = path.parent().unwrap_or(Path::new(""));
        *value = value
            .take()
            .map(|it| folder.join(it).to_string_lossy().into());
    };
    unset(&mut file.current_context);
    (file.kind, file.api_version) = (None, None);
    for cluster in file
        .clusters
        .iter_mut()
        .filter_map(|it| it.cluster.as_mut())
    {
        resolve(&mut cluster.certificate_authority);
        [
            &mut cluster.certificate_authority_data,
            &mut cluster.proxy_url,
            &mut cluster.tls_server_name,
        ]
        .into_iter()
        .for_each(unset);
        if let Some(server) = cluster.server.as_mut().filter(|it| !it.contains("://")) {
            let has_authority = cluster.certificate_authority.is_some()
                || cluster.certificate_authority_data.is_some();
            let uses_tls = has_authority || cluster.insecure_skip_tls_verify == Some(true);
            server.insert_str(0, if uses_tls { "https://" } else { "http://" });
        }
    }
    for user in file
        .auth_infos
        .iter_mut()
        .filter_map(|it| it.auth_info.as_mut())
    {
        [
            &mut user.client_certificate,
            &mut user.client_key,
            &mut user.token_file,
        ]
        .into_iter()
        .for_each(resolve);
        [
            &mut user.client_certificate_data,
            &mut user.username,
            &mut user.impersonate,
        ]
        .into_iter()
        .for_each(unset);
        for secret in [&mut user.token, &mut user.client_key_data] {
            secret.take_if(|it| secrecy::ExposeSecret::expose_secret(it).is_empty());
        }
        let command = user.exec.as_mut().map(|it| &mut it.command);
        if let Some(command) = command.filter(|it| it.as_ref().is_some_and(|it| it.contains('/'))) {
            resolve(command);
        }
    }
    Ok(file)
}
