package vinelog;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Function;

/** The result of an operation, in Borsh. A failure is thrown when it is made. */
final class Reply {
  private final ByteBuffer in;

  Reply(byte[] bytes) {
    in = ByteBuffer.wrap(bytes).order(ByteOrder.LITTLE_ENDIAN);
    int status = Byte.toUnsignedInt(in.get());
    if (status != 0) {
      throw failure(status, text(), number(), number());
    }
  }

  boolean hasMore() {
    return in.hasRemaining();
  }

  boolean flag() {
    return in.get() != 0;
  }

  long number() {
    return in.getLong();
  }

  Instant millis() {
    return Instant.ofEpochMilli(number());
  }

  byte[] bytes() {
    byte[] bytes = new byte[in.getInt()];
    in.get(bytes);
    return bytes;
  }

  String text() {
    return new String(bytes(), StandardCharsets.UTF_8);
  }

  LogRecord record(String log) {
    return new LogRecord(log, number(), Instant.ofEpochSecond(0, number()), bytes());
  }

  <T> List<T> list(Function<Reply, T> item) {
    List<T> items = new ArrayList<>();
    for (int left = in.getInt(); left > 0; left--) {
      items.add(item.apply(this));
    }
    return List.copyOf(items);
  }

  private static RuntimeException failure(int status, String message, long first, long second) {
    return switch (status) {
      case 2 -> new VinelogException(VinelogException.Kind.BAD_INPUT, message);
      case 3 -> new VerificationException(message);
      case 4 -> new VinelogException(VinelogException.Kind.NOT_FOUND, message);
      case 5 -> new VinelogException(VinelogException.Kind.NOT_ALLOWED, message);
      case 6 -> new VinelogException(VinelogException.Kind.TRY_LATER, message);
      case 7 -> new JournaledException(message, first);
      case 8 -> new VinelogException(VinelogException.Kind.UNKNOWN_OUTCOME, message);
      case 9 -> new TrimmedException(message, first, second);
      case 10 -> new VinelogException(VinelogException.Kind.NAME_TAKEN, message);
      case 11 -> new VinelogException(VinelogException.Kind.TIMED_OUT, message);
      case 12 -> new IllegalStateException(message);
      case 255 -> new VinelogException(VinelogException.Kind.INTERRUPTED, message);
      default -> new VinelogException(VinelogException.Kind.FAILED, message);
    };
  }
}
