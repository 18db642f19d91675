//! How a job is run, and how it ends.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use aliquot_system_tests::{ONE_GPU, Outcome, Rig, binary};
use rustix::process::{Pid, Signal, kill_process};

use crate::{Submitted, UNTIL_GO};

const POLITE: &str = "trap 'exit 0' TERM; echo up >>up; while [ -e home ]; do sleep 0.02; done";

#[test]
fn a_job_has_the_folder_environment_umask_and_arguments_of_its_submission() {
    let rig = Rig::new().env("ONLY_THE_DAEMONS", "x");
    rig.apply(ONE_GPU).ok();
    let (folder, odd) = (rig.path().join("work"), OsStr::from_bytes(b"a \xff\n"));
    fs::create_dir(&folder).unwrap();
    let script = r#"printf %s "$1$ODD" >odd; ulimit -n; echo "$ONLY_THE_DAEMONS$ALIQUOT_TASK$ALIQUOT_JOB $ALIQUOT_GPU $CUDA_VISIBLE_DEVICES" >&2"#;
    let mut shell = Command::new("sh");
    shell
        .args(["-c", r#"umask 027; ulimit -Sn 321; exec "$@""#, "sh"])
        .arg(binary());
    shell
        .args(["submit", "--gpu", "1/3", "--", "sh", "-c", script, "sh"])
        .arg(odd);
    shell
        .current_dir(&folder)
        .env("ODD", odd)
        .env("ALIQUOT_HOME", rig.home().path());
    Outcome::of(&mut shell).prints("j1\n");

    rig.run("wait j1").ok();
    assert_eq!(rig.run("logs j1").ok().stdout, "321\nj1 1/3 gpu0\n");
    assert_eq!(fs::read(folder.join("odd")).unwrap(), b"a \xff\na \xff\n");
    let row = &rig.rows("j1")[0];
    assert_eq!(
        (&row["state"], &row["exit_status"], &row["name"]),
        (&"done".into(), &0.into(), &"sh".into())
    );
    let log = folder.join("aliquot-j1.log");
    assert_eq!(row["log"], log.to_str().unwrap());
    assert_eq!(log.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    assert!(rig.rows("").is_empty() && rig.status().leases.is_empty());
}

#[test]
fn each_task_of_an_array_runs_once_with_a_log_of_its_own() {
    let rig = Rig::with_config(ONE_GPU);
    let script = "echo $ALIQUOT_JOB/$ALIQUOT_TASK; exit $ALIQUOT_TASK";
    rig.submit(
        "--gpu 1/4 --name a/b --array 0,3-5:2 --log out/%n/%j-%a-100%%",
        script,
    );
    rig.submit("--gpu 1/4 --array 7-8", script);
    rig.run("wait j1").fails(1, "2 failed, 1 done");
    rig.run("wait j1_0").ok();
    rig.run("wait j2_8 j2_7").fails(7, "j2_8 failed");
    assert_eq!(rig.lines("out/a_b/j1-5-100%"), ["j1/5"]);
    assert_eq!(rig.lines("aliquot-j2_7.log"), ["j2/7"]);
    assert_eq!(rig.states("j1"), ["done", "failed", "failed"]);
    assert_eq!(rig.rows("--state failed --name a/b").len(), 2);
    rig.run("logs j2")
        .prints("==> j2_7 <==\nj2/7\n==> j2_8 <==\nj2/8\n");
    rig.run("logs j1_4").fails(2, "no task j1_4");
}

#[test]
fn a_log_is_followed_to_the_end_of_its_job() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit("--hold", &format!("echo first; {UNTIL_GO}; echo last"));
    let output = fs::File::create(rig.path().join("seen")).unwrap();
    let mut follower = rig
        .command("logs j1 --follow")
        .stdout(output)
        .spawn()
        .unwrap();
    rig.run("unhold j1").ok();
    rig.until_lines("seen", 1);
    rig.write("go", "");
    assert!(follower.wait().unwrap().success());
    assert_eq!(rig.lines("seen"), ["first", "last"]);
}

#[test]
fn a_job_that_was_ended_from_outside_is_not_done_and_its_log_says_why() {
    let rig = Rig::with_config(ONE_GPU);
    for _ in 0..3 {
        rig.submit("--gpu 1/4", POLITE);
    }
    rig.submit("--gpu 1/4 --time 2s", POLITE);
    rig.until_lines("up", 3);
    let lease_of = |job: &str| {
        rig.reach(job, &["running"])["lease"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let (second, third) = (lease_of("j2"), lease_of("j3"));
    rig.until_lines("up", 4);
    rig.run("cancel j1").ok();
    assert_eq!(rig.states("j1"), ["cancelled"]);
    rig.run(&format!("release {second}")).ok();
    let keeper = rig
        .status()
        .leases
        .into_iter()
        .find(|it| it.lease.to_string() == third);
    kill_process(
        Pid::from_raw(keeper.unwrap().pid.unwrap() as i32).unwrap(),
        Signal::TERM,
    )
    .unwrap();

    rig.run("wait --all").fails(1, "j4 ran out of time");
    assert_eq!(
        rig.states("--all"),
        ["cancelled", "cancelled", "failed", "timeout"]
    );
    assert_eq!(rig.rows("j1")[0]["exit_status"], 0);
    rig.run("logs j1").prints("cancelled by");
    rig.run("logs j3").prints("a signal");
    rig.run("logs j4").prints("time of 2s is up");
}

#[test]
fn a_missing_folder_log_or_program_fails_that_job_with_the_reason() {
    let rig = Rig::with_config(ONE_GPU);
    let folder = rig.path().join("gone");
    fs::create_dir(&folder).unwrap();
    Outcome::of(rig.command("submit --hold -- true").current_dir(&folder)).ok();
    rig.submit("--hold --log home/aliquot.sock", "true");
    fs::copy("/bin/true", rig.path().join("program")).unwrap();
    rig.run("submit --hold -- ./program").ok();
    rig.submit("--hold", "true");
    fs::remove_dir(folder).unwrap();
    fs::remove_file(rig.path().join("program")).unwrap();
    rig.run("unhold --all").ok();
    rig.run("wait j1").fails(126, "cannot enter its folder");
    rig.run("wait j2").fails(126, "cannot write its log");
    rig.run("wait j3").fails(127, "command not found");
    rig.run("wait j4").ok();
}

#[test]
fn a_failure_is_retried_after_a_pause_that_doubles() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit("--gpu 1/2 --retry 2", "date +%s%3N >>tries; exit 3");
    rig.submit("--gpu 1/2 --retry 5", "test $ALIQUOT_TRY = 2");
    rig.run("wait j1").fails(3, "status 3");
    rig.run("wait j2").ok();
    let times: Vec<u64> = rig
        .lines("tries")
        .iter()
        .map(|it| it.parse().unwrap())
        .collect();
    assert!(
        matches!(times[..], [a, b, c] if b - a >= 1000 && c - b >= 2000),
        "{times:?}"
    );
    assert_eq!(rig.rows("j2")[0]["tries"], 2);
}

#[test]
fn a_service_is_restarted_however_it_ends_until_it_is_cancelled() {
    let rig = Rig::with_config(ONE_GPU);
    rig.submit(
        "--restart",
        "echo $ALIQUOT_JOB >>starts; exit $((ALIQUOT_TRY - 1))",
    );
    assert_eq!(rig.until_lines("starts", 3)[..3], ["j1"; 3]);
    rig.run("cancel j1").ok();
    assert_eq!(rig.states("j1"), ["cancelled"]);
}

#[test]
fn a_job_is_warned_before_its_time_is_up() {
    let rig = Rig::with_config(ONE_GPU);
    let script = "trap 'echo saved; exit 0' USR2; while [ -e home ]; do sleep 0.02; done";
    rig.submit("--time 1h --signal USR2@59m58s", script);
    rig.run("wait j1").ok();
    rig.run("logs j1")
        .prints("time is nearly up")
        .prints("saved");
}

#[test]
fn a_preempted_job_is_warned_and_goes_back_in_line_only_if_it_asked_to() {
    let queues = "[[queue]]\nname = \"owner\"\ncapacity = \"100%\"\n\
                  [[queue]]\nname = \"guest\"\ncapacity = \"0%\"\npreemptible = true\n";
    let rig = Rig::with_config(&format!("grace = \"60s\"\n{ONE_GPU}{queues}"));
    let script =
        "trap 'echo warned >>$ALIQUOT_JOB' USR1; trap 'echo ended >>$ALIQUOT_JOB; exit 0' TERM";
    let script = format!("{script}; echo up >>up; {UNTIL_GO}");
    rig.submit("-q guest --gpu 1/2 --requeue --signal usr1@1s", &script);
    rig.submit("-q guest --gpu 1/2", &script);
    rig.until_lines("up", 2);
    let owner = rig.job("-q owner").granted();
    assert_eq!(rig.reach("--all", &["pending", "failed"])["tries"], 1);
    assert_eq!(rig.lines("j1"), ["warned", "ended"]);
    rig.run("logs j2").prints("preempted");
    rig.write("go", "");
    owner.finish();
    rig.run("wait j1").ok();
}

#[test]
fn a_notice_is_given_once_for_a_job_however_it_ends() {
    let rig = Rig::with_config(ONE_GPU);
    let notify = "echo $ALIQUOT_JOB $ALIQUOT_STATE $ALIQUOT_EXIT_STATUS $MINE >>notices";
    for rest in ["--array 1-3 -- true", "-- false", "--after j2 -- true"] {
        let mut submit = rig.command("submit --notify");
        Outcome::of(submit.arg(notify).args(rest.split(' ')).env("MINE", "mine")).ok();
    }
    let mut notices = rig.until_lines("notices", 3);
    notices.sort();
    assert_eq!(
        notices,
        ["j1 done mine", "j2 failed 1 mine", "j3 cancelled mine"]
    );
    rig.kill_daemon();
    rig.submit("", "true");
    rig.run("wait j4").ok();
    assert_eq!(rig.lines("notices").len(), 3);
}

#[test]
fn a_job_that_a_job_submits_gets_only_its_own_variables() {
    let rig = Rig::with_config(ONE_GPU).env("SELF", binary());
    rig.submit(
        "--array 5",
        "$SELF submit --gpu 1/8 -- sh -c 'echo $ALIQUOT_JOB $ALIQUOT_TASK $ALIQUOT_GPU'",
    );
    rig.run("wait j1").ok();
    assert_eq!(rig.run("logs j2 --follow").ok().stdout, "j2 1/8\n");
}

#[test]
fn a_command_that_joins_its_tasks_lease_keeps_the_tasks_variables() {
    let rig = Rig::with_config(ONE_GPU).env("SELF", binary());
    let script =
        "$SELF run --lease $ALIQUOT_LEASE -- sh -c 'echo $ALIQUOT_JOB $ALIQUOT_TASK >seen'";
    rig.submit("--array 5", script);
    rig.run("wait j1").ok();
    assert_eq!(rig.lines("seen"), ["j1 5"]);
}
