//! What a replay leaves out of a trace, counted for its notes.

use std::collections::BTreeMap;

use crate::words::count;

/// Something about one row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remark {
    NeverRan,
    NotEnded,
    NoSize,
    Part,
    UntimedAttempt,
    SeveralNodes,
    Model,
    Partition,
    Dependency,
}

#[derive(Default)]
pub struct Remarks(BTreeMap<Remark, usize>);

impl Remarks {
    pub fn add(&mut self, remark: Remark) {
        self.add_if(true, remark);
    }

    pub fn add_if(&mut self, applies: bool, remark: Remark) {
        if applies {
            *self.0.entry(remark).or_default() += 1;
        }
    }

    pub fn notes(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(remark, number)| {
            let jobs = count(number, "job");
            let unheeded = |what| {
                format!(
                    "{what} limits where {jobs} may run, and is not used; real waits may be longer"
                )
            };
            match remark {
                Remark::NeverRan => {
                    format!("skipped {jobs} that never ran, and so gave no duration")
                }
                Remark::NotEnded => format!("skipped {jobs} that had not ended"),
                Remark::NoSize => format!("skipped {jobs} whose size was not recorded"),
                Remark::Part => {
                    format!("skipped {} for a part of a job's run", count(number, "row"))
                }
                Remark::UntimedAttempt => {
                    format!(
                        "left out {} with no start or no end",
                        count(number, "attempt")
                    )
                }
                Remark::SeveralNodes => {
                    format!("{jobs} ran on several nodes, and must now fit one box")
                }
                Remark::Model => unheeded("a model of GPU"),
                Remark::Partition => unheeded("a partition"),
                Remark::Dependency => {
                    format!("{jobs} waited for another job, which is not replayed")
                }
            }
        })
    }
}
