//! The released commit, taken from the history and built in the cache.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::write;
use crate::shell::{self, Run, cargo, command};
use crate::target::TRIPLE;
use crate::{firmware, install};

const COMMIT: &str = "b05ebaec579a93597bae79786c165dc545167c1a";
/// A package of two small programs that are written against the released libraries.
const PROGRAMS: &str = "tests/compat/programs";
/// The files of the release that those programs are made of.
const BORROWED: [(&str, &str); 3] = [
    ("embed.rs", "core/examples/embed.rs"),
    ("daemon.rs", "adapters/kubernetes/src/daemon.rs"),
    ("cluster.rs", "adapters/kubernetes/src/cluster/objects.rs"),
];

pub struct Release {
    pub source: PathBuf,
}

impl Release {
    pub fn fetch() -> Result<Self> {
        let source = shell::cache()?.join(format!("release-{}", &COMMIT[..7]));
        if !source.exists() {
            install::announce("the last release", source.display());
            let partial = source.with_extension(format!("{}.partial", std::process::id()));
            let archive = partial.with_extension("tar");
            fs::create_dir_all(shell::cache()?)?;
            let mut git = command("git archive --output");
            (git.arg(&archive).arg(COMMIT).run())
                .context("this needs the project's history; run `git fetch --unshallow`")?;
            fs::create_dir(&partial)?;
            let mut tar = command("tar --extract --file");
            tar.arg(&archive).current_dir(&partial).run()?;
            fs::remove_file(archive)?;
            fs::rename(partial, &source)?;
        }
        Ok(Self { source })
    }

    /// Builds `aliquot`, `driver` and `embed`, and gives their folder.
    pub fn build_programs(&self) -> Result<PathBuf> {
        // As a member of the release's workspace, the package gets the released dependencies.
        self.write_programs(&self.source.join("tests/programs"), &self.source, "")?;
        let mut build = cargo("build --target-dir target --package aliquot --package programs");
        build.env("CARGO_INCREMENTAL", "0");
        build.current_dir(&self.source).run()?;
        Ok(self.source.join("target/debug"))
    }

    /// Builds the image for QEMU, and gives its path.
    pub fn build_firmware(&self) -> Result<PathBuf> {
        let mut build = firmware::cross_cargo_in(&self.source, "build --release")?;
        build.args(["--package", "aliquot-qemu", "--bin", "aliquot-qemu"]);
        build.run()?;
        let images = self.source.join(firmware::BUILD).join(TRIPLE);
        Ok(images.join("release/aliquot-qemu"))
    }

    /// Lays the package out in `folder`, to be built with the libraries under `root`.
    pub fn write_programs(&self, folder: &Path, root: &Path, more_toml: &str) -> Result<()> {
        let own = |name| fs::read_to_string(Path::new(PROGRAMS).join(name));
        let manifest = own("Cargo.toml.in")?.replace("@ROOT@", &root.to_string_lossy());
        write(&folder.join("Cargo.toml"), manifest + more_toml)?;
        write(&folder.join("driver.rs"), own("driver.rs")?)?;
        for (name, path) in BORROWED {
            write(&folder.join(name), fs::read(self.source.join(path))?)?;
        }
        Ok(())
    }
}
