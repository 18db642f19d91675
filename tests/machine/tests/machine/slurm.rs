//! Slurm's commands for an ordinary user of the system daemon.

use aliquot_machine::Guest;

const SCRIPT: &str = r#"#!/bin/sh
#SBATCH --gres=mps:25 --mem=64 --output=log
[ -z "$SLURM_RESTART_COUNT" ] || exit 0
cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/cpu.max >seen
srun sh -c 'trap exit USR1; echo $(id -un) $ALIQUOT_GPU >>seen; while :; do sleep 0.1; done'
scontrol requeue $SLURM_JOB_ID
sleep 600
"#;

#[test]
#[ignore = "run by `cargo xtask machine`"]
fn a_script_and_its_steps_run_as_their_owner_and_under_its_limits() {
    let guest = Guest::with_daemon();
    guest.run("aliquot slurm install /usr/local/bin").ok();
    guest.write("/home/ana/job.sh", SCRIPT);
    let ana = guest.log_in("ana");
    ana.run("sbatch job.sh").prints("Submitted batch job 1");
    guest.until("grep ana /home/ana/seen");
    assert_eq!(ana.read("cat seen"), "100000 100000\nana 1/4");
    assert_eq!(ana.run("scancel --signal=USR1 1").ok().stderr, "");
    ana.run("aliquot wait j1 && scontrol show job 1")
        .prints("Restarts=1");
    ana.run("srun --gres=mps:50 printenv SLURM_JOB_ID ALIQUOT_GPU")
        .prints("2\n1/2\n");
}
