//! An engine, a daemon with two made-up cards, and an image.

use std::env;
use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use aliquot_engines::{checkout, output, path_after, programs};
use aliquot_gpu_tests::{Machine, build_taker, card, stand_in};
use aliquot_system_tests::api::{Lease, LeaseState};
use aliquot_system_tests::{Outcome, Rig, eventually};
use serde_json::{Value, json};

/// The name that the manual's examples give their image.
pub const IMAGE: &str = "localhost/detector";
pub const CDI_FILE: &str = "/run/cdi/nvidia.yaml";
const SOCKET: &str = "unix:///run/engine.sock";

const CONFIG: &str = r#"
caps = true
grace = "2s"
default-queue = "batch"
[[queue]]
name = "vision"
capacity = "100%"
[[queue]]
name = "batch"
capacity = "0%"
preemptible = true
"#;

const PODMAN_FILES: [(&str, &str); 3] = [
    ("CONTAINERS_CONF", "/run/containers.conf"),
    ("CONTAINERS_CONF_OVERRIDE", "/run/aliquot.conf"),
    ("CONTAINERS_STORAGE_CONF", "/run/storage.conf"),
];

/// What Podman needs where there is no systemd, no network and no right to raise limits.
const CONTAINERS_CONF: &str = r#"
[containers]
default_ulimits = []
log_driver = "k8s-file"
netns = "host"
[engine]
cgroup_manager = "cgroupfs"
events_logger = "file"
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Docker,
    Podman,
}

pub struct Stage {
    /// `dockerd`, or Podman's service for Docker's clients.
    pub server: Child,
    pub rig: Rig,
    pub machine: Machine,
    pub uuids: [String; 2],
    pub program: &'static str,
}

impl Stage {
    pub fn new(engine: Engine) -> Self {
        let cards = [card(), card()];
        let machine = Machine::with_cards(&cards);
        machine.install_cuda();
        let uuids = cards.map(|it| it.uuid);
        write(CDI_FILE, &cdi_file(&uuids, machine.path()));
        let rig = (machine.rig())
            .env("DOCKER_HOST", SOCKET)
            .env("PODMAN_IGNORE_CGROUPSV1_WARNING", "1");
        let rig = (PODMAN_FILES.iter()).fold(rig, |rig, (name, path)| rig.env(name, path));
        rig.apply(CONFIG).ok();

        let program = match engine {
            Engine::Docker => "docker",
            Engine::Podman => "podman",
        };
        let settings = rig.run(&format!("container setup {program} --output runtime"));
        let mut server = match engine {
            Engine::Docker => configure_docker(&rig, &settings.ok().stdout),
            Engine::Podman => configure_podman(&rig, &settings.ok().stdout),
        };
        let log = File::create(rig.path().join("engine.log")).unwrap();
        let server = server.stdout(Stdio::null()).stderr(log).spawn().unwrap();
        let stage = Self {
            server,
            rig,
            machine,
            uuids,
            program,
        };
        let image = stage.image();
        eventually("the engine answers", || {
            output(&mut stage.shell("docker version")).ok()
        });
        let program = "CMD [\"sh\", \"-c\", \"trap exit TERM; sleep inf & wait\"]";
        let changes = format!("--change 'ENV PATH=/bin' --change '{program}'");
        let image = image.display();
        stage
            .engine(&format!("import {changes} {image} {IMAGE}"))
            .ok();
        stage
    }

    /// A script, with the engine's programs at hand.
    pub fn shell(&self, script: &str) -> Command {
        shell(&self.rig, script)
    }

    /// The engine's command, with `arguments` as a shell reads them.
    pub fn command(&self, arguments: &str) -> Command {
        self.shell(&format!("exec {} {arguments}", self.program))
    }

    #[track_caller]
    pub fn engine(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }

    /// `run` with a request and `options`, of a container that runs `words`.
    pub fn run(&self, request: &str, options: &str, words: &str) -> Command {
        let request = format!("--env ALIQUOT_REQUEST='{request}'");
        self.command(&format!("run {request} {options} {IMAGE} {words}"))
    }

    /// Starts a container that lasts until it is stopped, and gives its lease.
    #[track_caller]
    pub fn start(&self, name: &str, request: &str, options: &str) -> Lease {
        let options = format!("--detach --name {name} {options}");
        Outcome::of(&mut self.run(request, &options, "")).ok();
        self.lease_of(name, LeaseState::Granted)
    }

    /// Waits until a lease with this container's name is in `state`.
    #[track_caller]
    pub fn lease_of(&self, name: &str, state: LeaseState) -> Lease {
        let is_it = |it: &Lease| it.label.as_deref() == Some(name) && it.state == state;
        let what = format!("{name} is {state:?}");
        let status = self.rig.until(&what, |now| now.leases.iter().any(is_it));
        status.leases.into_iter().find(is_it).unwrap()
    }

    /// A field of a container's state.
    #[track_caller]
    pub fn inspect(&self, name: &str, field: &str) -> String {
        let outcome = self.engine(&format!("inspect --format '{{{{.State.{field}}}}}' {name}"));
        outcome.ok().stdout.trim().to_owned()
    }

    #[track_caller]
    pub fn until_all_is_free(&self) {
        self.rig
            .until("no lease is left", |now| now.leases.is_empty());
    }

    /// Removes every container, after which no lease may be left.
    pub fn clear(&mut self) {
        if self.server.try_wait().unwrap().is_none() {
            let remove = "docker ps --all --quiet | xargs --no-run-if-empty docker rm --force";
            Outcome::of(&mut self.shell(remove)).ok();
        }
        self.until_all_is_free();
    }

    /// Busybox, and a CUDA program with the C library.
    fn image(&self) -> PathBuf {
        let (tree, archive) = (
            self.rig.path().join("image"),
            self.rig.path().join("image.tar"),
        );
        let taker = build_taker(self.rig.path(), &[]);
        let script = "mkdir -p $1/bin; cp $2 $1/bin/take; cp $(command -v busybox) $1/bin
            for name in $($1/bin/busybox --list); do [ -e $1/bin/$name ] || ln -s busybox $1/bin/$name; done
            cp --parents $(ldd $2 $3 | grep -o '/[^ ]*\\.so\\.[0-9]*' | sort -u) $1
            tar --create --file $4 --directory $1 .";
        let words = [&tree, &taker, &stand_in(), &archive];
        output(self.shell(script).arg("sh").args(words)).unwrap();
        archive
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let _ = self.server.kill().and(self.server.wait().map(drop));
        if std::thread::panicking() {
            let log = output(&mut self.shell("tail -n 5 engine.log"));
            eprintln!("the end of the engine's log:\n{}", log.unwrap_or_default());
        }
    }
}

/// The first block of the manual's page that is in this language.
pub fn from_manual(language: &str) -> String {
    let page = fs::read_to_string(checkout("docs/containers.md")).unwrap();
    let (_, rest) = page.split_once(&format!("```{language}\n")).unwrap();
    rest.split_once("```").unwrap().0.to_owned()
}

/// The engine gets neither the home nor the made-up machine from its environment.
fn shell(rig: &Rig, script: &str) -> Command {
    let (model, mut shell) = (rig.command(""), Command::new("sh"));
    shell.args(["-ec", script]).current_dir(rig.path());
    let is_passed = |name: &str| !name.starts_with("ALIQUOT_") && name != "LD_LIBRARY_PATH";
    let variables = (model.get_envs()).filter(|(name, _)| name.to_str().is_some_and(is_passed));
    shell.envs(variables.filter_map(|(name, value)| Some((name, value?))));
    shell.stdin(Stdio::null());
    shell
}

/// A `PATH` on which each engine finds the runc that came with it.
pub fn search_path(engine: Engine) -> OsString {
    let (docker, runtime) = (
        programs::docker().unwrap(),
        programs::container_runtime().unwrap(),
    );
    let inside = |tree: &PathBuf| ["usr/bin", "usr/sbin", "bin"].map(|it| tree.join(it));
    let mut folders = [&docker, &runtime].map(inside).concat();
    let place = if engine == Engine::Podman {
        0
    } else {
        folders.len()
    };
    folders.insert(place, programs::podman().unwrap());
    path_after(folders)
}

fn configure_docker(rig: &Rig, settings: &str) -> Command {
    let mut settings: Value = serde_json::from_str(settings).unwrap();
    settings["data-root"] = json!(rig.path().join("storage"));
    settings["storage-driver"] = "vfs".into();
    settings["bridge"] = "none".into();
    for off in ["iptables", "ip-forward", "ip-masq"] {
        settings[off] = false.into();
    }
    rig.write("daemon.json", settings.to_string());
    shell(
        rig,
        &format!("exec dockerd --config-file daemon.json --host {SOCKET}"),
    )
}

fn configure_podman(rig: &Rig, settings: &str) -> Command {
    output(&mut shell(rig, "mount -t tmpfs tmpfs /var/cache")).unwrap();
    let storage = json!(rig.path().join("storage"));
    let storage =
        format!("[storage]\ndriver = 'vfs'\nrunroot = '/run/storage'\ngraphroot = {storage}");
    for ((_, path), text) in PODMAN_FILES
        .iter()
        .zip([CONTAINERS_CONF, settings, &storage])
    {
        write(path, text);
    }
    let policy = env::var("HOME").unwrap() + "/.config/containers/policy.json";
    write(
        &policy,
        r#"{"default": [{"type": "insecureAcceptAnything"}]}"#,
    );
    shell(
        rig,
        &format!("exec podman system service --time 0 {SOCKET}"),
    )
}

/// In the shape that `nvidia-ctk` writes. The cards are copies of `/dev/zero`, and the driver is the stand-in.
fn cdi_file([first, second]: &[String; 2], driver: &Path) -> String {
    let device = |number: u8, uuid: &str| {
        format!(
            "- containerEdits:
    deviceNodes:
    - path: /dev/nvidia{number}
      hostPath: /dev/zero
  name: {uuid}"
        )
    };
    format!(
        "---
cdiVersion: 0.5.0
containerEdits:
  env:
  - NVIDIA_VISIBLE_DEVICES=void
  - LD_LIBRARY_PATH=/driver
  hooks:
  - args: [sh, -c, cat >{driver}/hooked]
    hookName: createContainer
    path: /bin/sh
  mounts:
  - containerPath: /driver
    hostPath: {driver}
    options: [nosuid, nodev, bind]
devices:
{}
{}
kind: nvidia.com/gpu
",
        device(0, first),
        device(1, second),
        driver = driver.display(),
    )
}

pub fn write(path: &str, text: &str) {
    fs::create_dir_all(Path::new(path).parent().unwrap()).unwrap();
    fs::write(path, text).unwrap();
}
