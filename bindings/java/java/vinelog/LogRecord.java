package vinelog;

import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.Arrays;
import java.util.Objects;

/**
 * A verified record.
 *
 * @param log its log's full name
 * @param n its number, from 1
 * @param time the writer's time
 * @param data its payload, in an array of its own
 */
public record LogRecord(String log, long n, Instant time, byte[] data) {
  /** Its payload, as UTF-8. */
  public String text() {
    return new String(data, StandardCharsets.UTF_8);
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof LogRecord that
        && n == that.n
        && log.equals(that.log)
        && time.equals(that.time)
        && Arrays.equals(data, that.data);
  }

  @Override
  public int hashCode() {
    return Objects.hash(log, n);
  }
}
