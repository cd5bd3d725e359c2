package vinelog;

/** Records were trimmed before they were read. A reader can go on after this. */
public final class TrimmedException extends VinelogException {
  private static final long serialVersionUID = 1;

  private final long first;
  private final long last;

  TrimmedException(String message, long first, long last) {
    super(Kind.TRIMMED, message);
    this.first = first;
    this.last = last;
  }

  /** The number of the first that was missed. */
  public long first() {
    return first;
  }

  /** The number of the last. */
  public long last() {
    return last;
  }
}
