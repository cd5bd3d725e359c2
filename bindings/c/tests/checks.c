// Each function against the server of VINELOG_HOME. It runs under AddressSanitizer.

#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vinelog.h>

#define CHECK(holds) ((holds) ? (void)0 : fail(__LINE__, #holds))
#define OK(call) CHECK((call) == VINELOG_OK)
#define REFUSED(call, words) CHECK((call) == VINELOG_BAD_INPUT && strstr(vinelog_error(), words))
#define IS(bytes, text) ((bytes).length == sizeof text - 1 && !memcmp((bytes).data, text, sizeof text - 1))

static vinelog_client *client;
static vinelog_log *speeds;
static const vinelog_query all = {0};
static const vinelog_new_log plain = {0};

static void fail(int line, const char *what) {
    fprintf(stderr, "line %d: %s\nthe last error: %s\n", line, what, vinelog_error());
    exit(1);
}

static void making_and_describing(void) {
    vinelog_new_log new = {.keep_seconds = 3600, .fields = &(vinelog_field){"unit", "µm/s"}, .field_count = 1};
    vinelog_log *log = (void *)&new;
    vinelog_metadata metadata;
    OK(vinelog_log_create(client, "speeds", &new, &speeds));
    CHECK(vinelog_log_create(client, "speeds", &plain, &log) == VINELOG_NAME_TAKEN && !log);
    new.may_exist = new.is_public = true;
    CHECK(vinelog_log_create(client, "speeds", &new, &log) == VINELOG_NAME_TAKEN);
    CHECK(vinelog_log_open(client, "nothing", &log) == VINELOG_NOT_FOUND && strstr(vinelog_error(), "nothing"));
    REFUSED(vinelog_log_open(client, "\xff", &log), "not UTF-8");

    OK(vinelog_log_metadata(speeds, &metadata));
    OK(vinelog_log_open(client, metadata.id, &log));
    OK(vinelog_log_metadata(log, &metadata));
    CHECK(!strcmp(metadata.name, "speeds@main") && !metadata.is_public && metadata.keep_seconds == 3600);
    CHECK(metadata.field_count == 1 && !strcmp(metadata.fields->key, "unit") && !strcmp(metadata.fields->value, "µm/s"));
    OK(vinelog_log_free(log));
}

static void writing(void) {
    vinelog_writer *writer;
    vinelog_ack *ack;
    vinelog_info info;
    uint64_t n;
    CHECK(!vinelog_append(speeds, "a\0b", 3, 100, &n) && n == 1);
    REFUSED(vinelog_append(speeds, "", (size_t)-1, VINELOG_NOW, &n), "the limit is 1048576");
    OK(vinelog_writer_open(speeds, &writer));
    REFUSED(vinelog_writer_send(writer, "", (size_t)-1, VINELOG_NOW), "negative");
    REFUSED(vinelog_writer_send(writer, "", 1 << 30, VINELOG_NOW), "1048576");
    OK(vinelog_writer_send(writer, "", 0, 200));
    OK(vinelog_writer_send_tracked(writer, "third", 5, 300, &ack));
    OK(vinelog_writer_flush(writer));
    OK(vinelog_writer_send(writer, "fourth", 6, 400));
    OK(vinelog_writer_close(writer));
    CHECK(!vinelog_ack_wait(ack, &n) && n == 3);
    CHECK(!vinelog_log_info(speeds, &info) && info.size == 4 && info.first == 1);
    CHECK(!vinelog_log_backlog(speeds, &n) && n == 0);
    OK(vinelog_sync(client));
}

// The numbers that a query gives, as the digits of one.
static uint64_t numbers(const char *logs, vinelog_query query) {
    vinelog_reader *reader;
    vinelog_record record;
    uint64_t digits = 0;
    OK(vinelog_read(client, logs, &query, &reader));
    while (vinelog_reader_next(reader, VINELOG_FOREVER, &record) == VINELOG_OK) {
        CHECK(!strcmp(record.log, "speeds@main") && record.time_ns == 100 * (int64_t)record.n && record.payload.data);
        digits = 10 * digits + record.n;
    }
    CHECK(vinelog_reader_next(reader, VINELOG_FOREVER, &record) == VINELOG_END);
    CHECK(vinelog_reader_commit(reader) == (query.cursor ? VINELOG_OK : VINELOG_BAD_INPUT));
    OK(vinelog_reader_close(reader));
    return digits;
}

static void reading(void) {
    vinelog_record record;
    char buffer[5];
    CHECK(!vinelog_get(speeds, 1, buffer, sizeof buffer, &record) && IS(record.payload, "a\0b"));
    REFUSED(vinelog_get(speeds, -1, buffer, sizeof buffer, &record), "has 6 bytes");
    CHECK(record.n == 4 && record.payload.length == 6);
    CHECK(vinelog_get(speeds, 5, buffer, sizeof buffer, &record) == VINELOG_NOT_FOUND);

    CHECK(numbers("spe*", all) == 1234);
    CHECK(numbers("speeds", (vinelog_query){.from = -3, .count = 2}) == 23);
    CHECK(numbers("speeds", (vinelog_query){.has_since = true, .since_ns = 200, .has_until = true, .until_ns = 400}) == 23);
    CHECK(numbers("speeds", (vinelog_query){.cursor = "mine", .count = 3}) == 123);
    CHECK(numbers("speeds", (vinelog_query){.cursor = "mine"}) == 4);
}

static void *append_some(void *log) {
    uint64_t n;
    CHECK(!*vinelog_error());
    for (int count = 0; count < 5; count++) OK(vinelog_append(log, "x", 1, VINELOG_NOW, &n));
    return NULL;
}

static void following_what_threads_append(void) {
    vinelog_reader *reader;
    vinelog_record record;
    pthread_t threads[4];
    OK(vinelog_subscribe(client, "speeds", &all, &reader));
    CHECK(vinelog_reader_next(reader, 20, &record) == VINELOG_TIMED_OUT);
    for (int at = 0; at < 4; at++) CHECK(!pthread_create(&threads[at], NULL, append_some, speeds));
    for (uint64_t n = 5; n < 25; n++) CHECK(!vinelog_reader_next(reader, VINELOG_FOREVER, &record) && record.n == n);
    for (int at = 0; at < 4; at++) pthread_join(threads[at], NULL);
    CHECK(vinelog_reader_next(reader, 0, &record) == VINELOG_TIMED_OUT);
    OK(vinelog_reader_close(reader));
}

static void values_and_mail(void) {
    vinelog_values *values;
    vinelog_value value;
    OK(vinelog_kv_put(client, "mode", "e\0co", 4, 60));
    OK(vinelog_kv_put(client, "mode", "gone", 4, 60));
    OK(vinelog_kv_remove(client, "mode", "gone", 4));
    REFUSED(vinelog_kv_put(client, "mode", "", 0, UINT64_MAX), "");
    OK(vinelog_kv_get(client, "mode", "admin", &values));
    CHECK(!vinelog_values_next(values, &value) && IS(value.payload, "e\0co") && !strcmp(value.author, "admin@main"));
    CHECK(vinelog_values_next(values, &value) == VINELOG_END);
    REFUSED(vinelog_values_next(values, NULL), "`value` is null");
    OK(vinelog_values_free(values));

    vinelog_mailbox *mailbox;
    vinelog_message message;
    for (int count = 0; count < 2; count++) OK(vinelog_mail_send(client, (const char *[]){"admin"}, 1, "h\0t", 3, "once"));
    OK(vinelog_mailbox_open(client, true, &mailbox));
    OK(vinelog_mailbox_next(mailbox, VINELOG_FOREVER, &message));
    CHECK(IS(message.body, "h\0t") && !strcmp(message.from, "admin@main") && !strcmp(*message.to, "admin@main"));
    OK(vinelog_mailbox_acknowledge(mailbox, message.id));
    CHECK(vinelog_mailbox_next(mailbox, 50, &message) == VINELOG_TIMED_OUT);
    REFUSED(vinelog_mailbox_next(mailbox, 0, NULL), "`message` is null");
    REFUSED(vinelog_mailbox_acknowledge(mailbox, NULL), "`id` is null");
    OK(vinelog_mailbox_close(mailbox));
    OK(vinelog_mailbox_open(client, false, &mailbox));
    CHECK(vinelog_mailbox_next(mailbox, VINELOG_FOREVER, &message) == VINELOG_END);
    OK(vinelog_mailbox_close(mailbox));
}

static void null_arguments(void) {
    union { vinelog_client *client; vinelog_log *log; vinelog_reader *reader; vinelog_ack *ack; vinelog_values *values; } out;
    vinelog_writer *writer;
    vinelog_mailbox *mailbox;
    vinelog_record record;
    uint64_t n;
    const char *to[] = {"admin", NULL};
    OK(vinelog_writer_open(speeds, &writer));
#define NULLED(call) REFUSED(vinelog_##call, "is null")
    NULLED(open(NULL, &out.client)), NULLED(open(&(vinelog_options){0}, NULL)), NULLED(close(NULL)), NULLED(sync(NULL));
    NULLED(join(NULL, "")), NULLED(join(client, NULL));
    NULLED(log_create(NULL, "a", &plain, &out.log)), NULLED(log_create(client, NULL, &plain, &out.log));
    NULLED(log_create(client, "a", NULL, &out.log)), NULLED(log_create(client, "a", &plain, NULL));
    NULLED(log_create(client, "a", &(vinelog_new_log){.field_count = 1}, &out.log));
    NULLED(log_open(NULL, "a", &out.log)), NULLED(log_open(client, NULL, &out.log)), NULLED(log_open(client, "a", NULL));
    NULLED(log_free(NULL)), NULLED(log_metadata(NULL, &(vinelog_metadata){0})), NULLED(log_metadata(speeds, NULL));
    NULLED(log_info(NULL, &(vinelog_info){0})), NULLED(log_info(speeds, NULL));
    NULLED(log_backlog(NULL, &n)), NULLED(log_backlog(speeds, NULL));
    NULLED(append(NULL, "", 0, 0, &n)), NULLED(append(speeds, NULL, 0, 0, &n)), NULLED(append(speeds, "", 0, 0, NULL));
    NULLED(writer_open(speeds, NULL)), NULLED(writer_send(NULL, "", 0, 0)), NULLED(writer_send(writer, NULL, 1, 0));
    NULLED(writer_send_tracked(NULL, "", 0, 0, &out.ack)), NULLED(writer_send_tracked(writer, "", 0, 0, NULL));
    NULLED(ack_wait(NULL, &n)), NULLED(writer_flush(NULL)), NULLED(writer_close(NULL));
    NULLED(read(NULL, "a", &all, &out.reader)), NULLED(read(client, NULL, &all, &out.reader));
    NULLED(subscribe(client, "a", NULL, &out.reader)), NULLED(subscribe(client, "a", &all, NULL));
    NULLED(get(NULL, 1, &n, 8, &record)), NULLED(get(speeds, 1, NULL, 8, &record)), NULLED(get(speeds, 1, &n, 8, NULL));
    NULLED(reader_next(NULL, 0, &record)), NULLED(reader_commit(NULL)), NULLED(reader_close(NULL));
    NULLED(kv_put(NULL, "k", "", 0, 1)), NULLED(kv_put(client, NULL, "", 0, 1)), NULLED(kv_put(client, "k", NULL, 0, 1));
    NULLED(kv_remove(NULL, "k", "", 0)), NULLED(kv_get(client, "k", NULL, &out.values)), NULLED(kv_get(client, "k", "", NULL));
    NULLED(values_next(NULL, &(vinelog_value){0})), NULLED(values_free(NULL));
    NULLED(mail_send(NULL, to, 1, "", 0, "")), NULLED(mail_send(client, to, 2, "", 0, ""));
    NULLED(mail_send(client, to, 1, NULL, 0, "")), NULLED(mail_send(client, to, 1, "", 0, NULL));
    NULLED(mailbox_open(NULL, false, &mailbox)), NULLED(mailbox_open(client, false, NULL)), NULLED(mailbox_close(NULL));
    NULLED(mailbox_next(NULL, 0, &(vinelog_message){0})), NULLED(mailbox_acknowledge(NULL, ""));
    OK(vinelog_writer_close(writer));
    CHECK(!vinelog_append(speeds, "", 0, VINELOG_NOW, &n) && n == 25);
}

static void count_notice(void *count, const char *notice) { *(atomic_int *)count += *notice != 0; }

static void joining(const char *home, const char *invite) {
    atomic_int notices = 0;
    vinelog_client *guest;
    vinelog_log *log;
    OK(vinelog_open(&(vinelog_options){.home = home, .on_notice = count_notice, .context = &notices}, &guest));
    OK(vinelog_join(guest, invite));
    OK(vinelog_log_create(guest, "a guest's", &plain, &log));
    OK(vinelog_log_free(log));
    vinelog_reader *reader;
    CHECK(vinelog_read(guest, "speeds", &all, &reader) == VINELOG_NOT_ALLOWED);
    OK(vinelog_close(guest));
}

static void outliving_the_client(void) {
    vinelog_writer *writer;
    uint64_t n;
    OK(vinelog_writer_open(speeds, &writer));
    OK(vinelog_writer_send(writer, "last", 4, VINELOG_NOW));
    OK(vinelog_close(client));
    CHECK(vinelog_append(speeds, "", 0, VINELOG_NOW, &n) == VINELOG_CLOSED);
    CHECK(vinelog_writer_send(writer, "", 0, VINELOG_NOW) == VINELOG_CLOSED);
    OK(vinelog_log_free(speeds));
    OK(vinelog_writer_close(writer));
}

int main(int count, char **args) {
    CHECK(count == 3 && *vinelog_version());
    OK(vinelog_open(&(vinelog_options){0}, &client));
    making_and_describing();
    writing();
    reading();
    following_what_threads_append();
    values_and_mail();
    null_arguments();
    joining(args[1], args[2]);
    outliving_the_client();
    return 0;
}
