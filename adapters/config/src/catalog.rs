//! The names behind the arbiter's handles, and the blob in which the arbiter keeps them.

use aliquot_core::{DeviceId, PartitionId, QueueId};
use serde::{Deserialize, Serialize};

use crate::name;
use crate::settings::{DeviceEntry, Settings};

/// The first byte of a blob. A [`Stored`] follows in `postcard` and, under a power budget, each
/// device's [`Found::power_limit_mw`].
const BLOB_VERSION: u8 = 1;
/// The most that the arbiter stores.
pub const MAX_BLOB_BYTES: usize = 60 * 1024;

/// A device as discovery reports it. It is part of the blob, so its fields are a format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Found {
    /// Its id.
    pub id: String,
    /// Its memory, less the reserve.
    pub gpu_mem_mib: u32,
    /// It cannot be split, like a MIG instance.
    pub whole_only: bool,
    /// Its memory is the host's, as on a Jetson.
    pub shared_memory: bool,
    /// The most that its driver lets it draw.
    #[serde(skip)]
    pub power_limit_mw: Option<u32>,
}

/// A device of a compiled configuration.
#[derive(Clone, Debug)]
pub struct KnownDevice {
    /// Its handle.
    pub handle: DeviceId,
    /// Its id, label and variables. Without a `[[device]]` this has only the id.
    pub entry: DeviceEntry,
    /// What discovery said of it, unless it is only declared.
    pub found: Option<Found>,
}

/// [`Settings`] on one box: its devices, and a handle for every name.
///
/// Queues made on demand come and go without a new configuration, so they are not in here.
#[derive(Clone, Debug)]
pub struct Catalog {
    pub(crate) settings: Settings,
    pub(crate) devices: Vec<KnownDevice>,
    /// One for each of the settings' queues.
    pub(crate) queues: Vec<QueueId>,
    /// One for each of the settings' partitions.
    pub(crate) partitions: Vec<PartitionId>,
}

/// The settings are stored as TOML, so that a new key needs no new format.
#[derive(Serialize, Deserialize)]
struct Stored {
    toml: String,
    devices: Vec<(DeviceId, Option<Found>)>,
    queues: Vec<QueueId>,
    partitions: Vec<PartitionId>,
}

/// Why a blob cannot be read.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BlobError {
    /// A later version wrote it.
    #[error("the stored configuration was written by a newer aliquot ({0}); update this one")]
    TooNew(String),
    /// No version wrote it.
    #[error("the names in the stored configuration are damaged")]
    Damaged,
}

impl Catalog {
    /// The settings as the file stated them.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The devices, in listed order.
    pub fn devices(&self) -> &[KnownDevice] {
        &self.devices
    }

    /// The device with this handle.
    pub fn device(&self, handle: DeviceId) -> Option<&KnownDevice> {
        self.devices.iter().find(|device| device.handle == handle)
    }

    /// Each device's id and handle.
    pub fn device_names(&self) -> impl Iterator<Item = (&str, DeviceId)> + Clone {
        self.devices
            .iter()
            .map(|device| (device.entry.id.as_str(), device.handle))
    }

    /// Each queue's name and handle, from `root` down, templates included.
    pub fn queue_names(&self) -> impl Iterator<Item = (&str, QueueId)> + Clone {
        let names = self.settings.queues.iter().map(|queue| queue.name.as_str());
        [(name::ROOT, QueueId::ROOT)]
            .into_iter()
            .chain(names.zip(self.queues.iter().copied()))
    }

    /// Each partition's label and handle, starting with `default`.
    pub fn partition_names(&self) -> impl Iterator<Item = (&str, PartitionId)> + Clone {
        let names = self
            .settings
            .partitions
            .iter()
            .map(|partition| partition.name.as_str());
        [(name::DEFAULT, PartitionId::DEFAULT)]
            .into_iter()
            .chain(names.zip(self.partitions.iter().copied()))
    }

    /// The handle of the device that has this id, in the file or to discovery. A UUID may be cut
    /// short, as it may for CUDA.
    pub fn device_id(&self, id: &str) -> Option<DeviceId> {
        handle_of(self.device_names(), id).or_else(|| {
            let found = self
                .devices
                .iter()
                .filter_map(|device| Some((device.found.as_ref()?.id.as_str(), device.handle)));
            only_match(id, found)
        })
    }

    /// The handle of a listed queue.
    pub fn queue_id(&self, name: &str) -> Option<QueueId> {
        handle_of(self.queue_names(), name)
    }

    /// The handle of a partition.
    pub fn partition_id(&self, label: &str) -> Option<PartitionId> {
        handle_of(self.partition_names(), label)
    }

    /// The id of a device.
    pub fn device_name(&self, handle: DeviceId) -> Option<&str> {
        name_of(self.device_names(), handle)
    }

    /// The name of a listed queue.
    pub fn queue_name(&self, handle: QueueId) -> Option<&str> {
        name_of(self.queue_names(), handle)
    }

    /// The label of a partition.
    pub fn partition_name(&self, handle: PartitionId) -> Option<&str> {
        name_of(self.partition_names(), handle)
    }

    /// The bytes that the arbiter stores with the configuration. Equal catalogs give equal bytes.
    pub fn to_blob(&self) -> Vec<u8> {
        let stored = Stored {
            toml: self.settings.to_toml(),
            devices: self
                .devices
                .iter()
                .map(|device| (device.handle, device.found.clone()))
                .collect(),
            queues: self.queues.clone(),
            partitions: self.partitions.clone(),
        };
        let limits = (self.devices.iter()).map(|it| it.found.as_ref()?.power_limit_mw);
        match self.settings.power_budget_mw {
            Some(_) => postcard::to_extend(&(stored, Vec::from_iter(limits)), vec![BLOB_VERSION]),
            None => postcard::to_extend(&stored, vec![BLOB_VERSION]),
        }
        .expect("a vector has room for anything")
    }

    /// Reads what [`Catalog::to_blob`] wrote.
    pub fn from_blob(blob: &[u8]) -> Result<Self, BlobError> {
        let (mut stored, rest): (Stored, _) = match blob {
            [BLOB_VERSION, rest @ ..] => {
                postcard::take_from_bytes(rest).map_err(|_| BlobError::Damaged)?
            }
            [] | [0, ..] => return Err(BlobError::Damaged),
            [version, ..] => return Err(BlobError::TooNew(format!("format {version}"))),
        };
        let limits: Vec<Option<u32>> = postcard::from_bytes(rest).unwrap_or_default();
        for ((_, found), limit) in stored.devices.iter_mut().zip(limits) {
            found.iter_mut().for_each(|it| it.power_limit_mw = limit);
        }
        let settings =
            Settings::parse(&stored.toml).map_err(|error| BlobError::TooNew(error.message))?;
        let complete = stored.queues.len() == settings.queues.len()
            && stored.partitions.len() == settings.partitions.len()
            && (settings.devices.is_empty() || stored.devices.len() == settings.devices.len())
            && stored.devices.len() <= DeviceId::COUNT;
        let device = |(index, (handle, found)): (usize, (DeviceId, Option<Found>))| {
            let entry = settings
                .devices
                .get(index)
                .cloned()
                .or(found.as_ref().map(Found::entry))?;
            Some(KnownDevice {
                handle,
                entry,
                found,
            })
        };
        let devices = stored
            .devices
            .into_iter()
            .enumerate()
            .map(device)
            .collect::<Option<_>>();
        let devices = devices.filter(|_| complete).ok_or(BlobError::Damaged)?;
        Ok(Self {
            settings,
            devices,
            queues: stored.queues,
            partitions: stored.partitions,
        })
    }
}

impl Found {
    /// The entry that stands for it in a file with no `[[device]]`.
    pub(crate) fn entry(&self) -> DeviceEntry {
        DeviceEntry {
            id: self.id.clone(),
            ..DeviceEntry::default()
        }
    }
}

pub(crate) fn handle_of<'a, H>(
    mut names: impl Iterator<Item = (&'a str, H)>,
    name: &str,
) -> Option<H> {
    names
        .find(|&(known, _)| known == name)
        .map(|(_, handle)| handle)
}

fn name_of<'a, H: PartialEq>(
    mut names: impl Iterator<Item = (&'a str, H)>,
    handle: H,
) -> Option<&'a str> {
    names
        .find(|(_, known)| *known == handle)
        .map(|(name, _)| name)
}

/// The device whose id is `id`, or else the only one whose UUID starts with it.
pub(crate) fn only_match<'a, T>(
    id: &str,
    devices: impl Iterator<Item = (&'a str, T)> + Clone,
) -> Option<T> {
    // Four digits at least, so that a pretend device such as GPU-0 is not taken for a real one.
    let is_uuid =
        (id.starts_with("GPU-") || id.starts_with("MIG-")) && id.len() >= "GPU-1a2b".len();
    handle_of(devices.clone(), id).or_else(|| {
        let mut matches = devices.filter(|(full, _)| is_uuid && full.starts_with(id));
        matches
            .next()
            .filter(|_| matches.next().is_none())
            .map(|(_, device)| device)
    })
}
