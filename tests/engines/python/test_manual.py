"""What the manual shows, and what it says of the installed package."""

import contextlib
import importlib.metadata
import io
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import aliquot
from box import PATIENCE, BoxTest, eventually

DOCS = Path(__file__).resolve().parents[3] / "docs"


def programs(page: str) -> list[str]:
    return [block.split("```")[0] for block in (DOCS / page).read_text().split("```python\n")[1:]]


class Manual(BoxTest):
    def test_the_package_is_typed_needs_nothing_and_has_the_version_of_the_command(self) -> None:
        installed = importlib.metadata.distribution("aliquot-scheduler")
        self.assertIn(installed.version, self.cli("--version").split())
        self.assertFalse(installed.requires)
        self.assertTrue(Path(aliquot.__file__).with_name("py.typed").exists())

    def test_every_program_on_its_page_runs(self) -> None:
        for name in ("prepare", "train", "infer"):
            Path(f"{name}.py").write_text("import os; print(os.environ['ALIQUOT_GPU'])")
        study, block, pipeline = (self.output_of(self.script(it)) for it in programs("python.md"))
        self.assertIn("best: {'x':", study)
        self.assertEqual(block, "('gpu0',) 1/3\n1/3\n")
        self.assertEqual(pipeline, "1/2\n\n")

    def test_the_ten_line_client_is_safe_with_threads_and_gives_its_slice_back(self) -> None:
        (client,) = programs("socket-api.md")
        before, four_hold = dict(os.environ), threading.Barrier(4, timeout=PATIENCE)
        seen = threading.local()

        def run(command: list[str], env: dict[str, str], check: bool) -> None:
            four_hold.wait()
            with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
                seen.device = process.communicate()[0].strip()
            seen.lease = env["ALIQUOT_LEASE"]

        def trial(_: int) -> dict[str, Any]:
            """Its variables are kept, so that nothing is closed by being collected."""
            names: dict[str, Any] = {}
            exec(client, names)  # noqa: S102 - it is the manual's own program.
            lease = names["lease"]
            self.assertEqual((seen.lease, [seen.device]), (lease["lease"], lease["devices"]))
            return names

        with mock.patch("subprocess.run", run), contextlib.redirect_stdout(io.StringIO()):
            threads = ThreadPoolExecutor(16)
            kept = list(threads.map(trial, range(16), timeout=PATIENCE))
            threads.shutdown()
        self.assertEqual({names["lease"]["devices"][0] for names in kept}, {"gpu0", "gpu1"})
        self.assertEqual(dict(os.environ), before)
        eventually(lambda: not self.leases())
