/*
 * Deals with what users of rsync and scp type from habit. It is accepted where it can mean the same
 * here, and caught where it would mean something else.
 */
#pragma once

#include "cmd/options.h"

/* Which of a subcommand's operands are paths on the hosts. */
enum host_operands {
    HOST_OPERANDS_NONE,
    HOST_OPERANDS_LAST,
    HOST_OPERANDS_ALL_BUT_LAST,
};

/*
 * -H, -l and -x take a value here, and none in rsync. This refuses one of them that is bundled with
 * rsync's flags, as in -aH, where it would swallow a source. `word` is the argument that holds it.
 */
bool habits_check_bundle(const char *word, char letter, struct error *error);

/*
 * Refuses rsync's flags where they contradict another option. It also refuses -h among them, as in
 * -avh, where it is not meant to ask for the help, and kubectl's `-n NAMESPACE`.
 */
bool habits_check_flags(const struct options *options, struct error *error);

/*
 * If no option names hosts, this takes them from operands of the form HOSTS:PATH, and leaves only
 * the paths in `options->operands`.
 */
bool habits_take_hosts(struct options *options, enum host_operands which, struct error *error);

/*
 * Warns of a word of --exclude that names no host. In a job that has sources, it may be meant for
 * files, as in rsync. So --delete then spares what it would match as a pattern, and beside rsync's
 * flags it is refused. Call it before any host is excluded.
 */
bool habits_check_exclusions(struct options *options, bool has_sources, struct error *error);

/*
 * Refuses a DEST of the form HOSTS:PATH where options name the hosts, since it would make a folder
 * with the host's name. If it may also be a name with a colon, that earns a warning.
 */
bool habits_check_destination(const struct options *options, struct error *error);
