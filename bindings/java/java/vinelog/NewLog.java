package vinelog;

import java.time.Duration;
import java.util.Map;
import java.util.TreeMap;

/** What is fixed about a log when it is made. The default is a private log that keeps everything. */
public final class NewLog {
  private final Map<String, String> meta = new TreeMap<>();
  private boolean isPublic;
  private boolean mayExist;
  private Long keepSeconds;
  private Long keepBytes;
  private Long replicas;

  /** The default. */
  public NewLog() {}

  /** Stores the records unencrypted, for anyone to read. */
  public NewLog asPublic() {
    isPublic = true;
    return this;
  }

  /** Opens the log if it exists, offline too, unless it is another's or is not as private or public. */
  public NewLog mayExist() {
    mayExist = true;
    return this;
  }

  /** Adds a field to the metadata, which servers can read. */
  public NewLog meta(String key, String value) {
    meta.put(key, value);
    return this;
  }

  /** Trims records that arrived longer ago. */
  public NewLog keepFor(Duration age) {
    keepSeconds = -Math.floorDiv(-Request.millis(age), 1000);
    return this;
  }

  /** Trims records beyond this size. */
  public NewLog keepBytes(long bytes) {
    keepBytes = Request.unsigned(bytes, "a size");
    return this;
  }

  /** Keeps the log on 1, 3 or 5 servers. The default is 3, or 1 until there are three. */
  public NewLog replicas(int count) {
    replicas = Math.min(Request.unsigned(count, "replicas"), 255);
    return this;
  }

  Request addTo(Request request) {
    request.flag(isPublic).flag(mayExist);
    request.list(meta.entrySet(), (out, field) -> out.text(field.getKey()).text(field.getValue()));
    return request.optionalNumber(keepSeconds).optionalNumber(keepBytes).optional(replicas, (out, n) -> out.number(n, 1));
  }
}
