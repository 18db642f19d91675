use aliquot_client::{Event, Explanation, Lease, LeaseId, Status};
use aliquot_view::top::{Action, Input, Screen};
use ratatui::Terminal;
use ratatui::backend::TestBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use ratatui::style::{Color, Modifier};

use crate::{busy_box, hostile_box};

const NOW_MS: u64 = 1_000_000;

fn refresh(screen: &mut Screen, status: Status) -> Option<Action> {
    let event = |seconds: u64| Event {
        time_ms: NOW_MS - seconds * 1000,
        message: format!("event {seconds}"),
        ..Event::default()
    };
    screen.handle(Input::Refreshed(
        Box::new((&status).into()),
        (1..30).rev().map(event).collect(),
    ))
}

fn showing(status: Status) -> Screen {
    let mut screen = Screen::default();
    refresh(&mut screen, status);
    screen
}

/// Presses keys in turn, and gives what the last one asked for.
fn press(screen: &mut Screen, keys: &[KeyCode]) -> Option<Action> {
    keys.iter()
        .fold(None, |_, &code| screen.handle(Input::Key(code.into())))
}

fn frame(screen: &Screen, width: u16, height: u16, colour: bool) -> Buffer {
    let mut terminal = Terminal::new(TestBackend::new(width, height)).unwrap();
    terminal
        .draw(|frame| screen.draw(frame, NOW_MS, colour))
        .unwrap()
        .buffer
        .clone()
}

/// The screen at 80 by 24, with `>` before the chosen row.
fn text(screen: &Screen) -> String {
    let buffer = frame(screen, 80, 24, true);
    let lines = buffer.content.chunks(80).map(|cells| {
        let mark = if cells[0].modifier.contains(Modifier::REVERSED) {
            ">"
        } else {
            ""
        };
        cells
            .iter()
            .fold(mark.to_owned(), |line, cell| line + cell.symbol())
            + "\n"
    });
    lines.collect()
}

#[track_caller]
fn assert_shows(screen: &Screen, pieces: &[&str]) {
    let text = text(screen);
    for piece in pieces {
        assert!(text.contains(piece), "no {piece:?} in\n{text}");
    }
}

#[test]
fn a_small_terminal_shows_some_of_everything() {
    let screen = showing(busy_box());
    assert_shows(
        &screen,
        &[
            "hottest",
            "83.5°C",
            "DEVICE",
            "lm75@0x48",
            "QUEUE",
            ">   12",
            "1s  event 1 ",
            "q quit",
        ],
    );
}

#[test]
fn any_size_can_be_drawn_with_any_dialog_open() {
    for key in [
        KeyCode::End,
        KeyCode::Enter,
        KeyCode::Char('r'),
        KeyCode::Char('?'),
    ] {
        for mut screen in [Screen::default(), showing(hostile_box())] {
            press(&mut screen, &[key]);
            for width in [0, 1, 2, 5, 18, 19, 40, 200] {
                for height in [0, 1, 2, 3, 5, 21, 60] {
                    let buffer = frame(&screen, width, height, true);
                    assert!(
                        !buffer
                            .content
                            .iter()
                            .any(|cell| cell.symbol().contains(char::is_control))
                    );
                }
            }
        }
    }
}

#[test]
fn a_release_needs_a_yes() {
    let mut screen = showing(busy_box());
    assert_eq!(
        press(&mut screen, &[KeyCode::Down, KeyCode::Char('r')]),
        None
    );
    assert_shows(&screen, &["Release lease 17?", "SIGKILL 10s later"]);
    assert_eq!(press(&mut screen, &[KeyCode::Enter]), None);
    assert_eq!(press(&mut screen, &[KeyCode::Char('y')]), None);
    assert_eq!(
        press(&mut screen, &[KeyCode::Char('r'), KeyCode::Char('y')]),
        Some(Action::Release(LeaseId(17)))
    );
    screen.handle(Input::Released(Err("lease 17 belongs to bo".into())));
    assert_shows(&screen, &["error: lease 17 belongs to bo"]);
}

#[test]
fn a_yes_never_falls_on_the_lease_that_took_the_row() {
    let mut screen = showing(busy_box());
    press(&mut screen, &[KeyCode::Char('r')]);
    let mut later = busy_box();
    later.leases.remove(0);
    refresh(&mut screen, later);
    assert_shows(&screen, &["Release lease 12?", "ended"]);
    assert_eq!(
        press(&mut screen, &[KeyCode::Char('y')]),
        Some(Action::Release(LeaseId(12)))
    );
}

#[test]
fn the_choice_follows_its_lease_and_stays_in_view() {
    let mut status = busy_box();
    let model = status.leases[3].clone();
    status.leases = (100..600)
        .map(|id| Lease {
            lease: LeaseId(id),
            ..model.clone()
        })
        .collect();
    let mut screen = showing(status.clone());
    press(&mut screen, &[KeyCode::End, KeyCode::PageUp]);
    assert_shows(&screen, &[">  589", "490/500"]);
    status.leases.drain(..300);
    refresh(&mut screen, status);
    assert_shows(&screen, &[">  589", "190/200"]);
}

#[test]
fn inspecting_asks_why_and_keeps_asking() {
    let mut screen = showing(busy_box());
    let explain = Some(Action::Explain(LeaseId(18)));
    assert_eq!(press(&mut screen, &[KeyCode::End, KeyCode::Enter]), explain);
    for (lease, reason) in [(18, "2 requests are ahead"), (12, "an answer for another")] {
        let answer = Explanation {
            lease: LeaseId(lease),
            reason: reason.into(),
            ..Explanation::default()
        };
        screen.handle(Input::Explained(answer));
    }
    assert_shows(
        &screen,
        &["Lease 18", "2 requests are ahead", "python train.py"],
    );
    assert_eq!(refresh(&mut screen, busy_box()), explain);
    press(&mut screen, &[KeyCode::Esc]);
    assert_eq!(refresh(&mut screen, busy_box()), None);
}

#[test]
fn keys_for_a_lease_do_nothing_in_another_list() {
    let mut screen = showing(busy_box());
    assert_eq!(
        press(
            &mut screen,
            &[
                KeyCode::Tab,
                KeyCode::End,
                KeyCode::Char('r'),
                KeyCode::Char('y')
            ]
        ),
        None
    );
    assert_shows(&screen, &[">29s  event 29"]);
}

#[test]
fn a_lost_daemon_leaves_the_last_view_and_a_gap_in_the_history() {
    let mut screen = showing(busy_box());
    screen.handle(Input::Lost("it does not answer".into()));
    assert_shows(&screen, &["no daemon: it does not answer", ">   12"]);
    refresh(&mut screen, busy_box());
    assert_shows(&screen, &["▆ ▆\n"]);
    assert!(!text(&screen).contains("no daemon"));
}

#[test]
fn without_colour_no_cell_has_any() {
    let screen = showing(busy_box());
    let coloured = |colour| {
        frame(&screen, 80, 24, colour)
            .content
            .iter()
            .any(|cell| cell.fg != Color::Reset)
    };
    assert_eq!([coloured(true), coloured(false)], [true, false]);
}

#[test]
fn control_c_quits_even_from_a_dialog() {
    let mut screen = showing(busy_box());
    press(&mut screen, &[KeyCode::Char('r')]);
    let key = KeyEvent::new(KeyCode::Char('c'), KeyModifiers::CONTROL);
    assert_eq!(screen.handle(Input::Key(key)), Some(Action::Quit));
}
