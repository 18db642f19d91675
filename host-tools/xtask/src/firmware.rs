//! Building the images, and holding them to their budgets.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use aliquot_board::uf2;
use anyhow::{Context, Result, ensure};

use crate::elf::Image;
use crate::shell::{self, Run};
use crate::target::{self, TRIPLE};

const FLASH_BUDGET: u64 = 256 * 1024;
const RAM_BUDGET: u64 = 192 * 1024;
const OUTPUT: &str = "target/firmware";
pub const BUILD: &str = "target/boards";
const RELEASE_IMAGES: [&str; 2] = ["aliquot-qemu", "aliquot-pico"];
const TEST_IMAGES: [&str; 2] = ["faults", "bench"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Set {
    Release,
    WithTestImages,
}

/// `cargo`, in the workspace of the images.
pub fn cargo_in_workspace(line: &str) -> Command {
    let mut cargo = shell::cargo(line);
    cargo.args(["--locked", "--manifest-path", "firmware/Cargo.toml"]);
    cargo.args(["--target-dir", BUILD]);
    cargo
}

/// The same, for the boards' processor.
pub fn cross_cargo(line: &str) -> Result<Command> {
    cross_cargo_in(shell::root(), line)
}

/// The same, in any copy of the project.
pub fn cross_cargo_in(root: &Path, line: &str) -> Result<Command> {
    let mut cargo = cargo_in_workspace(line);
    cargo.current_dir(root);
    target::select(&mut cargo)?;
    if std::env::var_os("DEFMT_LOG").is_none() {
        cargo.env("DEFMT_LOG", "info");
    }
    // Panics carry paths. With these cut, an image is the same size wherever it is built. This
    // also shuts out a RUSTFLAGS that is meant for the host.
    let cargo_home = (std::env::var_os("CARGO_HOME").map(PathBuf::from))
        .or_else(|| Some(std::env::home_dir()?.join(".cargo")));
    let registries = cargo_home.and_then(|home| home.join("registry/src").read_dir().ok());
    let mut prefixes: Vec<_> = registries
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    prefixes.sort();
    prefixes.insert(0, root.into());
    let flags = prefixes
        .iter()
        .map(|path| format!("--remap-path-prefix={}=", path.display()));
    cargo.env(
        "CARGO_ENCODED_RUSTFLAGS",
        flags.collect::<Vec<_>>().join("\x1f"),
    );
    Ok(cargo)
}

pub fn build(set: Set) -> Result<()> {
    let test_images = if set == Set::Release {
        &[][..]
    } else {
        &TEST_IMAGES
    };
    let mut cargo = cross_cargo("build --release --workspace")?;
    for name in RELEASE_IMAGES.iter().chain(test_images) {
        cargo.args(["--bin", name]);
    }
    cargo.run()?;

    let built = |name: &str| fs::read(Path::new(BUILD).join(TRIPLE).join("release").join(name));
    for name in RELEASE_IMAGES {
        let elf = built(name)?;
        let sizes = check(&elf).with_context(|| format!("the image {name} is unfit"))?;
        publish(&format!("{name}.elf"), &elf)?;
        eprintln!("{OUTPUT}/{name}.elf: {sizes}");
    }
    let file = uf2::encode(&Image::parse(&built("aliquot-pico")?)?.flash()?);
    let label = uf2::check(&file).context("the UF2 is unfit")?;
    publish("aliquot-pico.uf2", &file)?;
    eprintln!(
        "{OUTPUT}/aliquot-pico.uf2: version {}, build {}",
        label.version, label.build
    );
    for name in test_images {
        publish(&format!("tests/{name}.elf"), &built(name)?)?;
    }
    Ok(())
}

/// Gives the sizes in words.
fn check(elf: &[u8]) -> Result<String> {
    let image = Image::parse(elf)?;
    let (flash, ram) = (image.flash()?.len() as u64, image.ram_bytes()?);
    let sizes = format!(
        "flash {flash} of {FLASH_BUDGET} bytes, RAM {ram} of {RAM_BUDGET} with {} of stack",
        image.stack_bytes()?
    );
    ensure!(
        flash <= FLASH_BUDGET && ram <= RAM_BUDGET,
        "it is over budget: {sizes}"
    );
    let forbidden = image.forbidden_symbols();
    ensure!(
        forbidden.is_empty(),
        "it links an allocator or floating point: {}",
        forbidden.join(", ")
    );
    Ok(sizes)
}

/// Replaces the file at once, since an emulator may be about to load it.
fn publish(name: &str, contents: &[u8]) -> Result<()> {
    let path = Path::new(OUTPUT).join(name);
    let partial = path.with_extension(format!("{}.partial", std::process::id()));
    fs::create_dir_all(path.parent().unwrap_or(Path::new(OUTPUT)))?;
    fs::write(&partial, contents)?;
    Ok(fs::rename(partial, path)?)
}
