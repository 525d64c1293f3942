//! Runs a kubeconfig's credential plugin, once. Our client would run it three times, and with that
//! ask three times for a password or a second factor. It would also quote its output in an error.

use std::io::{self, ErrorKind, IsTerminal, Read};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

const MAX_OUTPUT_BYTES: u64 = 1 << 20;

#[derive(Deserialize)]
struct Credential {
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    token: String,
    client_certificate_data: String,
    client_key_data: String,
}

pub fn run(plugin: &ExecConfig, user: &mut AuthInfo) -> Result<()> {
    let program = plugin
        .command
        .as_deref()
        .context("its credential plugin has no command")?;
    let status =
        ask(program, plugin).with_context(|| format!("the credential plugin {program}"))?;
    if !status.token.is_empty() {
        user.token = Some(status.token.into());
    }
    if !status.client_key_data.is_empty() {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(status.client_certificate_data));
        user.client_key_data = Some(BASE64_STANDARD.encode(status.client_key_data).into());
    }
    Ok(())
}

fn ask(program: &str, plugin: &ExecConfig) -> Result<Status> {
    let has_terminal = io::stdin().is_terminal();
    let is_interactive = match plugin.interactive_mode {
        Some(ExecInteractiveMode::Never) => false,
        Some(ExecInteractiveMode::Always) if !has_terminal => bail!("it needs a terminal"),
        _ => has_terminal,
    };
    let mut request = json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": is_interactive}});
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = json!(cluster);
    }
    let variables = plugin.env.iter().flatten();
    let started = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(variables.filter_map(|it| it.get("name").zip(it.get("value"))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if is_interactive {
            Stdio::inherit()
        } else {
            Stdio::null()
        })
        .stdout(Stdio::piped())
        .spawn();
    let mut child = started.map_err(|error| match (error.kind(), &plugin.install_hint) {
        (ErrorKind::NotFound, Some(hint)) => anyhow!(
            "it is not installed; {}",
            Vec::from_iter(hint.split_whitespace()).join(" ")
        ),
        (ErrorKind::NotFound, None) => anyhow!("it is not installed"),
        _ => error.into(),
    })?;
    let mut output = Vec::new();
    let read = (child
        .stdout
        .take()
        .context("it has no output")?
        .take(MAX_OUTPUT_BYTES))
    .read_to_end(&mut output);
    let exit = child.wait()?;
    read?;
    ensure!(exit.success(), "it ended with {exit}");

    let Credential { status } =
        serde_saphyr::from_slice(&output).map_err(|_| anyhow!("it printed no ExecCredential"))?;
    ensure!(
        !status.token.is_empty() || !status.client_key_data.is_empty(),
        "it gave neither a token nor a key"
    );
    Ok(status)
}
