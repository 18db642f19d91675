package aliquot.spark;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Optional;
import java.util.UUID;
import org.apache.spark.SparkConf;
import org.apache.spark.TaskContext;

/** The {@code spark.aliquot.*} settings. A job's local property wins over the configuration. */
final class Settings {
  /** Spark's name for the resource. */
  static final String GPU_RESOURCE = "gpu";

  private static final String PREFIX = "spark.aliquot.";
  private static final List<String> NAMES =
      List.of(
          "queue", "gpu", "gpuMem", "partition", "priority", "timeout", "home", "connectTimeout");
  private static final Path SYSTEM_HOME = Path.of("/var/lib/aliquot");

  private final SparkConf conf;

  Settings(SparkConf conf) {
    this.conf = conf;
  }

  /** Refuses a misspelt setting, which would otherwise send work to the wrong queue unnoticed. */
  void check() {
    for (scala.Tuple2<String, String> setting : conf.getAllWithPrefix(PREFIX)) {
      if (!NAMES.contains(setting._1())) {
        throw new IllegalArgumentException(
            "unknown setting %s%s; the plugin knows %s".formatted(PREFIX, setting._1(), NAMES));
      }
    }
    connectTimeout();
  }

  /** The amount that the job itself names, in place of the one in Spark's resource profile. */
  Optional<String> gpu(TaskContext task) {
    return get(task, "gpu");
  }

  /** The request for a task's lease. The daemon checks the values. */
  ObjectNode acquire(TaskContext task, String gpu) throws Refusal {
    ObjectNode request = Connection.request("acquire").put("hold", "connection").put("gpu", gpu);
    request.put("key", "spark/" + UUID.randomUUID());
    request.put(
        "label",
        "spark %s stage %d task %d"
            .formatted(conf.get("spark.app.id", "?"), task.stageId(), task.taskAttemptId()));
    get(task, "queue").ifPresent(value -> request.put("queue", value));
    get(task, "gpuMem").ifPresent(value -> request.put("gpu_mem", value));
    get(task, "partition").ifPresent(value -> request.put("partition", value));
    get(task, "timeout").ifPresent(value -> request.put("timeout", value));
    String priority = get(task, "priority").orElse("0");
    try {
      return request.put("priority", Integer.parseInt(priority));
    } catch (NumberFormatException e) {
      throw new Refusal(PREFIX + "priority must be a whole number, not \"" + priority + "\"");
    }
  }

  /** How long a task that has no slice yet waits for a daemon that does not answer. */
  Duration connectTimeout() {
    return Duration.ofSeconds(conf.getTimeAsSeconds(PREFIX + "connectTimeout", "10s"));
  }

  /** The daemon's socket, found as the {@code aliquot} command finds it. */
  Path socket() {
    Path home =
        nonBlank(conf.get(PREFIX + "home", null))
            .or(() -> nonBlank(System.getenv("ALIQUOT_HOME")))
            .map(Path::of)
            .orElseGet(() -> Files.isDirectory(SYSTEM_HOME) ? SYSTEM_HOME : userHome());
    return home.resolve("aliquot.sock");
  }

  private Optional<String> get(TaskContext task, String name) {
    return nonBlank(task.getLocalProperty(PREFIX + name))
        .or(() -> nonBlank(conf.get(PREFIX + name, null)));
  }

  private static Path userHome() {
    String home = nonBlank(System.getenv("HOME")).orElse(System.getProperty("user.home"));
    Path state =
        nonBlank(System.getenv("XDG_STATE_HOME"))
            .map(Path::of)
            .filter(Path::isAbsolute)
            .orElse(Path.of(home, ".local", "state"));
    return state.resolve("aliquot").resolve(machineName());
  }

  private static String machineName() {
    try {
      String id = Files.readString(Path.of("/etc/machine-id"));
      return id.matches("(?s)\\p{XDigit}{8}.*") ? id.substring(0, 8) : "local";
    } catch (IOException e) {
      return "local";
    }
  }

  private static Optional<String> nonBlank(String value) {
    return Optional.ofNullable(value).map(String::strip).filter(text -> !text.isEmpty());
  }
}
