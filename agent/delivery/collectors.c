#include "agent/delivery/collectors.h"

#include <curl/curl.h>

struct error *collectors_new(const struct delivery_options *options, Collectors **collectors)
{
	*collectors = NULL;
	if (!options->collectors || !options->collectors[0])
		return NULL;
	/* Before libcurl 7.84, the threads that use it must not be the ones to start it. */
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
		return error_new(ERROR_FAILED, "libcurl cannot start");
	g_autoptr(Collectors) made = g_new0(Collectors, 1);
	g_mutex_init(&made->token_lock);
	made->count = g_strv_length((char **)options->collectors);
	made->addresses = g_new0(struct collector_address, made->count);
	made->ca_file = g_strdup(options->ca_file);
	made->token_file = g_strdup(options->token_file);
	TRY(ca_file_check(made->ca_file));
	if (made->token_file)
		TRY(token_file_read(made->token_file, &made->token));
	for (unsigned i = 0; i < made->count; i++) {
		TRY(endpoint_parse(options->collectors[i], &made->addresses[i].endpoint));
		if (made->token)
			endpoint_warn_if_unencrypted(&made->addresses[i].endpoint);
	}
	*collectors = g_steal_pointer(&made);
	return NULL;
}

void collectors_free(Collectors *collectors)
{
	if (!collectors)
		return;
	for (unsigned i = 0; i < collectors->count; i++)
		endpoint_clear(&collectors->addresses[i].endpoint);
	g_free(collectors->addresses);
	g_free(collectors->ca_file);
	g_free(collectors->token_file);
	g_free(collectors->token);
	g_mutex_clear(&collectors->token_lock);
	g_free(collectors);
}

char *collectors_authorization(Collectors *collectors)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&collectors->token_lock);
	return collectors->token ? g_strconcat("Authorization: Bearer ", collectors->token, NULL)
				 : NULL;
}

void collectors_reload_token(Collectors *collectors)
{
	/* A pipe can be read only once. */
	if (!collectors->token_file || !g_file_test(collectors->token_file, G_FILE_TEST_IS_REGULAR))
		return;
	char *token = NULL;
	g_autoptr(Error) unusable = token_file_read(collectors->token_file, &token);
	if (unusable)
		return;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&collectors->token_lock);
	g_free(collectors->token);
	collectors->token = token;
}

uint64_t collectors_quiet_until(const Collectors *collectors)
{
	uint64_t earliest = UINT64_MAX;
	for (unsigned i = 0; i < collectors->count; i++) {
		uint64_t until = collectors->addresses[i].quiet_until;
		earliest = MIN(earliest, until);
	}
	return earliest;
}

bool collectors_are_catching_up(const Collectors *collectors)
{
	for (unsigned i = 0; i < collectors->count; i++) {
		if (collectors->addresses[i].catching_up)
			return true;
	}
	return false;
}
