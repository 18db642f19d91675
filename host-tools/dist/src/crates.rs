//! Installing from source: out of a git clone, and out of the crates that `cargo package` makes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::VERSION;

/// What a registry shows of a crate, by the names that `cargo metadata` uses.
const METADATA: [&str; 5] = [
    "description",
    "license",
    "rust_version",
    "keywords",
    "categories",
];

pub struct Workspace {
    pub target: PathBuf,
    /// The members that can be published.
    published: Vec<Value>,
}

impl Workspace {
    pub fn read(sh: &Shell) -> Result<Self> {
        let text = cmd!(sh, "cargo metadata --format-version 1 --no-deps").read()?;
        let metadata: Value = serde_json::from_str(&text)?;
        let target = metadata["target_directory"]
            .as_str()
            .context("no target directory")?;
        let members = metadata["packages"].as_array().into_iter().flatten();
        Ok(Self {
            target: target.into(),
            published: members
                .filter(|member| member["publish"].is_null())
                .cloned()
                .collect(),
        })
    }

    pub fn check_metadata(&self) -> Result<()> {
        let mut missing = Vec::new();
        for member in &self.published {
            let is_empty = |value: &Value| value.is_null() || *value == Value::Array(Vec::new());
            let keys = METADATA.iter().filter(|&&key| is_empty(&member[key]));
            missing.extend(keys.map(|key| format!("{} has no {key}", member["name"])));
        }
        ensure!(missing.is_empty(), "{}", missing.join("; "));
        Ok(())
    }

    /// Installs the last commit under `root`, and gives the command's path.
    pub fn install_from_git(&self, sh: &Shell, root: &Path) -> Result<PathBuf> {
        // Cargo keeps a checkout for each address that it has seen, so the address stays the same.
        let clone = self.scratch(sh, "clone")?;
        cmd!(sh, "git clone --quiet . {clone}").run()?;
        let url = format!("file://{}", clone.display());
        let command = self.install(sh, root, &["--git", &url, "aliquot"])?;
        sh.remove_path(clone)?;
        Ok(command)
    }

    /// Installs under `root` from nothing but `.crate` files, and gives the command's path.
    pub fn install_from_crates(&self, sh: &Shell, root: &Path) -> Result<PathBuf> {
        let names = self
            .published
            .iter()
            .filter_map(|member| member["name"].as_str());
        let selection = names.clone().flat_map(|name| ["--package", name]);
        cmd!(
            sh,
            "cargo package --locked --no-verify --allow-dirty --quiet {selection...}"
        )
        .run()?;

        // Outside the checkout, where no file that was left out of a crate can be reached.
        let sources = sh.create_dir(root.join("sources"))?;
        let mut patches = String::from("[patch.crates-io]\n");
        for name in names {
            let file = self.target.join(format!("package/{name}-{VERSION}.crate"));
            cmd!(
                sh,
                "tar --extract --touch --file {file} --directory {sources}"
            )
            .quiet()
            .run()?;
            if name != "aliquot" {
                let folder = sources.join(format!("{name}-{VERSION}"));
                patches += &format!("{name} = {{ path = '{}' }}\n", folder.display());
            }
        }
        // The unpacked crates stand in for the registry. Every other version stays as locked.
        let command = sources.join(format!("aliquot-{VERSION}"));
        sh.write_file(command.join(".cargo/config.toml"), patches)?;
        let installed = {
            let _inside = sh.push_dir(&command);
            cmd!(sh, "cargo metadata --quiet --format-version 1")
                .ignore_stdout()
                .run()?;
            self.install(sh, root, &["--path", "."])?
        };
        sh.remove_path(sources)?;
        Ok(installed)
    }

    /// Both installs use the workspace's own profile and target folder, where the tests have
    /// already built most dependencies.
    fn install(&self, sh: &Shell, root: &Path, source: &[&str]) -> Result<PathBuf> {
        let target = &self.target;
        cmd!(
            sh,
            "cargo install --locked --quiet --debug --target-dir {target} --root {root} {source...}"
        )
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .run()?;
        Ok(root.join("bin/aliquot"))
    }

    fn scratch(&self, sh: &Shell, name: &str) -> Result<PathBuf> {
        let path = self.target.join("tmp").join(name);
        sh.remove_path(&path)?;
        Ok(path)
    }
}
