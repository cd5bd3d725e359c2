package vinelog;

/** Verified records, in their log's order. After a {@link TrimmedException} it can go on; any other failure is final. */
public final class LogReader extends Source<LogRecord> {
  private final boolean hasCursor;
  private Reply batch;
  private String log;

  LogReader(Client client, long number, boolean hasCursor) {
    super(new Handle(client, "reader", number));
    this.hasCursor = hasCursor;
  }

  /** Saves, durably, that the query's cursor has dealt with every record that was taken so far. */
  public void commit() {
    new Request("commit").to(handle.number());
  }

  @Override
  boolean isReady() {
    return hasBatch() || super.isReady();
  }

  @Override
  boolean hasNext() {
    return hasBatch() || super.hasNext();
  }

  private synchronized boolean hasBatch() {
    return batch != null && batch.hasMore();
  }

  @Override
  synchronized LogRecord fetch(Long timeoutMs) {
    long number = handle.number();
    if (!hasBatch()) {
      // A commit covers all that has crossed, so with a cursor they cross one at a time.
      batch = new Request("next").optionalNumber(timeoutMs).flag(!hasCursor).to(number);
      log = batch.text();
    }
    return batch.hasMore() ? batch.record(log) : null;
  }
}
