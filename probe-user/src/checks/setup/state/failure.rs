//! How a call failed, and which of its failed syscalls explain the failure.

use std::collections::HashSet;

use super::{Call, EmptyPool, FailedSyscall, Hint, Obstacle};
use crate::base::clock::Span;
use crate::base::errno::Errno;
use crate::contract::event::{Exit, Verb};

const SYSCALLS_SHOWN: usize = 3;

/// A call that failed or was killed.
#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub verb: Verb,
    pub pod: String,
    pub plugin: String,
    /// The programs from the plugin down to the program that failed first, or was waiting when
    /// killed.
    pub chain: Vec<String>,
    pub time: Span,
    pub exit: Exit,
    pub message: Option<String>,
    pub hint: Option<Hint>,
    /// The few failed syscalls that explain the failure, the most relevant first.
    pub syscalls: Vec<FailedSyscall>,
    /// The address of the last connect, unless the message or the failed syscalls say more. A
    /// non-blocking connect does not return its error, so it is never among the failed syscalls.
    pub last_connect: Option<String>,
    /// The proxy from the plugin's environment, if the last connect went to it.
    pub proxy: Option<String>,
    /// What the call was last seen to wait for.
    pub obstacle: Option<Obstacle>,
}

impl Failure {
    /// `None` unless the call's plugin has failed. `harmless_syscalls` holds the failed syscalls of
    /// successful calls.
    pub(super) fn of(call: &Call, harmless_syscalls: &HashSet<FailedSyscall>) -> Option<Self> {
        let (last, exit) = call
            .first()
            .ended
            .filter(|(_, exit)| *exit != Exit::SUCCESS)?;
        let message = call.message.clone();
        let failed_process = match exit {
            Exit::Signal(_) => call.waiter(),
            Exit::Status(_) => call.origin_of_failure(),
        };
        let syscalls = relevant_syscalls(call, message.as_deref(), harmless_syscalls);
        let is_informative = |address: &&str| {
            syscalls.is_empty() && !message.as_ref().is_some_and(|it| it.contains(address))
        };
        let pod = call.request.pod_or_container();
        Some(Self {
            verb: call.request.verb,
            hint: Hint::of(message.as_deref().unwrap_or_default(), &syscalls, &pod),
            pod,
            plugin: call.plugin().into(),
            chain: call.names_to(failed_process.pid),
            time: Span {
                first: call.first().started,
                last,
            },
            exit,
            last_connect: call
                .syscalls
                .last_connect()
                .filter(is_informative)
                .map(String::from),
            proxy: call.used_proxy().map(String::from),
            syscalls,
            message,
            obstacle: call.wait.as_ref().map(|wait| wait.obstacle.clone()),
        })
    }

    /// The pool that has no address left, according to the message.
    pub fn empty_pool(&self) -> Option<EmptyPool> {
        match self.hint {
            Some(Hint::NoAddress(pool)) => Some(pool),
            _ => None,
        }
    }

    /// Whether the program that failed first is an IPAM plugin.
    pub fn began_in_allocator(&self) -> bool {
        let is_allocator =
            |it: &str| ["host-local", "whereabouts"].contains(&it) || it.contains("ipam");
        self.chain.last().is_some_and(|it| is_allocator(it))
    }

    /// Whether two failures are the same, apart from ids, addresses and numbers.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.plugin, self.exit) == (&other.plugin, other.exit)
            && self.fixed_words().eq(other.fixed_words())
    }

    fn fixed_words(&self) -> impl Iterator<Item = &str> {
        let message = self.message.as_deref().unwrap_or_default();
        let is_word = |word: &&str| {
            word.chars().all(char::is_alphabetic) && !word.chars().all(|it| it.is_ascii_hexdigit())
        };
        message
            .split(|it: char| !it.is_alphanumeric())
            .filter(is_word)
    }
}

/// The failed syscalls of `call` that may explain its failure. If `message` names the targets of
/// some, only those syscalls are returned.
pub(super) fn relevant_syscalls(
    call: &Call,
    message: Option<&str>,
    harmless_syscalls: &HashSet<FailedSyscall>,
) -> Vec<FailedSyscall> {
    let sandbox = &call.request.sandbox;
    // Plugins look for saved state of the sandbox, which a new sandbox never has.
    let is_new_sandbox = |failed: &FailedSyscall| {
        failed.errno == Errno(libc::ENOENT)
            && !sandbox.is_empty()
            && failed.target.contains(sandbox)
    };
    let is_named = |failed: &&FailedSyscall| message.is_some_and(|it| it.contains(&failed.target));
    let (named, mut others): (Vec<_>, Vec<_>) = call.syscalls.failed().partition(is_named);
    others.retain(|failed| !harmless_syscalls.contains(failed) && !is_new_sandbox(failed));
    let best = if named.is_empty() { others } else { named };
    best.into_iter().take(SYSCALLS_SHOWN).cloned().collect()
}
