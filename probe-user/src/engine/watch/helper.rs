//! A thread that does slow reading for a watch, so that no verdict waits for it.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use crate::base::clock::Moment;

/// Answers one question at a time.
pub struct Helper<Question, Reply> {
    questions: SyncSender<Question>,
    replies: Receiver<(Moment, Reply)>,
    /// The pause between a reply and the next question.
    period: Duration,
    /// When the next question is due. `None` while a reply is awaited.
    next: Option<Moment>,
    /// How long the next call of [`Self::reply`] may block.
    timeout: Duration,
}

impl<Question: Send + 'static, Reply: Send + 'static> Helper<Question, Reply> {
    pub fn start(
        name: &str,
        period: Duration,
        mut answer: impl FnMut(Question) -> Reply + Send + 'static,
    ) -> io::Result<Self> {
        let (questions, asked) = sync_channel(1);
        let (replier, replies) = sync_channel(1);
        let reply = move |question| {
            let reply = answer(question);
            replier.send((Moment::now(), reply)).ok()
        };
        std::thread::Builder::new()
            .name(name.into())
            .spawn(move || asked.iter().try_for_each(reply))?;
        Ok(Self {
            questions,
            replies,
            period,
            next: Some(Moment::BOOT),
            timeout: Duration::ZERO,
        })
    }

    /// Lets a verdict wait a little for the first reply. Without it, that verdict might know no peers.
    pub fn awaited_once(mut self) -> Self {
        self.timeout = Duration::from_secs(1);
        self
    }

    /// Asks at once, for the first verdict.
    pub fn asked(mut self, question: Question) -> Self {
        self.ask_if_due(Moment::now(), || question);
        self.awaited_once()
    }

    /// The reply and its time, if it has come.
    pub fn reply(&mut self) -> Option<(Moment, Reply)> {
        if self.next.is_some() {
            return None;
        }
        let timeout = std::mem::take(&mut self.timeout);
        let (at, reply) = self.replies.recv_timeout(timeout).ok()?;
        self.next = Some(at + self.period);
        Some((at, reply))
    }

    pub fn ask_if_due(&mut self, now: Moment, question: impl FnOnce() -> Question) {
        if self.next.take_if(|next| *next <= now).is_some() {
            // The thread ends only by a panic, which the log shows.
            let _ = self.questions.try_send(question());
        }
    }
}
