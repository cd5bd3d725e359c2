import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import vinelog.*;

/** Appends COUNT records in a pipeline and replays them, and prints both rates a second. The records come from FILE. */
class Speed {
  static final int IN_FLIGHT = 50_000;

  public static void main(String[] args) throws Exception {
    int count = Integer.parseInt(args[1]);
    byte[] pool = Files.readAllBytes(Path.of(args[2]));
    byte[][] records = new byte[pool.length / 128][];
    Arrays.setAll(records, at -> Arrays.copyOfRange(pool, at * 128, at * 128 + 128));
    try (Client client = Client.open()) {
      Log log = client.create(args[0]);
      long started = System.nanoTime();
      Queue<CompletableFuture<Long>> acks = new ArrayDeque<>();
      try (LogWriter writer = log.writer()) {
        for (int index = 0; index < count + IN_FLIGHT; index++) {
          need(index < IN_FLIGHT || acks.remove().join() == index - IN_FLIGHT + 1);
          if (index < count) {
            acks.add(writer.send(records[index % records.length]));
          }
        }
      }
      long written = System.nanoTime();
      int index = 0;
      for (LogRecord record : log.read(Query.all())) {
        need(Arrays.equals(record.data(), records[index++ % records.length]));
      }
      need(index == count);
      System.out.println(count * 1e9 / (written - started) + " " + count * 1e9 / (System.nanoTime() - written));
    }
  }

  static void need(boolean holds) {
    if (!holds) {
      throw new AssertionError();
    }
  }
}
