package aliquot.spark;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.time.Duration;
import java.util.Map;
import java.util.StringJoiner;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.spark.TaskContext;
import org.apache.spark.api.plugin.PluginContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A task that needs a slice: it waits for one, is told of it, and is stopped if it loses it. */
final class GpuTask {
  private static final Logger LOG = LoggerFactory.getLogger(GpuTask.class);

  /** Spark cancels a task by setting a flag, which has to be polled. */
  private static final long CANCEL_POLL_MS = 100;

  /**
   * Spark takes up to 4 s to kill the Python worker of a killed task, and leaves it running if the
   * task's thread ends first. So the thread is interrupted only after that.
   */
  private static final Duration INTERRUPT_DELAY = Duration.ofSeconds(5);

  /** Spark's own status for an executor that is stuck on a killed task. */
  private static final int EXIT_STATUS = 50;

  private final PluginContext plugin;
  private final TaskContext task;
  private final Thread thread = Thread.currentThread();
  private final Slice slice;

  private boolean stopping;
  private boolean over;

  /** Call this on the task's own thread. */
  GpuTask(PluginContext plugin, Settings settings, TaskContext task, String gpu) throws Refusal {
    this.plugin = plugin;
    this.task = task;
    this.slice = new Slice(settings, settings.acquire(task, gpu), this::stop);
  }

  /** Returns once the task has its slice, or has been killed. */
  void awaitSlice() throws ExecutionException, InterruptedException, ReflectiveOperationException {
    Future<JsonNode> grant = slice.request();
    while (!task.isInterrupted()) {
      try {
        JsonNode lease = grant.get(CANCEL_POLL_MS, TimeUnit.MILLISECONDS);
        SparkInternals.addLocalProperties(task, properties(lease));
        return;
      } catch (TimeoutException e) {
        continue;
      }
    }
  }

  /** The task has ended, in whatever way. */
  synchronized void finish() {
    over = true;
    slice.release();
  }

  private static Map<String, String> properties(JsonNode lease) {
    StringJoiner devices = new StringJoiner(",");
    lease.path("devices").forEach(device -> devices.add(device.asText()));
    return Map.of(
        "aliquot.lease", lease.path("lease").asText(),
        "aliquot.devices", devices.toString(),
        "aliquot.gpu", lease.path("gpu").asText(),
        "aliquot.gpuMemMib", lease.path("gpu_mem_mib").asText(),
        "aliquot.env", lease.has("env") ? lease.get("env").toString() : "{}");
  }

  /** Kills the task, then interrupts its thread, and ends the executor when the grace is over. */
  private synchronized void stop(String cause, Duration grace) {
    if (stopping || over) {
      return;
    }
    stopping = true;
    String reason = "Aliquot: " + cause;
    LOG.warn("Stopping task {}. {}", task.taskAttemptId(), reason);
    unlessOver(INTERRUPT_DELAY, thread::interrupt);
    unlessOver(grace, this::haltExecutor);
    SparkInternals.markKilled(task, reason);
    try {
      plugin.send(DriverSide.killTask(task.taskAttemptId(), reason));
    } catch (IOException e) {
      LOG.warn("Cannot tell the driver, so Spark may count this as a failure of the task", e);
    }
  }

  private void haltExecutor() {
    LOG.error("Task {} did not stop in time; ending the executor", task.taskAttemptId());
    Runtime.getRuntime().halt(EXIT_STATUS);
  }

  /** Spark reuses the thread, so nothing may be done to it once the task is over. */
  private void unlessOver(Duration delay, Runnable action) {
    Runnable guarded =
        () -> {
          synchronized (this) {
            if (!over) {
              action.run();
            }
          }
        };
    CompletableFuture.delayedExecutor(delay.toMillis(), TimeUnit.MILLISECONDS, Runnable::run)
        .execute(guarded);
  }
}
