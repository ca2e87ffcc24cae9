/*
 * Linked into the programs that have libcrypto inside. A host's openssl.cnf is written for the
 * host's own libcrypto, and may name modules that this one cannot load.
 */
#include <openssl/crypto.h>
#include <stdio.h>
#include <stdlib.h>

__attribute__((constructor)) static void read_no_configuration(void)
{
    if (OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL) != 1) {
        fputs("relaycp: cannot start libcrypto\n", stderr);
        _Exit(EXIT_FAILURE);
    }
}
