import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.time.Instant;
import java.util.HexFormat;
import vinelog.*;

/** Writes lines of {@code TIME HEX} to a log, or prints it as {@code N TIME HEX}. It exits as the command would. */
class Peer {
  public static void main(String[] args) {
    try (Client client = Client.open()) {
      Log log = client.log(args[1]);
      if (args[0].equals("write")) {
        write(log);
      } else {
        print(log);
      }
    } catch (VerificationException error) {
      System.err.println(error.getMessage());
      System.exit(3);
    } catch (JournaledException error) {
      System.err.println(error.waiting() + " wait: " + error.getMessage());
      System.exit(7);
    }
  }

  static void write(Log log) {
    try (LogWriter writer = log.writer()) {
      new BufferedReader(new InputStreamReader(System.in))
          .lines()
          .map(line -> line.split(" ", 2))
          .forEach(it -> writer.send(HexFormat.of().parseHex(it[1]), Instant.EPOCH.plusNanos(Long.parseLong(it[0]))));
    }
  }

  static void print(Log log) {
    LogReader reader = log.read(Query.all());
    try {
      for (LogRecord record : reader) {
        long time = Duration.between(Instant.EPOCH, record.time()).toNanos();
        System.out.println(record.n() + " " + time + " " + HexFormat.of().formatHex(record.data()));
      }
    } catch (VerificationException error) {
      reader.iterator().hasNext();
    }
  }
}
