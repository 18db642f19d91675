"""Tools that are built on Slurm's commands, unmodified. The fronts are on PATH."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import Any

import submitit
import trials
from box import PATIENCE, BoxTest, eventually, is_gone


class ToolTest(BoxTest):
    def jobs(self) -> list[dict[str, Any]]:
        return list(json.loads(self.cli("jobs", "--all", "--json"))["jobs"])

    def reach(self, *states: str) -> None:
        eventually(lambda: tuple(job["state"] for job in self.jobs()) == states)

    def python(self, *words: str) -> "subprocess.CompletedProcess[str]":
        command = [sys.executable, *words]
        return subprocess.run(
            command, capture_output=True, text=True, check=False, timeout=4 * PATIENCE
        )


class Submitit(ToolTest):
    def executor(self, **parameters: object) -> Any:
        executor = submitit.AutoExecutor(self.folder / "logs")
        self.assertEqual(executor.cluster, "slurm")
        executor.update_parameters(**parameters)
        return executor

    def state_becomes(self, job: Any, state: str) -> None:
        eventually(lambda: job.watcher.get_state(job.job_id, mode="force") == state)

    def setUp(self) -> None:
        super().setUp()
        # Each test has a new daemon, whose ids start again.
        submitit.SlurmJob.watcher.clear()

    def test_an_array_runs_on_fractions(self) -> None:
        executor = self.executor(slurm_gres="mps:25", slurm_array_parallelism=2, mem_gb=1)
        jobs = executor.map_array(trials.look, range(3))
        self.assertEqual([job.result() for job in jobs], [(n, "1/4", "gpu0") for n in range(3)])
        self.state_becomes(jobs[2], "COMPLETED")

    def test_tasks_have_a_rank_and_a_gpu_each(self) -> None:
        job = self.executor(tasks_per_node=2, slurm_gpus_per_task=1).submit(trials.rank)
        self.assertEqual(job.results(), [(0, 2, "gpu0"), (1, 2, "gpu1")])

    def test_a_failure_carries_its_traceback(self) -> None:
        job = self.executor().submit(trials.fail)
        self.assertIn("the loss is not a number", str(job.exception()))
        self.state_becomes(job, "FAILED")
        self.assertIn("ValueError", job.stderr())

    def test_cancelling_ends_a_job_that_ignores_sigterm(self) -> None:
        self.configure(grace="1s")
        executor = self.executor(gpus_per_node=2)
        running, waiting = (executor.submit(trials.stay, name) for name in "ab")
        pid = self.worker("a")
        self.state_becomes(waiting, "PENDING")
        for job in waiting, running:
            job.cancel()
            self.state_becomes(job, "CANCELLED")
        self.assertTrue(is_gone(pid))
        self.assertFalse(Path("b.pid").exists())

    def test_a_preempted_job_goes_on_from_its_checkpoint(self) -> None:
        executor = self.executor(gpus_per_node=2, slurm_partition="spare", timeout_min=600)
        job = executor.submit(trials.Training())
        self.worker("training")
        lease = self.cli("acquire", "--gpu", "1").strip()
        self.reach("pending")
        self.assertIn("this job is preempted", job.stderr())
        self.cli("release", lease)
        self.assertEqual(job.result(), (5, job.job_id))

    def test_one_that_is_sent_the_warning_requeues_itself(self) -> None:
        job = self.executor().submit(trials.Training())
        self.worker("training")
        subprocess.run(["scancel", "--signal=USR2", job.job_id], check=True)
        self.assertEqual(job.result(), (5, job.job_id))
        self.reach("done")
        self.assertEqual(self.jobs()[0]["tries"], 2)


class Hydra(ToolTest):
    def test_a_sweep_is_an_array(self) -> None:
        application = """
            import os, pathlib, hydra

            @hydra.main(version_base=None)
            def main(config):
                pathlib.Path(f"rate-{config.rate}").write_text(os.environ["ALIQUOT_GPU"])

            if __name__ == "__main__":
                main()
        """
        Path("train.py").write_text(textwrap.dedent(application))
        launcher = ["hydra/launcher=submitit_slurm", "hydra.launcher.gres=shard:4"]
        done = self.python("train.py", "--multirun", *launcher, "+rate=1,2,3")
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertEqual([Path(f"rate-{n}").read_text() for n in (1, 2, 3)], ["1/2"] * 3)
        self.assertEqual([job["job"] for job in self.jobs()], ["j1_0", "j1_1", "j1_2"])


class Snakemake(ToolTest):
    WORKFLOW = """
        rule report:
            input: "model"
            output: "report"
            resources: slurm_account="spare"
            shell: "(cat {input}; echo $ALIQUOT_GPU) >{output}"

        rule train:
            output: "model"
            threads: 2
            resources: gpu=1, runtime=30, mem_mb=2000
            shell: "echo $CUDA_VISIBLE_DEVICES >{output}"

        rule broken:
            output: "nothing"
            shell: "exit 3"
    """

    def test_a_workflow_runs_and_a_failure_is_reported(self) -> None:
        Path("Snakefile").write_text(textwrap.dedent(self.WORKFLOW))
        flags = "--executor slurm --jobs 2 --keep-going --scheduler greedy"
        flags += " --slurm-init-seconds-before-status-checks 1 --seconds-between-status-checks 1"
        done = self.python("-m", "snakemake", "report", "nothing", *flags.split())
        self.assertIn("SLURM status is: 'FAILED'", done.stderr)
        self.assertEqual(done.returncode, 1, done.stderr)
        self.assertEqual(Path("report").read_text(), "gpu0\n0\n", done.stderr)
        outcomes = sorted((job["queue"], job["state"]) for job in self.jobs())
        self.assertEqual(outcomes, [("main", "done"), ("main", "failed"), ("spare", "done")])


class Dask(ToolTest):
    def test_workers_come_and_go(self) -> None:
        from dask_jobqueue import SLURMCluster
        from distributed import Client

        cluster = SLURMCluster(
            queue="main",
            cores=1,
            memory="2GB",
            nanny=False,
            log_directory="logs",
            job_extra_directives=["--gres=gpu:1"],
            worker_extra_args=["--host=127.0.0.1", "--no-dashboard"],
            scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
        )
        with cluster, Client(cluster) as client:
            cluster.scale(jobs=2)
            client.wait_for_workers(2, timeout=2 * PATIENCE)
            seen = client.run(trials.look, 7).values()
            self.assertEqual(sorted(seen), [(7, "1", "gpu0"), (7, "1", "gpu1")])
        eventually(lambda: not self.leases())
        self.assertEqual(len(self.jobs()), 2)
