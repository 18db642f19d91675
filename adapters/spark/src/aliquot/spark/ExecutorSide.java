package aliquot.spark;

import java.math.BigDecimal;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ExecutionException;
import org.apache.spark.TaskContext;
import org.apache.spark.TaskFailedReason;
import org.apache.spark.api.plugin.ExecutorPlugin;
import org.apache.spark.api.plugin.PluginContext;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Holds each GPU task back until it has a slice. Spark calls the hooks on the task's thread. */
final class ExecutorSide implements ExecutorPlugin {
  private static final Logger LOG = LoggerFactory.getLogger(ExecutorSide.class);

  /** The hooks at the end of a task have no task context. */
  private final ThreadLocal<GpuTask> running = new ThreadLocal<>();

  private PluginContext plugin;
  private Settings settings;

  /** Tasks of a stage come together, so remembering one stage saves most questions. */
  private volatile StageAmount lastStage = new StageAmount(-1, "");

  private record StageAmount(int stageId, String gpu) {}

  @Override
  public void init(PluginContext plugin, Map<String, String> fromDriver) {
    this.plugin = plugin;
    this.settings = new Settings(plugin.conf());
  }

  @Override
  public void onTaskStart() {
    TaskContext task = TaskContext.get();
    // Spark runs the task whatever this hook throws, so every failure must kill the task.
    try {
      Optional<String> gpu = amount(task);
      if (gpu.isPresent()) {
        running.set(new GpuTask(plugin, settings, task, gpu.get()));
        running.get().awaitSlice();
      }
    } catch (InterruptedException e) {
      SparkInternals.markKilled(task, "interrupted while waiting for a GPU slice");
    } catch (ExecutionException e) {
      failJob(task, e.getCause());
    } catch (Throwable e) {
      failJob(task, e);
    }
  }

  @Override
  public void onTaskSucceeded() {
    finish();
  }

  @Override
  public void onTaskFailed(TaskFailedReason reason) {
    finish();
  }

  private void finish() {
    GpuTask task = running.get();
    if (task != null) {
      running.remove();
      task.finish();
    }
  }

  /** The GPU amount that a task needs, as text; nothing if it needs none. */
  private Optional<String> amount(TaskContext task) throws Exception {
    Optional<String> named = settings.gpu(task);
    if (named.isPresent()) {
      return named.filter(gpu -> !gpu.equals("0"));
    }
    if (!task.resourcesJMap().containsKey(Settings.GPU_RESOURCE)) {
      return Optional.empty();
    }
    StageAmount stage = lastStage;
    if (stage.stageId() != task.stageId()) {
      Double gpus = (Double) plugin.ask(DriverSide.gpusPerTask(task.taskAttemptId()));
      if (gpus == null) {
        SparkInternals.markKilled(task, "the driver has given this task up");
        return Optional.empty();
      }
      // These are the shortest digits for the double, so the daemon reads 1.0/3 as exactly 1/3.
      String gpu = BigDecimal.valueOf(gpus).stripTrailingZeros().toPlainString();
      lastStage = stage = new StageAmount(task.stageId(), gpu);
    }
    return Optional.of(stage.gpu());
  }

  /** Spark retries a killed task for ever, so the driver has to cancel its stage as well. */
  private void failJob(TaskContext task, Throwable cause) {
    boolean cancelled = task.isInterrupted();
    // This comes first, so that nothing below can let the task run by failing.
    SparkInternals.markKilled(task, "no GPU slice");
    if (cancelled) {
      return;
    }
    String reason =
        "Aliquot gave no GPU slice on executor %s: %s"
            .formatted(plugin.executorID(), cause instanceof Refusal ? cause.getMessage() : cause);
    LOG.error("Task {} does not run. {}", task.taskAttemptId(), reason);
    try {
      plugin.ask(DriverSide.failStage(task.stageId(), reason));
    } catch (Exception e) {
      LOG.error("Cannot tell the driver; the task's next attempt will try again", e);
    }
  }
}
