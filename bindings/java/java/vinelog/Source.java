package vinelog;

import java.time.Duration;
import java.util.Iterator;
import java.util.Optional;
import java.util.Spliterator;
import java.util.Spliterators;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Stream;
import java.util.stream.StreamSupport;

/**
 * Records or messages, each handed out once. A failure is thrown, and is never the end. One thread takes from it at a
 * time, and any other may close it.
 *
 * @param <T> what it gives
 */
public abstract sealed class Source<T> implements Iterable<T>, AutoCloseable permits LogReader, Mailbox {
  final Handle handle;

  Source(Handle handle) {
    this.handle = handle;
  }

  /** The next one, or null at the end. */
  abstract T fetch(Long timeoutMs);

  /** Waits for a moment, and says whether {@link #fetch} would return at once. */
  boolean isReady() {
    return new Request("ready").to(handle.number()).flag();
  }

  /** Waits for the next one without taking it, so that a commit does not cover it. */
  boolean hasNext() {
    return new Request("hasNext").to(handle.number()).flag();
  }

  private T take(Long timeoutMs) {
    if (Thread.currentThread().isInterrupted()) {
      throw VinelogException.interrupted();
    }
    return fetch(timeoutMs);
  }

  /** Waits for the next one. It is empty at the end. */
  public final Optional<T> next() {
    return Optional.ofNullable(take(null));
  }

  /** The same, and throws {@link VinelogException.Kind#TIMED_OUT} if none comes in time. */
  public final Optional<T> next(Duration timeout) {
    return Optional.ofNullable(take(Request.millis(timeout)));
  }

  /** The same, without waiting. If it is cancelled or times out, it has taken nothing. */
  public final CompletableFuture<Optional<T>> nextAsync() {
    handle.number();
    return Claim.when(this::isReady, this::next);
  }

  /** Goes on from where it is. {@code hasNext} waits. */
  @Override
  public final Iterator<T> iterator() {
    handle.number();
    return new Iterator<>() {
      @Override
      public boolean hasNext() {
        handle.number();
        return Source.this.hasNext();
      }

      @Override
      public T next() {
        return Source.this.next().orElseThrow();
      }
    };
  }

  /** The same as a stream, whose closing closes this. */
  public final Stream<T> stream() {
    return StreamSupport.stream(Spliterators.spliteratorUnknownSize(iterator(), Spliterator.ORDERED), false)
        .onClose(this::close);
  }

  /** Closes it. A thread that is waiting on it gets an {@link IllegalStateException}. */
  @Override
  public final void close() {
    handle.close();
  }
}
