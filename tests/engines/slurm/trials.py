"""What the tools' jobs run."""

import os
import time
from pathlib import Path

import submitit


def look(number: int) -> tuple[int, str, str]:
    variables = os.environ
    return number, variables["ALIQUOT_GPU"], variables["CUDA_VISIBLE_DEVICES"]


def rank() -> tuple[int, int, str]:
    job = submitit.JobEnvironment()
    return job.global_rank, job.num_tasks, os.environ["CUDA_VISIBLE_DEVICES"]


def fail() -> None:
    raise ValueError("the loss is not a number")


def stay(name: str) -> None:
    Path(f"{name}.pid").write_text(str(os.getpid()))
    time.sleep(600)


class Training:
    """Its first run gets half way and stays there. Only a checkpoint carries that to the next."""

    def __init__(self) -> None:
        self.epoch = 0

    def __call__(self) -> tuple[int, str]:
        if self.epoch == 0:
            self.epoch = 5
            stay("training")
        return self.epoch, submitit.JobEnvironment().job_id

    def checkpoint(self) -> object:
        return submitit.helpers.DelayedSubmission(self)
