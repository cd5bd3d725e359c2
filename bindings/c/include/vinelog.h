// The Vinelog client. It signs and encrypts what you append, and verifies all that you read.
//
// - A pointer argument that is null gives VINELOG_BAD_INPUT. For no bytes, pass "" and 0.
// - Strings are UTF-8 and end in a zero. What you pass is only read during the call, and stays yours.
// - A `T **` receives a handle that you own, or null after a failure. Give it once to the function that frees it, when no
//   other thread is using it. Handles may be freed in any order.
// - All other pointers that you receive are borrowed, for as long as their type says.
// - After a failure, `vinelog_error` has the message.
// - Handles do not work in the child of a fork, which opens a client of its own. Close yours before you fork to
//   become a daemon.
//
// cbindgen makes this file from the library's source.

#ifndef VINELOG_H
#define VINELOG_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __GNUC__
#define VINELOG_CHECK __attribute__((warn_unused_result))
#else
#define VINELOG_CHECK
#endif

// As a timeout: wait for as long as it takes.
#define VINELOG_FOREVER -1

// As a record's time: that of this machine's clock. Any other is in nanoseconds since 1970.
#define VINELOG_NOW -9223372036854775807

// What a call came to. Those from 1 to 8 are the exit statuses of the `vinelog` command.
typedef enum vinelog_status {
  // Done.
  VINELOG_OK = 0,
  // Any other failure.
  VINELOG_FAILED = 1,
  // An argument is null, malformed or past a limit.
  VINELOG_BAD_INPUT = 2,
  // A server sent what the writer did not sign: the log is altered, rolled back or forked.
  VINELOG_VERIFICATION = 3,
  // There is no such thing.
  VINELOG_NOT_FOUND = 4,
  // This home lacks the right.
  VINELOG_NOT_ALLOWED = 5,
  // Nothing was done; try later.
  VINELOG_TRY_LATER = 6,
  // Records are safe in the journal, and not yet acknowledged. Do not append them again.
  VINELOG_JOURNALED = 7,
  // It was sent, and the outcome is unknown.
  VINELOG_UNKNOWN = 8,
  // Records were trimmed before they were read. The reader can go on.
  VINELOG_TRIMMED = 9,
  // Another user, group or log has the name.
  VINELOG_NAME_TAKEN = 10,
  // Nothing came in time. Ask again.
  VINELOG_TIMED_OUT = 11,
  // The handle's client is closed, or it was made before a fork.
  VINELOG_CLOSED = 12,
  // There is nothing more, and all before it was verified. This is no error.
  VINELOG_END = 13,
} vinelog_status;

// The outcome of one record that was sent.
typedef struct vinelog_ack vinelog_ack;

// One home's way to its network. Any number of threads may use it at once.
typedef struct vinelog_client vinelog_client;

// A log whose name and metadata are verified. Any number of threads may use it at once.
typedef struct vinelog_log vinelog_log;

// This user's mail, the oldest first. One thread may use it at a time.
typedef struct vinelog_mailbox vinelog_mailbox;

// Records in their log's order. One thread may use it at a time.
typedef struct vinelog_reader vinelog_reader;

// The values under one key. One thread may use it at a time.
typedef struct vinelog_values vinelog_values;

// Appends to one log without waiting for each record. Any number of threads may use it at once.
typedef struct vinelog_writer vinelog_writer;

// A client's settings. A field that is null keeps its default.
typedef struct vinelog_options {
  // The home's folder. The default is that of the `vinelog` command.
  const char *home;
  // "HOST:PORT[,...]". The default is VINELOG_SERVER, or else the servers that the home remembers.
  const char *servers;
  // Is told of events that are no failures, such as a lost connection. It runs on the library's threads, until the
  // client and all of its handles are freed, and must not call the library. By default they go to standard error.
  void (*on_notice)(void *context, const char *notice);
  // Is passed to `on_notice`.
  void *context;
} vinelog_options;

// One field of a log's metadata.
typedef struct vinelog_field {
  // Its name.
  const char *key;
  // Its text.
  const char *value;
} vinelog_field;

// What is fixed when a log is made. All zeros make a private log that keeps everything.
typedef struct vinelog_new_log {
  // Store the records unencrypted, for anyone to read.
  bool is_public;
  // Open the log if it exists, offline too, unless it is another's or differs in `is_public`.
  bool may_exist;
  // 1, 3 or 5 servers. 0 is the default: 3, or 1 until there are three.
  uint8_t replicas;
  // Trim records that arrived longer ago, unless 0.
  uint64_t keep_seconds;
  // Trim records beyond this size, unless 0.
  uint64_t keep_bytes;
  // The metadata, which servers can read. It may be null if there is none.
  const struct vinelog_field *fields;
  // How many fields there are.
  size_t field_count;
} vinelog_new_log;

// What never changes about a log. Its pointers are borrowed from the log, until that is freed.
typedef struct vinelog_metadata {
  // Its full name.
  const char *name;
  // 64 hex digits.
  const char *id;
  // Whether its records are unencrypted.
  bool is_public;
  // For how long it keeps records, or 0.
  uint64_t keep_seconds;
  // How much of them it keeps, or 0.
  uint64_t keep_bytes;
  // Its fields, by key.
  const struct vinelog_field *fields;
  // How many there are.
  size_t field_count;
} vinelog_metadata;

// How far a log has come, verified.
typedef struct vinelog_info {
  // The number of the newest record.
  uint64_t size;
  // The number of the oldest that is kept.
  uint64_t first;
} vinelog_info;

// Bytes that are borrowed. `data` is never null.
typedef struct vinelog_bytes {
  // The first of them.
  const uint8_t *data;
  // How many there are.
  size_t length;
} vinelog_bytes;

// A message. Its pointers are borrowed from its mailbox, until that mailbox's next message or its closing.
typedef struct vinelog_message {
  // 32 hex digits.
  const char *id;
  // Its sender, by the servers' word.
  const char *from;
  // The names that it was sent to.
  const char *const *to;
  // How many those are.
  size_t to_count;
  // When a server accepted it, in nanoseconds since 1970.
  int64_t time_ns;
  // Whether it brings back a message that could not be delivered.
  bool is_return;
  // Its body.
  struct vinelog_bytes body;
} vinelog_message;

// Which records to read. All zeros ask for all that are kept.
typedef struct vinelog_query {
  // The first record, from 1; -1 is the newest. 0 is the oldest kept, or for a subscriber the next new one.
  int64_t from;
  // The most records, unless 0.
  uint64_t count;
  // Whether `since_ns` counts.
  bool has_since;
  // Only records of this time or later.
  int64_t since_ns;
  // Whether `until_ns` counts.
  bool has_until;
  // Only records before this time.
  int64_t until_ns;
  // Go on from where the cursor of this name was last committed, unless null.
  const char *cursor;
  // Match a pattern against this user's logs, unless null.
  const char *owner;
} vinelog_query;

// A verified record. Its pointers are borrowed from its reader, until that reader's next record or its closing.
typedef struct vinelog_record {
  // Its log's full name.
  const char *log;
  // Its number, from 1.
  uint64_t n;
  // The writer's time, in nanoseconds since 1970.
  int64_t time_ns;
  // Its payload, which has no zero at its end.
  struct vinelog_bytes payload;
} vinelog_record;

// A value that its author signed. Its pointers are borrowed from its list, until that list's next value or its freeing.
typedef struct vinelog_value {
  // Its author's full name.
  const char *author;
  // When it expires, in nanoseconds since 1970.
  int64_t expires_ns;
  // Its bytes.
  struct vinelog_bytes payload;
} vinelog_value;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The cause of this thread's last failure and often what to do, in UTF-8. It is borrowed until the next failure there.
const char *vinelog_error(void);

// The library's release, like "0.1.0". It is never freed.
const char *vinelog_version(void);

// Opens a client, which connects when it first needs to. Close it with `vinelog_close`.
VINELOG_CHECK enum vinelog_status vinelog_open(const struct vinelog_options *options, struct vinelog_client **client);

// Flushes and ends a client's writers, and frees it whatever it returns. VINELOG_JOURNALED says that records still wait.
// Its other handles are freed by their own functions, before or after.
enum vinelog_status vinelog_close(struct vinelog_client *client);

// Makes the client's home a user's device, by an invite.
VINELOG_CHECK enum vinelog_status vinelog_join(const struct vinelog_client *client, const char *invite);

// Sends what waits in the home's journals, and gives new readers their keys.
VINELOG_CHECK enum vinelog_status vinelog_sync(const struct vinelog_client *client);

// Makes a log that this home writes. Free it with `vinelog_log_free`.
VINELOG_CHECK
enum vinelog_status vinelog_log_create(const struct vinelog_client *client,
                                       const char *name,
                                       const struct vinelog_new_log *settings,
                                       struct vinelog_log **log);

// Opens a log by its name or id, offline too if this home has used it. Free it with `vinelog_log_free`.
VINELOG_CHECK
enum vinelog_status vinelog_log_open(const struct vinelog_client *client,
                                     const char *name,
                                     struct vinelog_log **log);

// Frees the handle. The log stays on its servers.
enum vinelog_status vinelog_log_free(struct vinelog_log *log);

// Describes a log. This asks no server.
VINELOG_CHECK
enum vinelog_status vinelog_log_metadata(const struct vinelog_log *log,
                                         struct vinelog_metadata *metadata);

// Asks how far a log has come.
VINELOG_CHECK enum vinelog_status vinelog_log_info(const struct vinelog_log *log, struct vinelog_info *info);

// Says how many of its records wait in this home's journal. This asks no server.
VINELOG_CHECK enum vinelog_status vinelog_log_backlog(const struct vinelog_log *log, uint64_t *waiting);

// Sends a message to users and groups. It reaches each inbox once, or comes back. For a week, sending the same again with
// the same `token` adds nothing, which makes a retry after VINELOG_UNKNOWN safe; "" is a new token each time.
VINELOG_CHECK
enum vinelog_status vinelog_mail_send(const struct vinelog_client *client,
                                      const char *const *to,
                                      size_t to_count,
                                      const void *body,
                                      size_t length,
                                      const char *token);

// Opens this user's mail. With `follows` it waits for more. Close it with `vinelog_mailbox_close`.
VINELOG_CHECK
enum vinelog_status vinelog_mailbox_open(const struct vinelog_client *client,
                                         bool follows,
                                         struct vinelog_mailbox **mailbox);

// Waits up to `timeout_ms` for the next message, or VINELOG_END. It stays on the servers until it is acknowledged.
VINELOG_CHECK
enum vinelog_status vinelog_mailbox_next(struct vinelog_mailbox *mailbox,
                                         int64_t timeout_ms,
                                         struct vinelog_message *message);

// Has the servers delete a message that this mailbox has given, by its id.
VINELOG_CHECK enum vinelog_status vinelog_mailbox_acknowledge(struct vinelog_mailbox *mailbox, const char *id);

// Frees a mailbox. What was not acknowledged is shown again by the next.
enum vinelog_status vinelog_mailbox_close(struct vinelog_mailbox *mailbox);

// Reads a log, given its name or id, or all that match a name with `*` in it. Close it with `vinelog_reader_close`.
VINELOG_CHECK
enum vinelog_status vinelog_read(const struct vinelog_client *client,
                                 const char *logs,
                                 const struct vinelog_query *query,
                                 struct vinelog_reader **reader);

// The same, and then waits for new records, across lost connections and with no gap.
VINELOG_CHECK
enum vinelog_status vinelog_subscribe(const struct vinelog_client *client,
                                      const char *logs,
                                      const struct vinelog_query *query,
                                      struct vinelog_reader **reader);

// Copies the payload of record `n` into `buffer`; -1 is the newest. If `capacity` is too small, this copies nothing and
// returns VINELOG_BAD_INPUT. Either way `record` is filled in, and borrows `buffer` and the log.
VINELOG_CHECK
enum vinelog_status vinelog_get(const struct vinelog_log *log,
                                int64_t n,
                                void *buffer,
                                size_t capacity,
                                struct vinelog_record *record);

// Waits up to `timeout_ms` for the next record. Only VINELOG_END is the end. The reader can go on after VINELOG_TIMED_OUT
// and VINELOG_TRIMMED; any other failure is final.
VINELOG_CHECK
enum vinelog_status vinelog_reader_next(struct vinelog_reader *reader,
                                        int64_t timeout_ms,
                                        struct vinelog_record *record);

// Saves, durably, that the query's cursor has dealt with every record so far.
VINELOG_CHECK enum vinelog_status vinelog_reader_commit(struct vinelog_reader *reader);

// Frees a reader. If its last `vinelog_reader_next` failed, this returns that failure again, so that a loop which stops
// at anything but VINELOG_OK cannot take it for the end. A subscriber's timeout is no failure.
VINELOG_CHECK enum vinelog_status vinelog_reader_close(struct vinelog_reader *reader);

// Puts a value under a key, beside any others there. Putting it again renews it.
VINELOG_CHECK
enum vinelog_status vinelog_kv_put(const struct vinelog_client *client,
                                   const char *key,
                                   const void *data,
                                   size_t length,
                                   uint64_t ttl_seconds);

// Removes a value that this user put.
VINELOG_CHECK
enum vinelog_status vinelog_kv_remove(const struct vinelog_client *client,
                                      const char *key,
                                      const void *data,
                                      size_t length);

// Gets the values that the user `by` put under a key, or with "" anyone's. Free them with `vinelog_values_free`.
VINELOG_CHECK
enum vinelog_status vinelog_kv_get(const struct vinelog_client *client,
                                   const char *key,
                                   const char *by,
                                   struct vinelog_values **values);

// The next value, or VINELOG_END.
VINELOG_CHECK enum vinelog_status vinelog_values_next(struct vinelog_values *values, struct vinelog_value *value);

// Frees a list of values.
enum vinelog_status vinelog_values_free(struct vinelog_values *values);

// Appends a record, and sets `n` to its number once a majority of the replicas has synced it.
VINELOG_CHECK
enum vinelog_status vinelog_append(const struct vinelog_log *log,
                                   const void *data,
                                   size_t length,
                                   int64_t time_ns,
                                   uint64_t *n);

// Opens a writer, offline too. Close it or its client before the program ends, or records may be lost.
VINELOG_CHECK enum vinelog_status vinelog_writer_open(const struct vinelog_log *log, struct vinelog_writer **writer);

// Copies a record into the writer's queue, and waits only while that is full. Records are stored in order, each once.
VINELOG_CHECK
enum vinelog_status vinelog_writer_send(const struct vinelog_writer *writer,
                                        const void *data,
                                        size_t length,
                                        int64_t time_ns);

// The same, with an acknowledgement to give to `vinelog_ack_wait`.
VINELOG_CHECK
enum vinelog_status vinelog_writer_send_tracked(const struct vinelog_writer *writer,
                                                const void *data,
                                                size_t length,
                                                int64_t time_ns,
                                                struct vinelog_ack **ack);

// Waits for a record as `vinelog_append` does. It frees the acknowledgement, whatever it returns.
VINELOG_CHECK enum vinelog_status vinelog_ack_wait(struct vinelog_ack *ack, uint64_t *n);

// Waits until all that was sent is acknowledged. VINELOG_JOURNALED says that it is safe in the journal instead.
VINELOG_CHECK enum vinelog_status vinelog_writer_flush(const struct vinelog_writer *writer);

// Flushes a writer, and frees it whatever it returns.
VINELOG_CHECK enum vinelog_status vinelog_writer_close(struct vinelog_writer *writer);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* VINELOG_H */
