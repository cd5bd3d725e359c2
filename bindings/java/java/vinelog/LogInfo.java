package vinelog;

/**
 * How far a log has come, verified.
 *
 * @param size the number of the newest record
 * @param first the number of the oldest that is kept
 * @param checkpoint the newest checkpoint, as a signed note
 */
public record LogInfo(long size, long first, String checkpoint) {}
