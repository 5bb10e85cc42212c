/* Selects what a burst has recorded, for reports and for a link to the page. */
#pragma once

#include "client/connection.h"

/* In all of these, burst is the answer of GET bursts/ID. */

size_t burst_count_hosts_that_ran(json_t *burst);

/* The page's address for the burst's time and hosts. The caller frees it. */
char *burst_link(const Connection *connection, json_t *burst);

/* Prints a report of each event that has samples. That of waits only if they were ordered. */
struct error *burst_print_reports(const struct flags *flags, Connection *connection, json_t *burst);
