//! Every recorded case gives the same answer here, or differs under a rule that `docs/yarn.md`
//! names. These tests also hold that page's counts to the truth.

mod capacity;
mod configs;
mod dominant;
mod fair;
mod quirks;
mod spark;

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::DeserializeOwned;

const EQUAL: &str = "equal";

/// The rules under which a case differs, or else the difference that none explains.
type Verdict = Result<Vec<&'static str>, String>;

fn cases<T: DeserializeOwned>(file: &str) -> Vec<T> {
    let text = std::fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("data")
            .join(file),
    )
    .unwrap();
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
        .collect()
}

/// How many cases fell under each rule.
#[derive(Default)]
struct Verdicts {
    counts: BTreeMap<&'static str, usize>,
    unexplained: Vec<String>,
}

impl Verdicts {
    fn add(&mut self, case: &str, verdict: Verdict) {
        match verdict {
            Ok(mut rules) => {
                rules.sort_unstable();
                rules.dedup();
                rules.extend(rules.is_empty().then_some(EQUAL));
                rules
                    .into_iter()
                    .for_each(|rule| *self.counts.entry(rule).or_default() += 1);
            }
            Err(difference) => self.unexplained.push(format!("{case}: {difference}")),
        }
    }

    /// Compares the counts with the table under `heading`, whose rows start `| rule | count |`.
    #[track_caller]
    fn assert_documented(self, heading: &str) {
        assert!(
            self.unexplained.is_empty(),
            "no rule explains:\n{}",
            self.unexplained.join("\n")
        );
        let page = include_str!("../../../../docs/yarn.md");
        let section = page.split("\n#").find(|section| {
            section
                .trim_start_matches('#')
                .trim_start()
                .starts_with(heading)
        });
        let row = |line: &'static str| {
            let mut cells = line.split('|').skip(1).map(str::trim);
            Some((cells.next()?, cells.next()?.parse().ok()?))
        };
        let documented: BTreeMap<&str, usize> = section
            .unwrap_or_default()
            .lines()
            .filter_map(row)
            .collect();
        assert_eq!(self.counts, documented, "docs/yarn.md, under {heading:?}");
    }
}
