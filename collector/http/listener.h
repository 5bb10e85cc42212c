/* Parses the address of --listen, and opens the listening socket. */
#pragma once

#include <stdbool.h>
#include <sys/socket.h>

#include "shared/error.h"

struct listen_address {
	struct sockaddr_storage storage;
	socklen_t size;
};

/* "HOST:PORT", "[IPV6]:PORT", ":PORT" for every IPv4 address, or "PORT" for 127.0.0.1. */
struct error *listen_address_parse(const char *text, struct listen_address *address);

bool listen_address_is_loopback(const struct listen_address *address);

/* "127.0.0.1:7171". The caller frees it. */
char *listen_address_text(const struct listen_address *address);

/* Port 0 in address becomes the one that the kernel chose. */
struct error *listener_open(struct listen_address *address, int *fd);
