/*
 * With LISTED_NAME and LISTED_AS set to texts of one length, an agent lists the one as the other,
 * as a host that is not to be trusted could.
 */
#include <stdlib.h>

#include "files/listing.h"
#include "tests/faults/wrap.h"

WRAP(bool, listing_make, struct listing *listing, const struct hashing_request *request,
     struct error *error)
{
    const char *name = getenv("LISTED_NAME"), *other = getenv("LISTED_AS");

    if (!REAL(listing_make)(listing, request, error))
        return false;

    void *at = name ? memmem(listing->bytes.data, listing->bytes.length, name, strlen(name)) : NULL;
    if (at && other)
        memcpy(at, other, MIN(strlen(name), strlen(other)));
    return true;
}
