package vinelog;

/** Records are safe in the journal, and not yet acknowledged. Do not append them again. */
public final class JournaledException extends VinelogException {
  private static final long serialVersionUID = 1;

  private final long waiting;

  JournaledException(String message, long waiting) {
    super(Kind.JOURNALED, message);
    this.waiting = waiting;
  }

  /** How many records wait. */
  public long waiting() {
    return waiting;
  }
}
