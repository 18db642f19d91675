//! The firmware's instruction counts, from the image `tests/bench.elf`.

use crate::{Line, Options, Qemu, firmware};

/// The most instructions for each row whose name begins so. The first that matches counts.
pub const BUDGETS: [(&str, u32); 7] = [
    ("grant in the core", 5_000),
    ("frame to frame:", 25_000),
    ("step:", 250_000),
    ("slowest answer under a budget", 17_000_000),
    ("slowest answer", 10_000_000),
    ("resolve:", 1_000_000),
    ("boot to ready", 60_000_000),
];

/// One measurement.
#[derive(Clone, Debug)]
pub struct Row {
    /// What was counted. A name that begins `check:` describes the workload.
    pub name: String,
    /// The count.
    pub count: u32,
}

impl Row {
    /// Its budget, if it has one.
    pub fn budget(&self) -> Option<u32> {
        let entry = BUDGETS
            .iter()
            .find(|(start, _)| self.name.starts_with(start));
        entry.map(|&(_, budget)| budget)
    }
}

/// Runs the image on instruction-counted time.
pub fn measure() -> Vec<Row> {
    let mut board = Qemu::start_with(Options {
        line: Line::File,
        count_instructions: true,
        image: Some(firmware("tests/bench.elf")),
        ..Options::default()
    });
    let output = board.output_before("done\n");
    let parse = |line: &str| {
        let (count, name) = line.split_once('\t')?;
        let (name, count) = (name.to_owned(), count.parse().ok()?);
        Some(Row { name, count })
    };
    let rows: Option<Vec<Row>> = output.lines().map(parse).collect();
    rows.unwrap_or_else(|| panic!("the image did not finish:\n{output}"))
}
