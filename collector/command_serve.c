/* Opens the store, starts ingest, symbols and the HTTP server on it, and handles signals. */
#include <signal.h>

#include "collector/api/own_modules.h"
#include "collector/api/routes.h"
#include "collector/api/service.h"
#include "collector/bursts/bursts.h"
#include "collector/commands.h"
#include "collector/http/server.h"
#include "collector/ingest/ingest.h"
#include "collector/rollups/rollups.h"
#include "collector/store/allocator.h"
#include "collector/store/data_directory.h"
#include "collector/store/store.h"
#include "collector/sums/sums_segment.h"
#include "collector/symbols/fetcher.h"
#include "collector/symbols/symbols.h"
#include "shared/log.h"
#include "shared/supervisor.h"

enum {
	SYMBOLS_SHARE_OF_MEMORY = 4 /* a quarter */
};

static void check_long_polls(void *polls)
{
	long_polls_check(polls);
}

static struct error *service_start(struct service *service, const CollectorSettings *settings,
				   LongPolls *polls)
{
	uint64_t symbol_memory = settings->memory / SYMBOLS_SHARE_OF_MEMORY;
	service->symbols = symbols_new(service->catalog, service->objects, symbol_memory);

	const struct store_options store = {
		.directory = settings->data,
		.has_remote = remote_is_used(&settings->remote),
		.retain_ns = settings->retain_ns,
		.retain_sums_ns = settings->retain_sums_ns,
		.sums_maker = sums_maker_with(service->symbols),
		.max_disk = settings->max_disk,
		.memory = settings->memory - symbol_memory,
	};
	TRY(store_open(service->catalog, service->objects, &store, &service->store));
	if (settings->debuginfod_urls)
		symbols_use_servers(service->symbols, service->store);
	service->rollups = rollups_new(
		(struct query_context){ service->catalog, service->store, service->symbols });
	service->own_modules = own_modules_new();
	service->ingest = ingest_new(service->catalog, service->objects, service->store);
	service->bursts = bursts_new(service->catalog, check_long_polls, polls);
	return NULL;
}

static void service_stop(struct service *service)
{
	g_clear_pointer(&service->bursts, bursts_free);
	g_clear_pointer(&service->own_modules, own_modules_free);
	g_clear_pointer(&service->ingest, ingest_free);
	g_clear_pointer(&service->rollups, rollups_free);
	g_clear_pointer(&service->symbols, symbols_free);
	g_clear_pointer(&service->store, store_free);
}

static struct error *open_server(const CollectorSettings *settings, HttpServer **server)
{
	const struct server_options options = {
		.address = settings->address,
		.api = &collector_api,
		.scratch_directory = settings->data,
		.tokens_path = settings->tokens_path,
		.allowed_hosts = (const char *const *)settings->allowed_hosts,
		.certificate_path = settings->certificate_path,
		.key_path = settings->key_path,
		.max_connections = settings->max_connections,
		.client_timeout_ns = settings->client_timeout_ns,
	};
	return server_open(&options, server);
}

/* Every thread inherits the mask, so only sigwait() ever sees these. */
static sigset_t block_signals(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
	(void)signal(SIGPIPE, SIG_IGN);
	(void)signal(SIGXFSZ, SIG_IGN);
	return signals;
}

static void run_until_stopped(HttpServer *server, const CollectorSettings *settings,
			      const sigset_t *signals)
{
	g_autofree char *url = server_url(server);
	g_autofree char *status = g_strconcat("listening on ", url, NULL);
	log_info("%s", status);
	supervisor_ready(status);
	if (settings->tokens_path && !settings->certificate_path &&
	    !listen_address_is_loopback(&settings->address))
		log_warning("tokens cross the network in the clear; add --tls-cert and --tls-key");

	int received;
	while (sigwait(signals, &received) == 0 && received == SIGHUP)
		server_reload(server);
	supervisor_stopping();
}

struct error *command_serve(const CollectorSettings *settings)
{
	allocator_limit(settings->memory);
	if (settings->debuginfod_urls)
		fetcher_configure((const char *const *)settings->debuginfod_urls, settings->data);
	sigset_t signals = block_signals();
	g_autoptr(DataDirectory) data = NULL;
	TRY(data_directory_open(settings->data, DATA_CREATE, &settings->remote, &data));

	struct service service = { .catalog = data->catalog, .objects = data->objects };
	HttpServer *server = NULL;
	struct error *err = open_server(settings, &server);
	if (!err)
		err = service_start(&service, settings, server_long_polls(server));
	if (!err)
		err = server_start(server, &service, store_query_queue(service.store));
	if (!err)
		run_until_stopped(server, settings, &signals);
	if (service.bursts)
		order_book_stop(service.bursts->book);
	if (service.rollups)
		rollups_stop(service.rollups);
	if (service.store)
		store_stop(service.store);
	server_free(server);
	service_stop(&service);
	return err;
}
