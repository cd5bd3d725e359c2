package vinelog;

/** The number of one of the library's objects, until that is closed. */
class Handle {
  private final Client client;
  private final String what;
  private final long number;
  private volatile boolean isClosed;

  /** Its client, if it has one, closes it too. */
  Handle(Client client, String what, long number) {
    this.client = client;
    this.what = what;
    this.number = number;
    if (client != null) {
      client.open.add(this);
      if (client.isClosing) {
        client.open.remove(this);
        Native.free(number);
        throw new IllegalStateException("the client is closed");
      }
    }
  }

  final long number() {
    if (isClosed) {
      throw new IllegalStateException("the " + what + " is closed");
    }
    return number;
  }

  /** An interrupt does not cut this short, since a writer would lose what it has not flushed. */
  final void close() {
    boolean wasInterrupted = false;
    try {
      while (!isClosed) {
        wasInterrupted |= Thread.interrupted();
        try {
          new Request("close").to(number);
          isClosed = true;
        } catch (VinelogException error) {
          isClosed = error.kind() != VinelogException.Kind.INTERRUPTED;
          if (isClosed) {
            throw error;
          }
        } catch (IllegalStateException closedByAnother) {
          isClosed = true;
        }
      }
    } finally {
      release(number);
      if (client != null) {
        client.open.remove(this);
      }
      if (wasInterrupted) {
        Thread.currentThread().interrupt();
      }
    }
  }

  void release(long closed) {
    Native.free(closed);
  }
}
