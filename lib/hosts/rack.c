#include "hosts/rack.h"

#include <string.h>

#include "base/checksum.h"
#include "base/lookup.h"
#include "base/memory.h"
#include "base/text.h"

#define PUNCTUATION "._-+/:@ "

/* The functions of <ctype.h> would follow the locale of a program that uses the library. */
static unsigned char lower(unsigned char character)
{
    return character >= 'A' && character <= 'Z' ? character | 0x20 : character;
}

static bool is_allowed(unsigned char character)
{
    return character >= 0x80 || (lower(character) >= 'a' && lower(character) <= 'z') ||
           (character >= '0' && character <= '9') || strchr(PUNCTUATION, character);
}

bool rack_check_name(const char *name, struct error *error)
{
    STACK_BUFFER(printable, 4 * RACK_NAME_LENGTH_MAX + 1);
    size_t length = strlen(name);

    if (length == 0)
        return FAIL(error, "the rack's name is empty");
    if (length > RACK_NAME_LENGTH_MAX)
        return FAIL(error, "a rack's name may have %d bytes at most", RACK_NAME_LENGTH_MAX);
    text_put_printable(&printable, span_of(name));
    if (printable.length != length)
        return FAIL(error, "a rack's name must be printable UTF-8");
    if (*name == ' ' || name[length - 1] == ' ')
        return FAIL(error, "a rack's name cannot start or end with a space");
    for (const char *at = name; *at; at++)
        if (!is_allowed((unsigned char)*at))
            return FAIL(error, "a rack's name cannot hold '%c'", *at);
    return true;
}

/* Only the end of a longer name counts, since that is where Slurm's paths of switches differ. */
static uint64_t id_of(const char *name, size_t length)
{
    unsigned char lowered[RACK_NAME_LENGTH_MAX];
    size_t kept = MIN(length, sizeof lowered);

    for (size_t i = 0; i < kept; i++)
        lowered[i] = lower((unsigned char)name[length - kept + i]);
    return length == 0 ? RACK_UNKNOWN : checksum_of(lowered, kept).low | 1;
}

uint64_t rack_id(const char *name)
{
    return name ? id_of(name, strlen(name)) : RACK_UNKNOWN;
}

/*
 * The address is such as "top.leaf.node1" for the pattern "switch.switch.node", or "b1.node1" for
 * "block.node". All before the node names the rack. A name may have dots of its own, so the node's
 * is cut off as a whole if Slurm has given it too.
 */
static uint64_t read_slurm_address(void)
{
    const char *address = getenv("SLURM_TOPOLOGY_ADDR"), *node = getenv("SLURMD_NODENAME");
    const char *pattern = getenv("SLURM_TOPOLOGY_ADDR_PATTERN");
    size_t length = 0;

    if (!address || !pattern || !text_has_suffix(pattern, ".node"))
        return RACK_UNKNOWN;
    if (text_is_given(node) && text_has_suffix(address, node)) {
        length = strlen(address) - strlen(node);
    } else {
        for (const char *dot = strchr(pattern, '.'); dot; dot = strchr(dot + 1, '.')) {
            length += strcspn(address + length, ".");
            length += address[length] == '.';
        }
    }
    /* A level at which the node has no switch is empty. */
    while (length > 0 && address[length - 1] == '.')
        length--;
    return id_of(address, length);
}

bool rack_read_environment(uint64_t *id, struct error *error)
{
    const char *name = getenv(RACK_VARIABLE);

    *id = text_is_given(name) ? rack_id(name) : read_slurm_address();
    return !text_is_given(name) || rack_check_name(name, error) ||
           FAIL_WITHIN(error, RACK_VARIABLE);
}

/* Returns the first host in the rack of `host`, which is `host` itself if `firsts` has none. */
static uint32_t find_first(const struct lookup *firsts, uint32_t hash, const uint64_t *ids,
                           uint32_t host)
{
    uint32_t first;

    for (struct lookup_cursor cursor = lookup_start(firsts, hash); lookup_next(&cursor, &first);)
        if (ids[first] == ids[host])
            return first;
    return host;
}

bool rack_number(const uint64_t *ids, size_t count, uint32_t *numbers, uint32_t *receiving,
                 struct error *error)
{
    struct lookup firsts = {0};
    uint32_t next = 1;
    bool ok = true;

    numbers[0] = *receiving = 0;
    for (uint32_t host = 1; ok && host < count; host++) {
        uint32_t hash = lookup_hash((struct span){(const uint8_t *)&ids[host], sizeof *ids}, 0);
        uint32_t first = find_first(&firsts, hash, ids, host);

        if (first != host) {
            numbers[host] = numbers[first];
            continue;
        }
        numbers[host] = ids[host] == ids[0] && ids[0] != RACK_UNKNOWN ? 0 : next++;
        ++*receiving;
        ok = lookup_add(&firsts, hash, host, error);
    }
    lookup_free(&firsts);
    return ok;
}
