/* Loads and reloads the certificate that new TLS connections get. Thread-safe. */
#pragma once

#include <gnutls/abstract.h>

#include "shared/error.h"

/* libmicrohttpd passes its callback no context, so a process has one certificate. */

/* Reads PEM files: a chain, and the key of its first certificate. On failure the old ones stay. */
struct error *tls_load(const char *certificate_path, const char *key_path);

/* Call it once no connection is left. */
void tls_unload(void);

gnutls_certificate_retrieve_function2 tls_provide_certificate;
