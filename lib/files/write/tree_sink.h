/*
 * Lets another kind of sink be the tree sink, with a manifest that it has changed to suit the host.
 */
#pragma once

#include "files/write/placement.h"

/*
 * It is called once DEST is open. It may replace the manifest by one with the same names and sizes.
 */
typedef bool manifest_adapter(struct placement *placement, struct error *error);

struct sink *tree_sink_create_adapted(const struct sink_config *config, manifest_adapter *adapt,
                                      struct error *error);
