"""`aliquot.acquire`."""

import os
import pickle
import signal
import subprocess
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from fractions import Fraction
from typing import Any
from unittest import mock

import aliquot
import work
from box import PATIENCE, BoxTest, eventually, is_gone


def in_background(**request: Any) -> Future[aliquot.Slice]:
    threads = ThreadPoolExecutor(1)
    future = threads.submit(aliquot.acquire, **request)
    threads.shutdown(wait=False)
    return future


class Holding(BoxTest):
    def test_a_slice_is_free_when_its_block_ends_however_that_ends(self) -> None:
        with aliquot.acquire(gpu=1 / 3, label="é", time=3600, priority=2) as held:
            self.assertEqual((held.gpu, held.gpu_mem_mib), (Fraction(1, 3), 8192))
            (lease,) = self.leases()
            self.assertEqual((lease["lease"], tuple(lease["devices"])), (held.lease, held.devices))
            self.assertEqual((lease["label"], lease["time_ms"]), ("é", 3_600_000))
            self.assertFalse(held.ending.is_set())
        self.assertEqual(self.leases(), [])
        held.check()
        held.release()
        with self.assertRaises(KeyError), aliquot.acquire(gpu=2, timeout=0):
            raise KeyError
        self.assertEqual(self.leases(), [])

    def test_each_of_sixteen_threads_has_its_own_slice_and_the_environment_stays(self) -> None:
        before, all_hold = dict(os.environ), threading.Barrier(16, timeout=PATIENCE)

        def trial(_: int) -> str:
            with aliquot.acquire(gpu=Fraction(1, 8)) as held:
                all_hold.wait()
                self.assertEqual(dict(os.environ), before)
                self.assertEqual(held.env["CUDA_VISIBLE_DEVICES"], held.devices[0])
                echo = held.command(["sh", "-c", "echo $ALIQUOT_LEASE $CUDA_VISIBLE_DEVICES"])
                seen = subprocess.check_output(echo, text=True, env={"PATH": os.defpath})
                self.assertEqual(seen.split(), [held.lease, held.devices[0]])
                return held.devices[0]

        with ThreadPoolExecutor(16) as threads:
            self.assertEqual(sorted(threads.map(trial, range(16))), ["gpu0"] * 8 + ["gpu1"] * 8)
        self.assertEqual(self.leases(), [])

    def test_a_request_waits_for_room(self) -> None:
        with aliquot.acquire(gpu=2):
            second = in_background(gpu=2)
            eventually(lambda: self.leases("waiting"))
        with second.result(PATIENCE) as held:
            self.assertEqual(held.devices, ("gpu0", "gpu1"))

    def test_a_command_does_not_outlive_the_block(self) -> None:
        with aliquot.acquire() as held:
            self.start(*held.command(work.staying("a")))
            pid = self.worker("a")
        self.assertTrue(is_gone(pid))
        held.check()

    def test_ctrl_c_withdraws_the_request(self) -> None:
        with aliquot.acquire(gpu=2):
            script = self.script("""
                import aliquot
                try:
                    aliquot.acquire()
                except KeyboardInterrupt:
                    print("interrupted")
                    input()
            """)
            eventually(lambda: self.leases("waiting"))
            script.send_signal(signal.SIGINT)
            self.assertEqual(self.line_of(script), "interrupted")
            self.assertEqual(self.leases("waiting"), [])

    def test_a_forked_child_neither_gives_the_slice_back_nor_keeps_it(self) -> None:
        script = self.script("""
            import aliquot, os, sys, warnings
            warnings.simplefilter("ignore")
            with aliquot.acquire(gpu=1):
                if os.fork():
                    os.wait()
                    if not os.fork():
                        print("forked twice")
                    sys.stdin.read()
                else:
                    aliquot.acquire(gpu=1).release()
        """)
        self.assertEqual(self.line_of(script), "forked twice")
        self.assertEqual([lease["state"] for lease in self.leases()], ["granted"])
        script.kill()
        eventually(lambda: not self.leases())


class Ending(BoxTest):
    def test_a_preempted_block_is_told_and_hands_over_as_soon_as_it_ends(self) -> None:
        with aliquot.acquire(gpu=2, queue="spare") as held:
            owner = in_background(gpu=2)
            self.assertTrue(held.ending.wait(PATIENCE))
            with self.assertRaises(aliquot.Ended) as caught:
                held.check()
            self.assertEqual(caught.exception.reason, "preempted")
            self.assertIn(self.leases("preempting")[0]["reason"], str(caught.exception))
            self.assertFalse(owner.done())
        owner.result(PATIENCE).release()

    def test_a_block_that_outstays_its_lease_raises(self) -> None:
        self.configure(grace="1s")
        with self.assertRaises(aliquot.Ended) as caught, aliquot.acquire(time="1s"):
            eventually(lambda: not self.leases())
        self.assertEqual(caught.exception.reason, "out_of_time")

    def test_a_waiting_request_that_somebody_releases_raises(self) -> None:
        with aliquot.acquire(gpu=2):
            second = in_background()
            self.cli("release", eventually(lambda: self.leases("waiting"))[0]["lease"])
            self.assertRaisesRegex(aliquot.Ended, "released", second.result, PATIENCE)


class Refusals(BoxTest):
    def test_a_refusal_has_the_words_of_the_daemon(self) -> None:
        cases: list[tuple[str, Any, type[aliquot.Error], str]] = [
            ("gpu", 7, aliquot.Never, "never"),
            ("gpu", "lots", aliquot.Error, "invalid"),
            ("gpu_mem", 8, aliquot.Error, "invalid"),
            ("queue", "mian", aliquot.Error, "invalid"),
        ]
        for name, value, kind, code in cases:
            with self.subTest(name), self.assertRaises(kind) as caught:
                aliquot.acquire(**{name: value})
            command = ["aliquot", "acquire", f"--{name.replace('_', '-')}={value}"]
            said = subprocess.run(command, capture_output=True, text=True, check=False).stderr
            error = pickle.loads(pickle.dumps(caught.exception))
            self.assertEqual((type(error), error.code), (kind, code))
            self.assertIn(str(error), said)

    def test_a_timeout_leaves_nothing_in_line(self) -> None:
        with aliquot.acquire(gpu=2):
            for timeout in (0, 0.05):
                self.assertRaises(aliquot.NoRoom, aliquot.acquire, timeout=timeout)
                self.assertEqual(self.leases("waiting"), [])

    def test_a_mistake_in_the_call_names_the_fix(self) -> None:
        self.assertRaisesRegex(TypeError, "'gpus'.*gpu_mem", aliquot.acquire, gpus=1)
        self.assertRaisesRegex(TypeError, "number of seconds", aliquot.acquire, timeout="1m")
        self.assertRaisesRegex(ValueError, "timeout must be from 0", aliquot.acquire, timeout=-1)
        self.assertRaisesRegex(TypeError, "count must be", aliquot.acquire, count="2")
        self.assertRaisesRegex(ValueError, "count must be from 1", aliquot.acquire, count=-1)
        self.assertRaisesRegex(ValueError, "'uuid' or 'index'", aliquot.acquire, device_names="x")
        with aliquot.acquire() as held:
            self.assertRaisesRegex(TypeError, "list of words", held.command, "ls -l")
            self.assertRaisesRegex(TypeError, "Slice.command", pickle.dumps, held)


class Daemon(BoxTest):
    def test_it_is_started_if_the_command_can_be_found(self) -> None:
        self.cli("stop")
        with mock.patch.dict(os.environ, PATH=str(self.folder)):
            self.assertRaisesRegex(aliquot.Unreachable, "not on PATH", aliquot.acquire)
        with aliquot.acquire() as held:
            self.assertEqual(held.devices, ("gpu0",))

    def test_its_home_may_have_a_path_too_long_for_a_socket(self) -> None:
        home = self.folder / ("long" * 30)
        home.symlink_to("home")
        with mock.patch.dict(os.environ, ALIQUOT_HOME=str(home)), aliquot.acquire() as held:
            self.assertEqual(held.devices, ("gpu0",))

    def test_a_slice_outlasts_a_crash_and_still_hears_of_its_preemption(self) -> None:
        with aliquot.acquire(gpu=2, queue="spare") as held:
            self.crash_daemon()
            self.assertEqual([lease["lease"] for lease in self.leases("granted")], [held.lease])
            owner = in_background(gpu=2)
            self.assertTrue(held.ending.wait(PATIENCE))
        owner.result(PATIENCE).release()

    def test_a_waiting_request_starts_it_after_a_crash_and_keeps_its_place(self) -> None:
        with aliquot.acquire(gpu=2):
            second = in_background(gpu=2)
            (waiting,) = eventually(lambda: self.leases("waiting"))
            self.crash_daemon()
        with second.result(PATIENCE) as held:
            self.assertEqual(held.lease, waiting["lease"])

    def test_a_release_while_it_is_stopped_reaches_it_later(self) -> None:
        with aliquot.acquire():
            self.cli("stop")
        self.assertFalse((self.folder / "home/aliquot.sock").exists())
        eventually(lambda: not self.leases())

    def test_a_slice_of_a_deleted_home_does_not_end_the_new_lease_with_its_id(self) -> None:
        old = aliquot.acquire()
        self.cli("stop")
        (self.folder / "home").rename("old home")
        self.configure(grace="10m")
        with aliquot.acquire() as new:
            self.assertEqual(new.lease, old.lease)
            self.assertTrue(old.ending.wait(PATIENCE))
            self.assertRaises(aliquot.Ended, old.check)
            old.release()
            self.assertEqual(len(self.leases("granted")), 1)

    def test_one_that_is_suspended_blocks_nobody_for_ever_and_ends_no_slice(self) -> None:
        pid = self.daemon()
        with aliquot.acquire(gpu="1/2") as kept:
            with aliquot.acquire(gpu="1/2"):
                os.kill(pid, signal.SIGSTOP)
                self.addCleanup(os.kill, pid, signal.SIGCONT)
                late = in_background()
            self.assertRaisesRegex(aliquot.Unreachable, "answered nothing", late.result, PATIENCE)
            os.kill(pid, signal.SIGCONT)
            eventually(lambda: [lease["lease"] for lease in self.leases()] == [kept.lease])
