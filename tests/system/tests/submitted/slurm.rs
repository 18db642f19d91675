//! What `docs/slurm.md` says that real Slurm cannot be the oracle for.

use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use aliquot_system_tests::{Outcome, Rig, TWO_GPUS, eventually};

use crate::{Submitted, UNTIL_GO};

const QUEUES: &str = r#"
queue = [
    { name = "main", capacity = "100%" },
    { name = "spare", capacity = "0%", preemptible = true },
    { name = "lab", capacity = "0%" },
    { name = "lab.short", max-time = "10m" },
]
default-queue = "main"
"#;

fn cluster() -> Rig {
    let rig = Rig::with_config(&format!("{QUEUES}{TWO_GPUS}"));
    rig.run("slurm install bin").says("export PATH=");
    rig
}

/// A shell with the fronts on its path.
fn shell(rig: &Rig, line: &str) -> Command {
    let path = format!(
        "{}/bin:{}",
        rig.path().display(),
        std::env::var("PATH").unwrap()
    );
    let mut shell = Command::new("bash");
    shell
        .args(["-c", line])
        .current_dir(rig.path())
        .stdin(Stdio::null());
    shell
        .env("PATH", path)
        .env("ALIQUOT_HOME", rig.home().path());
    shell.env("ALIQUOT_BOARD", "builtin");
    shell
}

#[track_caller]
fn sh(rig: &Rig, line: &str) -> Outcome {
    Outcome::of(&mut shell(rig, line))
}

#[test]
fn installing_can_be_repeated_and_replaces_no_other_program() {
    let rig = cluster();
    rig.run("slurm install bin").prints("sbatch");
    std::fs::create_dir(rig.path().join("real")).unwrap();
    rig.write("real/srun", "Slurm's own");
    rig.run("slurm install real")
        .fails(2, "real/srun is there already");
    assert_eq!(rig.path().join("real").read_dir().unwrap().count(), 1);
}

#[test]
fn gres_is_whole_devices_or_a_fraction_and_by_default_nothing() {
    let rig = cluster();
    for (flags, gpu) in [
        ("srun", "0"),
        ("srun --gres=gpu:1", "1"),
        ("srun --gres=mps:25", "1/4"),
        ("srun --gres=shard:3", "3/8"),
        ("ALIQUOT_SHARDS=3 srun --gres=shard", "1/3"),
    ] {
        let seen = sh(&rig, &format!("{flags} printenv ALIQUOT_GPU")).ok();
        assert_eq!(seen.stdout.trim(), gpu, "{flags}");
    }
    sh(&rig, "srun --gres=gpu:gpu1:1 printenv CUDA_VISIBLE_DEVICES").prints("gpu1");
    assert!(rig.status().leases.is_empty());
}

#[test]
fn a_partition_or_an_account_names_the_queue() {
    let rig = cluster();
    for (flags, queue, warning) in [
        ("-p spare", "spare", ""),
        ("-A spare", "spare", ""),
        ("-p main -A spare", "spare", ""),
        ("-p short -A lab", "lab.short", ""),
        ("-p gpu,spare", "spare", "only spare counts"),
        ("-p spare -A grant42", "spare", "grant42 has no effect"),
        ("-p gpu -A spare", "spare", "gpu has no effect"),
    ] {
        let id = sh(&rig, &format!("sbatch --parsable -H {flags} --wrap true"))
            .ok()
            .says(warning);
        assert_eq!(id.stderr.is_empty(), warning.is_empty(), "{id:#?}");
        assert_eq!(rig.rows(&format!("j{}", id.stdout))[0]["queue"], queue);
    }
    sh(&rig, "sbatch -A spar --wrap true").fails(1, "spare");
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name_wherever_it_is_written() {
    let rig = cluster();
    for (flags, status, name) in [
        ("-N2", 1, "--nodes=2"),
        ("--nodes=2-4", 1, "--nodes=2-4"),
        ("-n8 --ntasks-per-node=4", 1, "one node"),
        ("-w node17", 1, "--nodelist=node17"),
        ("-x localhost", 1, "--exclude"),
        ("--exclusive", 255, "--exclusive"),
        ("--constraint=a100", 255, "--gres=gpu:TYPE"),
        ("--licenses=matlab", 255, "--licenses"),
        ("--dependency=afternotok:1", 1, "afternotok"),
        ("--dependency=afterok:1?afterany:2", 1, "not supported"),
        ("--dependency=afterok:99", 1, "no job j99"),
        ("--gres=gpu:0.5", 1, "mps:PERCENT"),
        ("--gres=mps:150", 1, "more than one GPU"),
        ("--gres=gpu:1,mps:50", 1, "not both"),
    ] {
        sh(
            &rig,
            &format!("sbatch '{}' --wrap true", flags.replace(' ', "' '")),
        )
        .fails(status, name);
        rig.write("job.sh", format!("#!/bin/sh\n#SBATCH {flags}\ntrue\n"));
        sh(&rig, "sbatch job.sh").fails(status, name);
    }
    for (script, status, cause) in [
        ("\u{feff}#!/bin/sh\n", 1, "byte order mark"),
        ("#!/bin/sh\n#SBATCH hetjob\n", 255, "hetjob"),
        ("#!/bin/sh\n#SBATCH -J 'open\n", 255, "line 2"),
        ("#!/bin/sh\n#PBS -l nodes=2\n", 255, "--ignore-pbs"),
    ] {
        rig.write("job.sh", script);
        sh(&rig, "sbatch job.sh").fails(status, cause);
    }
    sh(&rig, "(echo '#!/bin/sh'; yes) | sbatch").fails(1, "256 KiB");
    sh(&rig, "SBATCH_CONSTRAINT=a100 sbatch --wrap true").fails(255, "--constraint");
    assert!(rig.rows("--all").is_empty());
    let idle = sh(
        &rig,
        "sbatch -H --qos=high --mail-type=END --hint=nomultithread --wrap true",
    );
    idle.ok().says("--qos has").says("no mail").says("--hint");
}

#[test]
fn a_preempted_job_is_warned_and_starts_again_unless_it_said_otherwise() {
    let rig = cluster();
    let script = "trap 'echo warned >>$SLURM_JOB_ID; exit 1' USR1; echo up$SLURM_RESTART_COUNT >>$SLURM_JOB_ID";
    rig.write(
        "job.sh",
        format!("#!/bin/sh\n#SBATCH -p spare -G1 --signal=B:USR1@60\n{script}\n{UNTIL_GO}\n"),
    );
    sh(&rig, "sbatch job.sh && sbatch --no-requeue job.sh").ok();
    rig.until_lines("1", 1);
    rig.until_lines("2", 1);
    let lease = rig.acquire("--gpu 2").lease;
    rig.reach("--all", &["pending", "failed"]);
    sh(&rig, "sacct -nP -o JobID,State").prints("1|PENDING\n2|PREEMPTED\n");
    rig.run(&format!("release {lease}")).ok();
    assert_eq!(rig.until_lines("1", 3), ["up", "warned", "up1"]);
}

#[test]
fn the_warning_of_a_time_limit_goes_to_the_step_and_spares_the_script() {
    let rig = cluster();
    rig.write(
        "task.sh",
        format!("trap 'echo task >>heard; exit' USR2; echo up >>heard; {UNTIL_GO}"),
    );
    let line =
        "sbatch -t 600 --signal=USR2@3500 --wrap 'srun sh task.sh; echo script >>heard; sleep 600'";
    sh(&rig, line).ok();
    rig.until_lines("heard", 1);
    // That leaves less time than the warning asks for, once 3 s have gone.
    rig.run("update j1 --time 3503s").ok();
    assert_eq!(rig.until_lines("heard", 3), ["up", "task", "script"]);
    // The shortest time that has not gone by yet.
    let is_taken = |it: &u32| rig.run(&format!("update j1 --time {it}s")).status == Some(0);
    (1..600).find(is_taken).unwrap();
    rig.reach("j1", &["timeout"]);
    sh(&rig, "squeue -h -t all -o '%t %T'").prints("TO TIMEOUT");
}

#[test]
fn a_requeue_outlasts_the_daemon_and_gives_way_to_a_cancellation() {
    let rig = cluster();
    rig.write(
        "job.sh",
        format!("#!/bin/sh\ntrap '' TERM; echo up >>starts\n{UNTIL_GO}; rm go\n"),
    );
    rig.apply(&format!("grace = \"10m\"\n{QUEUES}{TWO_GPUS}"))
        .ok();
    sh(&rig, "sbatch job.sh").ok();
    rig.until_lines("starts", 1);
    sh(&rig, "scontrol requeue 1").ok();
    rig.kill_daemon();
    rig.write("go", "");
    rig.status();
    rig.until_lines("starts", 2);
    sh(
        &rig,
        "scontrol requeue 1 && scancel 1 && scontrol requeue 1 && touch go",
    )
    .ok();
    assert_eq!(rig.reach("j1", &["cancelled"])["tries"], 2);
    assert!(rig.lines("slurm-1.out")[0].contains("it was put back in line by"));
}

#[test]
fn a_task_is_known_by_its_own_number_and_its_script_is_private_and_removed() {
    let rig = cluster();
    let script = format!("echo $SLURM_JOB_ID >>ids; dirname $0 >>folders; {UNTIL_GO}");
    sh(&rig, &format!("sbatch -a 3,4 -o %j --wrap '{script}'")).ok();
    let folders = rig.until_lines("folders", 2);
    let mode = std::fs::metadata(&folders[0]).unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0);
    assert!(
        rig.lines("ids").contains(&"10000000003".into()) && rig.path().join("10000000004").exists()
    );
    sh(&rig, "scancel 10000000003").ok();
    rig.reach("j1", &["cancelled", "running"]);
    rig.write("go", "");
    eventually("the scripts are gone", || {
        folders
            .iter()
            .all(|it| std::fs::metadata(it).is_err())
            .then_some(())
    });
}

#[test]
fn steps_that_ask_for_a_gpu_each_never_share_one() {
    let rig = cluster();
    rig.write(
        "task.sh",
        format!("mkdir $CUDA_VISIBLE_DEVICES || touch shared; echo >>up; {UNTIL_GO}; rmdir gpu?"),
    );
    sh(
        &rig,
        "sbatch -G2 -n3 -o log --wrap 'for n in 1 2 3; do srun -n1 -G1 sh task.sh & done; wait'",
    )
    .ok();
    rig.until_lines("up", 2);
    assert!(rig.until_lines("log", 1)[0].contains("waiting for the job's other steps"));
    assert!(!rig.path().join("shared").exists());
    rig.write("go", "");
    rig.until_lines("up", 3);
}

#[test]
fn a_job_that_submits_another_passes_on_nothing_that_is_its_own() {
    let rig = cluster();
    rig.write("inner.sh", "#!/bin/sh\necho \"$SLURM_JOB_ID|$SLURM_ARRAY_TASK_ID|$SLURM_NTASKS|$CUDA_VISIBLE_DEVICES\" >seen\n");
    sh(&rig, "sbatch -W -a 5 -n2 -G1 --wrap 'sbatch -W inner.sh'").ok();
    assert_eq!(rig.lines("seen"), ["2|||"]);
}

#[test]
fn an_srun_that_is_given_up_or_killed_leaves_no_job_behind() {
    let rig = cluster();
    let lease = rig.acquire("--gpu 2").lease;
    sh(&rig, "srun -I -G1 touch ran").fails(1, "Unable to allocate resources");
    let start = |line: &str| shell(&rig, line).stderr(Stdio::null()).spawn().unwrap();
    let mut waiting = start("exec srun -G1 touch ran");
    rig.reach("--all", &["cancelled", "pending"]);
    waiting.kill().and_then(|()| waiting.wait()).unwrap();
    rig.run(&format!("release {lease}")).ok();
    rig.reach("j2", &["failed"]);

    let mut running = start("exec srun -G1 sh -c 'echo >up; exec sleep 600'");
    rig.until_lines("up", 1);
    running.kill().and_then(|()| running.wait()).unwrap();
    rig.until("the slice is free", |it| it.leases.is_empty());
    assert!(!rig.path().join("ran").exists());
}

#[test]
fn steps_are_placed_on_the_jobs_own_devices_whatever_the_script_has_set() {
    let rig = cluster();
    rig.write(
        "task.sh",
        format!("echo $CUDA_VISIBLE_DEVICES >>seen; {UNTIL_GO}"),
    );
    let steps = "export CUDA_VISIBLE_DEVICES=7; for n in 1 2 3 4 5; do srun -n1 --gres=mps:50 sh task.sh & done; wait";
    sh(&rig, &format!("sbatch -G2 -n5 -o log --wrap '{steps}'")).ok();
    rig.until_lines("log", 1);
    let mut seen = rig.until_lines("seen", 4);
    seen.sort();
    assert_eq!(seen, ["gpu0", "gpu0", "gpu1", "gpu1"]);
    rig.write("go", "");
    rig.reach("j1", &["done"]);
    for (job, why) in [
        (
            "--gres=mps:25",
            "it needs 1/2 of a GPU, and the job has 1/4",
        ),
        ("", "the job has 0"),
    ] {
        let line = format!("sbatch -QW -o log {job} --wrap 'srun --gres=mps:50 true' || cat log");
        sh(&rig, &line).prints(why);
    }
}

#[test]
fn a_job_that_names_no_time_shows_that_of_its_queue() {
    let rig = cluster();
    sh(
        &rig,
        "sbatch -Q -H -p lab.short --wrap true && squeue -h -o '%l %L'",
    )
    .prints("10:00 10:00");
}
