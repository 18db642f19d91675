"""A Spark application that runs the jobs which a test orders, one JSON object a line.

It works in the current folder, where it makes the pipe `NAME.orders` once its executor is up. Each
task writes `JOB.PARTITION.started`, and goes on until `JOB.go` exists. Each job writes
`JOB.result`.
"""

import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import SparkContext, TaskContext
from pyspark.resource import ResourceProfileBuilder, TaskResourceRequests

FOLDER = Path.cwd()


def publish(name: str, value: object) -> None:
    draft = FOLDER / f"draft.{name}.{os.getpid()}"
    draft.write_text(json.dumps(value))
    draft.rename(FOLDER / name)


def task(job: str) -> Iterator[dict[str, Any]]:
    context = TaskContext.get()
    assert context is not None
    # The tasks count one another, so the test does not have to trust the ledger.
    marker = FOLDER / f"{job}.{context.partitionId()}.running"
    marker.touch()
    seen = {
        "pid": os.getpid(),
        "at_once": len(list(FOLDER.glob("*.running"))),
        "lease": context.getLocalProperty("aliquot.lease"),
        "devices": context.getLocalProperty("aliquot.devices"),
        "gpu": context.getLocalProperty("aliquot.gpu"),
        "env": json.loads(context.getLocalProperty("aliquot.env") or "{}"),
    }
    publish(f"{job}.{context.partitionId()}.started", seen)
    while not (FOLDER / f"{job}.go").exists():
        time.sleep(0.05)
    marker.unlink()
    yield seen


def run(spark: SparkContext, order: dict[str, Any]) -> object:
    job, tasks = order["job"], order.get("tasks", 1)
    spark.setJobGroup(job, job)
    for name, value in order.get("settings", {}).items():
        spark.setLocalProperty(f"spark.aliquot.{name}", value)
    if order.get("jvm"):
        jvm: Any = spark._jvm
        return jvm.JvmJob.describeSlice(spark._jsc)
    rows = spark.parallelize(range(tasks), tasks)
    stage = rows.barrier() if order.get("barrier") else rows
    results = stage.mapPartitions(lambda _: task(job))
    if "profile" in order:
        needs = TaskResourceRequests().cpus(1).resource("gpu", order["profile"])
        results = results.withResources(ResourceProfileBuilder().require(needs).build)
    return results.collect()


def report(spark: SparkContext, order: dict[str, Any]) -> None:
    try:
        result = {"ok": run(spark, order)}
    except Py4JJavaError as error:
        result = {"error": str(error)}
    publish(f"{order['job']}.result", result)


def main() -> None:
    with SparkContext() as spark:
        spark.parallelize([0], 1).count()
        # spark-submit does not pass its standard input on.
        pipe = FOLDER / f"{spark.appName}.orders"
        os.mkfifo(pipe)
        with pipe.open() as lines:
            for order in map(json.loads, lines):
                if "cancel" in order:
                    spark.cancelJobGroup(order["cancel"])
                else:
                    threading.Thread(target=report, args=(spark, order), daemon=True).start()


if __name__ == "__main__":
    main()
