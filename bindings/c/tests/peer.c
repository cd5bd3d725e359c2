// Writes lines of `TIME HEX` to a log, or prints it as `N TIME HEX`. It exits as the command would.

#define _POSIX_C_SOURCE 200809L
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vinelog.h>

static vinelog_status write_all(vinelog_log *log) {
    vinelog_writer *writer;
    vinelog_status status = vinelog_writer_open(log, &writer);
    char *line = NULL, *hex;
    size_t room = 0;
    while (!status && getline(&line, &room, stdin) > 0) {
        int64_t time_ns = strtoll(line, &hex, 10);
        size_t length = (strlen(++hex) - 1) / 2;
        for (size_t at = 0; at < length; at++) {
            line[at] = (char)strtol((char[]){hex[2 * at], hex[2 * at + 1], 0}, NULL, 16);
        }
        status = vinelog_writer_send(writer, line, length, time_ns);
    }
    free(line);
    uint64_t waiting;
    if (!status) status = vinelog_writer_close(writer);
    if (status == VINELOG_JOURNALED && !vinelog_log_backlog(log, &waiting)) fprintf(stderr, "%" PRIu64 " wait: ", waiting);
    return status;
}

// It is careless on purpose: only the closing tells it of a failure.
static vinelog_status print_all(vinelog_client *client, const char *name) {
    vinelog_reader *reader;
    vinelog_record record;
    vinelog_status status = vinelog_read(client, name, &(vinelog_query){0}, &reader);
    while (!status && vinelog_reader_next(reader, VINELOG_FOREVER, &record) == VINELOG_OK) {
        printf("%" PRIu64 " %" PRId64 " ", record.n, record.time_ns);
        for (size_t at = 0; at < record.payload.length; at++) printf("%02x", record.payload.data[at]);
        puts("");
    }
    if (!status && vinelog_reader_next(reader, VINELOG_FOREVER, &record) == VINELOG_OK) abort();
    return status ? status : vinelog_reader_close(reader);
}

int main(int count, char **args) {
    vinelog_client *client;
    vinelog_log *log;
    if (count != 3 || vinelog_open(&(vinelog_options){0}, &client) || vinelog_log_open(client, args[2], &log)) abort();
    vinelog_status status = strcmp(args[1], "write") ? print_all(client, args[2]) : write_all(log);
    if (status) fprintf(stderr, "%s\n", vinelog_error());
    vinelog_log_free(log);
    vinelog_close(client);
    return status;
}
