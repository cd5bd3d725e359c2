package vinelog;

import java.lang.ref.Cleaner;
import java.lang.ref.Reference;
import java.time.Duration;
import java.time.Instant;
import java.util.Collections;
import java.util.Map;
import java.util.Optional;
import java.util.TreeMap;
import java.util.concurrent.CompletableFuture;
import java.util.function.LongFunction;

/** A log whose name and metadata are verified. It works until its client is closed, from any number of threads. */
public final class Log {
  private static final Cleaner CLEANER = Cleaner.create();

  private final Client client;
  private final long handle;
  private final String name;
  private final String id;
  private final boolean isPublic;
  private final Map<String, String> meta = new TreeMap<>();
  private final Duration keepFor;
  private final Long keepBytes;

  Log(Client client, Reply reply) {
    long number = reply.number();
    client.logs.add(number);
    CLEANER.register(
        this,
        () -> {
          client.logs.remove(number);
          Native.free(number);
        });
    this.client = client;
    handle = number;
    name = reply.text();
    id = reply.text();
    isPublic = reply.flag();
    reply.list(in -> Map.entry(in.text(), in.text())).forEach(field -> meta.put(field.getKey(), field.getValue()));
    keepFor = reply.flag() ? Duration.ofSeconds(reply.number()) : null;
    keepBytes = reply.flag() ? reply.number() : null;
  }

  /** Its full name. */
  public String name() {
    return name;
  }

  /** 64 hex digits, which are all that one needs to verify it. */
  public String id() {
    return id;
  }

  /** Whether its records are unencrypted. */
  public boolean isPublic() {
    return isPublic;
  }

  /** The fields that it was made with. */
  public Map<String, String> meta() {
    return Collections.unmodifiableMap(meta);
  }

  /** For how long it keeps records, if it trims by age. */
  public Optional<Duration> keepFor() {
    return Optional.ofNullable(keepFor);
  }

  /** How much of them it keeps, if it trims by size. */
  public Optional<Long> keepBytes() {
    return Optional.ofNullable(keepBytes);
  }

  /** Asks how far it has come. */
  public LogInfo info() {
    Reply reply = with(new Request("info")::to);
    return new LogInfo(reply.number(), reply.number(), reply.text());
  }

  /** How many of its records wait in this home's journal. This asks no server. */
  public long backlog() {
    return with(new Request("backlog")::to).number();
  }

  /** Appends a record, and returns its number once a majority of the replicas has synced it. */
  public long append(byte[] data) {
    return with(new Request("append").bytes(data).optionalNumber(null)::to).number();
  }

  /** The same, for text as UTF-8. */
  public long append(String text) {
    return append(Request.utf8(text));
  }

  /** The same, for a record that has a time of its own. */
  public long append(byte[] data, Instant time) {
    return with(new Request("append").bytes(data).optionalNumber(Request.nanos(time))::to).number();
  }

  /** Opens a writer, which sends many records without waiting for each. */
  public LogWriter writer() {
    return new LogWriter(client, with(new Request("writer")::to).number());
  }

  /** The record with a number, from 1. A negative one counts from the end: -1 is the newest. */
  public LogRecord get(long n) {
    Reply reply = with(new Request("get").number(n)::to);
    return reply.record(reply.text());
  }

  /** The same, without waiting. */
  public CompletableFuture<LogRecord> getAsync(long n) {
    return CompletableFuture.supplyAsync(() -> get(n), Client.THREADS);
  }

  /** Reads records. */
  public LogReader read(Query query) {
    return with(number -> query.open(client, new Request("read"), number, false));
  }

  /** The same, and then waits for new ones, across lost connections and with no gap. */
  public LogReader follow(Query query) {
    return with(number -> query.open(client, new Request("read"), number, true));
  }

  @Override
  public String toString() {
    return name;
  }

  /** Keeps the cleaner from freeing the handle meanwhile. */
  private <T> T with(LongFunction<T> work) {
    try {
      return work.apply(handle);
    } finally {
      Reference.reachabilityFence(this);
    }
  }
}
