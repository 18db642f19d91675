//! The folder that holds the libraries and the tallies.
//!
//! ```text
//! caps/              anyone may pass through, and only the daemon may list it
//! ├── lib-5f0c…/     the libraries of one build; a job keeps its own over an upgrade
//! └── 17-9b41…       the tally of lease 17; only those who are told its name can open it
//! ```

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::names::{CUDA, NVML, REDIRECT};
use crate::{LISTS, Tally, VARIABLE, text};

const LIBRARIES: [(&str, &[u8]); 3] = [
    (
        text(REDIRECT),
        include_bytes!(concat!(env!("OUT_DIR"), "/redirect.so")),
    ),
    (
        text(CUDA.name),
        include_bytes!(concat!(env!("OUT_DIR"), "/cuda.so")),
    ),
    (
        text(NVML.name),
        include_bytes!(concat!(env!("OUT_DIR"), "/nvml.so")),
    ),
];

/// Under any `LD_AUDIT`, glibc leaves too little thread-local room for jemalloc. With far more than this,
/// threads that have the smallest stacks could not start.
const TUNABLE: &str = "glibc.rtld.optional_static_tls=4096";

/// Whether an entry in one of the [`LISTS`] was put there for a cap.
pub fn is_own_entry(entry: &str) -> bool {
    entry == TUNABLE || entry.ends_with(text(REDIRECT))
}

/// The daemon's folder for caps.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// This build's libraries, once they are there.
    libraries: Option<PathBuf>,
    /// The tallies that an earlier daemon left, and that no lease has claimed.
    left: BTreeMap<u64, PathBuf>,
}

impl Folder {
    /// Takes up the folder at `path`, which need not exist.
    pub fn new(path: PathBuf) -> Self {
        let lease = |path: PathBuf| {
            let (lease, _) = path.file_name()?.to_str()?.split_once('-')?;
            Some((lease.parse().ok()?, path))
        };
        Self {
            left: entries(&path).filter_map(lease).collect(),
            libraries: None,
            path,
        }
    }

    /// Writes the libraries out, unless they are there. The error says why no job can be capped.
    pub fn install(&mut self) -> Result<(), String> {
        let (path, mut hasher) = (self.path.display(), DefaultHasher::new());
        if LIBRARIES[0].1.is_empty() {
            return Err("they are built only for x86-64 and 64-bit Arm".into());
        } else if self.path.to_str().is_none_or(|it| it.contains(':')) {
            return Err(format!(
                "LD_AUDIT cannot name a file in {path}; use a home with a plainer path"
            ));
        }
        LIBRARIES.hash(&mut hasher);
        let libraries = self.path.join(format!("lib-{:016x}", hasher.finish()));
        let written = self.write(&libraries);
        written.map_err(|error| format!("their libraries cannot be written to {path}: {error}"))?;
        if !may_execute(&libraries.join(LIBRARIES[0].0)) {
            return Err(format!(
                "{path} is mounted noexec, so jobs cannot load their libraries; use another home"
            ));
        }
        self.libraries = Some(libraries);
        Ok(())
    }

    fn write(&self, libraries: &Path) -> io::Result<()> {
        fs::create_dir_all(libraries)?;
        fs::set_permissions(&self.path, Permissions::from_mode(0o711))?;
        fs::set_permissions(libraries, Permissions::from_mode(0o755))?;
        for (name, bytes) in LIBRARIES {
            let (path, draft) = (libraries.join(name), libraries.join("draft"));
            // One that a job has loaded must never be written over.
            if fs::read(&path).ok().as_deref() != Some(bytes) {
                let mut file = File::create(&draft)?;
                file.write_all(bytes)?;
                file.set_permissions(Permissions::from_mode(0o755))?;
                fs::rename(draft, path)?;
            }
        }
        Ok(())
    }

    /// Makes the tally of a lease, which has so many MiB of each GPU.
    pub fn create(&mut self, lease: u64, devices: &[(&str, u32)]) -> Result<Tally, String> {
        if self.libraries.as_ref().is_none_or(|it| !it.exists()) {
            self.install()?;
        }
        let create = || {
            let mut secret = [0; 16];
            File::open("/dev/urandom")?.read_exact(&mut secret)?;
            let name = format!("{lease}-{:032x}", u128::from_ne_bytes(secret));
            Tally::create(self.path.join(name), devices)
        };
        create()
            .map_err(|error| format!("a file cannot be made in {}: {error}", self.path.display()))
    }

    /// The tally that an earlier daemon made for a lease, if it made one.
    pub fn restore(&mut self, lease: u64) -> Option<Tally> {
        Tally::open(self.left.remove(&lease)?).ok()
    }

    /// Removes what earlier daemons left, but for what the leases that `lives` accepts may need.
    pub fn tidy(&mut self, lives: impl Fn(u64) -> bool) {
        for (_, path) in self.left.extract_if(.., |&lease, _| !lives(lease)) {
            let _ = fs::remove_file(path);
        }
        if self.left.is_empty() {
            let unused = entries(&self.path).filter(|it| Some(it) != self.libraries.as_ref());
            unused.for_each(|path| drop(fs::remove_dir_all(path)));
        }
    }

    /// The variables that put a job under `tally`.
    pub fn variables(&self, tally: &Tally) -> Option<[(&'static str, String); 3]> {
        let redirect = self.libraries.as_ref()?.join(text(REDIRECT));
        Some([
            (VARIABLE, tally.path().display().to_string()),
            (LISTS[0], redirect.display().to_string()),
            (LISTS[1], TUNABLE.into()),
        ])
    }
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

fn may_execute(file: &Path) -> bool {
    let path = CString::new(file.as_os_str().as_encoded_bytes()).unwrap_or_default();
    // SAFETY: it is a C string.
    unsafe { libc::access(path.as_ptr(), libc::X_OK) == 0 }
}
