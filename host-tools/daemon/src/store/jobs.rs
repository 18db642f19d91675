//! `jobs.db`: the submitted jobs.
//!
//! It is apart from `aliquot.db` because it is synced, and because no job must give way to history.
//! A home gets the file with its first job.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use aliquot_logic::backlog::{About, Head, JobId, Saved, Setting, State, Task, Terms};
use rusqlite::types::Type;
use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;

use super::folder::{Folder, check_version};
use super::rows::{self, json};
use super::salvage;
use crate::clock;

/// `terms`, `head`, `about` and each `body` are JSON. A task's id is its job's number in the high 32
/// bits, and its index in the low ones. `closed_ms` is set once nothing more is to be done for a job.
const SCHEMA: &str = "
    CREATE TABLE jobs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, uid INTEGER NOT NULL, key TEXT, name TEXT NOT NULL,
        queue TEXT NOT NULL, closed_ms INTEGER, bytes INTEGER NOT NULL,
        terms TEXT NOT NULL, head TEXT NOT NULL, about TEXT NOT NULL, UNIQUE (uid, key));
    CREATE INDEX open_jobs ON jobs (id) WHERE closed_ms IS NULL;
    CREATE INDEX closed_jobs ON jobs (uid, closed_ms, bytes) WHERE closed_ms IS NOT NULL;
    CREATE TABLE settings (job INTEGER PRIMARY KEY, body TEXT NOT NULL);
    CREATE TABLE tasks (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
    CREATE TRIGGER forget AFTER DELETE ON jobs BEGIN
        DELETE FROM settings WHERE job = old.id;
        DELETE FROM tasks WHERE id BETWEEN old.id << 32 AND (old.id << 32) + 0xffffffff;
    END;";

const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -512;";

/// The room for each user's closed jobs, and about what a job's row and a task's take of it.
const CLOSED_BYTES: i64 = 256 << 20;
const JOB_BYTES: i64 = 1_500;
const TASK_BYTES: i64 = 300;
/// How often closed jobs are looked at, and the most that go at a time.
const TRIM_MS: u64 = 60_000;
const TRIM_JOBS: i64 = 2_000;

/// Which jobs to list.
pub(crate) struct Filter<'a> {
    pub uid: Option<u32>,
    pub name: Option<&'a str>,
    /// Their queue, or one above it.
    pub queue: Option<&'a str>,
    /// Those too that were closed at or after this time.
    pub closed_since_ms: Option<u64>,
}

pub(crate) struct JobStore {
    path: PathBuf,
    db: Option<Connection>,
    /// Why the database must be replaced, if it must.
    damage: Option<String>,
    /// Where the damaged one is, until its replacement has been made.
    aside: Option<PathBuf>,
    next_trim_ms: u64,
}

impl JobStore {
    pub fn open(folder: &Folder) -> io::Result<Self> {
        let mut store = Self {
            path: folder.file("jobs.db"),
            db: None,
            damage: None,
            aside: None,
            next_trim_ms: 0,
        };
        if store.path.exists() {
            match store.connect() {
                Ok(version) => check_version(&store.path, version)?,
                Err(error) if salvage::is_damage(&error) => store.damage = Some(error.to_string()),
                Err(error) => return Err(store.failure(&error)),
            }
        }
        Ok(store)
    }

    /// Opens or makes the file, and gives the version of its format.
    fn connect(&mut self) -> rusqlite::Result<u32> {
        let open = |alone| rows::open(&self.path, alone, SETTINGS, SCHEMA);
        let (db, version) = open(false).or_else(|_| open(true))?;
        self.db = Some(db);
        Ok(version)
    }

    pub fn is_damaged(&self) -> bool {
        self.damage.is_some()
    }

    /// Replaces a database that was found damaged. If this gives true, commit every job again.
    pub fn mend(&mut self, folder: &mut Folder) -> io::Result<bool> {
        let Some(cause) = self.damage.clone() else {
            return Ok(false);
        };
        self.db = None;
        let aside = self
            .aside
            .take()
            .map_or_else(|| salvage::set_aside(&self.path), Ok)?;
        if let Err(error) = self.connect() {
            self.aside = Some(aside);
            return Err(self.failure(&error));
        }
        let remedy = "the jobs that could be read were kept; check them with `aliquot jobs`";
        folder.warn_of_damage(&self.path, &cause, &aside, remedy);
        // If this fails, the daemon still has an empty database to go on with.
        let _ = self.write(true, |db| {
            salvage::copy(&aside, db, &["jobs", "settings", "tasks"])?;
            // Whether a task has run is not known if its row is lost, so its owner decides.
            hold_all(db)
        });
        self.damage = None;
        Ok(true)
    }

    /// Stores a new job for good, and gives its number.
    pub fn add(
        &mut self,
        job: &Saved,
        about: &About,
        setting: &Setting,
        key: Option<&str>,
    ) -> io::Result<u32> {
        if let Some(cause) = &self.damage {
            return Err(io::Error::other(cause.clone()));
        }
        if self.db.is_none() {
            self.connect().map_err(|error| self.failure(&error))?;
        }
        let (terms, head) = (&job.terms, &job.head);
        self.write(true, |db| {
            let insert =
                "INSERT INTO jobs VALUES (NULL, ?, ?, ?, ?, NULL, 0, ?, ?, ?) RETURNING id";
            let (uid, bodies) = (terms.owner.uid, [json(terms), json(head), json(about)]);
            let values = params![
                uid,
                key,
                about.name,
                terms.queue(),
                bodies[0],
                bodies[1],
                bodies[2]
            ];
            let number = db
                .prepare_cached(insert)?
                .query_row(values, |row| row.get(0))?;
            let mut insert = db.prepare_cached("INSERT OR REPLACE INTO settings VALUES (?, ?)")?;
            insert
                .execute(params![number, json(setting)])
                .map(|_| number)
        })
    }

    /// Writes these jobs and tasks, all or nothing. A task that is `None` is deleted.
    pub fn commit<'a>(
        &mut self,
        jobs: impl Iterator<Item = (u32, &'a Terms, &'a Head)>,
        tasks: impl Iterator<Item = (u32, u32, Option<&'a Task>)>,
        must_sync: bool,
    ) -> io::Result<()> {
        self.write(must_sync, |db| {
            let mut update = db.prepare_cached(
                "UPDATE jobs SET queue = ?, closed_ms = ?, bytes = ?, terms = ?, head = ? WHERE id = ?",
            )?;
            for (number, terms, head) in jobs {
                let closed_ms = head.ended_ms.filter(|_| head.is_closed()).map(u64::cast_signed);
                let bytes = JOB_BYTES + i64::from(head.bytes) + TASK_BYTES * i64::from(head.counts.total());
                update.execute(params![terms.queue(), closed_ms, bytes, json(terms), json(head), number])?;
            }
            let mut insert = db.prepare_cached("INSERT OR REPLACE INTO tasks VALUES (?, ?)")?;
            for (job, index, task) in tasks {
                let id = task_id(job, index);
                match task {
                    Some(task) => insert.execute(params![id, json(task)])?,
                    None => db.prepare_cached("DELETE FROM tasks WHERE id = ?")?.execute([id])?,
                };
            }
            Ok(())
        })
    }

    /// Now and then, deletes closed jobs that are older than `age` or beyond their user's room.
    pub fn trim(&mut self, age: Duration) {
        if clock::now_ms() < self.next_trim_ms {
            return;
        }
        self.next_trim_ms = clock::now_ms() + TRIM_MS;
        let oldest_ms = clock::unix_ms().saturating_sub(age.as_millis() as u64);
        let delete = "DELETE FROM jobs WHERE id IN (
            SELECT id FROM (
                SELECT id, closed_ms, sum(bytes) OVER (PARTITION BY uid ORDER BY closed_ms DESC) AS newer
                FROM jobs WHERE closed_ms IS NOT NULL)
            WHERE closed_ms < ? OR newer > ? LIMIT ?)";
        let values = [oldest_ms.cast_signed(), CLOSED_BYTES, TRIM_JOBS];
        let _ = self.write(false, |db| db.execute(delete, values));
    }

    /// The numbers of the first `limit` jobs from `from` on that pass `filter`.
    pub fn select(&mut self, filter: &Filter, from: u32, limit: u32) -> io::Result<Vec<u32>> {
        let open = match filter.closed_since_ms {
            Some(_) => "(closed_ms IS NULL OR closed_ms >= ?6)",
            None => "closed_ms IS NULL AND ?6 IS NULL",
        };
        let select = format!(
            "SELECT id FROM jobs WHERE {open} AND id >= ?1 AND (?2 IS NULL OR uid = ?2)
             AND (?3 IS NULL OR name = ?3)
             AND (?4 IS NULL OR substr(queue || '.', 1, length(?4) + 1) = ?4 || '.')
             ORDER BY id LIMIT ?5"
        );
        let since_ms = filter.closed_since_ms.map(u64::cast_signed);
        let values = params![from, filter.uid, filter.name, filter.queue, limit, since_ms];
        self.read(|db| {
            db.prepare_cached(&select)?
                .query_map(values, |row| row.get(0))?
                .collect()
        })
    }

    /// The job that this user submitted under `key`.
    pub fn with_key(&mut self, uid: u32, key: Option<&str>) -> io::Result<Option<u32>> {
        self.read(|db| {
            let mut select = db.prepare_cached("SELECT id FROM jobs WHERE uid = ? AND key = ?")?;
            select
                .query_row(params![uid, key], |row| row.get(0))
                .optional()
        })
    }

    pub fn job(&mut self, job: u32) -> io::Result<Option<(Saved, About)>> {
        self.read(|db| {
            let mut select =
                db.prepare_cached("SELECT terms, head, about FROM jobs WHERE id = ?")?;
            let read = |row: &Row| {
                let (terms, head) = (body(row, 0)?, body(row, 1)?);
                Ok((Saved { job, terms, head }, body(row, 2)?))
            };
            select.query_row([job], read).optional()
        })
    }

    pub fn setting(&mut self, job: u32) -> io::Result<Option<Setting>> {
        self.read(|db| {
            let mut select = db.prepare_cached("SELECT body FROM settings WHERE job = ?")?;
            select.query_row([job], |row| body(row, 0)).optional()
        })
    }

    /// The stored tasks of a job, from the index `first` to `last`.
    pub fn tasks(&mut self, job: u32, first: u32, last: u32) -> io::Result<Vec<(u32, Task)>> {
        self.read(|db| {
            let mut select =
                db.prepare_cached("SELECT id, body FROM tasks WHERE id BETWEEN ? AND ?")?;
            let read = |row: &Row| Ok((row.get::<_, i64>(0)? as u32, body(row, 1)?));
            select
                .query_map([task_id(job, first), task_id(job, last)], read)?
                .collect()
        })
    }

    /// The stored state of a job or a task.
    pub fn state(&mut self, id: JobId) -> io::Result<Option<State>> {
        let Some((Saved { head, .. }, _)) = self.job(id.job)? else {
            return Ok(None);
        };
        let Some(index) = id.task else {
            return Ok(Some(head.counts.state()));
        };
        let own = self.tasks(id.job, index, index)?.pop();
        Ok(Some(own.map_or(head.rest.state, |(_, task)| task.state)))
    }

    fn read<T: Default>(
        &mut self,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> io::Result<T> {
        let result = self.db.as_ref().map_or_else(|| Ok(T::default()), work);
        result.map_err(|error| {
            if salvage::is_damage(&error) {
                self.damage.get_or_insert_with(|| error.to_string());
            }
            self.failure(&error)
        })
    }

    fn write<T: Default>(
        &mut self,
        must_sync: bool,
        work: impl FnOnce(&Connection) -> rusqlite::Result<T>,
    ) -> io::Result<T> {
        self.read(|db| {
            db.pragma_update(
                None,
                "synchronous",
                if must_sync { "FULL" } else { "NORMAL" },
            )?;
            let transaction = db.unchecked_transaction()?;
            let value = work(db)?;
            transaction.commit().map(|()| value)
        })
    }

    fn failure(&self, error: &rusqlite::Error) -> io::Error {
        io::Error::other(format!("{}: {error}", self.path.display()))
    }
}

/// Holds the fresh tasks of every open job, and deletes the rows that cannot be read.
fn hold_all(db: &Connection) -> rusqlite::Result<()> {
    let ids = |select: &str, is_wanted: &dyn Fn(&Row) -> bool| {
        let mut select = db.prepare(select)?;
        let ids = select.query_map(
            [],
            |row| Ok(is_wanted(row).then_some(row.get::<_, i64>(0)?)),
        )?;
        ids.filter_map(Result::transpose)
            .collect::<rusqlite::Result<Vec<_>>>()
    };
    for id in ids("SELECT id, body FROM tasks", &|row| {
        body::<Task>(row, 1).is_err()
    })? {
        db.execute("DELETE FROM tasks WHERE id = ?", [id])?;
    }
    let is_unsound = |row: &Row| {
        body::<Terms>(row, 1).is_err()
            || body::<Head>(row, 2).is_err()
            || body::<About>(row, 3).is_err()
            || body::<Setting>(row, 4).is_err()
    };
    let whole = "SELECT id, terms, head, about, body FROM jobs LEFT JOIN settings ON job = id";
    for id in ids(whole, &is_unsound)? {
        db.execute("DELETE FROM jobs WHERE id = ?", [id])?;
    }
    for id in ids("SELECT id FROM jobs WHERE closed_ms IS NULL", &|_| true)? {
        let mut head: Head = db.query_row("SELECT head FROM jobs WHERE id = ?", [id], |row| {
            body(row, 0)
        })?;
        if head.rest.state == State::Pending {
            head.rest.state = State::Held;
            db.execute(
                "UPDATE jobs SET head = ? WHERE id = ?",
                params![json(&head), id],
            )?;
        }
    }
    Ok(())
}

fn task_id(job: u32, index: u32) -> i64 {
    i64::from(job) << 32 | i64::from(index)
}

fn body<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
    })
}
