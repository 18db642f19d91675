"""`aliquot.submit` and `aliquot.Job`."""

import os
import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from pathlib import Path

import aliquot
import work
from box import PATIENCE, BoxTest, eventually, is_gone


class Jobs(BoxTest):
    def test_one_runs_with_the_folder_environment_umask_and_bytes_that_it_was_given(self) -> None:
        self.addCleanup(os.umask, os.umask(0o027))
        Path("inner").mkdir()
        job = aliquot.submit(
            ["sh", "-c", 'echo "$0" $ODD $ALIQUOT_GPU ${PWD##*/}; umask', b"\xff"],
            gpu="1/4",
            name="odd",
            cwd="inner",
            env={"PATH": os.defpath, "ODD": os.fsdecode(b"\xfe")},
            log=Path("%n.log"),
        )
        job.wait()
        row = aliquot.Job(job.id).status()
        self.assertEqual((row["state"], row["name"]), ("done", "odd"))
        self.assertEqual(Path(row["log"]).read_bytes(), b"\xff \xfe 1/4 inner\n0027\n")

    def test_a_failure_raises_and_cancels_what_depends_on_it(self) -> None:
        first = aliquot.submit(["sh", "-c", "exit 3"])
        after = aliquot.submit(["true"], after=[first])
        regardless = aliquot.submit(["true"], after_any=[first.id])
        with self.assertRaises(aliquot.Failed) as caught:
            first.wait()
        error = pickle.loads(pickle.dumps(caught.exception))
        self.assertEqual(error.exit_status, 3)
        self.assertIn(first.status()["reason"], str(error))
        self.assertIn(first.status()["log"], str(error))
        self.assertRaisesRegex(aliquot.Failed, f"cancelled.*{first.id}", after.wait)
        regardless.wait()

    def test_an_array_is_waited_for_as_a_whole_or_by_task(self) -> None:
        job = aliquot.submit(["sh", "-c", "test $ALIQUOT_TASK != 1"], array="0-2", gpu="1/4")
        self.assertRaisesRegex(aliquot.Failed, "2 done", job.wait)
        aliquot.Job(f"{job.id}_2").wait(0)
        self.assertRaises(aliquot.Failed, aliquot.Job(f"{job.id}_1").wait)

    def test_a_timeout_leaves_it_running_and_a_cancel_ends_it(self) -> None:
        job = aliquot.submit(work.staying("a"))
        pid = self.worker("a")
        self.assertRaisesRegex(TimeoutError, "goes on", job.wait, 0.05)
        self.assertEqual(job.status()["state"], "running")
        job.cancel()
        self.assertTrue(is_gone(pid))
        job.cancel()
        self.assertRaisesRegex(aliquot.Failed, "cancelled", job.wait)

    def test_a_wait_outlasts_a_crash_of_the_daemon(self) -> None:
        job = aliquot.submit(work.staying("a"))
        with ThreadPoolExecutor(1) as threads:
            waiting = threads.submit(job.wait, PATIENCE)
            self.worker("a")
            self.crash_daemon()
            self.dismiss("a")
            self.assertIsNone(waiting.exception())

    def test_a_preempted_one_is_followed_to_its_next_start(self) -> None:
        job = aliquot.submit(work.staying("a"), gpu=2, queue="spare", requeue=True)
        self.worker("a")
        with aliquot.acquire(gpu=2):
            self.dismiss("a")
        job.wait()
        self.assertEqual(job.status()["tries"], 2)

    def test_one_that_does_not_start_in_time_is_cancelled(self) -> None:
        with aliquot.acquire(gpu=2):
            job = aliquot.submit(["true"], timeout=0.1)
            self.assertRaisesRegex(aliquot.Failed, "cancelled", job.wait)

    def test_one_starts_no_earlier_than_its_begin_or_its_unhold(self) -> None:
        later = aliquot.submit(["true"], begin=datetime.now().astimezone() + timedelta(hours=2))
        held = aliquot.submit(["true"], hold=True)
        asked = time.time()
        soon = aliquot.submit(["true"], begin=0.5)
        soon.wait()
        self.assertGreaterEqual(soon.status()["started_ms"] / 1000, asked + 0.5)
        self.assertIn("may start in", later.status()["reason"])
        self.assertEqual(held.status()["state"], "held")
        held.unhold()
        held.wait()

    def test_a_service_is_started_again_and_its_end_is_told(self) -> None:
        job = aliquot.submit(["true"], restart=True, notify="echo $ALIQUOT_STATE >a; mv a told")
        eventually(lambda: job.status()["tries"] > 1)
        job.cancel()
        eventually(Path("told").exists)
        self.assertEqual(Path("told").read_text(), "cancelled\n")

    def test_one_is_warned_before_its_time_is_up(self) -> None:
        command = ["sh", "-c", "trap 'exit 7' USR2; while :; do sleep 0.02; done"]
        job = aliquot.submit(command, time="1h", signal=(signal.SIGUSR2, 3598))
        with self.assertRaises(aliquot.Failed) as caught:
            job.wait(PATIENCE)
        self.assertEqual(caught.exception.exit_status, 7)

    def test_bad_input_is_refused_with_its_cause(self) -> None:
        self.assertRaisesRegex(aliquot.Never, "7 devices", aliquot.submit, ["true"], gpu=7)
        self.assertRaisesRegex(aliquot.Error, "9-1", aliquot.submit, ["true"], array="9-1")
        self.assertRaisesRegex(aliquot.Error, "j99", aliquot.Job("j99").wait)
        self.assertRaisesRegex(aliquot.Error, "j99", aliquot.Job("j99").cancel)
        self.assertRaisesRegex(TypeError, "list of words", aliquot.submit, "python train.py")
        self.assertRaisesRegex(TypeError, r"str\(\) on 3", aliquot.submit, ["sleep", 3])
        self.assertRaisesRegex(TypeError, "0-99", aliquot.submit, ["true"], array=range(3))
        self.assertRaisesRegex(TypeError, "'SEED'", aliquot.submit, ["true"], env={"SEED": 3})
        self.assertRaisesRegex(ValueError, "retry must be", aliquot.submit, ["true"], retry=-1)
        self.assertRaisesRegex(ValueError, "retry", aliquot.submit, ["true"], retry=1, restart=True)
        self.assertRaisesRegex(TypeError, "begin must be", aliquot.submit, ["true"], begin="22:00")
        self.assertRaisesRegex(TypeError, "shell command", aliquot.submit, ["true"], notify=["ls"])
        for bad in (signal.SIGKILL, "USR2", 99):
            self.assertRaisesRegex(ValueError, "SIGUSR2", aliquot.submit, ["true"], signal=bad)
        self.assertRaisesRegex(ValueError, "empty", aliquot.submit, [])
        self.assertRaisesRegex(ValueError, "above 0", aliquot.submit, ["true"], timeout=0)
        self.assertRaisesRegex(aliquot.Failed, "nonesuch", aliquot.submit(["nonesuch"]).wait)
