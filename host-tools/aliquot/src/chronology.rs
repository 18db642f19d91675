//! Putting the events that a board reports late among those of their time.
//!
//! Events are numbered as the daemon hears of them, and it hears of the last minutes before a crash
//! only after the next boot. No other event is moved: a calendar that was set back must not put the
//! end of a lease before its grant.

use std::collections::VecDeque;

use aliquot_client::EventKind;
use aliquot_logic::history::Entry;

/// An earlier date than the year 2000 is from a box that had yet to learn the time.
pub const CLOCK_SET_MS: u64 = 946_684_800_000;
/// The most events that a late one goes back past.
const REACH: usize = 5_000;

/// The newest events, held back in case an earlier one is still to come.
#[derive(Default)]
pub struct Chronology(VecDeque<Entry>);

impl Chronology {
    /// Takes the event with the next number, and gives one whose place is now settled.
    pub fn add(&mut self, entry: Entry) -> Option<Entry> {
        let (kind, time_ms) = (entry.event.kind, entry.event.time_ms);
        let may_be_late = matches!(
            kind,
            EventKind::Reset | EventKind::Device | EventKind::Brake
        ) && time_ms >= CLOCK_SET_MS;
        let newest_first = self.0.iter().rev();
        let later = newest_first.take_while(|it| may_be_late && it.event.time_ms > time_ms);
        self.0.insert(self.0.len() - later.count(), entry);
        (self.0.len() > REACH).then(|| self.0.pop_front())?
    }

    /// All that is still held back, in order.
    pub fn finish(self) -> impl Iterator<Item = Entry> {
        self.0.into_iter()
    }
}

#[cfg(test)]
mod tests {
    use EventKind::{Daemon, Ended, Granted, Reset};
    use aliquot_client::Event;

    use super::*;

    const NOON: u64 = 1_800_000_000_000;

    /// The places in `events` of what comes out.
    fn order(events: impl IntoIterator<Item = (EventKind, u64)>) -> Vec<u64> {
        let (mut chronology, mut all) = (Chronology::default(), Vec::new());
        for (seq, (kind, time_ms)) in (0..).zip(events) {
            let event = Event {
                seq,
                kind,
                time_ms,
                ..Event::default()
            };
            all.extend(chronology.add(event.into()));
        }
        all.extend(chronology.finish());
        all.iter().map(|it| it.event.seq).collect()
    }

    #[test]
    fn the_flight_recorders_samples_go_before_the_boot_that_heard_of_them() {
        let events = [
            (Granted, 5),
            (Daemon, 90),
            (Reset, 1),
            (Reset, 21),
            (Ended, 91),
        ];
        assert_eq!(
            order(events.map(|(kind, ms)| (kind, NOON + ms))),
            [2, 0, 3, 1, 4]
        );
    }

    #[test]
    fn a_calendar_that_was_set_back_or_not_yet_set_moves_nothing() {
        assert_eq!(
            order([
                (Granted, NOON),
                (Reset, 7),
                (Granted, NOON),
                (Ended, NOON - 9)
            ]),
            [0, 1, 2, 3]
        );
    }

    #[test]
    fn a_long_history_comes_out_whole() {
        let numbers = 0..2 * REACH as u64;
        assert!(
            order(numbers.clone().map(|it| (Reset, NOON + it)))
                .into_iter()
                .eq(numbers)
        );
    }
}
