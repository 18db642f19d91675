package aliquot.spark;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.ByteArrayOutputStream;
import java.io.Closeable;
import java.io.EOFException;
import java.io.IOException;
import java.net.SocketTimeoutException;
import java.net.StandardProtocolFamily;
import java.net.UnixDomainSocketAddress;
import java.nio.ByteBuffer;
import java.nio.channels.SelectionKey;
import java.nio.channels.Selector;
import java.nio.channels.SocketChannel;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.Queue;

/** A connection to the daemon's socket API. One thread uses it; any may call {@link #wake}. */
final class Connection implements Closeable {
  private static final int API_VERSION = 1;
  private static final ObjectMapper JSON = new ObjectMapper();

  /** Far longer than the daemon waits for its board, so it passes only if the daemon hangs. */
  private static final Duration REPLY_TIMEOUT = Duration.ofSeconds(60);

  private final SocketChannel channel;
  private final Selector selector;
  private final ByteArrayOutputStream partialLine = new ByteArrayOutputStream();
  private final Queue<JsonNode> replies = new ArrayDeque<>();
  private final Queue<JsonNode> notices = new ArrayDeque<>();

  private Connection(SocketChannel channel, Selector selector) {
    this.channel = channel;
    this.selector = selector;
  }

  static Connection open(Path socket) throws IOException {
    SocketChannel channel = SocketChannel.open(StandardProtocolFamily.UNIX);
    try {
      channel.connect(UnixDomainSocketAddress.of(socket));
      channel.configureBlocking(false);
      Selector selector = Selector.open();
      channel.register(selector, SelectionKey.OP_READ);
      return new Connection(channel, selector);
    } catch (IOException e) {
      channel.close();
      throw e;
    }
  }

  static ObjectNode request(String op) {
    return JSON.createObjectNode().put("v", API_VERSION).put("op", op);
  }

  /** Sends a request and waits for its reply. Notices that come meanwhile are kept. */
  JsonNode call(ObjectNode request) throws IOException, Refusal {
    ByteBuffer line = StandardCharsets.UTF_8.encode(request + "\n");
    channel.write(line);
    if (line.hasRemaining()) {
      throw new Refusal("the spark.aliquot settings are too long to send");
    }
    long deadline = System.nanoTime() + REPLY_TIMEOUT.toNanos();
    while (replies.isEmpty()) {
      long leftMs = Duration.ofNanos(deadline - System.nanoTime()).toMillis();
      if (leftMs <= 0) {
        throw new SocketTimeoutException("no reply in " + REPLY_TIMEOUT.toSeconds() + " s");
      }
      selector.select(leftMs);
      read();
    }
    JsonNode reply = replies.remove();
    if (reply.has("error")) {
      throw new Refusal(reply.at("/error/code").asText(), reply.at("/error/message").asText());
    }
    return reply.path("ok");
  }

  /** Waits for the next notice. Returns null if it is woken first. */
  JsonNode nextNotice() throws IOException {
    if (notices.isEmpty()) {
      selector.select();
      read();
    }
    return notices.poll();
  }

  void wake() {
    selector.wakeup();
  }

  @Override
  public void close() throws IOException {
    try (channel) {
      selector.close();
    }
  }

  private void read() throws IOException {
    selector.selectedKeys().clear();
    ByteBuffer bytes = ByteBuffer.allocate(4096);
    if (channel.read(bytes) < 0) {
      throw new EOFException("the daemon closed the connection");
    }
    for (bytes.flip(); bytes.hasRemaining(); ) {
      byte next = bytes.get();
      if (next == '\n') {
        JsonNode line = JSON.readTree(partialLine.toByteArray());
        partialLine.reset();
        (line.has("notice") ? notices : replies).add(line);
      } else {
        partialLine.write(next);
      }
    }
  }
}
