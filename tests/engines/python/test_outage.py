"""A board that has stopped answering."""

import os
import signal
import socket
import struct
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import aliquot
import work
from box import PATIENCE, BoxTest, is_gone

# The address of a blank emulated board, which only one home can use.
BOARD = os.environ.get("ALIQUOT_TEST_BOARD", "")


def emulator() -> int:
    with socket.socket(socket.AF_UNIX) as stream:
        stream.connect(BOARD.removeprefix("unix:"))
        peer = stream.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return int(struct.unpack("3i", peer)[0])


@unittest.skipUnless(BOARD, "`cargo xtask engines python` starts a board")
class Outage(BoxTest):
    board = BOARD

    def setUp(self) -> None:
        self.emulator = emulator()
        super().setUp()

    def test_each_request_waits_for_the_board_as_long_as_it_was_told(self) -> None:
        job = aliquot.submit(work.staying("a"), gpu="1/4")
        pid = self.worker("a")
        threads, executor = ThreadPoolExecutor(4), aliquot.Executor(gpu="1/4", timeout=PATIENCE)
        self.addCleanup(threads.shutdown)
        self.addCleanup(executor.shutdown)
        os.kill(self.emulator, signal.SIGSTOP)
        self.addCleanup(os.kill, self.emulator, signal.SIGCONT)
        patient = [
            threads.submit(aliquot.acquire, gpu="1/4", timeout=PATIENCE),
            threads.submit(aliquot.acquire, gpu="1/4", service=True),
        ]
        plain = threads.submit(aliquot.acquire, gpu="1/4")
        cancel = threads.submit(job.cancel)
        unwanted, call = executor.submit(work.where), executor.submit(work.where)

        self.assertRaisesRegex(aliquot.Unreachable, "board", plain.result, PATIENCE)
        self.assertRaisesRegex(aliquot.Unreachable, "are stopped", cancel.result, PATIENCE)
        self.assertTrue(is_gone(pid))
        began = time.monotonic()
        self.assertRaisesRegex(aliquot.Unreachable, "timeout", aliquot.acquire, timeout=10)
        self.assertGreaterEqual(time.monotonic() - began, 10)
        self.assertTrue(unwanted.cancel())
        self.assertFalse(call.done() or any(it.done() for it in patient))

        os.kill(self.emulator, signal.SIGCONT)
        for future in patient:
            future.result(PATIENCE).release()
        self.assertIsNone(call.exception(PATIENCE))
        self.assertRaisesRegex(aliquot.Failed, "cancelled", job.wait)
        self.assertEqual(self.leases(), [])
