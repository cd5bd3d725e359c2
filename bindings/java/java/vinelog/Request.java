package vinelog;

import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.time.Instant;
import java.util.Arrays;
import java.util.Collection;
import java.util.Objects;
import java.util.function.BiConsumer;

/** An operation and its arguments, in Borsh. */
final class Request {
  private static final Instant EARLIEST = Instant.EPOCH.plusNanos(Long.MIN_VALUE / 1_000_000_000 * 1_000_000_000);
  private static final Instant LATEST = Instant.EPOCH.plusNanos(Long.MAX_VALUE);

  private final ByteArrayOutputStream out = new ByteArrayOutputStream();

  Request(String operation) {
    text(operation);
  }

  Reply to(long handle) {
    return new Reply(Native.call(handle, out.toByteArray()));
  }

  Request flag(boolean value) {
    return number(value ? 1 : 0, 1);
  }

  Request number(long value) {
    return number(value, Long.BYTES);
  }

  Request number(long value, int length) {
    for (int at = 0; at < length; at++) {
      out.write((int) (value >> (8 * at)));
    }
    return this;
  }

  Request bytes(byte[] value) {
    number(value.length, Integer.BYTES);
    out.writeBytes(value);
    return this;
  }

  Request text(String value) {
    return bytes(utf8(value));
  }

  <T> Request optional(T value, BiConsumer<Request, T> add) {
    flag(value != null);
    if (value != null) {
      add.accept(this, value);
    }
    return this;
  }

  Request optionalText(String value) {
    return optional(value, Request::text);
  }

  Request optionalNumber(Long value) {
    return optional(value, Request::number);
  }

  <T> Request list(Collection<T> values, BiConsumer<Request, T> add) {
    number(values.size(), Integer.BYTES);
    values.forEach(value -> add.accept(this, value));
    return this;
  }

  /** {@code getBytes} would turn half of a surrogate pair into a question mark. */
  static byte[] utf8(String text) {
    try {
      ByteBuffer encoded = StandardCharsets.UTF_8.newEncoder().encode(CharBuffer.wrap(Objects.requireNonNull(text, "text")));
      return Arrays.copyOf(encoded.array(), encoded.limit());
    } catch (CharacterCodingException error) {
      throw new VinelogException(VinelogException.Kind.BAD_INPUT, "a string has half of a surrogate pair");
    }
  }

  /** For a record's own time. */
  static long nanos(Instant time) {
    if (time.isBefore(EARLIEST) || time.isAfter(LATEST)) {
      throw new VinelogException(VinelogException.Kind.BAD_INPUT, time + " is not between the years 1678 and 2261");
    }
    return time.getEpochSecond() * 1_000_000_000 + time.getNano();
  }

  /** For the end of a range, which may lie beyond any record's time. */
  static long bound(Instant time) {
    return time.isBefore(EARLIEST) ? Long.MIN_VALUE : time.isAfter(LATEST) ? Long.MAX_VALUE : nanos(time);
  }

  static long millis(Duration duration) {
    if (Objects.requireNonNull(duration, "duration").isNegative()) {
      throw new VinelogException(VinelogException.Kind.BAD_INPUT, "a duration cannot be " + duration);
    }
    return duration.getSeconds() < Long.MAX_VALUE / 1001 ? duration.toMillis() : Long.MAX_VALUE;
  }

  static long unsigned(long value, String name) {
    if (value < 0) {
      throw new VinelogException(VinelogException.Kind.BAD_INPUT, name + " cannot be " + value);
    }
    return value;
  }
}
