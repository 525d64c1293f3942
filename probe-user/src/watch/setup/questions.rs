//! Asks the runtime for its status, and finds out who holds the leases of a full pool. Either can
//! take seconds, so a thread of its own does it.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use super::pace::Pace;
use crate::clock::Moment;
use crate::host::cni::{cri, leases};
use crate::host::root::HostRoot;
use crate::observe::setup::{Answer, Endpoint, Lease, Pool, Setup};

/// The kubelet's own period.
const LONGEST_PERIOD: Duration = Duration::from_secs(5);

pub struct Questions {
    questions: SyncSender<Question>,
    replies: Receiver<Reply>,
    period: Duration,
    /// `None` while a question is out.
    next: Option<Moment>,
}

struct Question {
    kubelet: Option<u32>,
    endpoint: Option<Endpoint>,
    full_pool: Option<Pool>,
}

struct Reply {
    at: Moment,
    status: Option<(Endpoint, Answer)>,
    oldest_sandbox: Option<Moment>,
    leases: Option<(Pool, Vec<Lease>)>,
}

struct Asker {
    root: HostRoot,
    knows_oldest_sandbox: bool,
    lease_readings: Pace,
}

impl Questions {
    pub fn start(root: HostRoot, hold: Duration) -> io::Result<Self> {
        let (questions, asked) = sync_channel(1);
        let (replier, replies) = sync_channel(1);
        let mut asker = Asker {
            root,
            knows_oldest_sandbox: false,
            lease_readings: Pace::new(Duration::ZERO),
        };
        std::thread::Builder::new()
            .name("runtime".into())
            .spawn(move || asked.iter().try_for_each(|it| replier.send(asker.ask(it))))?;
        Ok(Self {
            questions,
            replies,
            period: LONGEST_PERIOD.min(hold / 3),
            next: Some(Moment::BOOT),
        })
    }

    /// Gives `setup` the reply that has come, and asks again when it is time.
    pub fn exchange(&mut self, setup: &mut Setup, now: Moment) {
        if let Ok(reply) = self.replies.try_recv() {
            self.next = Some(reply.at + self.period);
            reply.apply(setup);
        }
        let installation = &setup.installation;
        let question = || Question {
            kubelet: installation.kubelet.as_ref().map(|it| it.pid),
            endpoint: installation.endpoint.clone(),
            full_pool: installation.full_pool().cloned(),
        };
        let has_subject = installation.endpoint.is_some() || installation.full_pool().is_some();
        if has_subject && self.next.take_if(|next| *next <= now).is_some() {
            // The thread ends only by a panic, which the log shows.
            let _ = self.questions.try_send(question());
        }
    }
}

impl Asker {
    fn ask(&mut self, question: Question) -> Reply {
        let root = &self.root;
        // The socket's path is the kubelet's, which may see other mounts than we do.
        let kubelets = question
            .kubelet
            .and_then(|pid| HostRoot::of_process(pid).ok());
        let sockets = kubelets.as_ref().unwrap_or(root);
        let status = question.endpoint.map(|endpoint| {
            let answer = cri::status(sockets, &endpoint.socket);
            (endpoint, answer)
        });
        let sandboxes = || {
            let (endpoint, _) = status.as_ref().filter(|(_, answer)| answer.is_status())?;
            cri::sandboxes(sockets, &endpoint.socket)
        };
        let mut oldest_sandbox = None;
        if !self.knows_oldest_sandbox
            && let Some(all) = sandboxes()
        {
            self.knows_oldest_sandbox = true;
            oldest_sandbox = all.iter().map(|it| Moment::now() - it.age).min();
        }
        let mut leases = None;
        if let Some(pool) = question.full_pool {
            self.lease_readings = self.lease_readings.run(Moment::now(), || {
                let read = leases::read(root, &pool, || sandboxes().unwrap_or_default());
                leases = read.map(|read| (pool, read));
            });
        }
        Reply {
            at: Moment::now(),
            status,
            oldest_sandbox,
            leases,
        }
    }
}

impl Reply {
    fn apply(self, setup: &mut Setup) {
        if let Some((endpoint, answer)) = self.status {
            setup.note_runtime(endpoint, answer, self.at);
        }
        if let Some(started) = self.oldest_sandbox {
            setup.note_node_was_up(started);
        }
        if let Some((pool, leases)) = self.leases {
            setup.note_leases(pool, leases, self.at);
        }
    }
}
