package aliquot.spark;

import java.lang.reflect.Field;
import java.util.Map;
import java.util.Properties;
import org.apache.spark.BarrierTaskContext;
import org.apache.spark.SparkContext;
import org.apache.spark.TaskContext;
import org.apache.spark.scheduler.TaskSchedulerImpl;
import org.apache.spark.scheduler.TaskSetManager;

/** Every use of Spark beyond its public API. Check these first with a new version of Spark. */
final class SparkInternals {
  private SparkInternals() {}

  /**
   * Marks a task as killed. One that has not started then never runs user code, which an exception
   * from a plugin does not prevent.
   */
  static void markKilled(TaskContext task, String reason) {
    task.markInterrupted(reason);
  }

  /** A task's GPU amount, which its own context does not show; null if the task is over. */
  static Double gpusPerTask(SparkContext spark, long taskId) {
    TaskSchedulerImpl scheduler = (TaskSchedulerImpl) spark.taskScheduler();
    TaskSetManager stage = scheduler.taskIdToTaskSetManager().get(taskId);
    if (stage == null) {
      return null;
    }
    int profile = stage.taskSet().resourceProfileId();
    return spark
        .resourceProfileManager()
        .resourceProfileFromId(profile)
        .taskResourcesJMap()
        .get(Settings.GPU_RESOURCE)
        .amount();
  }

  /**
   * Adds local properties that only this task sees. Under {@code local[N]} the tasks of a stage
   * share one set, so the task is given a copy.
   */
  static void addLocalProperties(TaskContext task, Map<String, String> added)
      throws ReflectiveOperationException {
    Properties copy = (Properties) task.getLocalProperties().clone();
    copy.putAll(added);
    Object owner = task instanceof BarrierTaskContext ? field(task, "taskContext").get(task) : task;
    field(owner, "localProperties").set(owner, copy);
  }

  private static Field field(Object owner, String name) throws NoSuchFieldException {
    Field field = owner.getClass().getDeclaredField(name);
    field.setAccessible(true);
    return field;
  }
}
