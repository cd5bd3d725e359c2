import static java.nio.charset.StandardCharsets.UTF_8;
import static vinelog.VinelogException.Kind.*;

import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.*;
import vinelog.*;

/** Each method against the server of VINELOG_HOME. */
class Checks {
  static final Client client = Client.open();

  public static void main(String[] args) throws Exception {
    makingAndDescribing();
    writingAndReading();
    futuresOfManyThreads();
    anActionMayCloseItsWriter();
    waitsEnd();
    valuesAndMail();
    try (Client guest = Client.open(Path.of(args[0]), null)) {
      same("guest@main", guest.join(args[1]));
      fails(NOT_ALLOWED, () -> guest.read("speeds", Query.all()));
    }
    closedHandlesThrow();
  }

  static void makingAndDescribing() {
    String name = "😀/é";
    Log made = client.create(name, new NewLog().asPublic().meta("unit", "\0😀").keepFor(Duration.ofHours(1)));
    Log log = client.log(made.id());
    same(List.of(name + "@main", true, Map.of("unit", "\0😀")), List.of(log.name(), log.isPublic(), log.meta()));
    same(Optional.of(Duration.ofHours(1)), log.keepFor());
    same(log.id(), client.create(name, new NewLog().asPublic().mayExist()).id());
    fails(NAME_TAKEN, () -> client.create(name, new NewLog().mayExist()));
    fails(NOT_FOUND, () -> client.log("nothing"));
    fails(BAD_INPUT, () -> client.create("two", new NewLog().replicas(2)));
    fails(BAD_INPUT, () -> client.create("half \ud83d"));
    thrown(NullPointerException.class, () -> client.log(null));
  }

  static void writingAndReading() {
    Log log = client.create("speeds");
    for (int n = 1; n <= 4; n++) {
      same((long) n, log.append(new byte[n], Instant.ofEpochSecond(n, 7)));
    }
    fails(BAD_INPUT, () -> log.append(new byte[(1 << 20) + 1]));
    fails(BAD_INPUT, () -> log.append(new byte[0], Instant.MAX));
    same(new LogRecord("speeds@main", 4, Instant.ofEpochSecond(4, 7), new byte[4]), log.getAsync(-1).join());
    fails(NOT_FOUND, () -> log.get(5));
    same(List.of(4L, 1L, 0L), List.of(log.info().size(), log.info().first(), log.backlog()));

    same(List.of(1L, 2L, 3L, 4L), numbers(client.read("spe*", Query.all().since(Instant.MIN).until(Instant.MAX))));
    same(List.of(2L, 3L), numbers(log.read(Query.all().from(-3).count(2))));
    same(List.of(2L), numbers(log.read(Query.all().since(Instant.ofEpochSecond(2)).until(Instant.ofEpochSecond(3)))));
    try (LogReader reader = log.read(Query.all().cursor("mine"))) {
      reader.next();
      same(true, reader.iterator().hasNext());
      reader.commit();
      reader.next();
    }
    same(List.of(2L, 3L, 4L), numbers(log.read(Query.all().cursor("mine"))));
  }

  static void futuresOfManyThreads() {
    Log log = client.create("busy");
    Map<String, CompletableFuture<Long>> sent = new ConcurrentHashMap<>();
    try (LogWriter writer = log.writer()) {
      fails(BAD_INPUT, () -> writer.send(new byte[(1 << 20) + 1]));
      IntStream.range(0, 20_000).parallel().mapToObj(String::valueOf).forEach(it -> sent.put(it, writer.send(it)));
    }
    for (LogRecord record : log.read(Query.all())) {
      same(record.n(), sent.remove(record.text()).getNow(null));
    }
    same(Map.of(), sent);
  }

  static void anActionMayCloseItsWriter() {
    LogWriter writer = client.create("brief").writer();
    CompletableFuture<Long> first = writer.send("a");
    CompletableFuture<Long> second = writer.send("b");
    first.thenRun(writer::close).join();
    same(2L, second.join());
  }

  static void waitsEnd() throws Exception {
    Log log = client.create("quiet");
    LogReader reader = log.follow(Query.all());
    fails(TIMED_OUT, () -> reader.next(Duration.ofMillis(20)));
    Thread.currentThread().interrupt();
    fails(INTERRUPTED, reader::next);
    same(true, Thread.interrupted());

    thrown(CompletionException.class, reader.nextAsync().orTimeout(20, TimeUnit.MILLISECONDS)::join);
    same(true, reader.nextAsync().cancel(true));
    CompletableFuture<Optional<LogRecord>> next = reader.nextAsync();
    try (LogWriter writer = log.writer()) {
      writer.send("kept");
      Thread.currentThread().interrupt();
    }
    same(true, Thread.interrupted());
    same("kept", next.join().orElseThrow().text());

    CompletableFuture<Optional<LogRecord>> never = reader.nextAsync();
    thrown(TimeoutException.class, () -> never.get(100, TimeUnit.MILLISECONDS));
    reader.close();
    same(IllegalStateException.class, thrown(CompletionException.class, never::join).getCause().getClass());
  }

  static void valuesAndMail() {
    byte[] binary = {0, -1};
    Instant expires = client.putAsync("mode", binary, Duration.ofMinutes(1)).join();
    Value value = client.getAsync("mode", "admin").join().get(0);
    same(List.of(true, "admin@main", expires), List.of(Arrays.equals(binary, value.data()), value.author(), value.expires()));
    client.remove("mode", binary);
    same(List.of(), client.get("mode", null));
    fails(BAD_INPUT, () -> client.put("mode", binary, Duration.ofDays(8)));

    String id = client.sendMailAsync(List.of("admin"), "hot".getBytes(UTF_8), "once").join();
    same(id, client.sendMail(List.of("admin"), "hot".getBytes(UTF_8), "once"));
    try (Mailbox mailbox = client.followMail()) {
      Message message = mailbox.iterator().next();
      same(List.of(id, "admin@main", "hot"), List.of(message.id(), message.from(), new String(message.body(), UTF_8)));
      mailbox.acknowledge(message);
    }
    same(0L, client.mailbox().stream().count());
  }

  static void closedHandlesThrow() {
    Log log = client.log("speeds");
    LogWriter writer = log.writer();
    LogReader reader = log.read(Query.all());
    Iterator<LogRecord> records = reader.iterator();
    Mailbox mailbox = client.mailbox();
    records.next();
    CompletableFuture<Long> last = writer.send("last");
    client.close();
    client.close();
    same(5L, last.getNow(null));
    List<Work> uses =
        List.of(client::sync, log::info, () -> log.append(""), () -> writer.send(""), writer::flush, records::hasNext, mailbox::next);
    uses.forEach(use -> thrown(IllegalStateException.class, use));
  }

  interface Work {
    void run() throws Exception;
  }

  static List<Long> numbers(LogReader reader) {
    try (Stream<LogRecord> records = reader.stream()) {
      return records.map(LogRecord::n).toList();
    }
  }

  static void same(Object expected, Object got) {
    if (!expected.equals(got)) {
      throw new AssertionError("expected " + expected + ", got " + got);
    }
  }

  static void fails(VinelogException.Kind kind, Work work) {
    same(kind, thrown(VinelogException.class, work).kind());
  }

  static <T extends Exception> T thrown(Class<T> expected, Work work) {
    try {
      work.run();
    } catch (Exception error) {
      if (expected.isInstance(error)) {
        return expected.cast(error);
      }
      throw new AssertionError("expected " + expected, error);
    }
    throw new AssertionError("expected " + expected);
  }
}
