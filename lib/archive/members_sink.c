/* The sink for the members of a plain tar. It writes them as a tree, with this user's modes and
 * owners. */
#include "archive/user_rules.h"
#include "files/write/tree_sink.h"

/* The received manifest is passed on to other hosts, so this host gets a copy of its own. */
static bool apply_user_rules(struct placement *placement, struct error *error)
{
    struct destination *destination = &placement->destination;
    struct phrase name = hidden_name(destination->lock_id, "/archive", HIDDEN_PART);
    struct user_rules rules = {0};
    struct manifest adapted = {0};
    bool ok = true;

    if (!beneath_remove(placement->base, name.text, error) ||
        !user_rules_learn(&rules, placement->base->fd, name.text, error))
        return destination_blame(destination, ".", error);
    for (uint32_t index = 0; ok && index < manifest_count(&placement->manifest); index++) {
        struct entry entry = manifest_get(&placement->manifest, index);

        user_rules_apply(&rules, &entry);
        ok = manifest_add(&adapted, &entry, error);
    }
    manifest_free(ok ? &placement->manifest : &adapted);
    if (ok)
        placement->manifest = adapted;
    return ok;
}

struct sink *members_sink_create(const struct sink_config *config, struct error *error)
{
    return tree_sink_create_adapted(config, apply_user_rules, error);
}
