package vinelog;

/** A server sent what the writer did not sign: the log is altered, rolled back or forked. */
public final class VerificationException extends VinelogException {
  private static final long serialVersionUID = 1;

  VerificationException(String message) {
    super(Kind.VERIFICATION, message);
  }
}
