//! From the bytes of a kernel record to a [`Record`] whose text is printable.

use std::net::{Ipv6Addr, SocketAddr};
use std::time::Duration;

use netvitals_common::cni::{Header, MAX_PATH, kind, shape};

use super::numbers;
use crate::base::clock::Moment;
use crate::base::errno::Errno;
use crate::base::text::printable;
use crate::checks::setup::state::{Action, Record, Request, Syscall, Target};
use crate::contract::event::{Exit, SyscallName};

/// Error numbers from this one up only make the kernel restart a syscall. No program sees them.
const ERESTARTSYS: i32 = 512;

/// `None` for a record that is malformed, or has nothing worth keeping.
pub fn decode(bytes: &[u8]) -> Option<Record> {
    let (header, text) = bytes.split_at_checked(size_of::<Header>())?;
    let header: Header = bytemuck::pod_read_unaligned(header);
    let request = || Request::parse(text.split(|&byte| byte == 0).skip(1));
    let action = match header.kind {
        kind::START => Action::Start {
            path: path(text),
            request: request()?,
        },
        kind::EXEC => Action::Exec {
            path: path(text),
            verb: request().map(|it| it.verb),
        },
        kind::FORK => Action::Fork {
            parent: header.value.try_into().ok()?,
        },
        kind::EXIT => Action::Exit(Exit::from_wait_status(header.value)),
        kind::SYSCALL => Action::Syscall(syscall(&header, text)?),
        kind::OUTPUT => Action::Output(text.to_vec()),
        _ => return None,
    };
    Some(Record {
        at: Moment::from_nanos(header.time),
        call: header.call,
        pid: header.pid,
        action,
    })
}

fn syscall(header: &Header, text: &[u8]) -> Option<Syscall> {
    let (name, shape) = numbers::find(header.syscall)?;
    let result = match header.value.checked_neg()? {
        ERESTARTSYS.. => return None,
        errno @ 1.. => Err(Errno(errno)),
        // An exec that succeeds has a record of its own.
        _ if matches!(name, SyscallName::Exec | SyscallName::Write) => return None,
        _ => Ok(header.value),
    };
    let target = match shape {
        shape::ADDRESS => Target::Named(socket_address(text)?),
        // The C library passes an empty path to ask about an open descriptor. Skip such syscalls.
        shape::PATH_FIRST | shape::PATH_SECOND => {
            Target::Named(Some(path(text)).filter(|it| !it.is_empty())?)
        }
        _ => Target::Descriptor(header.descriptor),
    };
    let duration = (header.duration != 0).then(|| Duration::from_nanos(header.duration));
    Some(Syscall {
        name,
        target,
        result,
        duration,
    })
}

fn path(text: &[u8]) -> String {
    printable(
        text.split(|&byte| byte == 0).next().unwrap_or_default(),
        MAX_PATH,
    )
}

/// Formats the `sockaddr` of a Unix, IPv4 or IPv6 socket.
pub fn socket_address(bytes: &[u8]) -> Option<String> {
    let (family, rest) = bytes.split_first_chunk()?;
    let port = || rest.first_chunk().copied().map(u16::from_be_bytes);
    Some(match i32::from(u16::from_ne_bytes(*family)) {
        libc::AF_UNIX => match rest.strip_prefix(&[0]) {
            Some(name) => format!("@{}", path(name)),
            None => path(rest),
        },
        libc::AF_INET => {
            let address: [u8; 4] = *rest.get(2..)?.first_chunk()?;
            SocketAddr::from((address, port()?)).to_string()
        }
        libc::AF_INET6 => {
            let address: [u8; 16] = *rest.get(6..)?.first_chunk()?;
            SocketAddr::new(Ipv6Addr::from(address).to_canonical(), port()?).to_string()
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;
    use proptest::prelude::*;

    use super::*;
    use crate::contract::event::Verb;

    fn action(header: Header, text: &[u8]) -> Option<Action> {
        Some(decode(&[bytemuck::bytes_of(&header), text].concat())?.action)
    }

    #[test]
    fn a_start_names_its_pod_whatever_the_order_of_its_variables() {
        let header = Header {
            kind: kind::START,
            ..Header::zeroed()
        };
        let text = b"/bin/ptp\0CNI_PATH_X=/no\0CNI_ARGS=K8S_POD_NAME=a\n;K8S_POD_NAMESPACE=n\0CNI_COMMAND=GC\0CNI_PATH=/bin/\0";
        let Some(Action::Start { path, request }) = action(header, text) else {
            panic!("no start");
        };
        assert_eq!(
            (request.verb, request.pod.as_deref()),
            (Verb::Gc, Some("n/a\\n"))
        );
        assert!(request.is_plugin(&path));
    }

    #[test]
    fn a_restarted_syscall_is_no_failure() {
        let flock = |value| Header {
            kind: kind::SYSCALL,
            syscall: libc::SYS_flock as u16,
            value,
            ..Header::zeroed()
        };
        assert_eq!(action(flock(-ERESTARTSYS), b""), None);
        let busy = action(flock(-libc::EAGAIN), b"");
        assert!(matches!(
            busy,
            Some(Action::Syscall(Syscall {
                result: Err(Errno(libc::EAGAIN)),
                ..
            }))
        ));
    }

    #[test]
    fn addresses_read_as_people_write_them() {
        let shown = |family: i32, rest: &[u8]| {
            socket_address(&[&(family as u16).to_ne_bytes(), rest].concat())
        };
        assert_eq!(
            shown(libc::AF_UNIX, b"/run/a.sock\0junk").unwrap(),
            "/run/a.sock"
        );
        assert_eq!(shown(libc::AF_UNIX, b"\0agent").unwrap(), "@agent");
        assert_eq!(
            shown(libc::AF_INET, &[1, 187, 10, 96, 0, 1]).unwrap(),
            "10.96.0.1:443"
        );
        let six = [&[0, 80, 0, 0, 0, 0][..], &Ipv6Addr::LOCALHOST.octets()].concat();
        assert_eq!(shown(libc::AF_INET6, &six).unwrap(), "[::1]:80");
        assert_eq!(shown(libc::AF_INET6, &six[..9]), None);
    }

    proptest! {
        #![proptest_config(crate::base::seeded(2048))]

        #[test]
        fn any_record_decodes_to_harmless_text(
            kind in 0u16..8,
            syscall in 0u16..460,
            value in prop_oneof![-600..600, any::<i32>()],
            name: Vec<u8>,
            pod: Vec<u8>,
        ) {
            let header = Header { kind, syscall, value, ..Header::zeroed() };
            let text = [&name[..], b"\0CNI_COMMAND=ADD\0CNI_ARGS=K8S_POD_NAME=", &pod].concat();
            let shown = match action(header, &text) {
                Some(Action::Start { path, request }) => path + &request.pod_or_container(),
                Some(Action::Exec { path, .. } | Action::Syscall(Syscall { target: Target::Named(path), .. })) => path,
                other => {
                    prop_assert!(kind != kind::START, "{other:?}");
                    String::new()
                }
            };
            prop_assert!(!shown.contains(char::is_control));
        }
    }
}
