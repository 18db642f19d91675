//! Testing the Debian package on a whole machine. The tests find what this makes in `target/machine`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::thread;

use anyhow::{Context, Result};

use crate::compat::Release;
use crate::shell::{self, Run, cargo, command};
use crate::{firmware, install};

const RECIPE: &str = "tests/machine/guest";
const PREPARED: &str = "target/machine";

pub fn run(arguments: &[String]) -> Result<()> {
    let (deb, filter) = match arguments {
        [flag, deb, filter @ ..] if flag == "--deb" => (Some(deb), filter),
        filter => (None, filter),
    };
    install::program("qemu-system-x86_64", "qemu-system-x86")?;
    install::program("qemu-img", "qemu-utils")?;
    install::program("mmdebstrap", "mmdebstrap")?;
    install::pico_emulator()?;
    let prepared = Path::new(PREPARED);
    let _ = fs::remove_dir_all(prepared);
    fs::create_dir_all(prepared)?;
    let guest = thread::scope(|scope| {
        let guest = scope.spawn(guest);
        let packed = pack(prepared, deb);
        packed.and(guest.join().expect("the thread does not panic"))
    })?;
    symlink(guest, prepared.join("guest"))?;
    command("target/debug/aliquot-machine").run()?;
    let mut tests = cargo("test --locked --workspace --test machine -- --include-ignored");
    tests.args(filter).run()
}

/// Makes `packages.tar`, with this checkout's package or else `deb`, the released one, and the
/// stand-in for NVIDIA's libraries.
fn pack(prepared: &Path, deb: Option<&String>) -> Result<()> {
    firmware::build(firmware::Set::Release)?;
    // With the whole workspace's features, this reuses what `cargo xtask test` has built.
    let programs = "--bin aliquot --bin aliquot-dist --bin aliquot-machine --test machine";
    cargo(&format!("build --locked --workspace {programs}")).run()?;
    let make = |source: &Path, programs: &Path, name: &str| {
        let paths = [source, &programs.join("aliquot"), &prepared.join(name)];
        command("target/debug/aliquot-dist deb").args(paths).run()
    };
    match deb {
        None => make(Path::new("."), Path::new("target/debug"), "aliquot.deb")?,
        Some(deb) => {
            let copied = fs::copy(deb, prepared.join("aliquot.deb"));
            copied.with_context(|| format!("cannot read {deb}"))?;
        }
    }
    let release = Release::fetch()?;
    make(&release.source, &release.build_programs()?, "released.deb")?;
    fs::copy(
        "target/debug/deps/libaliquot_nvml_stand_in.so",
        prepared.join("stand-in.so"),
    )?;
    let mut tar = command("tar --create --remove-files --file packages.tar");
    tar.args(["aliquot.deb", "released.deb", "stand-in.so"]);
    tar.current_dir(prepared).run()
}

/// Gives the folder of the guest, which is built once for each state of its recipe.
fn guest() -> Result<PathBuf> {
    let digest = "find . -type f | LC_ALL=C sort | xargs sha256sum | sha256sum";
    let digest = (command("sh -c").arg(digest).current_dir(RECIPE)).read()?;
    let folder = shell::cache()?.join(format!("guest-{}", &digest[..12]));
    if !folder.exists() {
        install::announce("a Debian guest", folder.display());
        let partial = folder.with_extension(format!("{}.partial", std::process::id()));
        fs::create_dir_all(&partial)?;
        let mut build = command(&format!("{}{RECIPE}/build.sh", install::sudo()?));
        let built = build.arg(&partial).run();
        built.inspect_err(|_| drop(fs::remove_dir_all(&partial)))?;
        fs::rename(partial, &folder)?;
    }
    Ok(folder)
}
