package vinelog;

import java.time.Instant;

/**
 * A value that its author signed, and that has not expired.
 *
 * @param data its bytes
 * @param author their full name
 * @param expires when it ends, unless it is put again
 */
public record Value(byte[] data, String author, Instant expires) {}
