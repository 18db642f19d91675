//! The terminal, the daemon and the threads between them.

use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use aliquot_client::{Call, Client, Error, GetEvents, Home, Release, Why};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::{Action, Input, Screen};
use crate::overview::Overview;

/// How long past a refresh the daemon may stay silent before the screen says so.
const PATIENCE: Duration = Duration::from_secs(3);
const EVENTS_SHOWN: u32 = 100;
/// A terminal that takes no output, as after Ctrl-S, stops the refreshes once this many are queued.
const QUEUE: usize = 16;

enum Message {
    Input(Input),
    Redraw,
    Quit,
}

/// Shows the live view on the terminal until the user quits, refreshing at each `interval`.
///
/// If the daemon goes away, it says so and waits for it to return. It never starts one. Its
/// threads stay until the process ends, so call it once.
pub fn run(home: &Home, interval: Duration, colour: bool) -> io::Result<()> {
    let mut client = None;
    let mut screen = Screen::default();
    screen.handle(refresh(home, &mut client));

    let (sender, receiver) = mpsc::sync_channel(QUEUE);
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let mut terminal = ratatui::try_init()?;
    feed(&sender, move || {
        signals.forever().next().map(|_| Message::Quit)
    });
    feed(&sender, || {
        Some(match event::read() {
            Ok(Event::Key(key)) if key.is_press() => Message::Input(Input::Key(key)),
            Ok(_) => Message::Redraw,
            Err(_) => Message::Quit,
        })
    });
    let polled = home.clone();
    feed(&sender, move || {
        thread::sleep(interval);
        Some(Message::Input(refresh(&polled, &mut client)))
    });

    let session = Session {
        home,
        interval,
        colour,
        sender,
        receiver,
    };
    let result = session.show(&mut terminal, screen);
    result.and(ratatui::try_restore())
}

struct Session<'a> {
    home: &'a Home,
    interval: Duration,
    colour: bool,
    sender: SyncSender<Message>,
    receiver: Receiver<Message>,
}

impl Session<'_> {
    fn show(&self, terminal: &mut DefaultTerminal, mut screen: Screen) -> io::Result<()> {
        let mut overdue = Instant::now() + self.interval + PATIENCE;
        loop {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            terminal.draw(|frame| screen.draw(frame, now.as_millis() as u64, self.colour))?;
            let input = match self
                .receiver
                .recv_timeout(overdue.saturating_duration_since(Instant::now()))
            {
                Ok(Message::Input(input)) => input,
                Ok(Message::Redraw) => continue,
                Err(RecvTimeoutError::Timeout) => Input::Lost("it does not answer".to_owned()),
                Ok(Message::Quit) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            };
            if matches!(input, Input::Refreshed(..) | Input::Lost(_)) {
                overdue = Instant::now() + self.interval + PATIENCE;
            }
            match screen.handle(input) {
                None => {}
                Some(Action::Quit) => return Ok(()),
                Some(Action::Explain(lease)) => {
                    self.ask(Why { lease }, |reply| reply.ok().map(Input::Explained));
                }
                Some(Action::Release(lease)) => self.ask(Release::new(lease), move |reply| {
                    let done = reply.map(|_| format!("lease {lease} has ended"));
                    Some(Input::Released(done.map_err(|error| error.message)))
                }),
            }
        }
    }

    /// Asks on a connection of its own, since a release is answered only once its job is gone.
    fn ask<C: Call + Send + 'static>(
        &self,
        request: C,
        report: impl FnOnce(Result<C::Reply, Error>) -> Option<Input> + Send + 'static,
    ) {
        let (home, sender) = (self.home.clone(), self.sender.clone());
        thread::spawn(move || {
            let reply = Client::connect(&home).and_then(|mut client| client.call(request));
            report(reply).map(|input| sender.send(Message::Input(input)).is_ok())
        });
    }
}

/// Sends what `next` gives, from a new thread, until it gives nothing or nobody listens.
fn feed(sender: &SyncSender<Message>, mut next: impl FnMut() -> Option<Message> + Send + 'static) {
    let sender = sender.clone();
    thread::spawn(move || while next().is_some_and(|message| sender.send(message).is_ok()) {});
}

/// Keeps the connection only while it works.
fn refresh(home: &Home, connection: &mut Option<Client>) -> Input {
    let mut attempt = || -> Result<Input, Error> {
        let mut client = connection
            .take()
            .map_or_else(|| Client::connect(home), Ok)?;
        let status = Overview::fetch(&mut client)?;
        // The status is worth showing even when the events cannot be had.
        let page = client.call(GetEvents {
            after: None,
            limit: Some(EVENTS_SHOWN),
        });
        *connection = Some(client);
        Ok(Input::Refreshed(
            Box::new(status),
            page.unwrap_or_default().events,
        ))
    };
    attempt().unwrap_or_else(|error| Input::Lost(error.message))
}
