package vinelog;

import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;

/**
 * One home's way to its network. It connects when it first needs to, and any number of threads may share it.
 *
 * <p>Failures are {@link VinelogException}s, and using anything that is closed throws {@link IllegalStateException}.
 * Events that are no failures, such as a lost connection, go to the {@link System.Logger} {@code vinelog}.
 */
public final class Client implements AutoCloseable {
  /** For work that waits, and for completing futures. */
  static final Executor THREADS =
      Executors.newCachedThreadPool(
          work -> {
            Thread thread = new Thread(work, "vinelog");
            thread.setDaemon(true);
            return thread;
          });

  /** What has been opened from it and not closed. */
  final Set<Handle> open = ConcurrentHashMap.newKeySet();

  /** The handles of its logs, which would keep its connections open until they are collected. */
  final Set<Long> logs = ConcurrentHashMap.newKeySet();

  volatile boolean isClosing;

  private final Handle handle;

  private Client(long number) {
    handle = new Handle(null, "client", number);
  }

  /** Opens the home of the {@code vinelog} command, with its settings. */
  public static Client open() {
    return open(null, null);
  }

  /** Opens a home, with servers as {@code HOST:PORT[,...]}. Null for either keeps the default. */
  public static Client open(Path home, String servers) {
    Request request = new Request("open").optionalText(home == null ? null : home.toString()).optionalText(servers);
    return new Client(request.to(0).number());
  }

  /** Makes the home a user's device, by an invite, and returns the user's name. */
  public String join(String invite) {
    return new Request("join").text(invite).to(handle.number()).text();
  }

  /** Sends what waits in the home's journals, and gives new readers their keys. */
  public void sync() {
    new Request("sync").to(handle.number());
  }

  /** Makes a private log that keeps everything. */
  public Log create(String name) {
    return create(name, new NewLog());
  }

  /** Makes a log that this home writes. */
  public Log create(String name, NewLog settings) {
    return new Log(this, settings.addTo(new Request("create").text(name)).to(handle.number()));
  }

  /** Opens a log by its name or id, offline too if this home has used it. */
  public Log log(String name) {
    return new Log(this, new Request("log").text(name).to(handle.number()));
  }

  /** Reads a log, or all that match a name with {@code *} in it. */
  public LogReader read(String logs, Query query) {
    return query.open(this, new Request("read").text(logs), handle.number(), false);
  }

  /** The same, and then waits for new records. A pattern also takes in the logs that are made later. */
  public LogReader follow(String logs, Query query) {
    return query.open(this, new Request("read").text(logs), handle.number(), true);
  }

  /** Puts a value beside any others under a key, and returns when it expires. All users can read it. */
  public Instant put(String key, byte[] value, Duration ttl) {
    return new Request("put").text(key).bytes(value).number(Request.millis(ttl)).to(handle.number()).millis();
  }

  /** The same, without waiting. */
  public CompletableFuture<Instant> putAsync(String key, byte[] value, Duration ttl) {
    byte[] copy = value.clone();
    return CompletableFuture.supplyAsync(() -> put(key, copy, ttl), THREADS);
  }

  /** The values that the user {@code by} put under a key, or with null anyone's. */
  public List<Value> get(String key, String by) {
    Reply reply = new Request("get").text(key).optionalText(by).to(handle.number());
    return reply.list(in -> new Value(in.bytes(), in.text(), in.millis()));
  }

  /** The same, without waiting. */
  public CompletableFuture<List<Value>> getAsync(String key, String by) {
    return CompletableFuture.supplyAsync(() -> get(key, by), THREADS);
  }

  /** Removes a value that this user put. */
  public void remove(String key, byte[] value) {
    new Request("remove").text(key).bytes(value).to(handle.number());
  }

  /** Sends text to one user or group, and returns the message's id. */
  public String sendMail(String to, String text) {
    return sendMail(List.of(to), Request.utf8(text), null);
  }

  /** Sends a message. For a week, the same again with the same token adds nothing; null is a new token. */
  public String sendMail(Collection<String> to, byte[] body, String token) {
    return new Request("sendMail").list(to, Request::text).bytes(body).optionalText(token).to(handle.number()).text();
  }

  /** The same, without waiting. */
  public CompletableFuture<String> sendMailAsync(Collection<String> to, byte[] body, String token) {
    List<String> names = List.copyOf(to);
    byte[] copy = body.clone();
    return CompletableFuture.supplyAsync(() -> sendMail(names, copy, token), THREADS);
  }

  /** The mail that waits for this user, the oldest first. */
  public Mailbox mailbox() {
    return new Mailbox(this, new Request("mailbox").flag(false).to(handle.number()).number());
  }

  /** The same, and then waits for more. */
  public Mailbox followMail() {
    return new Mailbox(this, new Request("mailbox").flag(true).to(handle.number()).number());
  }

  /** Closes it and all that was opened from it. A {@link JournaledException} says that records still wait. */
  @Override
  public void close() {
    isClosing = true;
    List<Handle> all = new ArrayList<>(open);
    all.add(handle);
    RuntimeException failure = null;
    for (Handle each : all) {
      try {
        each.close();
      } catch (RuntimeException error) {
        if (failure == null) {
          failure = error;
        } else {
          failure.addSuppressed(error);
        }
      }
    }
    logs.forEach(Native::free);
    if (failure != null) {
      throw failure;
    }
  }
}
