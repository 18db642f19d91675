//! The Rust API that the release offered.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{BUILD, Release, write};
use crate::shell::{self, Run, cargo, command};
use crate::{install, target};

const CRATES: [&str; 3] = ["aliquot-core", "aliquot-client", "aliquot-arbiter"];
/// What `cargo-semver-checks` itself gives to rustdoc.
const RUSTDOC_FLAGS: &str = "-Zunstable-options --output-format=json --document-private-items \
                             --document-hidden-items --cap-lints=allow";
/// The folders that make up the released port to QEMU.
const PORT: [&str; 2] = ["firmware/runtime", "firmware/qemu"];

pub fn check() -> Result<()> {
    let release = Release::fetch()?;
    compare(&release)?;
    run_programs(&release).context("the released programs fail with today's libraries")?;
    check_port(&release).context("the released port to QEMU fails with today's arbiter")
}

/// The descriptions are made here, so that both sides have the dependencies of their lock files.
fn compare(release: &Release) -> Result<()> {
    let checker = install::semver_checks()?;
    let (old, new) = (describe(&release.source)?, describe(shell::root())?);
    let is_kept = |name: &&str| {
        let file = format!("{}.json", name.replace('-', "_"));
        let mut check = Command::new(&checker);
        check.args(["semver-checks", "--release-type", "minor"]);
        check.arg("--baseline-rustdoc").arg(old.join(&file));
        check.arg("--current-rustdoc").arg(new.join(&file));
        (check.run().inspect_err(|error| eprintln!("{error:#}"))).is_ok()
    };
    let broken: Vec<_> = CRATES.into_iter().filter(|it| !is_kept(it)).collect();
    ensure!(
        broken.is_empty(),
        "cargo-semver-checks does not pass {}",
        broken.join(", ")
    );
    Ok(())
}

/// Has rustdoc describe the crates under `root` in JSON, and gives the folder.
fn describe(root: &Path) -> Result<PathBuf> {
    let mut doc = cargo("doc --locked --quiet --no-deps --lib --all-features --target-dir");
    doc.arg(Path::new(BUILD).join("rustdoc"));
    doc.args(CRATES.iter().flat_map(|name| ["--package", name]));
    // That output is unstable. The variable makes build scripts run again, hence the folder.
    doc.env("RUSTC_BOOTSTRAP", "1");
    doc.env("RUSTDOCFLAGS", RUSTDOC_FLAGS);
    doc.current_dir(root).run()?;
    Ok(root.join(BUILD).join("rustdoc/doc"))
}

/// `embed.rs` and the driver's client must build, and the first must decide as it did.
fn run_programs(release: &Release) -> Result<()> {
    let folder = Path::new(BUILD).join("programs");
    let own_workspace = "\n[workspace]\n\n[profile.dev]\ndebug = false\n";
    release.write_programs(&folder, shell::root(), own_workspace)?;
    fs::copy("Cargo.lock", folder.join("Cargo.lock"))?;
    cargo("build --quiet --target-dir target")
        .current_dir(&folder)
        .run()?;
    let was = Command::new(release.build_programs()?.join("embed")).read()?;
    let is = Command::new(folder.join("target/debug/embed")).read()?;
    ensure!(was == is, "embed.rs printed\n{was}\nand now prints\n{is}");
    Ok(())
}

/// A port also names types of the wire and the journal, which a check of one crate does not see.
fn check_port(release: &Release) -> Result<()> {
    let (copy, root) = (Path::new(BUILD).join("port"), shell::root().display());
    let mut find = command("find -type f");
    for folder in PORT {
        let from = release.source.join(folder);
        for file in find.current_dir(&from).read()?.lines() {
            let text = fs::read_to_string(from.join(file))?
                .replace("path = \"../../", &format!("path = \"{root}/"))
                .replace(
                    "path = \"../arbiter",
                    &format!("path = \"{root}/firmware/arbiter"),
                );
            write(&copy.join(folder).join(file), text)?;
        }
    }
    let workspace = fs::read_to_string(release.source.join("firmware/Cargo.toml"))?;
    let workspace = workspace.replace(", \"pico\"]", "]");
    write(&copy.join("firmware/Cargo.toml"), workspace)?;
    fs::copy("firmware/Cargo.lock", copy.join("firmware/Cargo.lock"))?;
    let mut check = cargo("check --quiet --bin aliquot-qemu --target-dir target");
    check.args(["--manifest-path", "firmware/Cargo.toml"]);
    target::select(&mut check)?;
    check.current_dir(copy).run()
}
