//! The ids of submitted jobs and their tasks.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A job, `j17`, or one task of an array, `j17_3`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct JobId {
    /// The job's number.
    pub job: u32,
    /// The task's number. The one task of a job that is no array has none.
    pub task: Option<u32>,
}

/// No job's or task's number reaches this.
const TASK_RADIX: u64 = 10_000_000_000;

impl JobId {
    /// One number that no other job or task has: the job's, and for a task ten more digits with its own.
    pub fn serial(self) -> u128 {
        let job = u128::from(self.job);
        (self.task).map_or(job, |task| job * u128::from(TASK_RADIX) + u128::from(task))
    }

    /// The reverse of [`serial`](Self::serial).
    pub fn from_serial(serial: u128) -> Option<Self> {
        let radix = u128::from(TASK_RADIX);
        let low = (serial % radix).try_into().ok()?;
        Some(match (serial / radix).try_into().ok()? {
            0 => Self::whole(low),
            job => Self {
                job,
                task: Some(low),
            },
        })
    }

    /// The job with this number, as a whole.
    pub fn whole(job: u32) -> Self {
        Self { job, task: None }
    }

    /// The task's place in its job.
    pub fn index(self) -> u32 {
        self.task.unwrap_or(0)
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "j{}", self.job)?;
        self.task.map_or(Ok(()), |task| write!(f, "_{task}"))
    }
}

impl FromStr for JobId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = |numbers: &str| match numbers.split_once('_') {
            None => Some(Self::whole(numbers.parse().ok()?)),
            Some((job, task)) => Some(Self {
                job: job.parse().ok()?,
                task: Some(task.parse().ok()?),
            }),
        };
        (text.strip_prefix('j').and_then(parse)).ok_or_else(|| {
            format!("{text:?} is not a job; try j17, or j17_3 for a task of an array")
        })
    }
}

impl From<JobId> for String {
    fn from(id: JobId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for JobId {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_reads_back() {
        for text in ["j17", "j17_0"] {
            let id = text.parse::<JobId>().unwrap();
            assert_eq!(id.to_string(), text);
            assert_eq!(JobId::from_serial(id.serial()), Some(id));
        }
        for bad in ["17", "j", "j17_", "j_3", "j1_2_3"] {
            assert!(bad.parse::<JobId>().is_err(), "{bad}");
        }
    }
}
