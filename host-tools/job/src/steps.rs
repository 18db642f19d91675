//! Signalling a batch job as Slurm does: its script, or the tasks that `srun` has started for it.

use std::ffi::CString;
use std::{fs, io};

use rustix::process::Signal;

use crate::census::Census;

/// Who in a job gets a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Whom {
    /// The tasks of its steps.
    Steps,
    /// Its main process.
    Script,
    /// Both, and all that the main process has started outside a step.
    All,
}

/// Marks this process as a step of the job whose keeper has the pid `keeper`. Its children are its tasks.
///
/// The mark is the process's name, since a step need not descend from the keeper.
pub fn become_step(keeper: u32) -> io::Result<()> {
    Ok(rustix::thread::set_name(&CString::new(step_name(keeper))?)?)
}

fn step_name(keeper: u32) -> String {
    format!("srun-{keeper}")
}

/// Signals some of the job whose keeper has the pid `keeper`, and gives their number.
pub fn signal_job(keeper: u32, whom: Whom, signal: Signal) -> io::Result<usize> {
    let census = Census::take()?;
    let Some(keeper) = census.get(keeper).filter(|&it| census.is_keeper(it)) else {
        return Ok(0);
    };
    let name = step_name(keeper.pid);
    let is_step = |pid| {
        fs::read(format!("/proc/{pid}/comm")).is_ok_and(|it| it.trim_ascii() == name.as_bytes())
    };
    let steps = Vec::from_iter(census.since(keeper).filter(|it| is_step(it.pid)));
    let mut chosen = Vec::new();
    if whom != Whom::Script {
        chosen.extend(steps.iter().flat_map(|&step| census.children(step)));
    }
    match whom {
        Whom::Steps => {}
        Whom::Script => chosen.extend(census.children(keeper).min()),
        Whom::All => {
            let others = &census.families(census.children(keeper)) - &census.families(steps);
            chosen.extend(others.into_iter().filter(|&it| !census.is_keeper(it)));
        }
    }
    chosen.iter().for_each(|it| it.signal(&[signal]));
    Ok(chosen.len())
}
