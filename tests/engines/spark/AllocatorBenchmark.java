import java.io.IOException;
import java.util.HashMap;
import org.apache.spark.resource.ResourceAmountUtils;
import org.apache.spark.resource.ResourceProfile;
import org.apache.spark.resource.TaskResourceProfile;
import org.apache.spark.resource.TaskResourceRequests;
import org.apache.spark.scheduler.ExecutorResourcesAmounts;
import scala.collection.immutable.Map;
import scala.collection.immutable.Map$;
import scala.jdk.javaapi.CollectionConverters;

/**
 * Times Spark's own GPU allocator: assign, acquire and release of 0.25 on eight addresses, of which
 * the first four are full. Once warm, it runs a batch for each byte on its input, and prints the
 * nanoseconds that a cycle took. So its caller can take turns with it.
 */
public final class AllocatorBenchmark {
  private static final int CYCLES_PER_BATCH = 20_000;
  private static final int WARM_UP_BATCHES = 50;

  private AllocatorBenchmark() {}

  public static void main(String[] arguments) throws IOException {
    ExecutorResourcesAmounts gpus = freeAddresses(8);
    gpus.acquire(gpus.assignAddressesCustomResources(profile(4)).get());
    ResourceProfile quarter = profile(0.25);

    for (int batch = 0; batch < WARM_UP_BATCHES; batch++) {
      timeBatch(gpus, quarter);
    }

    Map<String, Object> next = gpus.assignAddressesCustomResources(quarter).get().apply("gpu");
    if (!next.contains("4")) {
      throw new AssertionError("the quarter belongs on the fifth address, not on " + next);
    }

    while (System.in.read() >= 0) {
      System.out.println((double) timeBatch(gpus, quarter) / CYCLES_PER_BATCH);
    }
  }

  private static long timeBatch(ExecutorResourcesAmounts gpus, ResourceProfile profile) {
    long start = System.nanoTime();
    for (int cycle = 0; cycle < CYCLES_PER_BATCH; cycle++) {
      Map<String, Map<String, Object>> slice = gpus.assignAddressesCustomResources(profile).get();
      gpus.acquire(slice);
      gpus.release(slice);
    }
    return System.nanoTime() - start;
  }

  private static ExecutorResourcesAmounts freeAddresses(int count) {
    java.util.Map<String, Object> addresses = new HashMap<>();
    for (int address = 0; address < count; address++) {
      addresses.put(Integer.toString(address), ResourceAmountUtils.ONE_ENTIRE_RESOURCE());
    }
    return new ExecutorResourcesAmounts(toScala(java.util.Map.of("gpu", toScala(addresses))));
  }

  private static ResourceProfile profile(double gpus) {
    return new TaskResourceProfile(new TaskResourceRequests().resource("gpu", gpus).requests());
  }

  private static <V> Map<String, V> toScala(java.util.Map<String, V> map) {
    return Map$.MODULE$.from(CollectionConverters.asScala(map));
  }
}
