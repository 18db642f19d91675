use aliquot_client::{Gpus, PartitionFigures, Status};
use aliquot_view::{Options, status};
use unicode_width::UnicodeWidthStr;

use crate::{busy_box, hostile_box};

const PLAIN: Options = Options {
    width: 80,
    colour: false,
    all: false,
};

/// The words of the first line that contains `text`, at or after the one that starts with `title`.
fn row(output: &str, title: &str, text: &str) -> String {
    let mut lines = output.lines().skip_while(|line| !line.starts_with(title));
    let line = lines
        .find(|line| line.contains(text))
        .unwrap_or_else(|| panic!("{output}"));
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_busy_box_in_80_columns() {
    let output = status(&busy_box(), PLAIN);
    assert!(output == include_str!("status-80.txt"), "\n{output}");
}

#[test]
fn no_line_is_too_wide_and_no_control_code_gets_through() {
    for width in (0..20).chain((20..140).step_by(3)) {
        let output = status(
            &hostile_box(),
            Options {
                width,
                all: true,
                ..PLAIN
            },
        );
        for line in output.split('\n') {
            assert!(line.width() <= width, "{width}: {line}");
            assert!(
                !line.contains(|c: char| c.is_control() || c == '\u{202e}'),
                "{line:?}"
            );
        }
    }
}

#[test]
fn with_no_limit_on_width_nothing_is_cut_or_left_out() {
    let output = status(
        &busy_box(),
        Options {
            width: usize::MAX,
            ..PLAIN
        },
    );
    assert!(!output.contains('…'), "{output}");
    assert_eq!(
        row(&output, "LEASE", "--trials"),
        "17 granted research.batch bo 1/2 12G GPU-1a2b3c4d-51e0-47b2-9c33-0d6f8a42e7b1 advisory 25m \
         35m python sweep.py --trials 400"
    );
}

#[test]
fn colour_changes_nothing_but_the_colour() {
    let coloured = status(
        &busy_box(),
        Options {
            colour: true,
            ..PLAIN
        },
    );
    let mut pieces = coloured.split('\x1b');
    let first = pieces.next().unwrap().to_owned();
    let stripped = pieces.fold(first, |text, piece| text + piece.split_once('m').unwrap().1);
    assert_ne!(stripped, coloured);
    assert_eq!(stripped, status(&busy_box(), PLAIN));
}

#[test]
fn all_adds_each_counted_resource_and_the_partitions() {
    let mut state = busy_box();
    let queue = &mut state.queues[4];
    let (guarantee, limit) = (queue.guarantee, queue.limit);
    queue.partitions = vec![PartitionFigures {
        partition: "fast".into(),
        guarantee,
        limit,
        ..Default::default()
    }];
    let output = status(&state, Options { all: true, ..PLAIN });
    assert_eq!(
        row(&output, "GPU MEMORY", "vision"),
        "└ vision 8G 24G (50%) 38.4G (80%) 8G 16G 0 0"
    );
    assert_eq!(row(&output, "PARTITION", "fast"), "fast vision 0 1 8/5 0");
    assert!(!output.contains("CPU"), "{output}");
}

#[test]
fn the_smallest_slice_shows_and_so_does_the_smallest_gap() {
    let mut state = busy_box();
    state.leases.truncate(1);
    for (units, full, empty) in [
        (6_006, 1, 15),
        (Gpus::ONE.0 - 6_006, 15, 1),
        (Gpus::ONE.0, 16, 0),
    ] {
        state.leases[0].gpu = Gpus(units);
        let bar = format!(" {}{} ", "█".repeat(full), "░".repeat(empty));
        assert!(status(&state, PLAIN).contains(&bar), "{units}");
    }
}

#[test]
fn a_lost_board_is_the_first_thing_said() {
    let mut state = busy_box();
    state.arbiter.connected = false;
    state.arbiter.problem = Some("/dev/ttyACM0 is gone.".into());
    let output = status(&state, PLAIN);
    assert!(
        output
            .lines()
            .nth(1)
            .unwrap()
            .starts_with("no arbiter: /dev/ttyACM0 is gone. Running jobs go on")
    );
}

#[test]
fn a_box_with_no_devices_shows_the_warning_and_no_empty_tables() {
    let mut state = Status::default();
    state.arbiter.connected = true;
    state.warnings.push("there are no devices".into());
    let output = status(&state, PLAIN);
    assert_eq!(
        output.lines().skip(1).collect::<Vec<_>>(),
        ["warning: there are no devices"]
    );
}
