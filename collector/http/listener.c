#include "collector/http/listener.h"

#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/in.h>

#include "shared/files.h"
#include "shared/units.h"

enum {
	BACKLOG = 16384 /* a fleet reconnects at once; net.core.somaxconn caps it */
};

static struct error *resolve(const char *host, uint64_t port, struct listen_address *address)
{
	g_autofree char *service = g_strdup_printf("%" PRIu64, port);
	const struct addrinfo hints = { .ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV };
	struct addrinfo *found;
	int status = getaddrinfo(host, service, &hints, &found);
	if (status)
		return error_new(ERROR_USAGE, "cannot resolve '%s': %s", host,
				 gai_strerror(status));

	/* Of localhost's two addresses, more clients try the IPv4 one. */
	const struct addrinfo *chosen = found;
	for (const struct addrinfo *other = found->ai_next; other; other = other->ai_next)
		if (other->ai_family == AF_INET && chosen->ai_family != AF_INET)
			chosen = other;
	memcpy(&address->storage, chosen->ai_addr, chosen->ai_addrlen);
	address->size = chosen->ai_addrlen;
	freeaddrinfo(found);
	return NULL;
}

struct error *listen_address_parse(const char *text, struct listen_address *address)
{
	g_autofree char *host = g_strstrip(g_strdup(text));
	char *colon = strrchr(host, ':');
	uint64_t port = 0;
	g_autoptr(Error) err = parse_count(colon ? colon + 1 : host, 0, UINT16_MAX, &port);
	if (err || strchr(host, '/') || (host[0] != '[' && strchr(host, ':') != colon))
		return error_new(ERROR_USAGE,
				 "'%s' is not an address and a port, such as 127.0.0.1:7171 or"
				 " [::1]:7171",
				 text);
	if (!colon)
		return resolve("127.0.0.1", port, address);
	*colon = '\0';
	if (host[0] == '[' && colon[-1] == ']') {
		colon[-1] = '\0';
		return resolve(host + 1, port, address);
	}
	return resolve(*host ? host : "0.0.0.0", port, address);
}

bool listen_address_is_loopback(const struct listen_address *address)
{
	const struct sockaddr_in *v4 = (const void *)&address->storage;
	const struct sockaddr_in6 *v6 = (const void *)&address->storage;
	if (address->storage.ss_family == AF_INET)
		return ntohl(v4->sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	/* A socket on [::] sees its IPv4 clients under mapped addresses. */
	return IN6_IS_ADDR_LOOPBACK(&v6->sin6_addr) ||
	       (IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr) &&
		v6->sin6_addr.s6_addr[12] == IN_LOOPBACKNET);
}

char *listen_address_text(const struct listen_address *address)
{
	char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "";
	getnameinfo((const struct sockaddr *)&address->storage, address->size, host, sizeof(host),
		    port, sizeof(port), NI_NUMERICHOST | NI_NUMERICSERV);
	return g_strdup_printf(address->storage.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s", host,
			       port);
}

struct error *listener_open(struct listen_address *address, int *fd)
{
	g_autofree char *text = listen_address_text(address);
	struct sockaddr *raw = (struct sockaddr *)&address->storage;
	const int on = 1;
	int listener = socket(raw->sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
	    bind(listener, raw, address->size) < 0 || listen(listener, BACKLOG) < 0 ||
	    getsockname(listener, raw, &address->size) < 0) {
		struct error *err = error_errno(errno, "cannot listen on %s (see --listen)", text);
		fd_close(listener);
		return err;
	}
	*fd = listener;
	return NULL;
}
