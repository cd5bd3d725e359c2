package vinelog;

/** A failure. Its message gives the cause, and often what to do. */
public class VinelogException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** What a caller should make of a failure. */
  public enum Kind {
    /** Any other failure. */
    FAILED,
    /** An argument is malformed or past a limit. */
    BAD_INPUT,
    /** A {@link VerificationException}. */
    VERIFICATION,
    /** There is no such log, record or user. */
    NOT_FOUND,
    /** This home lacks the right. */
    NOT_ALLOWED,
    /** Nothing was done: no server answers, or you are over your share. */
    TRY_LATER,
    /** A {@link JournaledException}. */
    JOURNALED,
    /** It was sent, and no answer came. */
    UNKNOWN_OUTCOME,
    /** A {@link TrimmedException}. */
    TRIMMED,
    /** Another user, group or log has the name. */
    NAME_TAKEN,
    /** Nothing came in the time that was given. Ask again. */
    TIMED_OUT,
    /** The thread was interrupted, and still is. A read has lost nothing; a write may still be stored. */
    INTERRUPTED
  }

  private final Kind kind;

  VinelogException(Kind kind, String message) {
    super(message);
    this.kind = kind;
  }

  static VinelogException interrupted() {
    return new VinelogException(Kind.INTERRUPTED, "the thread was interrupted");
  }

  /** What to make of it. */
  public Kind kind() {
    return kind;
  }
}
