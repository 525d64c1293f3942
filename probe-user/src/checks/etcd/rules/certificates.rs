//! Certificates of etcd, or of its API server, that have expired.

use std::collections::BTreeSet;

use super::LostEndpoint;
use crate::base::clock::{Moment, Span};
use crate::base::text::{shell_word, some_of};
use crate::checks::etcd::state::{Certificate, Etcd, Role};
use crate::contract::report::{Cause, Locus};
use crate::engine::assessment::{Impact, Key, Symptom};

/// Certificates are usually issued together, so one finding names all that have expired.
pub fn expired(etcd: &Etcd, lost: &[LostEndpoint<'_>], now: Moment) -> Option<Symptom> {
    let mut expired = Vec::from_iter(etcd.certificates.iter().filter(|it| it.has_expired));
    expired.sort_by_key(|it| it.role);
    let Certificate {
        role,
        path,
        expires,
        ..
    } = expired.first()?;
    let is_shown_to_others = expired.iter().any(|it| {
        matches!(
            it.role,
            Role::Client | Role::ClientCa | Role::Peer | Role::PeerCa
        )
    });
    let rejected = lost.iter().filter(|it| {
        Cause::EtcdCertificateExpired.explains(it.fault.cause())
            && (is_shown_to_others || it.host.is_none())
    });
    let explains = Vec::from_iter(rejected.map(LostEndpoint::key));
    // A connection that was made before the expiry keeps working.
    let has_lasting = etcd
        .etcd_endpoints()
        .any(|(_, it)| it.open_since.is_some_and(|at| now.since(at) >= etcd.hold));
    let whose = match role {
        Role::Server => "etcd's server certificate",
        Role::Peer => "etcd's peer certificate",
        Role::Client => "the API server's certificate for etcd",
        Role::ServerCa | Role::PeerCa | Role::ClientCa => "etcd's certificate authority",
    };
    let others = expired
        .iter()
        .filter(|it| it.path != *path)
        .map(|it| it.path.display().to_string());
    let others = BTreeSet::from_iter(others);
    let mut evidence =
        vec!["every new TLS handshake fails; connections from before last until they break".into()];
    evidence.extend((!others.is_empty()).then(|| format!("also expired: {}", some_of(others))));
    let path = path.display().to_string();
    Some(Symptom {
        key: Key::Named("certificates".into()),
        seen: Span::at(now),
        impact: if has_lasting && explains.is_empty() {
            Impact::Degraded
        } else {
            Impact::Failed
        },
        explains,
        cause: Cause::EtcdCertificateExpired,
        locus: Locus::Local,
        summary: format!("{whose}, {path}, expired at {expires}"),
        evidence,
        next: format!(
            "if this host's clock is right, renew it, as with kubeadm certs renew all, and restart etcd and the API server; to confirm: openssl x509 -noout -dates -in {}",
            shell_word(&path)
        ),
        subject: path.into(),
        is_one_way: false,
        next_per_peer: None,
    })
}
