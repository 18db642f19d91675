//! Nested bars on a logarithmic scale: each queue's median, 95th percentile and worst wait.

use super::{WIDTH, label, legend, line, svg};
use crate::outcome::Run;
use crate::summary::by_queue;
use crate::words::seconds;

const MOST_QUEUES: usize = 40;
const ROW: f64 = 24.0;
const LEFT: f64 = 250.0;
const RIGHT: f64 = WIDTH - 60.0;
const TICKS_S: [f64; 9] = [
    0.0,
    10.0,
    60.0,
    600.0,
    3600.0,
    21_600.0,
    86_400.0,
    604_800.0,
    8_640_000.0,
];
/// From the longest bar to the shortest, which is drawn on top.
const BARS: [(&str, &str); 3] = [
    ("worst", "worst"),
    ("p95", "95th percentile"),
    ("median", "median"),
];

pub fn chart(runs: &[Run]) -> String {
    let groups = by_queue(runs);
    let rows: Vec<_> = groups.iter().take(MOST_QUEUES).flatten().collect();
    let longest_s = rows
        .iter()
        .filter_map(|(_, queue)| queue.wait_worst_s)
        .fold(60.0, f64::max);
    // The C library's logarithm would have every start of the command load `libm.so` for this line.
    let x = |wait_s: f64| LEFT + (RIGHT - LEFT) * libm::log1p(wait_s) / libm::log1p(longest_s);
    let bottom = ROW * rows.len() as f64 + 4.0;
    let mut content = String::new();
    for tick_s in TICKS_S.into_iter().filter(|&tick_s| tick_s <= longest_s) {
        content += &line("grid", (x(tick_s), 0.0), (x(tick_s), bottom));
        content += &label((x(tick_s), bottom + 16.0), "middle", &seconds(tick_s));
    }
    for (index, (run, queue)) in rows.into_iter().enumerate() {
        let top = ROW * index as f64 + 4.0;
        let name = match runs.len() {
            1 => tail(&queue.name, 34),
            _ => {
                let queue = tail(&queue.name, 16);
                format!(
                    "{queue} · {}",
                    tail(&run.config, 31 - queue.chars().count())
                )
            }
        };
        content += &label((LEFT - 10.0, top + 13.0), "end", &name);
        for ((class, what), wait_s) in
            BARS.into_iter()
                .zip([queue.wait_worst_s, queue.wait_p95_s, queue.wait_median_s])
        {
            let (width, wait) = (
                x(wait_s.unwrap_or(0.0)) - LEFT,
                seconds(wait_s.unwrap_or(0.0)),
            );
            content += &format!(
                "<rect class=\"{class}\" x=\"{LEFT}\" y=\"{top}\" width=\"{width:.1}\" height=\"17\"><title>{what}: {wait}</title></rect>\n"
            );
        }
        let worst = queue.wait_worst_s.map_or("no job ran".into(), seconds);
        content += &label(
            (x(queue.wait_worst_s.unwrap_or(0.0)) + 6.0, top + 13.0),
            "start",
            &worst,
        );
    }
    let key = legend(
        BARS.into_iter()
            .rev()
            .map(|(class, what)| (class.to_owned(), what)),
    );
    let cut = match groups.len() > MOST_QUEUES {
        true => format!(" The first {MOST_QUEUES} queues are drawn, and the table has them all."),
        false => String::new(),
    };
    key + &svg("Waits by queue", bottom + 24.0, &content)
        + &format!("<p class=\"aside\">The scale is logarithmic.{cut}</p>\n")
}

/// The end of a name, which is the part that tells it from its neighbours.
fn tail(name: &str, most: usize) -> String {
    match name.chars().count().saturating_sub(most) {
        0 => name.to_owned(),
        extra => format!("…{}", name.chars().skip(extra + 1).collect::<String>()),
    }
}
