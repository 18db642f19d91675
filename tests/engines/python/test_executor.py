"""`aliquot.Executor`."""

import asyncio
import concurrent.futures
import os
import signal
import sys
import threading
import traceback
from typing import Any
from unittest import mock

import aliquot
import work
from box import PATIENCE, BoxTest, eventually, is_gone


class ExecutorTest(BoxTest):
    def executor(self, **request: Any) -> aliquot.Executor:
        executor = aliquot.Executor(**request)
        self.addCleanup(executor.shutdown)
        self.addCleanup(executor.terminate_workers)
        return executor


class Calls(ExecutorTest):
    def test_each_has_a_process_and_a_slice_of_its_own_and_one_waits_in_line(self) -> None:
        executor, names = self.executor(gpu="1/2"), "abcdefg"
        futures = [executor.submit(work.stay, name) for name in names]
        pids = [self.worker(name) for name in names[:4]]
        self.assertEqual(len(eventually(lambda: self.leases("waiting"))), 1)
        self.assertEqual([future.running() for future in futures], [True] * 4 + [False] * 3)
        granted = {lease["lease"]: lease["devices"][0] for lease in self.leases("granted")}
        for name in names:
            self.dismiss(name)
        places = [future.result(PATIENCE) for future in futures]
        self.assertEqual([pid for pid, _, _ in places[:4]], pids)
        self.assertEqual({lease: device for _, lease, device in places[:4]}, granted)
        self.assertEqual(len({lease for _, lease, _ in places}), 7)
        self.assertEqual(self.leases(), [])

    def test_max_workers_holds_the_others_back(self) -> None:
        executor = self.executor(max_workers=1, gpu="1/8")
        _, second = executor.submit(work.stay, "a"), executor.submit(pow, 2, 3)
        self.worker("a")
        self.assertEqual(len(self.leases()), 1)
        self.dismiss("a")
        self.assertEqual(second.result(PATIENCE), 8)
        self.assertRaisesRegex(ValueError, "max_workers must be from 1", aliquot.Executor, 0)

    def test_map_and_asyncio_work_and_values_may_be_large(self) -> None:
        async def one() -> int:
            return await asyncio.get_running_loop().run_in_executor(executor, abs, -3)

        with aliquot.Executor() as executor:
            large = b"a" * 5_000_000
            self.assertTrue(list(executor.map(bytes.upper, [large, b"b"])) == [large.upper(), b"B"])
            self.assertEqual(asyncio.run(one()), 3)
        self.assertRaisesRegex(RuntimeError, "after shutdown", executor.submit, abs, 1)

    def test_one_has_the_environment_of_its_submission(self) -> None:
        executor = self.executor()
        with aliquot.acquire(gpu=2), mock.patch.dict(os.environ, SEED="7"):
            future = executor.submit(os.getenv, "SEED")
        self.assertEqual(future.result(PATIENCE), "7")

    def test_children_of_one_neither_outlive_it_nor_answer_for_it(self) -> None:
        executor = self.executor()
        self.assertTrue(is_gone(executor.submit(work.leave_a_child).result(PATIENCE)))
        self.assertEqual(executor.submit(work.fork_and_return).result(PATIENCE), "parent")


class Failures(ExecutorTest):
    def test_an_exception_comes_back_with_its_traceback(self) -> None:
        executor = self.executor()
        error = executor.submit(work.stay, "no/folder").exception(PATIENCE)
        self.assertIsInstance(error, FileNotFoundError)
        self.assertIn("in stay", "".join(traceback.format_exception(error)))
        self.assertIsInstance(executor.submit(sys.exit, 3).exception(PATIENCE), SystemExit)

    def test_what_cannot_be_pickled_is_named(self) -> None:
        executor = self.executor()
        self.assertRaisesRegex(aliquot.Error, "top level of a module", executor.submit, lambda: 1)
        self.assertRaisesRegex(TypeError, "pickle", executor.submit(threading.Lock).result)
        for function in (work.raise_fussy, work.raise_unpicklable):
            error = executor.submit(function).exception(PATIENCE)
            self.assertIsInstance(error, aliquot.Error)
            self.assertIn(f"in {function.__name__}", "".join(traceback.format_exception(error)))

    def test_a_worker_that_dies_fails_only_its_own_call(self) -> None:
        executor = self.executor()
        victim, other = executor.submit(work.stay, "a"), executor.submit(work.stay, "b")
        os.kill(self.worker("a"), signal.SIGKILL)
        with self.assertRaisesRegex(aliquot.Failed, "`stay` was killed by SIGKILL") as caught:
            victim.result(PATIENCE)
        self.assertEqual(caught.exception.exit_status, 137)
        self.assertRaisesRegex(aliquot.Failed, "status 0", executor.submit(os._exit, 0).result)
        self.dismiss("b")
        self.assertEqual(other.result(PATIENCE)[0], self.worker("b"))
        self.assertEqual(self.leases(), [])

    def test_a_refusal_fails_each_call(self) -> None:
        executor = self.executor(gpu=7, max_workers=1)
        for future in [executor.submit(abs, 1), executor.submit(abs, 2)]:
            self.assertRaisesRegex(aliquot.Never, "7 devices", future.result, PATIENCE)

    def test_a_preempted_call_raises_unless_it_catches_the_signal_and_returns(self) -> None:
        executor = self.executor(queue="spare")
        plain, careful = executor.submit(work.stay, "a"), executor.submit(work.stay_until_told, "b")
        pids = self.worker("a"), self.worker("b")
        with aliquot.acquire(gpu=2):
            self.assertTrue(all(map(is_gone, pids)))
        with self.assertRaises(aliquot.Ended) as caught:
            plain.result(PATIENCE)
        self.assertEqual(caught.exception.reason, "preempted")
        self.assertEqual(careful.result(PATIENCE), "saved")

    def test_a_released_call_that_will_not_stop_is_killed(self) -> None:
        self.configure(grace="1s")
        future = self.executor().submit(work.stay_regardless, "a")
        pid = self.worker("a")
        self.cli("release", self.leases()[0]["lease"])
        self.assertTrue(is_gone(pid))
        self.assertRaisesRegex(aliquot.Ended, "released", future.result, PATIENCE)

    def test_calls_that_run_or_wait_outlast_a_crash_of_the_daemon(self) -> None:
        executor = self.executor(gpu=2)
        running, waiting = executor.submit(work.stay, "a"), executor.submit(work.where)
        pid = self.worker("a")
        (in_line,) = eventually(lambda: self.leases("waiting"))
        self.crash_daemon()
        self.dismiss("a")
        self.assertEqual(running.result(PATIENCE)[0], pid)
        self.assertEqual(waiting.result(PATIENCE)[1], in_line["lease"])


class Cancelling(ExecutorTest):
    def test_a_pending_call_leaves_the_line_and_a_running_one_goes_on(self) -> None:
        executor = self.executor(gpu=2)
        running, first, second = (executor.submit(work.stay, name) for name in "abc")
        self.worker("a")
        eventually(lambda: self.leases("waiting"))
        self.assertEqual([f.cancel() for f in (running, second, first)], [False, True, True])
        self.assertEqual(self.leases("waiting"), [])
        self.assertFalse(concurrent.futures.wait([first, second], PATIENCE).not_done)
        self.dismiss("a")
        self.assertEqual(executor.submit(abs, -1).result(PATIENCE), 1)
        self.assertEqual([file.name for file in self.folder.glob("*.pid")], ["a.pid"])

    def test_a_cancel_that_races_with_the_grant_leaves_nothing(self) -> None:
        executor = self.executor(gpu="1/8", max_workers=2)
        futures = []
        for number in range(40):
            futures.append(executor.submit(abs, number))
            threading.Event().wait(number / 10_000)
            futures[-1].cancel()
        executor.shutdown()
        for number, future in enumerate(futures):
            self.assertTrue(future.cancelled() or future.result(0) == number)
        self.assertEqual(self.leases(), [])

    def test_terminating_ends_the_workers_even_while_the_daemon_is_stopped(self) -> None:
        executor = self.executor(gpu=2)
        running, pending = executor.submit(work.stay, "a"), executor.submit(work.stay, "b")
        pid = self.worker("a")
        self.cli("stop")
        executor.terminate_workers()
        self.assertTrue(pending.cancelled())
        self.assertRaises(aliquot.Ended, running.result, PATIENCE)
        self.assertTrue(is_gone(pid))
        eventually(lambda: not self.leases())

    def test_no_worker_or_request_outlives_a_caller_that_is_interrupted_or_killed(self) -> None:
        for stop in (signal.SIGINT, signal.SIGKILL):
            script = self.script(f"""
                import aliquot, work
                with aliquot.Executor(gpu=2) as executor:
                    executor.map(work.stay, ["{stop.name}", "b", "c"])
            """)
            pid = self.worker(stop.name)
            eventually(lambda: self.leases("waiting"))
            script.send_signal(stop)
            self.assertEqual(script.wait(PATIENCE), -stop)
            eventually(lambda: not self.leases())
            self.assertTrue(is_gone(pid))
            self.assertFalse((self.folder / "b.pid").exists())


class Scripts(ExecutorTest):
    def test_functions_and_classes_of_the_main_script_travel_both_ways(self) -> None:
        script = self.script("""
            import aliquot, dataclasses, sys

            @dataclasses.dataclass
            class Box:
                value: object

            def wrap(box):
                return Box((box, sys.argv))

            if __name__ == "__main__":
                with aliquot.Executor() as executor:
                    print(executor.submit(wrap, Box(1)).result() == wrap(Box(1)))
        """)
        self.assertEqual(self.output_of(script), "True\n")
        self.assertEqual(self.output_of(self.start(sys.executable, "-m", "script")), "True\n")

    def test_a_script_with_no_guard_is_told_to_add_one(self) -> None:
        script = self.script("""
            import aliquot
            def nothing(): pass
            print(aliquot.Executor().submit(nothing).exception())
        """)
        self.assertIn('under `if __name__ == "__main__":`', self.output_of(script))

    def test_a_function_from_a_prompt_is_told_to_move(self) -> None:
        text = "import aliquot\ndef f(): pass\nprint(aliquot.Executor().submit(f).exception())"
        self.assertIn(
            "top level of a module", self.output_of(self.start(sys.executable, "-c", text))
        )

    def test_the_interpreter_waits_for_the_calls_at_its_exit(self) -> None:
        script = self.script("""
            import aliquot
            aliquot.Executor(gpu=2).map(print, "ab")
        """)
        self.assertEqual(self.output_of(script), "a\nb\n")

    def test_a_forked_child_leaves_the_executor_alone(self) -> None:
        script = self.script("""
            import aliquot, os, sys, warnings, work
            warnings.simplefilter("ignore")
            with aliquot.Executor() as executor:
                future = executor.submit(work.stay, "a")
                input()
                if not os.fork():
                    try:
                        executor.submit(abs, 1)
                    except RuntimeError as error:
                        sys.exit(str(error))
                os.wait()
                open("a.go", "w").close()
                print(future.result()[2])
        """)
        self.worker("a")
        output = script.communicate("\n", PATIENCE)[0]
        self.assertRegex(output, "^this executor belongs to the parent.*\ngpu0\n$")
