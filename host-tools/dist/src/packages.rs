//! The archive and the Debian package. Both hold one tree: the archive's top folder is what the
//! Debian package puts under `/usr`.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::{VERSION, checkout};

/// The images in `target/firmware` that are shipped.
const FIRMWARE: [&str; 3] = ["aliquot-pico.uf2", "aliquot-pico.elf", "aliquot-qemu.elf"];

/// Each file or folder of the source that is shipped, and the folder that it goes in.
const SHIPPED: [(&str, &str); 10] = [
    ("packaging/systemd/.", "lib/systemd/system"),
    ("packaging/sleep/aliquot", "lib/systemd/system-sleep"),
    ("packaging/udev/70-aliquot.rules", "lib/udev/rules.d"),
    ("adapters/python/pyproject.toml", "share/aliquot/python"),
    ("adapters/python/aliquot", "share/aliquot/python"),
    ("README.md", "share/doc/aliquot"),
    ("LICENSE-MIT", "share/doc/aliquot"),
    ("LICENSE-APACHE", "share/doc/aliquot"),
    ("docs", "share/doc/aliquot"),
    ("examples", "share/doc/aliquot"),
];

const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/aliquot"),
    ("fish", "share/fish/vendor_completions.d/aliquot.fish"),
    ("zsh", "share/zsh/vendor-completions/_aliquot"),
];

/// The control file's template and the maintainer scripts.
const DEBIAN: &str = "host-tools/dist/deb";

pub struct Packages {
    archive: PathBuf,
    /// `None` on a system without `dpkg-deb`.
    deb: Option<PathBuf>,
}

/// Makes both packages around `program`, in the folder `out`.
pub fn build(sh: &Shell, program: &Path, out: &Path) -> Result<Packages> {
    sh.create_dir(out)?;
    let work = sh.create_temp_dir()?;
    let work = work.path();
    let name = format!("aliquot-{VERSION}-{}-linux", std::env::consts::ARCH);
    lay_out(sh, program, &work.join(&name))?;

    let archive = out.join(format!("{name}.tar.gz"));
    let owned_by_root = ["--owner=0", "--group=0", "--sort=name"];
    cmd!(
        sh,
        "tar --create --gzip {owned_by_root...} --file {archive} --directory {work} {name}"
    )
    .run()?;

    let Ok(architecture) = cmd!(sh, "dpkg --print-architecture").read() else {
        eprintln!("warning: no .deb was made, because dpkg is not installed");
        return Ok(Packages { archive, deb: None });
    };
    let deb = out.join(format!("aliquot_{VERSION}_{architecture}.deb"));
    build_deb(sh, program, &deb)?;
    Ok(Packages {
        archive,
        deb: Some(deb),
    })
}

/// Makes the file `deb` around `program`, from the source that `sh` is in.
pub fn build_deb(sh: &Shell, program: &Path, deb: &Path) -> Result<()> {
    let work = sh.create_temp_dir()?;
    let root = work.path();
    lay_out(sh, program, &root.join("usr"))?;
    describe_for_dpkg(sh, root)?;
    let build = cmd!(
        sh,
        "dpkg-deb --root-owner-group -Zgzip --build {root} {deb}"
    );
    Ok(build.quiet().ignore_stdout().run()?)
}

impl Packages {
    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.archive).chain(&self.deb)
    }

    /// Unpacks each under `folder`, and gives its kind and its prefix.
    pub fn unpack(&self, sh: &Shell, folder: &Path) -> Result<[(&'static str, PathBuf); 2]> {
        let (archive, deb) = (
            &self.archive,
            self.deb.as_ref().context("there is no .deb")?,
        );
        let prefix = sh.create_dir(folder.join("archive"))?;
        cmd!(
            sh,
            "tar --extract --strip-components=1 --file {archive} --directory {prefix}"
        )
        .run()?;
        let root = folder.join("deb");
        cmd!(sh, "dpkg-deb --extract {deb} {root}").run()?;
        Ok([("the archive", prefix), ("the .deb", root.join("usr"))])
    }
}

fn lay_out(sh: &Shell, program: &Path, tree: &Path) -> Result<()> {
    let installed = sh.create_dir(tree.join("bin"))?.join("aliquot");
    cmd!(sh, "strip -o {installed} {program}").quiet().run()?;
    let images = sh.create_dir(tree.join("share/aliquot/firmware"))?;
    for image in FIRMWARE {
        sh.copy_file(checkout()?.join("target/firmware").join(image), &images)?;
    }
    // An earlier release, packed for a test of upgrading, lacks some. `check` finds any that ours does.
    for (source, folder) in SHIPPED.into_iter().filter(|it| sh.path_exists(it.0)) {
        let folder = sh.create_dir(tree.join(folder))?;
        cmd!(sh, "cp --recursive --dereference {source} {folder}")
            .quiet()
            .run()?;
    }
    // Python leaves these in a checkout from which it has imported.
    sh.remove_path(tree.join("share/aliquot/python/aliquot/__pycache__"))?;
    for (shell, file) in COMPLETIONS {
        let script = cmd!(sh, "{installed} completions {shell}").read()?;
        sh.write_file(tree.join(file), script + "\n")?;
    }
    let pages = tree.join("share/man/man1");
    cmd!(sh, "{installed} manual {pages}")
        .quiet()
        .ignore_stdout()
        .run()?;
    cmd!(sh, "gzip --best --no-name --recursive {pages}")
        .quiet()
        .run()?;
    Ok(cmd!(sh, "chmod --recursive u=rwX,go=rX {tree}")
        .quiet()
        .run()?)
}

fn describe_for_dpkg(sh: &Shell, root: &Path) -> Result<()> {
    let architecture = cmd!(sh, "dpkg --print-architecture").read()?;
    let size = cmd!(sh, "du --summarize --block-size=1K {root}").read()?;
    let glibc = newest_glibc(&fs::read(root.join("usr/bin/aliquot"))?);
    let control = (sh.read_file(format!("{DEBIAN}/control"))?)
        .replace("@VERSION@", VERSION)
        .replace("@ARCHITECTURE@", &architecture)
        .replace("@SIZE@", size.split_whitespace().next().unwrap_or("0"))
        .replace("@GLIBC@", &format!("2.{glibc}"));
    let folder = root.join("DEBIAN");
    sh.write_file(folder.join("control"), control)?;
    for script in ["postinst", "prerm", "postrm"] {
        cmd!(sh, "install --mode=755 {DEBIAN}/{script} {folder}")
            .quiet()
            .run()?;
    }
    Ok(cmd!(sh, "chmod 755 {root} {folder}").quiet().run()?)
}

/// The highest `N` of the symbol versions `GLIBC_2.N` that a program names.
fn newest_glibc(program: &[u8]) -> u32 {
    let strings = program.split(|&byte| byte == 0);
    let versions =
        strings.filter_map(|string| str::from_utf8(string.strip_prefix(b"GLIBC_2.")?).ok());
    let minors = versions.filter_map(|version| version.split('.').next()?.parse().ok());
    minors.max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn glibc_versions_compare_as_numbers() {
        let strings = b"\0GLIBC_2.9\0GLIBC_2.34\0GLIBC_2.3.4\0GCC_4.2.0\0";
        assert_eq!(super::newest_glibc(strings), 34);
    }
}
