/* Numbers as people type them. The error quotes the text, and says what was expected. */
#pragma once

#include "base/clock.h"
#include "base/error.h"

/* Reads a plain decimal number that is at most `highest`. */
bool parse_number(const char *text, uint64_t highest, uint64_t *value, struct error *error);

bool parse_port(const char *text, uint16_t *port, struct error *error);

/* Reads seconds, such as "20" or "2.5s", from one second to a day. */
bool parse_timeout(const char *text, micros *timeout, struct error *error);

/* Reads "65536", "64k", "64KiB", "1.5M" and the like. Units are powers of 1024. */
bool parse_size(const char *text, uint64_t *bytes, struct error *error);

/* Reads bytes a second: a size, perhaps with "/s", or "400mbit" or "1Gbps" in powers of ten. */
bool parse_rate(const char *text, uint64_t *bytes, struct error *error);
