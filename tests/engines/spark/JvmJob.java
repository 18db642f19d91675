import java.util.List;
import org.apache.spark.TaskContext;
import org.apache.spark.api.java.JavaSparkContext;

/** A job whose task runs on the JVM. */
public final class JvmJob {
  private JvmJob() {}

  /** Runs one task, and returns what it was told of its slice. */
  public static String describeSlice(JavaSparkContext spark) {
    return spark
        .parallelize(List.of(0), 1)
        .map(
            row -> {
              TaskContext task = TaskContext.get();
              return task.getLocalProperty("aliquot.gpu")
                  + " of "
                  + task.getLocalProperty("aliquot.devices");
            })
        .first();
  }
}
