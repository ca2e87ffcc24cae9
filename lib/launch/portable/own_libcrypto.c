/*
 * Linked into the programs and libraries that have libcrypto inside. A host's openssl.cnf is
 * written for the host's own libcrypto, and may name modules that this one cannot load.
 */
#include <openssl/crypto.h>
/* If libcrypto cannot start, its first use fails too, and gives the cause. */
__attribute__((constructor)) static void read_no_configuration(void)
{
    (void)OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
}
