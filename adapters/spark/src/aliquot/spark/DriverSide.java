package aliquot.spark;

import java.util.Map;
import org.apache.spark.SparkContext;
import org.apache.spark.api.plugin.DriverPlugin;
import org.apache.spark.api.plugin.PluginContext;

/**
 * Does for the executors what only the driver can.
 *
 * <p>Messages are arrays of the JDK's own types, with the verb first. Spark decodes them without
 * the application's class loader, so classes of ours would not work with {@code --jars}.
 */
final class DriverSide implements DriverPlugin {
  private static final String GPUS_PER_TASK = "gpus-per-task/1";
  private static final String FAIL_STAGE = "fail-stage/1";
  private static final String KILL_TASK = "kill-task/1";

  private SparkContext spark;

  /** Asks for the GPU amount in a running task's resource profile; null once the task is over. */
  static Object gpusPerTask(long taskId) {
    return new Object[] {GPUS_PER_TASK, taskId};
  }

  /** Fails every job that needs a stage. */
  static Object failStage(int stageId, String reason) {
    return new Object[] {FAIL_STAGE, stageId, reason};
  }

  /** Ends an attempt in a way that Spark retries without counting a failure. */
  static Object killTask(long taskId, String reason) {
    return new Object[] {KILL_TASK, taskId, reason};
  }

  @Override
  public Map<String, String> init(SparkContext spark, PluginContext context) {
    new Settings(spark.conf()).check();
    this.spark = spark;
    return Map.of();
  }

  @Override
  public Object receive(Object message) {
    Object[] parts = (Object[]) message;
    switch ((String) parts[0]) {
      case GPUS_PER_TASK -> {
        return SparkInternals.gpusPerTask(spark, (Long) parts[1]);
      }
      case FAIL_STAGE -> spark.cancelStage((Integer) parts[1], (String) parts[2]);
      case KILL_TASK -> spark.killTaskAttempt((Long) parts[1], false, (String) parts[2]);
      default -> throw new IllegalArgumentException(
          "the driver and the executors run different versions of the Aliquot plugin");
    }
    return null;
  }
}
