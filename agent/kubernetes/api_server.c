#include "agent/kubernetes/api_server.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "agent/host/host_clock.h"
#include "shared/endpoint.h"
#include "shared/units.h"

#define ACCOUNT_DIRECTORY "/var/run/secrets/kubernetes.io/serviceaccount"
#define ACCOUNT_TOKEN ACCOUNT_DIRECTORY "/token"
#define ACCOUNT_CA ACCOUNT_DIRECTORY "/ca.crt"

/* For the connection, the handshake and the answer's headers. */
#define ACCEPT_TIMEOUT_NS (30 * NS_PER_SECOND)

enum {
	HTTP_OK = 200,
	REFUSAL_MAX_SIZE = 16 << 10,
	RETRY_AFTER_MAX_SECONDS = 300,
	/* A peer that has vanished is noticed within a minute. */
	KEEPALIVE_IDLE_SECONDS = 30,
	KEEPALIVE_INTERVAL_SECONDS = 10,
	KEEPALIVE_PROBES = 3,
};

struct api_server {
	struct endpoint endpoint;
	bool direct; /* no proxy can reach it */
	char *node;
	char *token_file, *ca_file; /* or NULL */
	CURLM *multi;
	atomic_bool interrupted;
};

struct transfer {
	struct watch_request *request;
	CURL *curl;
	bool accepted;
	struct error *err; /* of the receiver */
	char detail[CURL_ERROR_SIZE];
};

static struct error *parse_address(const char *text, struct endpoint *endpoint)
{
	g_autofree char *url = g_strconcat(strstr(text, "://") ? "" : "https://", text, NULL);
	g_autoptr(Error) err = endpoint_parse(url, endpoint);
	return err ? error_new(ERROR_USAGE,
			       "--kubernetes '%s' is neither auto, no, nor an address like "
			       "https://HOST:6443",
			       text)
		   : NULL;
}

/* The kubelet gives every container the address of the service `kubernetes`. */
static struct error *use_service(ApiServer *server, const char *host)
{
	const char *port = g_getenv("KUBERNETES_SERVICE_PORT");
	struct in6_addr address;
	bool version_6 = inet_pton(AF_INET6, host, &address) == 1;
	server->direct = version_6 || inet_pton(AF_INET, host, &address) == 1;
	g_autofree char *url =
		g_strconcat("https://", version_6 ? "[" : "", host, version_6 ? "]:" : ":",
			    port && *port ? port : "443", NULL);
	g_autoptr(Error) err = endpoint_parse(url, &server->endpoint);
	return err ? error_new(
			     ERROR_NOT_FOUND,
			     "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT make no address")
		   : NULL;
}

static char *given_or_mounted(const ApiServer *server, const char *given, const char *mounted)
{
	bool encrypted = g_str_has_prefix(server->endpoint.url, "https:");
	return g_strdup(given ?: encrypted && access(mounted, F_OK) == 0 ? mounted : NULL);
}

static bool is_one_of(const char *word, const char *const *words)
{
	g_autofree char *lower = g_ascii_strdown(word, -1);
	return g_strv_contains(words, lower);
}

struct error *api_server_find(const struct kubernetes_options *options, ApiServer **server)
{
	static const char *const automatic[] = { "auto", "yes", "on", "true", "1", NULL };
	static const char *const off[] = { "no", "off", "false", "0", "none", NULL };
	const char *service = g_getenv("KUBERNETES_SERVICE_HOST");
	const char *given =
		options->server && !is_one_of(options->server, automatic) ? options->server : NULL;

	*server = NULL;
	if (given ? is_one_of(given, off) : !service || !*service)
		return NULL;
	g_autoptr(ApiServer) made = g_new0(ApiServer, 1);
	TRY(given ? parse_address(given, &made->endpoint) : use_service(made, service));
	made->token_file = given_or_mounted(made, options->token_file, ACCOUNT_TOKEN);
	made->ca_file = given_or_mounted(made, options->ca_file, ACCOUNT_CA);
	if (!given && !made->token_file)
		return error_new(ERROR_NOT_FOUND,
				 "this pod has no service account token (set "
				 "automountServiceAccountToken: true, or give --kubernetes no)");
	if (made->token_file)
		endpoint_warn_if_unencrypted(&made->endpoint);
	/* The kubelet names its node after the host in the same way. */
	made->node = options->node ? g_strdup(options->node) : g_ascii_strdown(options->host, -1);
	if (curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK || !(made->multi = curl_multi_init()))
		return error_new(ERROR_FAILED, "libcurl cannot start");
	*server = g_steal_pointer(&made);
	return NULL;
}

void api_server_free(ApiServer *server)
{
	if (!server)
		return;
	if (server->multi)
		curl_multi_cleanup(server->multi);
	endpoint_clear(&server->endpoint);
	g_free(server->node);
	g_free(server->token_file);
	g_free(server->ca_file);
	g_free(server);
}

const char *api_server_address(const ApiServer *server)
{
	return server->endpoint.display;
}

const char *api_server_node(const ApiServer *server)
{
	return server->node;
}

void api_server_interrupt(ApiServer *server)
{
	server->interrupted = true;
	curl_multi_wakeup(server->multi);
}

static char *watch_url(const ApiServer *server, const struct watch_request *request)
{
	g_autofree char *node = g_uri_escape_string(server->node, NULL, false);
	g_autofree char *version = g_uri_escape_string(request->version, NULL, false);
	return g_strdup_printf("%s/api/v1/pods?watch=true&fieldSelector=spec.nodeName%%3D%s"
			       "&allowWatchBookmarks=%s&resourceVersion=%s&timeoutSeconds=%u",
			       server->endpoint.url, node, request->bookmarks ? "true" : "false",
			       version, request->seconds);
}

/* The token is read for each request, since the kubelet replaces it before it expires. */
static struct error *make_headers(const ApiServer *server, struct curl_slist **headers)
{
	g_autofree char *token = NULL;
	if (server->token_file) {
		/* Opening a pipe could block for ever. */
		if (!g_file_test(server->token_file, G_FILE_TEST_IS_REGULAR))
			return error_new(
				ERROR_NOT_FOUND,
				"--kubernetes-token-file %s is missing, or no regular file",
				server->token_file);
		TRY(token_file_read_for("--kubernetes-token-file", server->token_file, &token));
	}
	g_autofree char *line = token ? g_strconcat("Authorization: Bearer ", token, NULL) : NULL;
	*headers = curl_slist_append(NULL, "Accept: application/json");
	if (line)
		*headers = curl_slist_append(*headers, line);
	return NULL;
}

/* A command that the agent starts must not inherit the connection. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
	int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
	if (fd >= 0)
		setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &(int){ KEEPALIVE_PROBES }, sizeof(int));
	return fd;
}

static size_t on_header(const char *line, size_t unit, size_t count, void *context)
{
	struct transfer *transfer = context;
	struct watch_request *request = transfer->request;
	curl_easy_getinfo(transfer->curl, CURLINFO_RESPONSE_CODE, &request->status);
	if (request->status == HTTP_OK && !transfer->accepted) {
		transfer->accepted = true;
		transfer->err = request->receive(request->context, (struct span){ 0 });
	}
	return transfer->err ? 0 : unit * count;
}

static size_t on_body(const char *data, size_t unit, size_t count, void *context)
{
	struct transfer *transfer = context;
	struct watch_request *request = transfer->request;
	struct span bytes = { (const uint8_t *)data, unit * count };
	if (transfer->accepted)
		transfer->err = request->receive(request->context, bytes);
	else
		put_span(request->refusal, bytes);
	return transfer->err || request->refusal->len > REFUSAL_MAX_SIZE ? 0 : bytes.size;
}

static void set_options(const ApiServer *server, struct transfer *transfer)
{
	CURL *curl = transfer->curl;
	endpoint_configure(&server->endpoint, server->ca_file, curl);
	if (server->direct)
		curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "perfleet-agent/" PERFLEET_VERSION);
	curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	/* A new connection lets a load balancer spread the watches again. */
	curl_easy_setopt(curl, CURLOPT_FORBID_REUSE, 1L);
	curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPIDLE, (long)KEEPALIVE_IDLE_SECONDS);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPINTVL, (long)KEEPALIVE_INTERVAL_SECONDS);
	/* Or a proxy's 200 would pass for the server's. */
	curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
	curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
	curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
}

static struct error *outcome(struct transfer *transfer, CURLcode code)
{
	struct watch_request *request = transfer->request;
	curl_off_t pause = 0;
	curl_easy_getinfo(transfer->curl, CURLINFO_RETRY_AFTER, &pause);
	request->retry_after_ns = CLAMP(pause, 0, RETRY_AFTER_MAX_SECONDS) * NS_PER_SECOND;
	if (transfer->err)
		return g_steal_pointer(&transfer->err);
	if (code == CURLE_OK || request->refusal->len > REFUSAL_MAX_SIZE)
		return NULL;

	bool untrusted = code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
	return error_new(untrusted ? ERROR_DENIED : ERROR_UNAVAILABLE, "%s%s",
			 transfer->detail[0] ? transfer->detail : curl_easy_strerror(code),
			 untrusted ? " (--kubernetes-ca-file names the authority to trust)" : "");
}

static struct error *run_transfer(ApiServer *server, struct transfer *transfer)
{
	/* A proxy can keep a connection alive whose server is gone. Only the missing end shows it.
	 */
	uint64_t start = host_clock_now();
	uint64_t limit = transfer->request->seconds * NS_PER_SECOND * 9 / 8;
	while (!server->interrupted) {
		int count;
		if (curl_multi_perform(server->multi, &count) != CURLM_OK)
			break;
		const CURLMsg *done = curl_multi_info_read(server->multi, &count);
		if (done)
			return outcome(transfer, done->data.result);

		uint64_t end = start + (transfer->accepted ? limit : MIN(limit, ACCEPT_TIMEOUT_NS));
		uint64_t now = host_clock_now();
		if (now >= end)
			return error_new(ERROR_UNAVAILABLE, transfer->accepted
								    ? "the connection fell silent"
								    : "no answer in time");
		if (curl_multi_poll(server->multi, NULL, 0, (int)((end - now) / NS_PER_MS) + 1,
				    NULL) != CURLM_OK)
			break;
	}
	return error_new(ERROR_FAILED, "the request was interrupted");
}

struct error *api_server_watch(ApiServer *server, struct watch_request *request)
{
	struct curl_slist *headers = NULL;
	TRY(make_headers(server, &headers));
	g_autofree char *url = watch_url(server, request);
	struct transfer transfer = { .request = request, .curl = curl_easy_init() };
	set_options(server, &transfer);
	curl_easy_setopt(transfer.curl, CURLOPT_URL, url);
	curl_easy_setopt(transfer.curl, CURLOPT_HTTPHEADER, headers);

	struct error *err = curl_multi_add_handle(server->multi, transfer.curl) == CURLM_OK
				    ? run_transfer(server, &transfer)
				    : error_new(ERROR_FAILED, "libcurl cannot start");
	curl_multi_remove_handle(server->multi, transfer.curl);
	curl_easy_cleanup(transfer.curl);
	curl_slist_free_all(headers);
	error_free(transfer.err);
	return err;
}
