// Appends COUNT records in a pipeline and replays them, and prints both rates a second. The records come from FILE.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <vinelog.h>

enum { RECORD_BYTES = 128, DISTINCT = 1 << 16, IN_FLIGHT = 50000 };
static char pool[DISTINCT][RECORD_BYTES];
static vinelog_ack *acks[IN_FLIGHT];

static void need(bool holds) {
    if (holds) return;
    fprintf(stderr, "failed: %s\n", vinelog_error());
    exit(1);
}

static double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int arg_count, char **args) {
    FILE *file = arg_count == 4 ? fopen(args[3], "rb") : NULL;
    need(file && fread(pool, sizeof pool, 1, file) == 1);
    uint64_t count = strtoull(args[2], NULL, 10), n, index;
    vinelog_client *client;
    vinelog_log *log;
    need(!vinelog_open(&(vinelog_options){0}, &client) && !vinelog_log_create(client, args[1], &(vinelog_new_log){0}, &log));

    double started = seconds();
    vinelog_writer *writer;
    need(!vinelog_writer_open(log, &writer));
    for (index = 0; index < count + IN_FLIGHT; index++) {
        vinelog_ack **ack = &acks[index % IN_FLIGHT];
        if (index >= IN_FLIGHT) need(!vinelog_ack_wait(*ack, &n) && n == index - IN_FLIGHT + 1);
        if (index < count) need(!vinelog_writer_send_tracked(writer, pool[index % DISTINCT], RECORD_BYTES, VINELOG_NOW, ack));
    }
    need(!vinelog_writer_close(writer));

    double written = seconds();
    vinelog_reader *reader;
    vinelog_record record;
    need(!vinelog_read(client, args[1], &(vinelog_query){0}, &reader));
    for (index = 0; vinelog_reader_next(reader, VINELOG_FOREVER, &record) == VINELOG_OK; index++) {
        need(record.payload.length == RECORD_BYTES && !memcmp(record.payload.data, pool[index % DISTINCT], RECORD_BYTES));
    }
    need(!vinelog_reader_close(reader) && index == count);
    printf("%f %f\n", (double)count / (written - started), (double)count / (seconds() - written));
    return vinelog_log_free(log) || vinelog_close(client);
}
