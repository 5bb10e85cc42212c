/* Finds the Kubernetes API server and the agent's credentials, and makes watch requests to it. */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

/* The values of the flags. All but host may be NULL. */
struct kubernetes_options {
	const char *server; /* a URL, "auto" or "no" */
	const char *node, *token_file, *ca_file;
	const char *host;
};

typedef struct api_server ApiServer;

/*
 * Sets *server to NULL if there is none to ask. In a pod that has no token, that is an
 * ERROR_NOT_FOUND. It sends nothing.
 */
struct error *api_server_find(const struct kubernetes_options *options, ApiServer **server);
void api_server_free(ApiServer *server);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ApiServer, api_server_free)

const char *api_server_address(const ApiServer *server);
const char *api_server_node(const ApiServer *server);

struct watch_request {
	const char *version;
	bool bookmarks;
	unsigned seconds; /* after which the server is to end its answer */
	/* Called with no bytes once the server has accepted, and then with the answer's. */
	struct error *(*receive)(void *context, struct span bytes);
	void *context;

	/* What a refusal said. The caller provides the array. */
	long status;
	GByteArray *refusal;
	uint64_t retry_after_ns;
};

/* Watches the node's pods. Succeeds if the server ends its answer, be that a refusal. */
struct error *api_server_watch(ApiServer *server, struct watch_request *request);

/* Makes the running request and all later ones fail at once. Any thread may call it. */
void api_server_interrupt(ApiServer *server);
