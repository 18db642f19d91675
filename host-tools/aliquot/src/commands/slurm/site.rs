//! The box as a cluster: one node, whose partitions are the queues.

use aliquot_client::{ConfigShow, DeviceState, GetStatus, Gpus, Status};
use aliquot_config::{Settings, suggest};
use nix::unistd::{Uid, User};

use super::warn;
use crate::Failure;
use crate::session::Session;

pub const CLUSTER: &str = "aliquot";

/// The node's name.
pub fn host() -> String {
    let name = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    name.split('.').next().unwrap_or_default().into()
}

/// The caller's name.
pub fn user() -> String {
    let account = User::from_uid(Uid::current()).ok().flatten();
    account.map_or_else(|| Uid::current().to_string(), |it| it.name)
}

pub struct Site {
    pub settings: Settings,
    pub status: Status,
    /// The caller's default queue.
    pub default: Option<String>,
    /// The queues that take jobs.
    pub queues: Vec<String>,
}

impl Site {
    pub fn read(session: &mut Session) -> Result<Self, Failure> {
        let settings =
            Settings::parse(&session.call_again(ConfigShow {})?.text).map_err(Failure::other)?;
        let status = session.call_again(GetStatus {})?;
        let default = settings.default_queue_for(&user());
        let leaves = status
            .queues
            .iter()
            .filter(|it| it.leaf && !settings.is_parent(&it.name));
        let mut queues: Vec<_> = leaves.map(|it| it.name.clone()).collect();
        queues.extend(default.clone().filter(|it| !queues.contains(it)));
        Ok(Self {
            settings,
            status,
            default,
            queues,
        })
    }

    /// The queue that a partition and an account come to. `None` leaves it to the daemon.
    pub fn queue(
        &self,
        partition: Option<&str>,
        account: Option<&str>,
    ) -> Result<Option<String>, Failure> {
        let is_queue = |name: &&str| {
            self.queues.iter().any(|it| it == name) || self.settings.template_for(name).is_some()
        };
        let list = partition;
        let partition = list.map(|list| list.split(',').find(is_queue).unwrap_or(list));
        if let Some((list, first)) = list.zip(partition).filter(|(list, first)| list != first) {
            warn(format_args!(
                "a job waits in one queue, so of {list} only {first} counts"
            ));
        }
        let mut names = Vec::from_iter(partition.into_iter().chain(account));
        if let [partition, account] = names[..] {
            let joined = [
                format!("{partition}.{account}"),
                format!("{account}.{partition}"),
            ];
            if let Some(queue) = joined.iter().find(|it| self.queues.contains(it)) {
                return Ok(Some(queue.clone()));
            }
            // Tools name the default partition by themselves, so that says less than an account.
            if self.default.as_deref() == Some(partition) {
                names.reverse();
            }
        }
        let Some(queue) = names.iter().copied().find(is_queue) else {
            let Some(&name) = names.first() else {
                return Ok(None);
            };
            let kind = if partition == Some(name) {
                "partition"
            } else {
                "account"
            };
            let choices = suggest::hint(name, self.queues.iter().map(String::as_str));
            let failure = Failure::usage(format_args!("invalid {kind} specified: {name}"));
            return Err(failure.hint(format_args!("it must name a queue; {choices}")));
        };
        if let Some(other) =
            (names.iter()).find(|&&it| it != queue && self.default.as_deref() != Some(it))
        {
            warn(format_args!(
                "a job has one queue, which is {queue}; {other} has no effect"
            ));
        }
        Ok(Some(queue.into()))
    }

    /// The devices that have `kind` in their name, or as their partition, and that partition.
    pub fn devices_of(&self, kind: &str) -> Result<(Vec<String>, Option<String>), Failure> {
        let devices = &self.status.devices;
        if devices
            .iter()
            .any(|it| it.partition.as_deref() == Some(kind))
        {
            return Ok((Vec::new(), Some(kind.into())));
        }
        let words = |text: &str| {
            let words = text.split(|it: char| !it.is_alphanumeric());
            format!(" {} ", Vec::from_iter(words).join(" ").to_lowercase())
        };
        let names = || {
            devices
                .iter()
                .map(|it| (it.name.as_ref().unwrap_or(&it.id), &it.id))
        };
        let found = names().filter(|it| words(it.0).contains(&words(kind)));
        let found: Vec<_> = found.map(|it| it.1.clone()).collect();
        if found.is_empty() {
            let mut names = Vec::from_iter(names().map(|it| it.0.as_str()));
            names.dedup();
            let failure = Failure::usage(format_args!("this box has no GPU of the type {kind}"));
            return Err(failure.hint(format_args!(
                "leave the type out, or use a word of: {}",
                names.join(", ")
            )));
        }
        Ok((found, None))
    }

    /// A queue's longest time, in seconds.
    pub fn max_time(&self, queue: &str) -> Option<u64> {
        self.settings.rules(queue).max_time.map(|it| it.as_secs())
    }

    /// The cores in use, and all of them.
    pub fn cpus(&self) -> (u64, u64) {
        let real = || std::thread::available_parallelism().map_or(1, |it| it.get() as u64);
        let total = self
            .settings
            .host
            .cpu_milli
            .map_or_else(real, |it| u64::from(it) / 1000);
        let used = self
            .status
            .queues
            .first()
            .map_or(0, |root| root.allocated.cpu_milli);
        (used.div_ceil(1000).min(total), total)
    }

    pub fn mem_mib(&self) -> u64 {
        let real = rustix::system::sysinfo();
        let real = (real.totalram as u64 * u64::from(real.mem_unit)) >> 20;
        self.settings.host.mem_mib.map_or(real, u64::from)
    }

    pub fn gres(&self) -> String {
        match self.status.devices.len() {
            0 => "(null)".into(),
            count => format!("gpu:{count}"),
        }
    }

    /// The node's state, short and in full.
    pub fn state(&self) -> (&'static str, &'static str) {
        let Status {
            devices,
            arbiter,
            queues,
            ..
        } = &self.status;
        let mut ready = devices
            .iter()
            .filter(|it| it.state == DeviceState::Ready)
            .peekable();
        match () {
            () if !arbiter.connected => ("down", "down"),
            () if !devices.is_empty() && ready.peek().is_none() => ("drain", "drained"),
            () if queues.iter().all(|it| it.running == 0) => ("idle", "idle"),
            () if !devices.is_empty() && ready.all(|it| it.gpu_free == Gpus(0)) => {
                ("alloc", "allocated")
            }
            () => ("mix", "mixed"),
        }
    }
}
