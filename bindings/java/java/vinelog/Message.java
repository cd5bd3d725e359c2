package vinelog;

import java.time.Instant;
import java.util.List;
import java.util.Optional;

/**
 * One message.
 *
 * @param id 32 hex digits
 * @param from its sender, by the servers' word
 * @param to the names that it was sent to
 * @param time when a server accepted it
 * @param returns the id of the message that it brings back, if it does
 * @param body its body
 */
public record Message(String id, String from, List<String> to, Instant time, Optional<String> returns, byte[] body) {}
