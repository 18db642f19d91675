"""Parallel trials of the real Optuna, which runs them in threads."""

import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import aliquot
import optuna
import work
from box import PATIENCE, BoxTest, eventually

optuna.logging.set_verbosity(optuna.logging.ERROR)


class Trials(BoxTest):
    def test_sixteen_trials_each_see_the_device_of_their_own_slice(self) -> None:
        eight_hold = threading.Barrier(8, timeout=PATIENCE)

        def objective(trial: optuna.Trial) -> float:
            with aliquot.acquire(gpu="1/4") as held:
                eight_hold.wait()
                command = held.command(["printenv", "CUDA_VISIBLE_DEVICES"])
                seen = subprocess.check_output(command, text=True).strip()
                trial.set_user_attr("devices", (held.devices[0], seen))
            return float(trial.suggest_float("x", 0, 1))

        study = optuna.create_study()
        study.optimize(objective, n_trials=16, n_jobs=16)
        devices = sorted(tuple(trial.user_attrs["devices"]) for trial in study.trials)
        self.assertEqual(devices, [("gpu0", "gpu0")] * 8 + [("gpu1", "gpu1")] * 8)
        self.assertEqual(self.leases(), [])

    def test_a_study_on_an_executor_outlasts_a_dead_worker_and_a_crash_of_the_daemon(self) -> None:
        def objective(trial: optuna.Trial) -> float:
            x = trial.suggest_float("x", -5, 5)
            loss, lease, device = executor.submit(work.train, x, str(trial.number)).result()
            trial.set_user_attr("slice", (lease, device))
            return loss

        study = optuna.create_study()
        with ThreadPoolExecutor(1) as threads, aliquot.Executor(gpu="1/2") as executor:
            done = threads.submit(
                study.optimize, objective, n_trials=12, n_jobs=4, catch=aliquot.Failed
            )
            try:
                pids = [self.worker(str(number)) for number in range(4)]
                granted = {(lease["lease"], lease["devices"][0]) for lease in self.leases()}
                self.crash_daemon()
                os.kill(pids[0], signal.SIGKILL)
            finally:
                for number in range(12):
                    self.dismiss(str(number))
            done.result()

        failed, *complete = study.trials
        self.assertEqual(failed.state, optuna.trial.TrialState.FAIL)
        self.assertEqual([t.value for t in complete], [(t.params["x"] - 2) ** 2 for t in complete])
        slices = [tuple(trial.user_attrs["slice"]) for trial in complete]
        self.assertEqual(len(set(slices)), 11)
        self.assertLess(set(slices[:3]), granted)
        eventually(lambda: not self.leases())
