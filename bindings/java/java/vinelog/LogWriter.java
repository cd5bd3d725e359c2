package vinelog;

import java.time.Instant;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantLock;

/**
 * Appends to one log without waiting for each record. Records are stored in the order in which they are sent, each
 * once. Any number of threads may share it. Close it before the program ends, or records may be lost.
 *
 * <p>One thread completes its futures, in order, so an action on one must not wait for a later one.
 */
public final class LogWriter implements AutoCloseable {
  /** Senders wait while this many futures are not complete. */
  private static final int MAX_OWED = 1 << 16;

  /** Whether this thread completes the futures of any writer. It must then not wait for those of another. */
  private static final ThreadLocal<Boolean> IS_COMPLETER = ThreadLocal.withInitial(() -> false);

  private final Handle handle;
  /** Keeps the library's queue and {@link #owed} in one order. */
  private final Lock sending = new ReentrantLock();
  /** It is also the lock for the field below. */
  private final Queue<CompletableFuture<Long>> owed = new ArrayDeque<>();

  private boolean isCompleting;

  LogWriter(Client client, long number) {
    handle =
        new Handle(client, "writer", number) {
          @Override
          void release(long closed) {
            if (awaitCompletion()) {
              super.release(closed);
            } else {
              Client.THREADS.execute(() -> release(closed));
            }
          }
        };
  }

  /** Queues a record, and waits only while the queue is full. The future has its number, once a majority has synced it. */
  public CompletableFuture<Long> send(byte[] data) {
    return send(data, false, 0);
  }

  /** The same, for text as UTF-8. */
  public CompletableFuture<Long> send(String text) {
    return send(Request.utf8(text));
  }

  /** The same, for a record that has a time of its own. */
  public CompletableFuture<Long> send(byte[] data, Instant time) {
    return send(data, true, Request.nanos(time));
  }

  /** Waits until all that was sent is acknowledged. A {@link JournaledException} says that it is safe in the journal. */
  public void flush() {
    new Request("flush").to(handle.number());
  }

  /** Flushes it, completes its futures, and closes it whatever that throws. */
  @Override
  public void close() {
    handle.close();
  }

  private CompletableFuture<Long> send(byte[] data, boolean hasTime, long timeNs) {
    Objects.requireNonNull(data, "data");
    awaitRoom();
    CompletableFuture<Long> future = new CompletableFuture<>();
    sending.lock();
    try {
      long number = handle.number();
      if (!Native.trySend(number, data, hasTime, timeNs)) {
        new Request("send").bytes(data).optionalNumber(hasTime ? timeNs : null).to(number);
      }
      synchronized (owed) {
        owed.add(future);
        if (!isCompleting) {
          isCompleting = true;
          Client.THREADS.execute(() -> complete(number));
        }
      }
    } finally {
      sending.unlock();
    }
    return future;
  }

  private void complete(long number) {
    while (true) {
      int most;
      synchronized (owed) {
        owed.notifyAll();
        most = owed.size();
        isCompleting = most > 0;
        IS_COMPLETER.set(isCompleting);
        if (!isCompleting) {
          return;
        }
      }
      // An action may have interrupted this thread, which would cost an acknowledgement.
      Thread.interrupted();
      List<Long> numbers;
      try {
        numbers = new Request("acks").number(most, Integer.BYTES).to(number).list(Reply::number);
      } catch (RuntimeException error) {
        take(1).get(0).completeExceptionally(error);
        continue;
      }
      List<CompletableFuture<Long>> futures = take(numbers.size());
      for (int at = 0; at < futures.size(); at++) {
        futures.get(at).complete(numbers.get(at));
      }
    }
  }

  private List<CompletableFuture<Long>> take(int count) {
    List<CompletableFuture<Long>> futures = new ArrayList<>(count);
    synchronized (owed) {
      while (futures.size() < count) {
        futures.add(owed.remove());
      }
    }
    return futures;
  }

  private void awaitRoom() {
    synchronized (owed) {
      while (owed.size() >= MAX_OWED && !IS_COMPLETER.get()) {
        try {
          owed.wait();
        } catch (InterruptedException interrupt) {
          Thread.currentThread().interrupt();
          throw VinelogException.interrupted();
        }
      }
    }
  }

  /** Waits until every future is complete, unless this is an action on a future. */
  private boolean awaitCompletion() {
    if (IS_COMPLETER.get()) {
      return false;
    }
    // A send that is under way notes its future before it lets go of this.
    sending.lock();
    sending.unlock();
    boolean wasInterrupted = false;
    synchronized (owed) {
      while (isCompleting) {
        try {
          owed.wait();
        } catch (InterruptedException interrupt) {
          wasInterrupted = true;
        }
      }
    }
    if (wasInterrupted) {
      Thread.currentThread().interrupt();
    }
    return true;
  }
}
