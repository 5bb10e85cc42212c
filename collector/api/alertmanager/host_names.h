/* Finds the host that a label's value means, such as "Web-1.example.com:9100" for web-1. */
#pragma once

#include <glib.h>

typedef struct host_names HostNames;

/* hosts is a set of names, which must outlive it. */
HostNames *host_names_new(GHashTable *hosts);
void host_names_free(HostNames *names);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(HostNames, host_names_free)

/* One of hosts, or NULL if the value means none of them, or could mean several. */
const char *host_names_find(const HostNames *names, const char *value);
