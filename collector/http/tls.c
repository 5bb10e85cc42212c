#include "collector/http/tls.h"

#include <gnutls/x509.h>

#include "shared/files.h"

enum {
	PEM_MAX_SIZE = 1 << 20,
	CHAIN_MAX = 16,
	KEY_ID_MAX_SIZE = 64,
};

typedef struct identity {
	GBytes *chain_pem;
	gnutls_pcert_st chain[CHAIN_MAX];
	unsigned chain_length;
	gnutls_privkey_t key;
	struct identity *previous; /* handshakes that began before a reload still borrow it */
} Identity;

static Identity *current;

static void identity_free(Identity *identity)
{
	while (identity) {
		g_autofree Identity *freed = identity;
		for (unsigned i = 0; i < identity->chain_length; i++)
			gnutls_pcert_deinit(&identity->chain[i]);
		gnutls_privkey_deinit(identity->key);
		g_bytes_unref(identity->chain_pem);
		identity = freed->previous;
	}
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Identity, identity_free)

static gnutls_datum_t datum_of(GBytes *bytes)
{
	struct span span = span_of_bytes(bytes);
	return (gnutls_datum_t){ (unsigned char *)(span.size ? span.data : (const uint8_t *)""),
				 (unsigned)span.size };
}

static struct error *read_chain(Identity *identity, const char *path)
{
	TRY(file_read(path, PEM_MAX_SIZE, &identity->chain_pem));
	gnutls_datum_t pem = datum_of(identity->chain_pem);
	unsigned length = CHAIN_MAX;
	int status = gnutls_pcert_list_import_x509_raw(identity->chain, &length, &pem,
						       GNUTLS_X509_FMT_PEM,
						       GNUTLS_X509_CRT_LIST_IMPORT_FAIL_IF_EXCEED);
	if (status < 0)
		return error_new(ERROR_USAGE, "%s is not a certificate chain in PEM form: %s", path,
				 gnutls_strerror(status));
	identity->chain_length = length;
	return NULL;
}

static struct error *read_key(Identity *identity, const char *path)
{
	g_autoptr(GBytes) content = NULL;
	TRY(file_read(path, PEM_MAX_SIZE, &content));
	gnutls_datum_t pem = datum_of(content);
	int status = gnutls_privkey_init(&identity->key);
	if (status >= 0)
		status = gnutls_privkey_import_x509_raw(identity->key, &pem, GNUTLS_X509_FMT_PEM,
							NULL, 0);
	if (status < 0)
		return error_new(ERROR_USAGE,
				 "%s is not an unencrypted private key in PEM form: %s", path,
				 gnutls_strerror(status));
	return NULL;
}

struct key_id {
	uint8_t bytes[KEY_ID_MAX_SIZE];
	size_t size;
};

static bool identify(gnutls_pubkey_t key, struct key_id *id)
{
	id->size = sizeof(id->bytes);
	return gnutls_pubkey_get_key_id(key, GNUTLS_KEYID_USE_SHA256, id->bytes, &id->size) >= 0;
}

static bool key_fits_certificate(const Identity *identity)
{
	gnutls_pubkey_t public_half;
	if (gnutls_pubkey_init(&public_half) < 0)
		return false;
	struct key_id ours, certified;
	bool fits = gnutls_pubkey_import_privkey(public_half, identity->key, 0, 0) >= 0 &&
		    identify(public_half, &ours) &&
		    identify(identity->chain[0].pubkey, &certified) &&
		    span_equal((struct span){ ours.bytes, ours.size },
			       (struct span){ certified.bytes, certified.size });
	gnutls_pubkey_deinit(public_half);
	return fits;
}

struct error *tls_load(const char *certificate_path, const char *key_path)
{
	g_autoptr(Identity) identity = g_new0(Identity, 1);
	TRY(error_wrap(read_chain(identity, certificate_path), "--tls-cert"));
	TRY(error_wrap(read_key(identity, key_path), "--tls-key"));
	if (!key_fits_certificate(identity))
		return error_new(ERROR_USAGE,
				 "--tls-key: %s is not the key of the first certificate in %s",
				 key_path, certificate_path);
	if (current && g_bytes_equal(current->chain_pem, identity->chain_pem))
		return NULL;
	identity->previous = current;
	g_atomic_pointer_set(&current, g_steal_pointer(&identity));
	return NULL;
}

void tls_unload(void)
{
	identity_free(g_steal_pointer(&current));
}

int tls_provide_certificate(gnutls_session_t session, const gnutls_datum_t *authorities,
			    int authority_count, const gnutls_pk_algorithm_t *algorithms,
			    int algorithm_count, gnutls_pcert_st **chain, unsigned *chain_length,
			    gnutls_privkey_t *key)
{
	Identity *identity = g_atomic_pointer_get(&current);
	*chain = identity->chain;
	*chain_length = identity->chain_length;
	*key = identity->key;
	return 0;
}
