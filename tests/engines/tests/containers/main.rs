//! Containers under real Podman, Docker and Docker Compose, set up as `docs/containers.md` says.
//!
//! Each test of an engine starts itself again inside `contain.sh`, where its engine has storage, sockets and
//! cgroups of its own, and no network.

mod scenes;
mod setup;
mod stage;

use std::os::unix::process::parent_id;
use std::process::Command;
use std::{env, thread};

use aliquot_engines::{checkout, run};
use stage::{Engine, Stage};

/// Set for the run inside the containment.
const INSIDE: &str = "ALIQUOT_TEST_INSIDE";

type Scene = fn(&mut Stage);

const FOR_BOTH: [Scene; 8] = [
    scenes::a_container_has_its_slice_and_no_other_gpu,
    scenes::a_container_that_asks_for_nothing_is_untouched,
    scenes::the_cap_holds_inside,
    scenes::a_refusal_reaches_the_user,
    scenes::a_container_waits_through_a_restart_of_the_daemon,
    scenes::each_restart_takes_a_new_slice,
    scenes::a_container_joins_the_lease_of_a_job,
    scenes::a_compose_service_preempts_a_container,
];

/// This one mostly waits, so its name has it start first.
#[test]
#[ignore = "needs root, Podman and Docker; run `cargo xtask engines`"]
fn abandoned_by_podman() {
    let scene = scenes::a_container_that_is_never_started_gives_its_slice_back;
    play(Engine::Podman, &[scene]);
}

#[test]
#[ignore = "needs root, Podman and Docker; run `cargo xtask engines`"]
fn docker() {
    let own: [Scene; 1] = [scenes::the_slice_follows_the_container_and_not_the_engine];
    play(Engine::Docker, &[&FOR_BOTH[..], &own].concat());
}

#[test]
#[ignore = "needs root, Podman and Docker; run `cargo xtask engines`"]
fn podman() {
    let own: [Scene; 1] = [scenes::a_quadlet_has_its_slice];
    play(Engine::Podman, &[&FOR_BOTH[..], &own].concat());
}

/// Each scene leaves the ledger empty once its containers are removed.
fn play(engine: Engine, scenes: &[Scene]) {
    if env::var_os(INSIDE).is_none() || parent_id() != 1 {
        return contain(engine);
    }
    let mut stage = Stage::new(engine);
    for scene in scenes {
        scene(&mut stage);
        stage.clear();
    }
}

fn contain(engine: Engine) {
    let folder = tempfile::TempDir::with_prefix("aliquot-oci-").unwrap();
    let mut contained = Command::new(checkout("tests/engines/kubernetes/contain.sh"));
    contained
        .arg(folder.path())
        .arg(env::current_exe().unwrap())
        .args(["--include-ignored", "--nocapture", "--quiet", "--exact"])
        .arg(thread::current().name().unwrap())
        .env("PATH", stage::search_path(engine))
        .env(INSIDE, "1");
    run(&mut contained).unwrap();
}
