package vinelog;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/**
 * A future whose work and whose cancelling race for one claim, so that no result is taken and then dropped.
 *
 * @param <T> its result
 */
final class Claim<T> extends CompletableFuture<T> {
  private final AtomicBoolean isOpen = new AtomicBoolean(true);

  static <T> CompletableFuture<T> when(BooleanSupplier isReady, Supplier<T> take) {
    Claim<T> claim = new Claim<>();
    Client.THREADS.execute(() -> claim.run(isReady, take));
    return claim;
  }

  @Override
  public boolean cancel(boolean mayInterrupt) {
    return isOpen.getAndSet(false) ? super.cancel(mayInterrupt) : isCancelled();
  }

  @Override
  public boolean complete(T value) {
    return isOpen.getAndSet(false) && super.complete(value);
  }

  @Override
  public boolean completeExceptionally(Throwable error) {
    return isOpen.getAndSet(false) && super.completeExceptionally(error);
  }

  private void run(BooleanSupplier isReady, Supplier<T> take) {
    try {
      while (isOpen.get()) {
        if (isReady.getAsBoolean() && isOpen.getAndSet(false)) {
          super.complete(take.get());
        }
      }
    } catch (RuntimeException | Error error) {
      super.completeExceptionally(error);
    }
  }
}
