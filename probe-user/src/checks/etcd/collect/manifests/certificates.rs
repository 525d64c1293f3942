//! When the certificates that manifests name expire. No key is ever opened.

use jiff::Timestamp;
use x509_parser::pem::Pem;

use super::files::NamedFile;
use crate::checks::etcd::state::{Certificate, Role};
use crate::sys::root::HostRoot;

const MAX_SIZE: u64 = 256 * 1024;

/// The certificates that can be read. A file that is also named as a key is not opened.
pub fn read(root: &HostRoot, files: &[NamedFile], now: Timestamp) -> Vec<Certificate> {
    let holds_key = |file: &NamedFile| {
        files
            .iter()
            .any(|it| it.role.is_none() && it.path == file.path)
    };
    let certificate = |file: &NamedFile| {
        let role = file.role.filter(|_| !holds_key(file))?;
        let expires = expiry(&root.read(&file.path, MAX_SIZE).ok()?, role)?;
        Some(Certificate {
            role,
            path: file.path.clone(),
            expires,
            has_expired: expires < now,
        })
    };
    files.iter().filter_map(certificate).collect()
}

/// A chain expires with its first certificate, and a CA bundle with its longest-lived certificate.
fn expiry(file: &[u8], role: Role) -> Option<Timestamp> {
    let blocks = Pem::iter_from_buffer(file).map_while(Result::ok);
    let mut dates = blocks.filter_map(|block| {
        Timestamp::from_second(block.parse_x509().ok()?.validity().not_after.timestamp()).ok()
    });
    match role {
        Role::Server | Role::Peer | Role::Client => dates.next(),
        Role::ServerCa | Role::PeerCa | Role::ClientCa => dates.max(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Two self-signed certificates, valid for one day and for ten years. Their keys were deleted.
    const BUNDLE: &str = include_str!("bundle.pem");

    #[test]
    fn a_bundle_lasts_as_long_as_its_best_authority() {
        for file in [
            BUNDLE.into(),
            format!("# ours\r\n{}", BUNDLE.replace('\n', "\r\n")),
        ] {
            let [first, best] =
                [Role::Server, Role::ServerCa].map(|it| expiry(file.as_bytes(), it).unwrap());
            assert_eq!(best.duration_since(first).as_hours() / 24, 3649);
        }
    }

    proptest! {
        #![proptest_config(crate::base::seeded(256))]

        #[test]
        fn a_file_that_is_cut_short_has_its_first_date_or_none(length in 0..BUNDLE.len()) {
            let found = expiry(&BUNDLE.as_bytes()[..length], Role::Server);
            prop_assert!(found.is_none() || found == expiry(BUNDLE.as_bytes(), Role::Server));
        }
    }
}
