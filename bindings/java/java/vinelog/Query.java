package vinelog;

import java.time.Instant;
import java.util.Objects;
import java.util.function.Consumer;

/** Which records to read. Each method returns a new query. */
public final class Query {
  private Long from;
  private Long count;
  private Long since;
  private Long until;
  private String cursor;
  private String owner;

  private Query() {}

  /** For a read, all records that are kept. For a follower, those that come from now on. */
  public static Query all() {
    return new Query();
  }

  /** Starts at record {@code n}, from 1. A negative one counts from the end: -1 is the newest. */
  public Query from(long n) {
    return with(query -> query.from = n);
  }

  /** Ends after this many records. */
  public Query count(long most) {
    return with(query -> query.count = Request.unsigned(most, "a count"));
  }

  /** Takes only records of this time or later. */
  public Query since(Instant time) {
    return with(query -> query.since = Request.bound(time));
  }

  /** Takes only records before this time. Following ends when this machine's clock reaches it. */
  public Query until(Instant time) {
    return with(query -> query.until = Request.bound(time));
  }

  /** Goes on from where the cursor of this name was last {@linkplain LogReader#commit committed}. */
  public Query cursor(String name) {
    return with(query -> query.cursor = Objects.requireNonNull(name));
  }

  /** Makes a pattern match this user's logs, in place of your own. */
  public Query owner(String name) {
    return with(query -> query.owner = Objects.requireNonNull(name));
  }

  LogReader open(Client client, Request request, long handle, boolean follows) {
    request.optionalNumber(from).optionalNumber(count).optionalNumber(since).optionalNumber(until);
    Reply reply = request.flag(follows).optionalText(cursor).optionalText(owner).to(handle);
    return new LogReader(client, reply.number(), cursor != null);
  }

  private Query with(Consumer<Query> change) {
    Query copy = new Query();
    copy.from = from;
    copy.count = count;
    copy.since = since;
    copy.until = until;
    copy.cursor = cursor;
    copy.owner = owner;
    change.accept(copy);
    return copy;
  }
}
