#include "api/support/log.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <strings.h>
#include <time.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/format.h"
#include "base/kernel.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    LEVEL_UNSET = -1
};

static const char *const level_names[] = {"none", "print", "warn", "info", "debug", "trace"};

static atomic_int threshold = LEVEL_UNSET;
static pthread_mutex_t sink_lock = PTHREAD_MUTEX_INITIALIZER;
static relaycp_log_sink *user_sink;
static void *sink_user;

bool log_read_environment(struct error *error)
{
    const char *name = getenv("RELAYCP_LOG");

    if (!text_is_given(name))
        name = level_names[RELAYCP_LOG_NONE];
    for (int level = 0; level < (int)COUNT_OF(level_names); level++)
        if (strcasecmp(name, level_names[level]) == 0)
            atomic_compare_exchange_strong(&threshold, &(int){LEVEL_UNSET}, level);
    return threshold != LEVEL_UNSET ||
           FAIL(error, "RELAYCP_LOG: '%s' is not none, print, warn, info, debug or trace", name);
}

static void print_record(const relaycp_log_record *record)
{
    struct buffer text = {0};
    struct tm parts = {0};
    char time[32] = "";

    if (gmtime_r(&(time_t){record->microseconds / SECOND}, &parts))
        strftime(time, sizeof time, "%FT%T", &parts);
    text_put_printable(&text, span_of(record->text));
    fprintf(stderr, "%s.%06" PRId64 "Z relaycp %s rank %d thread %d: %s\n", time,
            record->microseconds % SECOND, level_names[record->level], record->rank, record->thread,
            buffer_text(&text));
    buffer_free(&text);
}

static void emit(relaycp_log_level level, int rank, const char *text)
{
    relaycp_log_record record = {level, rank, kernel_thread_id(), clock_read(CLOCK_REALTIME), text};

    pthread_mutex_lock(&sink_lock);
    if (user_sink)
        user_sink(sink_user, &record);
    else
        print_record(&record);
    pthread_mutex_unlock(&sink_lock);
}

void log_line(relaycp_log_level level, int rank, const char *format, ...)
{
    char text[2 * ERROR_TEXT_MAX];

    if ((int)level > threshold)
        return;
    FORMAT_INTO(text, format);
    emit(level, rank, text);
}

void log_user_text(relaycp_log_level level, int rank, const char *text)
{
    struct error ignored; /* relaycp_join reports a bad RELAYCP_LOG. */

    if (log_read_environment(&ignored) && level > RELAYCP_LOG_NONE && (int)level <= threshold)
        emit(level, rank, text);
}

void relaycp_set_log_level(relaycp_log_level level)
{
    threshold = (int)MIN(level, RELAYCP_LOG_TRACE);
}

void relaycp_set_log_sink(relaycp_log_sink *sink, void *user)
{
    pthread_mutex_lock(&sink_lock);
    user_sink = sink;
    sink_user = user;
    pthread_mutex_unlock(&sink_lock);
}
