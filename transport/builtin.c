/* The only file that knows which transports the build has. */
#include "transport/pair.h"

transport_factory *builtin_factory_for(enum transport_kind kind)
{
    static transport_factory *const factories[TRANSPORT_KINDS] = {
        [TRANSPORT_SHM] = shm_create,
#ifdef WITH_VERBS
        [TRANSPORT_VERBS] = verbs_create,
#endif
#ifdef WITH_FABRIC
        [TRANSPORT_FABRIC] = fabric_create,
#endif
        [TRANSPORT_TCP] = tcp_create,
    };

    return factories[kind];
}
