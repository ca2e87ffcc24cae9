/* The rules for which values of an entry's state may be found together. */
#pragma once

#include "files/write/entry_state.h"

static inline bool fits_parent(const struct entry_state *state, const struct entry_state *parent)
{
    bool inside = state->marks & MARK_INSIDE;

    if (!parent)
        return !inside;
    return inside == entry_is_staged(parent) &&
           (state->found == FOUND_NOTHING || entry_is_old(parent)) &&
           !(parent->marks & ~state->marks & (MARK_SOURCE | MARK_SPARED));
}

static inline bool is_legal_for_folder(const struct entry_state *state)
{
    bool staged = entry_is_staged(state), old = entry_is_old(state);

    return state->found <= FOUND_SAME_KIND && !(state->marks & (MARK_SUSPECT | MARK_SAME_XATTRS)) &&
           (state->copy == COPY_NONE || state->copy == COPY_STARTED ||
            state->copy == COPY_COMPLETE) &&
           (!(state->marks & MARK_SOURCE) || !(staged || (state->marks & MARK_OPENED_UP))) &&
           (!(state->marks & MARK_OPENED_UP) || old) &&
           (!(state->marks & MARK_CARRIED) || (old && staged));
}

static inline bool is_legal_for_other(const struct entry_state *state, const struct entry *entry)
{
    bool trusted = state->found == FOUND_TRUSTED, source = state->marks & MARK_SOURCE;

    return !(state->marks & (MARK_OPENED_UP | MARK_CARRIED)) &&
           (!trusted || S_ISREG(entry->mode)) && !(source && entry_is_staged_top(state)) &&
           (state->copy != COPY_UNNEEDED ||
            (entry_is_old(state) && !(state->marks & MARK_INSIDE))) &&
           (state->copy != COPY_OMITTED || !S_ISREG(entry->mode)) &&
           (state->donor_count == 0 || (entry_has_content(entry) && !trusted && !source)) &&
           (!(state->marks & MARK_IN_PLACE) ||
            (entry_is_old(state) && state->copy != COPY_RESUMED)) &&
           (state->copy != COPY_RESUMED || (entry_has_content(entry) && !trusted && !source));
}

/* `parent` is the state of the entry's folder, or NULL for the manifest's root. */
static inline bool entry_state_is_legal(const struct entry_state *state,
                                        const struct entry_state *parent, const struct entry *entry)
{
    return fits_parent(state, parent) &&
           (S_ISDIR(entry->mode) ? is_legal_for_folder(state) : is_legal_for_other(state, entry));
}
