//! The threads that talk to the drivers, so that a call that hangs stops nothing else.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use crate::vendor::nvidia::Nvidia;
use crate::{Discovery, System};

/// Waking eight idle cards without persistence mode takes the driver about ten seconds.
const PATIENCE: Duration = Duration::from_secs(30);

/// Scans on a thread that can be left behind.
pub(crate) struct Prober {
    ask: Sender<()>,
    answers: Receiver<Discovery>,
    stuck: bool,
}

impl Prober {
    pub(crate) fn start(system: System) -> Self {
        let mut nvidia = Nvidia::default();
        Self::around(move || Discovery::scan(&system, &mut nvidia))
    }

    fn around(mut scan: impl FnMut() -> Discovery + Send + 'static) -> Self {
        let (ask, questions) = mpsc::channel();
        let (answer, answers) = mpsc::channel();
        thread::spawn(move || while questions.recv().is_ok() && answer.send(scan()).is_ok() {});
        Self {
            ask,
            answers,
            stuck: false,
        }
    }

    pub(crate) fn scan(&mut self) -> Discovery {
        self.scan_within(PATIENCE)
    }

    fn scan_within(&mut self, patience: Duration) -> Discovery {
        // The late answer of a stuck scan is stale, and only shows that the thread is free again.
        if self.stuck && self.answers.try_recv().is_err() {
            return Discovery::stalled(patience);
        }
        let _ = self.ask.send(());
        let answer = self.answers.recv_timeout(patience);
        self.stuck = answer.is_err();
        answer.unwrap_or_else(|_| Discovery::stalled(patience))
    }
}

enum Order {
    ScanNow(Sender<Discovery>),
    Repeat(bool),
}

/// Scans at intervals while there is something to watch, and sleeps otherwise.
pub(crate) struct Watcher {
    orders: Sender<Order>,
}

impl Watcher {
    pub(crate) fn start(system: System, report: impl Fn(Discovery) + Send + 'static) -> Self {
        let (orders, inbox) = mpsc::channel();
        let interval = system.interval;
        let mut prober = Prober::start(system);
        thread::spawn(move || {
            let mut repeat = false;
            loop {
                match next_order(&inbox, repeat.then_some(interval)) {
                    Ok(Order::ScanNow(reply)) => drop(reply.send(prober.scan())),
                    Ok(Order::Repeat(wanted)) => repeat = wanted,
                    Err(RecvTimeoutError::Timeout) => report(prober.scan()),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        Self { orders }
    }

    pub(crate) fn scan_now(&self) -> Discovery {
        let (reply, answer) = mpsc::channel();
        let _ = self.orders.send(Order::ScanNow(reply));
        answer.recv().unwrap_or_default()
    }

    pub(crate) fn repeat(&self, wanted: bool) {
        let _ = self.orders.send(Order::Repeat(wanted));
    }
}

/// Waits for an order, for `at_most` or for ever.
pub(crate) fn next_order<T>(
    inbox: &Receiver<T>,
    at_most: Option<Duration>,
) -> Result<T, RecvTimeoutError> {
    match at_most {
        Some(time) => inbox.recv_timeout(time),
        None => Ok(inbox.recv()?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hung_driver_is_reported_and_its_late_answer_is_dropped() {
        let (unblock, blocked) = mpsc::channel();
        let mut prober = Prober::around(move || Discovery {
            notes: blocked.recv().into_iter().collect(),
            ..Discovery::default()
        });
        assert!(prober.scan_within(Duration::ZERO).nvidia.is_broken());
        assert!(prober.scan().nvidia.is_broken(), "and is not waited for");

        unblock.send("stale".to_owned()).unwrap();
        unblock.send("fresh".to_owned()).unwrap();
        let mut scans = std::iter::repeat_with(|| {
            thread::yield_now();
            prober.scan()
        });
        let first_good = scans.find(|found| !found.nvidia.is_broken()).unwrap();
        assert_eq!(first_good.notes, ["fresh"]);
    }
}
