//! Error numbers, shown by name.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A positive Linux error number; displays as `ENOENT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Errno(pub i32);

impl fmt::Display for Errno {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match nix::errno::Errno::from_raw(self.0) {
            #[cfg(not(target_os = "linux"))]
            _ if !linux::is_same_everywhere(self.0) => linux::name(self.0).map(String::from),
            nix::errno::Errno::UnknownErrno => None,
            known => Some(format!("{known:?}")),
        };
        match name {
            Some(name) => f.write_str(&name),
            None => write!(f, "errno {}", self.0),
        }
    }
}

/// Linux's error numbers, for replaying a recording on another system. Only the numbers that the
/// rules use, or that network faults cause, are listed.
#[cfg(any(test, not(target_os = "linux")))]
pub mod linux {
    macro_rules! numbers {
        ($($name:ident = $number:literal),*) => {
            $(pub const $name: i32 = $number;)*

            pub fn name(number: i32) -> Option<&'static str> {
                [$(($name, stringify!($name))),*].iter().find(|it| it.0 == number).map(|it| it.1)
            }
        };
    }

    numbers! {
        ENOENT = 2, EINTR = 4, EAGAIN = 11, EACCES = 13, EEXIST = 17, EINVAL = 22, ELOOP = 40,
        EADDRINUSE = 98, EADDRNOTAVAIL = 99, ENETDOWN = 100, ENETUNREACH = 101, ECONNABORTED = 103,
        ECONNRESET = 104, ENOBUFS = 105, ETIMEDOUT = 110, ECONNREFUSED = 111, EHOSTDOWN = 112,
        EHOSTUNREACH = 113, EINPROGRESS = 115
    }

    pub fn is_same_everywhere(number: i32) -> bool {
        number <= 34 && number != EAGAIN
    }

    #[test]
    fn the_numbers_are_this_systems() {
        for number in 0..200 {
            let name = name(number).filter(|_| cfg!(target_os = "linux"));
            assert!(
                name.is_none_or(|it| it == super::Errno(number).to_string()),
                "{number}"
            );
        }
        assert!(is_same_everywhere(ENOENT) && !is_same_everywhere(ETIMEDOUT));
    }
}
