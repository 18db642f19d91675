package aliquot.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import java.util.function.BiConsumer;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * One task's lease, kept by a thread and a connection of its own.
 *
 * <p>The lease ends with the connection, so an executor that dies needs no clean-up. A daemon that
 * restarts keeps the lease for as long as this process lives. So the thread reconnects until it has
 * released the lease or seen it end, even if the task is long over.
 */
final class Slice {
  private static final Logger LOG = LoggerFactory.getLogger(Slice.class);
  private static final Duration RETRY_INTERVAL = Duration.ofMillis(200);

  private final Path socket;
  private final Duration connectTimeout;
  private final ObjectNode acquire;
  private final BiConsumer<String, Duration> stopTask;
  private final CompletableFuture<JsonNode> grant = new CompletableFuture<>();

  private volatile boolean finished;
  private volatile Connection connection;

  // Only the slice's own thread uses these.
  private boolean asked;
  private String lease;
  private JsonNode ledger;
  private Duration grace = Duration.ZERO;
  private long lastContactNanos = System.nanoTime();

  /** {@code stopTask} is told why, and how soon, a task with a granted slice must stop. */
  Slice(Settings settings, ObjectNode acquire, BiConsumer<String, Duration> stopTask) {
    this.socket = settings.socket();
    this.connectTimeout = settings.connectTimeout();
    this.acquire = acquire;
    this.stopTask = stopTask;
  }

  /** Asks for the slice. The result is the granted lease, or a {@link Refusal}. */
  Future<JsonNode> request() {
    Thread thread = new Thread(this::keep, "aliquot-slice");
    thread.setDaemon(true);
    thread.setUncaughtExceptionHandler((failed, error) -> end(error.toString()));
    thread.start();
    return grant;
  }

  /** Gives the slice back, or gives up its place in line. */
  void release() {
    finished = true;
    Connection open = connection;
    if (open != null) {
      open.wake();
    }
  }

  private void keep() {
    while (asked || !finished) {
      try (Connection open = Connection.open(socket)) {
        connection = open;
        follow(open);
        return;
      } catch (Refusal refusal) {
        if (lease == null || refusal.leaseIsGone()) {
          end(refusal.getMessage());
          return;
        }
        pauseAfter(refusal);
      } catch (IOException e) {
        pauseAfter(e);
      }
    }
  }

  /** Takes up the lease on a new connection, and follows it until it is over. */
  private void follow(Connection open) throws IOException, Refusal {
    // The request has a key, so one whose reply was lost can be sent again.
    asked = true;
    JsonNode state = open.call(lease == null ? acquire : about("attach"));
    lease = state.path("lease").asText();
    ledger = state.get("ledger");
    try {
      update(open, state);
      while (!finished) {
        JsonNode notice = open.nextNotice();
        if (notice != null && notice.path("notice").asText().equals("ended")) {
          end(notice.path("message").asText());
          return;
        } else if (notice != null && notice.has("state")) {
          update(open, notice);
        }
      }
      open.call(about("release").put("done", true));
    } finally {
      lastContactNanos = System.nanoTime();
    }
  }

  private void update(Connection open, JsonNode state) throws IOException {
    grace = Duration.ofMillis(state.path("grace_ms").asLong());
    String reason = state.path("reason").asText("no reason given");
    switch (state.path("state").asText()) {
      case "waiting" -> LOG.info("Lease {} waits: {}", lease, reason);
      case "preempting" -> stopTask.accept("lease " + lease + " must end: " + reason, grace);
      default -> {
        if (grant.complete(state) && state.has("pid")) {
          countMemory(open, state.get("pid"));
        }
      }
    }
  }

  /**
   * Has the GPU memory of the executor and its Python workers counted against the lease. The pid is
   * the daemon's own view of this process, which is right even from inside a container.
   */
  private void countMemory(Connection open, JsonNode pid) throws IOException {
    try {
      open.call(about("adopt").put("watch_only", true).set("pid", pid));
    } catch (Refusal refusal) {
      LOG.warn("The GPU memory of lease {} is not watched: {}", lease, refusal.getMessage());
    }
  }

  private void end(String reason) {
    if (!grant.completeExceptionally(new Refusal(reason))) {
      stopTask.accept("lease " + lease + " has ended: " + reason, grace);
    }
  }

  /** A running task goes on while the daemon is away. A waiting one gives up after a time. */
  private void pauseAfter(Exception cause) {
    if (System.nanoTime() - lastContactNanos >= connectTimeout.toNanos()) {
      String message =
          "cannot reach the daemon at %s (%s); start it, or set spark.aliquot.home"
              .formatted(socket, cause.getMessage());
      grant.completeExceptionally(new Refusal("unreachable", message));
    }
    try {
      Thread.sleep(RETRY_INTERVAL.toMillis());
    } catch (InterruptedException e) {
      LOG.debug("Woken early; trying the daemon again", e);
    }
  }

  /** Naming the ledger keeps the request from a lease with the same id in a home that is new. */
  private ObjectNode about(String op) {
    ObjectNode request = Connection.request(op).put("lease", lease);
    return ledger == null ? request : request.set("ledger", ledger);
  }
}
