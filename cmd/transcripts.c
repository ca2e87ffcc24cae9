#include "cmd/transcripts.h"

#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cmd/terminal.h"
#include "hosts/fold.h"

#define HELD_MAX (64 * MIB)
#define PRINTED_AT_ONCE (16 * KIB)

enum {
    STREAMS = 2, /* Standard output, and standard error. */
    NO_LINE = 0,
};

/* The lines form a tree, and a transcript is the path from the root to its last line. */
struct line {
    uint32_t previous; /* The number of the line before it, or NO_LINE. Numbers count from 1. */
    uint32_t offset;   /* Where its bytes are in `text`. They include a line break. */
    uint32_t length;
};

struct transcripts {
    const struct job_request *request;
    bool json;
    size_t per_host; /* The number of commands on each host. */
    size_t commands;
    pthread_mutex_t lock;
    uint32_t *last_lines[STREAMS]; /* For each command, the line in which its transcript ends. */
    ARRAY(struct line) lines;
    struct buffer text;
    struct lookup index; /* It finds a line by its bytes and the line before it. */
};

/* One command's place in the order in which transcripts are printed. */
struct writer {
    uint32_t last_line;
    uint32_t first_equal; /* The first command that has the same transcript. */
    uint32_t command;
};

struct transcripts *transcripts_create(const struct job_request *request, bool json,
                                       struct error *error)
{
    struct transcripts *self = memory_allocate(1, sizeof *self, error);

    if (!self)
        return NULL;
    *self = (struct transcripts){.request = request,
                                 .json = json,
                                 .per_host = MAX(request->ranks_per_host, 1),
                                 .lock = PTHREAD_MUTEX_INITIALIZER};
    self->commands = request->host_count * self->per_host;
    if ((self->last_lines[0] = memory_allocate(self->commands, sizeof(uint32_t), error)) &&
        (self->last_lines[1] = memory_allocate(self->commands, sizeof(uint32_t), error)))
        return self;
    transcripts_destroy(self);
    return NULL;
}

void transcripts_destroy(struct transcripts *self)
{
    if (!self)
        return;
    free(self->last_lines[0]);
    free(self->last_lines[1]);
    free(self->lines.items);
    buffer_free(&self->text);
    lookup_free(&self->index);
    free(self);
}

static const struct line *line_at(const struct transcripts *self, uint32_t number)
{
    return &self->lines.items[number - 1];
}

/* Moves `*last` on to the line that follows it with these bytes, which is added if it is new. */
static bool add_line(struct transcripts *self, uint32_t *last, struct span bytes,
                     struct error *error)
{
    uint32_t hash = lookup_hash(bytes, *last), number;

    for (struct lookup_cursor cursor = lookup_start(&self->index, hash);
         lookup_next(&cursor, &number);) {
        const struct line *known = line_at(self, number);

        if (known->previous == *last &&
            span_equal(bytes, (struct span){self->text.data + known->offset, known->length - 1})) {
            *last = number;
            return true;
        }
    }

    const struct line line = {*last, (uint32_t)self->text.length, (uint32_t)bytes.length + 1};
    buffer_append(&self->text, bytes.data, bytes.length);
    wire_put_u8(&self->text, '\n');
    if (self->text.failed)
        return FAIL_MEMORY(error);
    if (!ARRAY_PUSH(&self->lines, line, error))
        return false;
    *last = (uint32_t)self->lines.count;
    return lookup_add(&self->index, hash, *last, error);
}

/* A host is named alone if all its commands are among `writers`, and else as HOST/RANK for each. */
static bool put_label(struct buffer *label, const struct transcripts *self,
                      const struct writer *writers, size_t count, struct error *error)
{
    struct buffer names = {0};
    size_t name_count = 0;

    for (size_t i = 0; i < count; name_count++) {
        size_t command = writers[i].command, last = i + self->per_host - 1;
        bool is_whole = command % self->per_host == 0 && last < count &&
                        writers[last].command == command + self->per_host - 1;

        buffer_printf(&names, is_whole ? "%s" : "%s/%zu",
                      self->request->hosts[command / self->per_host].label, command);
        wire_put_u8(&names, 0);
        i += is_whole ? self->per_host : 1;
    }

    const char **list = names.failed ? NULL : wire_list_strings(buffer_span(&names), error);
    if (list)
        fold_names(label, list, name_count);
    bool ok = (list && !label->failed) || FAIL_MEMORY(error);
    free(list);
    buffer_free(&names);
    return ok;
}

/* The tree leads from the last line back to the first, so the order is written down first. */
static bool print_lines(const struct transcripts *self, int fd, const char *label, uint32_t last,
                        struct error *error)
{
    ARRAY(uint32_t) path = {0};
    struct buffer piece = {0};
    size_t labels_length = 0;
    bool ok = true;

    for (uint32_t number = last; ok && number != NO_LINE; number = line_at(self, number)->previous)
        ok = ARRAY_PUSH(&path, number, error);
    while (ok && path.count > 0) {
        const struct line *line = line_at(self, path.items[--path.count]);

        buffer_append(&piece, self->text.data + line->offset, line->length);
        labels_length += strlen(label);
        if (path.count > 0 && piece.length + labels_length < PRINTED_AT_ONCE)
            continue;
        ok = (!piece.failed || FAIL_MEMORY(error)) &&
             terminal_print_labelled(fd, label, buffer_span(&piece), error);
        piece.length = labels_length = 0;
    }
    buffer_free(&piece);
    free(path.items);
    return ok;
}

static int compare_writers(const void *left_writer, const void *right_writer)
{
    const struct writer *left = left_writer, *right = right_writer;
    int order = number_compare(left->first_equal, right->first_equal);

    if (order == 0)
        order = number_compare(left->last_line, right->last_line);
    return order ? order : number_compare(left->command, right->command);
}

/* Puts the commands with equal transcripts together, and these groups in the host list's order. */
static void sort_writers(struct writer *writers, const uint32_t *last_lines, size_t count)
{
    for (uint32_t i = 0; i < count; i++)
        writers[i] = (struct writer){.last_line = last_lines[i], .command = i};
    qsort(writers, count, sizeof *writers, compare_writers);
    for (size_t i = 0; i < count; i++)
        writers[i].first_equal = i > 0 && writers[i].last_line == writers[i - 1].last_line
                                     ? writers[i - 1].first_equal
                                     : writers[i].command;
    qsort(writers, count, sizeof *writers, compare_writers);
}

static bool print_stream(const struct transcripts *self, const uint32_t *last_lines, int fd,
                         struct error *error)
{
    struct writer *writers = memory_allocate(self->commands, sizeof *writers, error);
    bool ok = writers;

    if (ok)
        sort_writers(writers, last_lines, self->commands);
    for (size_t first = 0, end = 0; ok && first < self->commands; first = end) {
        struct buffer label = {0};

        while (end < self->commands && writers[end].last_line == writers[first].last_line)
            end++;
        ok = put_label(&label, self, writers + first, end - first, error) &&
             print_lines(self, fd, buffer_text(&label), writers[first].last_line, error);
        buffer_free(&label);
    }
    free(writers);
    return ok;
}

/* Under --json, standard output holds nothing but the report. */
static bool print_and_forget(struct transcripts *self, struct error *error)
{
    bool ok = print_stream(self, self->last_lines[0], self->json ? STDERR_FILENO : STDOUT_FILENO,
                           error) &&
              print_stream(self, self->last_lines[1], STDERR_FILENO, error);

    for (size_t stream = 0; stream < STREAMS; stream++)
        memset(self->last_lines[stream], 0, self->commands * sizeof(uint32_t));
    self->lines.count = 0;
    buffer_free(&self->text);
    lookup_free(&self->index);
    return ok;
}

static size_t size_held(const struct transcripts *self)
{
    return self->text.length + self->lines.count * sizeof(struct line) +
           self->index.capacity * sizeof(struct lookup_cell);
}

bool transcripts_add(struct transcripts *self, const struct job_output *output, struct error *error)
{
    uint32_t *last = &self->last_lines[output->fd == STDERR_FILENO][output->command];
    bool ok = true;

    pthread_mutex_lock(&self->lock);
    for (struct reader rest = reader_over(output->lines); ok && rest.left > 0; wire_get_u8(&rest)) {
        const uint8_t *end = memchr(rest.at, '\n', rest.left);

        ok = add_line(self, last, wire_get_span(&rest, end ? (size_t)(end - rest.at) : rest.left),
                      error);
    }
    ok = ok && (size_held(self) < HELD_MAX || print_and_forget(self, error));
    pthread_mutex_unlock(&self->lock);
    return ok;
}

bool transcripts_print(struct transcripts *self, struct error *error)
{
    if (pthread_mutex_trylock(&self->lock) != 0)
        return true;

    bool ok = print_and_forget(self, error);
    pthread_mutex_unlock(&self->lock);
    return ok;
}
