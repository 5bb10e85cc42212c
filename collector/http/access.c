#include "collector/http/access.h"

#include <arpa/inet.h>

#include "collector/http/listener.h"
#include "collector/http/request_private.h"
#include "collector/http/tokens.h"
#include "shared/protocol.h"

struct access {
	struct access_options options;
	GMutex lock;
	Tokens *tokens;
};

struct error *access_open(const struct access_options *options, Access **access)
{
	Access *opened = g_new0(Access, 1);
	opened->options = *options;
	g_mutex_init(&opened->lock);
	struct error *err = access_reload(opened);
	if (err)
		access_free(opened);
	else
		*access = opened;
	return err;
}

void access_free(Access *access)
{
	if (!access)
		return;
	tokens_free(access->tokens);
	g_mutex_clear(&access->lock);
	g_free(access);
}

struct error *access_reload(Access *access)
{
	if (!access->options.tokens_path)
		return NULL;
	Tokens *tokens = NULL;
	TRY(error_wrap(tokens_load(access->options.tokens_path, &tokens), "--tokens"));
	g_mutex_lock(&access->lock);
	g_autoptr(Tokens) old = access->tokens;
	access->tokens = tokens;
	g_mutex_unlock(&access->lock);
	return NULL;
}

/* A bearer token, or for clients that know only Basic, the password. The caller frees it. */
static char *presented_token(const Request *request)
{
	const char *header = request_header(request, MHD_HTTP_HEADER_AUTHORIZATION);
	if (header && g_ascii_strncasecmp(header, "Bearer ", strlen("Bearer ")) == 0)
		return g_strstrip(g_strdup(header + strlen("Bearer ")));
	if (!header || g_ascii_strncasecmp(header, "Basic ", strlen("Basic ")) != 0)
		return NULL;
	size_t size = 0;
	g_autofree char *pair = (char *)g_base64_decode(header + strlen("Basic "), &size);
	const char *colon = memchr(pair, ':', size);
	return colon ? g_strndup(colon + 1, size - (size_t)(colon + 1 - pair)) : NULL;
}

/* Returns the token's roles, which are 0 for an unknown token. */
static unsigned apply_token(Access *access, const char *token, Request *request)
{
	g_mutex_lock(&access->lock);
	const struct grant *grant = tokens_find(access->tokens, token);
	unsigned roles = grant ? grant->roles : 0;
	request->token_hosts = grant ? g_strdupv(grant->hosts) : NULL;
	request->token_name = grant ? g_strdup(grant->name) : NULL;
	request->scope = grant ? g_strdup(grant->scope) : NULL;
	g_mutex_unlock(&access->lock);
	return roles;
}

static void check_token(Access *access, Request *request)
{
	const struct route *route = request->route;
	if (!route)
		return;
	g_autofree char *token = presented_token(request);
	unsigned roles = token ? apply_token(access, token, request) : 0;
	request->hide_causes = request->scope != NULL;
	if (!route_needs_token(route)) {
		request->hide_causes |= !(roles & ROLE_READ);
		return;
	}
	enum role needed = route_role(route);
	if (!roles) {
		request_refuse(request, MHD_HTTP_UNAUTHORIZED, "unauthorized", "%s",
			       token ? "the collector does not know this token"
				     : "a token is needed: send \"Authorization: Bearer TOKEN\"");
		request_add_reply_header(request, "WWW-Authenticate", "Bearer realm=\"perfleet\"");
	} else if (!(roles & (needed | route->other_roles))) {
		request_fail(request, error_new(ERROR_DENIED, "this token lacks the role %s",
						role_name(needed)));
	} else if (request->scope && route->scoping == SCOPE_REFUSED) {
		request_fail(
			request,
			error_new(
				ERROR_DENIED,
				"this token is tied to a selector, and %s %s concerns the whole fleet",
				route->method, route->path));
	}
}

/* A Host header without its port, brackets and final dot, in lower case. The caller frees it. */
static char *host_name_of(const char *header)
{
	bool bracketed = header[0] == '[';
	size_t size = strcspn(header + bracketed, bracketed ? "]" : ":");
	if (size && header[bracketed + size - 1] == '.')
		size--;
	return g_ascii_strdown(header + bracketed, (gssize)size);
}

static bool names_loopback(const char *header)
{
	g_autofree char *name = host_name_of(header);
	struct in_addr address;
	return strcmp(name, "localhost") == 0 || strcmp(name, "::1") == 0 ||
	       (g_str_has_prefix(name, "127.") && inet_pton(AF_INET, name, &address) == 1);
}

static bool names_this_machine(const Access *access, const char *header)
{
	g_autofree char *name = host_name_of(header);
	if (names_loopback(header))
		return true;
	for (const char *const *host = access->options.allowed_hosts; host && *host; host++) {
		g_autofree char *allowed = host_name_of(*host);
		if (strcmp(name, allowed) == 0)
			return true;
	}
	return false;
}

/* Browsers let any page send a POST anywhere, and say in these headers which page did. */
static bool is_cross_site_write(const Request *request, const char *host)
{
	if (strcmp(request->method, "GET") == 0 || strcmp(request->method, "HEAD") == 0)
		return false;
	const char *site = request_header(request, "Sec-Fetch-Site");
	if (site)
		return strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0;
	const char *origin = request_header(request, "Origin");
	if (!origin)
		return false;
	const char *authority = strstr(origin, "://");
	return !authority || !host || g_ascii_strcasecmp(authority + strlen("://"), host) != 0;
}

static bool names_a_proxy(const Request *request)
{
	return request_header(request, "Forwarded") || request_header(request, "Via") ||
	       request_header(request, "X-Forwarded-For") || request_header(request, "X-Real-IP");
}

/*
 * A proxy on this machine passes on the requests of others. It need not add a header, but it does
 * not pass Connection on, and no page can set that.
 */
static bool comes_through_no_proxy(const Request *request)
{
	const char *options = request_header(request, MHD_HTTP_HEADER_CONNECTION);
	return options && g_ascii_strcasecmp(options, DIRECT_CONNECTION) == 0;
}

/* A browser behind a proxy that adds no header still tells the page's address. */
static bool is_from_remote_page(const Request *request)
{
	const char *origin = request_header(request, "Origin");
	const char *authority = origin ? strstr(origin, "://") : NULL;
	return origin && !(authority && names_loopback(authority + strlen("://")));
}

static bool comes_from_this_machine(const Request *request, const char *host)
{
	const struct sockaddr *peer =
		MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
			->client_addr;
	struct listen_address address = { .size = peer->sa_family == AF_INET
							  ? sizeof(struct sockaddr_in)
							  : sizeof(struct sockaddr_in6) };
	memcpy(&address.storage, peer, address.size);
	return listen_address_is_loopback(&address) && (!host || names_loopback(host)) &&
	       !names_a_proxy(request) && !is_from_remote_page(request);
}

/* Without tokens. An order does only what each host allows, so the page and webhooks may give it.
 */
static struct error *check_local_rights(const Request *request, const char *host)
{
	enum route_kind kind = request->route->kind;
	if (kind == ROUTE_CONTROL && !comes_from_this_machine(request, host))
		return error_new(ERROR_DENIED,
				 "without --tokens, only a client on the collector's machine may"
				 " order or cancel bursts, through 127.0.0.1 or ::1 and no proxy");
	if (kind == ROUTE_ADMIN &&
	    !(comes_from_this_machine(request, host) && comes_through_no_proxy(request)))
		return error_new(ERROR_DENIED,
				 "without --tokens, only a client on the collector's machine may"
				 " delete, through 127.0.0.1 or ::1 and no proxy, with the header"
				 " \"Connection: " DIRECT_CONNECTION "\"");
	return NULL;
}

void access_check(Access *access, Request *request)
{
	const char *host = request_header(request, MHD_HTTP_HEADER_HOST);
	struct error *refusal = NULL;
	if (access->options.tokens_path)
		check_token(access, request);
	/* Against DNS rebinding: a page can point its name at 127.0.0.1, but Host shows it. */
	else if (access->options.on_loopback && host && !names_this_machine(access, host))
		request_fail(request,
			     error_new(ERROR_DENIED,
				       "the Host header '%s' is not a name of loopback; start"
				       " the collector with --allow-host or --tokens",
				       host));
	else if (is_cross_site_write(request, host))
		request_fail(request, error_new(ERROR_DENIED,
						"another site's page may not send this request"));
	else if (request->route && (refusal = check_local_rights(request, host)))
		request_fail(request, refusal);
}
