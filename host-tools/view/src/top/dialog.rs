//! The boxes that open over the live view.

use aliquot_client::{Explanation, Hold, Lease, LeaseState};
use aliquot_logic::gpu_use::GpuUse;
use ratatui::Frame;
use ratatui::layout::Constraint;
use ratatui::style::Stylize;
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Clear, Padding, Paragraph};

use super::screen::{Dialog, Screen};
use crate::sections::leases;
use crate::text::hanging;
use crate::units;

const WIDTH: u16 = 76;
/// A command line may be thousands of characters long, and must leave room for the rest.
const LINES_PER_FIELD: usize = 5;

/// Labels and their texts. One with no text is not shown.
type Fields = Vec<(&'static str, String)>;

const HELP: [(&str, &str); 8] = [
    ("↑ ↓ k j", "choose a row; also PgUp, PgDn, Home and End"),
    ("Tab", "go to the next list, which then gets more room"),
    ("Enter i", "inspect the chosen lease"),
    ("r Del", "release it, after asking"),
    ("q", "quit"),
    (
        "█ ▓",
        "in a queue's bar: used within its guarantee; borrowed",
    ),
    ("░ ·", "guaranteed and idle; up to its limit"),
    (
        "history",
        "one column for each refresh, the newest on the right",
    ),
];

pub(super) fn draw(screen: &Screen, dialog: &Dialog, frame: &mut Frame<'_>) {
    let ended = || vec![("state", "ended".to_owned())];
    let (title, fields, keys) = match dialog {
        Dialog::Help => (
            "Keys".to_owned(),
            HELP.map(|(key, does)| (key, does.to_owned())).into(),
            "any key closes",
        ),
        Dialog::Inspect(id, explanation) => {
            let gpu_use = screen.gpu_uses.get(id).cloned().unwrap_or_default();
            let mut fields = (screen.lease(*id)).map_or_else(ended, |it| describe(it, gpu_use));
            fields.splice(1..1, why(screen.lease(*id), explanation.as_ref()));
            (
                format!("Lease {id}"),
                fields,
                "r releases, any other key closes",
            )
        }
        Dialog::Confirm(id) => {
            let fields = screen.lease(*id).map_or_else(ended, consequences);
            (
                format!("Release lease {id}?"),
                fields,
                "y releases, any other key keeps it",
            )
        }
    };
    let width = WIDTH.min(frame.area().width);
    let inner = usize::from(width.saturating_sub(4));
    let field = |(label, text): (&str, String)| {
        hanging(format!("{label:<10}").bold(), &Span::raw(text), inner)
            .into_iter()
            .take(LINES_PER_FIELD)
    };
    let lines: Vec<Line<'_>> = fields.into_iter().flat_map(field).collect();
    let height = u16::try_from(lines.len() + 2).unwrap_or(u16::MAX);
    let area = frame
        .area()
        .centered(Constraint::Length(width), Constraint::Length(height));
    let border = Block::bordered()
        .title(format!(" {title} ").bold())
        .title_bottom(format!(" {keys} "))
        .padding(Padding::horizontal(1));
    frame.render_widget(Clear, area);
    frame.render_widget(Paragraph::new(lines).block(border), area);
}

fn why(lease: Option<&Lease>, explanation: Option<&Explanation>) -> Fields {
    match explanation {
        Some(explanation) => {
            let details = explanation
                .details
                .iter()
                .map(|detail| ("", detail.clone()));
            [("why", explanation.reason.clone())]
                .into_iter()
                .chain(details)
                .collect()
        }
        None => vec![(
            "why",
            lease
                .and_then(|lease| lease.reason.clone())
                .unwrap_or_default(),
        )],
    }
}

fn describe(lease: &Lease, gpu_use: GpuUse) -> Fields {
    let known = |text: Option<String>| text.unwrap_or_default();
    let positive = |amount: u64, show: fn(u64) -> String| known((amount > 0).then(|| show(amount)));
    let left = known(
        lease
            .remaining_ms
            .map(|ms| format!(", {} left", units::time(ms))),
    );
    let in_use = known(
        lease
            .gpu_mem_used_mib
            .map(|mib| format!(", {} in use", units::size(mib))),
    );
    let enforced = leases::enforcement(lease, &gpu_use);
    let busy = (gpu_use.gpu_busy_percent).map(|percent| format!(", {percent}% of it busy"));
    let holder = match lease.hold {
        Hold::Connection => "its client's connection",
        Hold::Processes => "its job's processes",
        Hold::Deadline => "a deadline",
        Hold::Manual => "nothing: it lasts until it is released",
    };
    vec![
        (
            "state",
            format!(
                "{}, {} old{left}",
                leases::state(lease.state),
                units::time(lease.age_ms)
            ),
        ),
        (
            "queue",
            format!("{}, priority {}", lease.queue, lease.priority),
        ),
        ("user", lease.user.clone()),
        ("gpu", leases::gpu(lease) + &known(busy)),
        ("idle for", known(gpu_use.idle_ms.map(units::time))),
        (
            "gpu-mem",
            positive(lease.gpu_mem_mib, units::size) + &in_use,
        ),
        ("cpu", positive(lease.cpu_milli, units::cores)),
        ("mem", positive(lease.mem_mib, units::size)),
        ("devices", lease.devices.join(", ")),
        ("partition", known(lease.partition.clone())),
        (
            "enforced",
            known(enforced.map(|(word, meaning)| format!("{word}: {meaning}"))),
        ),
        (
            "held by",
            holder.to_owned() + &known(lease.pid.map(|pid| format!(" (pid {pid})"))),
        ),
        ("command", leases::job(lease)),
    ]
}

fn consequences(lease: &Lease) -> Fields {
    let effect = match (lease.state, lease.hold) {
        (LeaseState::Waiting, _) => "It loses its place in line.".to_owned(),
        (_, Hold::Processes) => {
            format!(
                "Its job gets SIGTERM, and SIGKILL {} later.",
                units::time(lease.grace_ms)
            )
        }
        _ => "Its slice goes to whoever is next.".to_owned(),
    };
    vec![
        ("user", lease.user.clone()),
        ("queue", lease.queue.clone()),
        ("command", leases::job(lease)),
        ("effect", effect),
    ]
}
