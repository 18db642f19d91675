//! What a keeper does for a job from `sbatch`: it gives it its script, its input and Slurm's variables.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use aliquot_gpu::VISIBLE;
use aliquot_logic::backlog::{Batch, Row};
use tempfile::TempDir;

/// The variables in which a job's steps find its folder and the pid of its keeper.
pub const FOLDER_VARIABLE: &str = "ALIQUOT_BATCH_FOLDER";
pub const KEEPER_VARIABLE: &str = "ALIQUOT_BATCH_KEEPER";
/// The job's own copy of [`VISIBLE`], which scripts often set to what suited another box.
pub const DEVICES_VARIABLE: &str = "ALIQUOT_BATCH_DEVICES";

/// Makes that copy, if these are a batch job's variables.
pub fn note_devices(variables: &mut BTreeMap<String, String>) {
    if variables.contains_key(FOLDER_VARIABLE) {
        let devices = variables.get(VISIBLE).cloned().unwrap_or_default();
        variables.insert(DEVICES_VARIABLE.into(), devices);
    }
}

/// A folder that only this user can enter. It is not under TMPDIR, which a job and its daemon need not share.
pub fn private_folder(prefix: &str) -> io::Result<TempDir> {
    let private = Permissions::from_mode(0o700);
    (tempfile::Builder::new().prefix(prefix).permissions(private)).tempdir_in("/tmp")
}

/// A private folder for one try, with the script and what its steps share. It goes when this does.
pub struct Spool(TempDir);

impl Spool {
    /// Writes the script out, and puts what runs it in place of the first word of `command`.
    pub fn new(batch: &Batch, command: &mut Vec<OsString>) -> io::Result<Self> {
        let folder = private_folder("aliquot-job-")?;
        let (path, script) = (folder.path().join("slurm_script"), batch.script.as_slice());
        fs::write(&path, script)?;
        fs::set_permissions(&path, Permissions::from_mode(0o700))?;
        // The `#!` line is followed here, since nothing may be executed from /tmp on many boxes.
        let line = script.split(|&it| it == b'\n').next().unwrap_or_default();
        let line = line.strip_prefix(b"#!").unwrap_or(line).trim_ascii();
        let words = line.splitn(2, u8::is_ascii_whitespace);
        let words = words.map(|it| OsStr::from_bytes(it.trim_ascii()).to_owned());
        command.splice(..1, words.chain([path.into()]));
        Ok(Self(folder))
    }

    /// Adds Slurm's variables for the task in `row` to those of its lease.
    pub fn add_variables(
        &self,
        batch: &Batch,
        row: &Row,
        variables: &mut BTreeMap<String, String>,
    ) {
        variables.insert("SLURM_JOB_ACCOUNT".into(), row.queue.clone());
        variables.extend(batch.variables.clone());
        let (id, restarts) = (row.job, row.tries.saturating_sub(1));
        let own = [
            (FOLDER_VARIABLE, Some(self.0.path().display().to_string())),
            (KEEPER_VARIABLE, Some(std::process::id().to_string())),
            ("SLURM_JOB_ID", Some(id.serial().to_string())),
            ("SLURM_JOBID", Some(id.serial().to_string())),
            ("SLURM_JOB_NAME", Some(row.name.clone())),
            ("SLURM_JOB_USER", Some(row.user.clone())),
            ("SLURM_JOB_PARTITION", Some(row.queue.clone())),
            ("SLURM_ARRAY_JOB_ID", id.task.map(|_| id.job.to_string())),
            ("SLURM_ARRAY_TASK_ID", id.task.map(|it| it.to_string())),
            (
                "SLURM_RESTART_COUNT",
                (restarts > 0).then(|| restarts.to_string()),
            ),
        ];
        variables.extend(
            own.into_iter()
                .filter_map(|(name, value)| Some((name.into(), value?))),
        );
    }
}
