//! What the live view knows, and what each key does.

use aliquot_client::{Event, Explanation, Lease, LeaseId, PowerStatus, ShedStatus, Status};
use aliquot_logic::backlog::Pile;
use aliquot_logic::gpu_use::GpuUses;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::history::History;
use crate::overview::Overview;
use crate::sections::leases;

/// How many rows Page Up and Page Down move.
const PAGE: isize = 10;

/// Something that happened.
#[derive(Debug)]
pub enum Input {
    /// The daemon answered. The events are the latest, oldest first.
    Refreshed(Box<Overview>, Vec<Event>),
    /// It did not, for this reason.
    Lost(String),
    /// The answer to [`Action::Explain`].
    Explained(Explanation),
    /// How an [`Action::Release`] went, in words.
    Released(Result<String, String>),
    /// A key was pressed.
    Key(KeyEvent),
}

/// Something that the user asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Ask the daemon why this lease stands where it does.
    Explain(LeaseId),
    /// End this lease. The user has confirmed it.
    Release(LeaseId),
    /// Leave.
    Quit,
}

/// A list that can have the focus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Pane {
    Devices,
    Sensors,
    Queues,
    #[default]
    Leases,
    Events,
}

impl Pane {
    pub(super) const ALL: [Self; 5] = [
        Self::Devices,
        Self::Sensors,
        Self::Queues,
        Self::Leases,
        Self::Events,
    ];
}

/// A dialog names its lease by id, so that a key never falls on one that slid into its place.
#[derive(Debug)]
pub(super) enum Dialog {
    Help,
    Inspect(LeaseId, Option<Explanation>),
    Confirm(LeaseId),
}

/// The state of the live view.
#[derive(Debug, Default)]
pub struct Screen {
    pub(super) status: Status,
    pub(super) power: Option<PowerStatus>,
    pub(super) shedding: Vec<ShedStatus>,
    pub(super) backlog: Vec<Pile>,
    pub(super) gpu_uses: GpuUses,
    /// The waiting leases that are folded into those.
    pub(super) unlisted: usize,
    /// Newest first.
    pub(super) events: Vec<Event>,
    pub(super) history: History,
    /// Why the status may be out of date.
    pub(super) lost: Option<String>,
    pub(super) focus: Pane,
    /// The chosen row of each pane.
    pub(super) rows: [usize; Pane::ALL.len()],
    pub(super) dialog: Option<Dialog>,
    /// Shown in place of the keys until the next key.
    pub(super) message: Option<Result<String, String>>,
}

impl Screen {
    /// Takes one input, and says what should be done about it.
    pub fn handle(&mut self, input: Input) -> Option<Action> {
        match input {
            Input::Key(key) => return self.press(key),
            Input::Refreshed(status, events) => return self.refresh(*status, events),
            Input::Lost(reason) => {
                self.history.record(None);
                self.lost = Some(reason);
            }
            Input::Explained(answer) => {
                if let Some(Dialog::Inspect(lease, explanation)) = &mut self.dialog
                    && *lease == answer.lease
                {
                    *explanation = Some(answer);
                }
            }
            Input::Released(outcome) => self.message = Some(outcome),
        }
        None
    }

    fn refresh(&mut self, mut overview: Overview, mut events: Vec<Event>) -> Option<Action> {
        self.unlisted = overview.fold();
        let status = overview.status;
        (self.backlog, self.gpu_uses) = (overview.backlog, overview.gpu_uses);
        (self.power, self.shedding) = (overview.power, overview.shedding);
        let chosen = self.chosen_lease();
        events.reverse();
        self.history.record(Some(&status));
        (self.status, self.events, self.lost) = (status, events, None);
        let leases = leases::in_order(&self.status);
        if let Some(row) = leases.iter().position(|lease| Some(lease.lease) == chosen) {
            self.rows[Pane::Leases as usize] = row;
        }
        for pane in Pane::ALL {
            self.shift(pane, 0);
        }
        if self.length(self.focus) == 0 {
            self.focus = Pane::Leases;
        }
        match self.dialog {
            Some(Dialog::Inspect(lease, _)) => Some(Action::Explain(lease)),
            _ => None,
        }
    }

    fn press(&mut self, key: KeyEvent) -> Option<Action> {
        if key
            .modifiers
            .intersects(KeyModifiers::CONTROL | KeyModifiers::ALT)
        {
            return (key.code == KeyCode::Char('c')).then_some(Action::Quit);
        }
        self.message = None;
        match (self.dialog.take(), key.code) {
            (None, code) => return self.press_in_list(code),
            (Some(Dialog::Confirm(lease)), KeyCode::Char('y' | 'Y')) => {
                self.message = Some(Ok(format!("releasing lease {lease}…")));
                return Some(Action::Release(lease));
            }
            (Some(Dialog::Inspect(lease, _)), KeyCode::Char('r') | KeyCode::Delete) => {
                self.dialog = Some(Dialog::Confirm(lease));
            }
            // Any other key closes the dialog.
            (Some(_), _) => {}
        }
        None
    }

    fn press_in_list(&mut self, code: KeyCode) -> Option<Action> {
        let lease = self.chosen_lease().filter(|_| self.focus == Pane::Leases);
        match code {
            KeyCode::Char('q') => return Some(Action::Quit),
            KeyCode::Up | KeyCode::Char('k') => self.shift(self.focus, -1),
            KeyCode::Down | KeyCode::Char('j') => self.shift(self.focus, 1),
            KeyCode::PageUp => self.shift(self.focus, -PAGE),
            KeyCode::PageDown => self.shift(self.focus, PAGE),
            KeyCode::Home | KeyCode::Char('g') => self.shift(self.focus, isize::MIN),
            KeyCode::End | KeyCode::Char('G') => self.shift(self.focus, isize::MAX),
            KeyCode::Tab => self.move_focus(1),
            KeyCode::BackTab => self.move_focus(Pane::ALL.len() - 1),
            KeyCode::Char('?' | 'h') => self.dialog = Some(Dialog::Help),
            KeyCode::Enter | KeyCode::Char('i') => {
                self.dialog = lease.map(|lease| Dialog::Inspect(lease, None));
                return lease.map(Action::Explain);
            }
            KeyCode::Char('r') | KeyCode::Delete => self.dialog = lease.map(Dialog::Confirm),
            _ => {}
        }
        None
    }

    fn shift(&mut self, pane: Pane, by: isize) {
        let last = self.length(pane).saturating_sub(1);
        let row = &mut self.rows[pane as usize];
        *row = row.saturating_add_signed(by).min(last);
    }

    fn move_focus(&mut self, step: usize) {
        let count = Pane::ALL.len();
        let mut panes = (1..count).map(|n| Pane::ALL[(self.focus as usize + n * step) % count]);
        self.focus = panes
            .find(|&pane| self.length(pane) > 0)
            .unwrap_or(self.focus);
    }

    fn length(&self, pane: Pane) -> usize {
        match pane {
            Pane::Devices => self.status.devices.len(),
            Pane::Sensors => self.status.sensors.len(),
            Pane::Queues => self.status.queues.len(),
            Pane::Leases => self.status.leases.len(),
            Pane::Events => self.events.len(),
        }
    }

    fn chosen_lease(&self) -> Option<LeaseId> {
        leases::in_order(&self.status)
            .get(self.rows[Pane::Leases as usize])
            .map(|lease| lease.lease)
    }

    pub(super) fn lease(&self, id: LeaseId) -> Option<&Lease> {
        self.status.leases.iter().find(|lease| lease.lease == id)
    }
}
