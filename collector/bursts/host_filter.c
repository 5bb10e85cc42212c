#include "collector/bursts/host_filter.h"

#include "collector/bursts/target.h"
#include "collector/catalog/hosts.h"
#include "collector/query/label_keys.h"
#include "collector/query/scope.h"

struct host_filter {
	const Selection *selection;
	GHashTable *hosts; /* NULL if their names alone decide */
	GHashTable *shared_hosts;
	bool wants_whole_hosts;
};

static void consider(HostFilter *filter, const struct stream_fields *stream)
{
	if (selection_takes_stream(filter->selection, stream))
		g_hash_table_add(filter->hosts, g_strdup(stream->host));
}

static struct error *consider_stream(void *data, const struct host_stream *stream)
{
	HostFilter *filter = data;

	if (!g_hash_table_contains(filter->hosts, stream->host.name)) {
		g_autoptr(json_t) labels = json_loads(stream->labels, 0, NULL);
		consider(filter,
			 &(struct stream_fields){ stream->host.name, stream->name, labels });
	}
	return NULL;
}

struct error *host_filter_new(Bursts *bursts, Selection *selection, HostFilter **filter)
{
	g_autoptr(Transaction) transaction = NULL;

	if (!selection->hosts->len && !selection->matchers->len)
		return NULL;
	*filter = g_new0(HostFilter, 1);
	(*filter)->selection = selection;
	if (!selection->matchers->len)
		return NULL;

	TRY(label_keys_settle(bursts->catalog, selection));
	TRY(scope_find_shared_hosts(bursts->catalog, selection, &(*filter)->shared_hosts));
	(*filter)->hosts = host_set_new();
	g_autoptr(GPtrArray) agents = order_book_list_agents(bursts->book);
	for (unsigned i = 0; i < agents->len; i++) {
		const OrdersPoll *poll = agents->pdata[i];
		consider(*filter, &(struct stream_fields){ poll->host, NULL, poll->labels });
	}
	TRY(transaction_begin(bursts->catalog, TRANSACTION_READ, &transaction));
	return catalog_list_host_streams(transaction, consider_stream, *filter);
}

void host_filter_free(HostFilter *filter)
{
	if (!filter)
		return;
	g_clear_pointer(&filter->hosts, g_hash_table_unref);
	g_clear_pointer(&filter->shared_hosts, g_hash_table_unref);
	g_free(filter);
}

void host_filter_want_whole_hosts(HostFilter *filter, bool wants)
{
	filter->wants_whole_hosts = wants;
}

bool host_filter_takes(const HostFilter *filter, const char *host)
{
	if (!filter)
		return true;
	if (filter->wants_whole_hosts &&
	    !scope_has_whole_host(filter->selection, filter->shared_hosts, host))
		return false;
	return filter->hosts
		       ? g_hash_table_contains(filter->hosts, host)
		       : selection_takes_stream(filter->selection, &(struct stream_fields){ host });
}
