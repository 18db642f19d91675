//! The sets of numbers that `--array` gives.

use std::collections::VecDeque;

/// The most tasks in one array.
pub const MOST_TASKS: u32 = 100_000;

/// Some tasks of one job, and how many of its tasks may run at once.
///
/// They are kept as runs of numbers, so `0-99999` takes no more room than `0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    /// The first and last of each run, in order.
    runs: VecDeque<(u32, u32)>,
    count: u32,
    /// The number after the `%`.
    pub cap: u32,
}

impl Array {
    /// Reads `0-999%8`, `1,3,5-7` or `0-100:10`. With no text it is the one task of a plain job.
    pub fn parse(text: Option<&str>) -> Result<Self, String> {
        let text = text.unwrap_or("0");
        let bad = || format!("{text:?} is not an array; try 0-99, 0-99%8, 1,3,5-7 or 0-100:10");
        let number = |text: &str| text.trim().parse::<u32>().map_err(|_| bad());
        let positive =
            |text: &str| number(text).and_then(|it| (it > 0).then_some(it).ok_or_else(bad));
        let (list, cap) = match text.split_once('%') {
            Some((list, cap)) => (list, positive(cap)?),
            None => (text, u32::MAX),
        };
        let (mut runs, mut count) = (Vec::new(), 0u64);
        for part in list.split(',') {
            let (range, step) = part.split_once(':').unwrap_or((part, "1"));
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let (first, last, step) = (number(first)?, number(last)?, positive(step)?);
            count += u64::from(last.checked_sub(first).ok_or_else(bad)? / step) + 1;
            if count > u64::from(MOST_TASKS) {
                return Err(format!(
                    "an array has at most {MOST_TASKS} tasks; submit {text} as several"
                ));
            }
            match step {
                1 => runs.push((first, last)),
                _ => runs.extend((first..=last).step_by(step as usize).map(|it| (it, it))),
            }
        }
        runs.sort_unstable();
        if let Some(pair) = runs.windows(2).find(|pair| pair[1].0 <= pair[0].1) {
            return Err(format!("the array has task {} twice", pair[1].0));
        }
        runs.shrink_to_fit();
        Ok(Self {
            runs: runs.into(),
            count: count as u32,
            cap,
        })
    }

    /// How many tasks it has.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Its tasks from `from` on, in order.
    pub fn tasks_from(&self, from: u32) -> impl Iterator<Item = u32> {
        let runs = self.runs.range(self.place(from)..);
        runs.flat_map(move |&(first, last)| first.max(from)..=last)
    }

    /// Whether it has this task.
    pub fn contains(&self, task: u32) -> bool {
        self.tasks_from(task).next() == Some(task)
    }

    /// Takes a task out, and says whether it was there.
    pub(super) fn remove(&mut self, task: u32) -> bool {
        let place = self.place(task);
        match self.runs.get_mut(place).filter(|run| run.0 <= task) {
            None => return false,
            Some(run) if run.0 == run.1 => drop(self.runs.remove(place)),
            Some(run) if run.0 == task => run.0 += 1,
            Some(run) if run.1 == task => run.1 -= 1,
            Some(run) => {
                let last = std::mem::replace(&mut run.1, task - 1);
                self.runs.insert(place + 1, (task + 1, last));
            }
        }
        self.count -= 1;
        true
    }

    /// Adds a task that it does not have.
    pub(super) fn insert(&mut self, task: u32) {
        let place = self.place(task);
        let before = place.checked_sub(1).map(|it| &mut self.runs[it]);
        match before.filter(|run| run.1 + 1 == task) {
            Some(run) => run.1 = task,
            None => self.runs.insert(place, (task, task)),
        }
        self.count += 1;
    }

    /// The first run that does not end before `task`.
    fn place(&self, task: u32) -> usize {
        self.runs.partition_point(|run| run.1 < task)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks(array: &Array) -> Vec<u32> {
        array.tasks_from(0).collect()
    }

    #[test]
    fn an_array_is_read_as_slurm_users_write_it() {
        let mut array = Array::parse(Some("20-40:10, 1,5-7%2")).unwrap();
        assert_eq!(
            (tasks(&array), array.cap),
            (vec![1, 5, 6, 7, 20, 30, 40], 2)
        );
        assert!(array.remove(6) && !array.remove(6) && array.remove(1));
        array.insert(8);
        assert_eq!(
            (tasks(&array), array.count()),
            (vec![5, 7, 8, 20, 30, 40], 6)
        );
        for bad in [
            "",
            "5-1",
            "0-9%0",
            "0-9:0",
            "-1",
            "a",
            "1,0-3",
            "0-100000",
            "0-4294967295",
        ] {
            assert!(Array::parse(Some(bad)).is_err(), "{bad}");
        }
    }
}
