#include "files/hidden.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/lookup.h"
#include "base/process.h"
#include "base/text.h"

#define PREFIX ".relaycp-"
#define HEX_DIGITS "0123456789abcdef"

uint32_t hidden_lock_id(uint64_t folder_inode, const char *name)
{
    return lookup_hash(span_of(name), folder_inode);
}

uint32_t hidden_folder_lock_id(uint64_t folder_inode, uint32_t number)
{
    return hidden_lock_id(folder_inode, "") + number;
}

bool hidden_is_folder_lock(uint64_t folder_inode, uint32_t lock_id)
{
    return lock_id - hidden_folder_lock_id(folder_inode, 0) < FOLDER_LOCKS;
}

struct phrase hidden_name(uint32_t lock_id, const char *final_name, enum hidden_kind kind)
{
    struct phrase name;

    if (kind == HIDDEN_LOCK)
        snprintf(name.text, sizeof name.text, PREFIX "%08" PRIx32 ".lock", lock_id);
    else
        snprintf(name.text, sizeof name.text, PREFIX "%08" PRIx32 "-%016" PRIx64 ".%s", lock_id,
                 (uint64_t)XXH3_64bits_withSeed(final_name, strlen(final_name), process_user()),
                 kind == HIDDEN_PART ? "part" : "old");
    return name;
}

enum hidden_kind hidden_parse(const char *name, uint32_t *lock_id)
{
    if (!text_has_prefix(name, PREFIX) || strspn(name + strlen(PREFIX), HEX_DIGITS) != 8)
        return HIDDEN_NOT;
    *lock_id = (uint32_t)strtoul(name + strlen(PREFIX), NULL, 16);

    const char *rest = name + strlen(PREFIX) + 8;
    if (strcmp(rest, ".lock") == 0)
        return HIDDEN_LOCK;
    if (*rest != '-' || strspn(rest + 1, HEX_DIGITS) != 16)
        return HIDDEN_NOT;
    if (strcmp(rest + 17, ".part") == 0)
        return HIDDEN_PART;
    return strcmp(rest + 17, ".old") == 0 ? HIDDEN_OLD : HIDDEN_NOT;
}

struct phrase hidden_name_under(uint32_t lock_id, const char *hidden)
{
    struct phrase name;

    snprintf(name.text, sizeof name.text, PREFIX "%08" PRIx32 "%s", lock_id,
             hidden + strlen(PREFIX) + 8);
    return name;
}

struct phrase hidden_twin(const char *hidden)
{
    struct phrase name;

    snprintf(name.text, sizeof name.text, "%.*s.%s", (int)(strrchr(hidden, '.') - hidden), hidden,
             text_has_suffix(hidden, ".part") ? "old" : "part");
    return name;
}
