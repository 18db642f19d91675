//! Installs other people's programs into a cache outside the checkout.
//!
//! Nothing is installed on the system and no service is started. Each function returns at once if
//! its programs are already in the cache.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::output;

const SPARK_VERSION: &str = "4.3.0";
const KUBERNETES_VERSION: &str = "1.34.3";
const ETCD_VERSION: &str = "3.4.16";

const CUDA_DRIVER_VERSION: &str = "595.45.04";
const CUDA_PACKAGES: [&str; 3] = [
    "cuda-bindings==13.5.1",
    "nvidia-cuda-runtime==13.5.76",
    "nvidia-ml-py==13.620.70",
];

const OPTUNA_VERSION: &str = "5.1.0";
const FLIT_VERSION: &str = "4.2.0";

const SLURM_TOOLS: [&str; 6] = [
    "submitit==1.5.4",
    "hydra-core==1.3.8",
    "hydra-submitit-launcher==1.2.0",
    "snakemake==9.27.2",
    "snakemake-executor-plugin-slurm==2.8.0",
    "dask-jobqueue==0.9.0",
];

const DEBIAN_ARCHIVE: &str = "http://deb.debian.org/debian";
const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

/// Spark's home folder, from PyPI's `pyspark`.
pub fn spark() -> Result<PathBuf> {
    let folder = cached(&format!("pyspark-{SPARK_VERSION}"), |folder| {
        // Spark carries its own copy of py4j, its only dependency.
        output(
            Command::new("python3")
                .args(["-m", "pip", "install", "--no-deps", "--no-compile"])
                .args(["--no-cache-dir", "--use-pep517", "--target"])
                .arg(folder)
                .arg(format!("pyspark=={SPARK_VERSION}")),
        )
        .map(drop)
    })?;
    Ok(folder.join("pyspark"))
}

/// A folder for `PYTHONPATH`, with NVIDIA's bindings, CUDA's runtime and its headers.
pub fn cuda_packages() -> Result<PathBuf> {
    from_pypi("cuda-packages-13.5", &CUDA_PACKAGES)
}

/// A folder for `PYTHONPATH`, with Optuna and with what builds our own Python package.
pub fn python_packages() -> Result<PathBuf> {
    let optuna = format!("optuna=={OPTUNA_VERSION}");
    let flit = format!("flit_core=={FLIT_VERSION}");
    let name = format!("optuna-{OPTUNA_VERSION}-flit-{FLIT_VERSION}");
    from_pypi(&name, &[&optuna, &flit])
}

/// A folder for `PYTHONPATH`, with the tools that are built on Slurm's commands.
pub fn slurm_tools() -> Result<PathBuf> {
    from_pypi("slurm-tools-1", &SLURM_TOOLS)
}

/// A file tree with Debian 12's Slurm, and the database that `sacct` needs.
pub fn slurm() -> Result<PathBuf> {
    let packages = "slurmctld slurmd slurmdbd slurm-client slurm-wlm-basic-plugins slurm-wlm-mysql-plugin \
        munge libmunge2 libhwloc15 liblua5.1-0 mariadb-server-core libmariadb3 liburing2 libpmem1 \
        libndctl6 libdaxctl1 libnuma1 libkmod2";
    cached("slurm-bookworm", |folder| {
        unpack_debian(
            folder,
            "bookworm",
            &Vec::from_iter(packages.split_whitespace()),
        )
    })
}

fn from_pypi(name: &str, packages: &[&str]) -> Result<PathBuf> {
    cached(name, |folder| {
        let mut pip = Command::new("python3");
        pip.args([
            "-m",
            "pip",
            "install",
            "--no-compile",
            "--no-cache-dir",
            "--target",
        ]);
        output(pip.arg(folder).args(packages)).map(drop)
    })
}

/// The folder with NVIDIA's real `libcuda.so.1`, which loads with no GPU.
pub fn cuda_driver() -> Result<PathBuf> {
    let packages = [
        "--no-deps".into(),
        format!("cuda-compat-impl={CUDA_DRIVER_VERSION}"),
    ];
    Ok(
        from_conda_forge(&format!("cuda-driver-{CUDA_DRIVER_VERSION}"), &packages)?
            .join("cuda-compat"),
    )
}

/// jemalloc's library, from Debian.
pub fn jemalloc() -> Result<PathBuf> {
    let folder = cached("jemalloc-bookworm", |folder| {
        unpack_debian(folder, "bookworm", &["libjemalloc2"])
    })?;
    Ok(folder.join(format!(
        "usr/lib/{}-linux-gnu/libjemalloc.so.2",
        std::env::consts::ARCH
    )))
}

/// The folder with etcd, kubectl, the kubelet and the control plane, from conda-forge.
pub fn kubernetes() -> Result<PathBuf> {
    let packages = [
        format!("kubernetes-server={KUBERNETES_VERSION}"),
        format!("kubernetes-client={KUBERNETES_VERSION}"),
        format!("etcd={ETCD_VERSION}"),
    ];
    Ok(from_conda_forge(&format!("kubernetes-{KUBERNETES_VERSION}"), &packages)?.join("bin"))
}

fn from_conda_forge(name: &str, packages: &[String]) -> Result<PathBuf> {
    let folder = cached(name, |folder| {
        let downloads = folder.join("downloads");
        output(
            Command::new("micromamba")
                .args(["create", "--yes", "--quiet", "--override-channels"])
                .args(["--channel", "conda-forge", "--root-prefix"])
                .arg(&downloads)
                .arg("--prefix")
                .arg(folder.join("env"))
                .args(packages),
        )?;
        Ok(fs::remove_dir_all(downloads)?)
    })?;
    Ok(folder.join("env"))
}

/// A file tree with `usr/bin/containerd`, `usr/sbin/runc` and a static `bin/busybox`.
pub fn container_runtime() -> Result<PathBuf> {
    // Debian 12's containerd has no CDI. Debian 13's has, and it runs on Debian 12's C library.
    cached("container-runtime-1", |folder| {
        unpack_debian(folder, "trixie", &["containerd"])?;
        unpack_debian(folder, "bookworm", &["runc", "busybox-static"])
    })
}

/// The folder with Podman, its runc, and Docker Compose, from conda-forge.
pub fn podman() -> Result<PathBuf> {
    let packages = ["podman=5.8.2", "docker-compose=5.5.1"].map(String::from);
    Ok(from_conda_forge("podman-5.8.2-compose-5.5.1", &packages)?.join("bin"))
}

/// A file tree with Debian 13's `usr/sbin/dockerd` and `usr/bin/docker`, which need [`container_runtime`].
pub fn docker() -> Result<PathBuf> {
    cached("docker-trixie", |folder| {
        unpack_debian(folder, "trixie", &["docker.io", "docker-cli"])
    })
}

/// The `promtool` program, from Debian's `prometheus`.
pub fn promtool() -> Result<PathBuf> {
    let folder = cached("prometheus-bookworm", |folder| {
        unpack_debian(folder, "bookworm", &["prometheus"])
    })?;
    Ok(folder.join("usr/bin/promtool"))
}

/// `ALIQUOT_ENGINES_CACHE`, or `aliquot/engines` in the user's cache folder.
fn cache() -> Result<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    if let Some(folder) = variable("ALIQUOT_ENGINES_CACHE") {
        return Ok(std::path::absolute(folder)?);
    }
    let user_cache = variable("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(&variable("HOME")?).join(".cache")))
        .context("HOME is not set; set ALIQUOT_ENGINES_CACHE to a folder for the programs")?;
    Ok(user_cache.join("aliquot/engines"))
}

/// Fills the cache's folder `name` once. An install that was interrupted starts afresh.
fn cached(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = cache()?;
    fs::create_dir_all(&cache).with_context(|| format!("cannot make {}", cache.display()))?;
    let lock = File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;

    let folder = cache.join(name);
    let complete = folder.join(".complete");
    if !complete.exists() {
        eprintln!("Installing {}", folder.display());
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        install(&folder).with_context(|| format!("cannot install {name}"))?;
        File::create(complete)?;
    }
    Ok(folder)
}

/// Unpacks packages of a Debian release into `folder`, with package lists of its own.
fn unpack_debian(folder: &Path, release: &str, packages: &[&str]) -> Result<()> {
    let state = folder.join("apt");
    for part in ["lists/partial", "cache/archives/partial", "empty", "debs"] {
        fs::create_dir_all(state.join(part))?;
    }
    let source =
        format!("deb [signed-by={DEBIAN_KEYRING} target=Packages] {DEBIAN_ARCHIVE} {release} main");
    fs::write(state.join("sources.list"), source)?;
    fs::write(state.join("status"), "")?;

    output(apt(&state).args(["update", "--error-on=any"]))?;
    output(apt(&state).arg("download").args(packages))?;
    for package in fs::read_dir(state.join("debs"))? {
        let package = package?.path();
        output(Command::new("dpkg-deb").arg("-x").arg(package).arg(folder))?;
    }
    Ok(fs::remove_dir_all(state)?)
}

fn apt(state: &Path) -> Command {
    let mut command = Command::new("apt-get");
    command.current_dir(state.join("debs"));
    for (option, part) in [
        ("Dir::Etc::SourceList", "sources.list"),
        ("Dir::Etc::SourceParts", "empty"),
        ("Dir::State::Lists", "lists"),
        ("Dir::State::Status", "status"),
        ("Dir::Cache", "cache"),
    ] {
        command.arg(format!("-o{option}={}", state.join(part).display()));
    }
    command
}
