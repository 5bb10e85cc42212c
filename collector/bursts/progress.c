#include "collector/bursts/progress.h"

#include "collector/bursts/live_hosts.h"
#include "collector/bursts/target.h"

/* How long an agent has for its first report, and for its last. */
#define FIRST_REPORT_WITHIN_NS (10 * NS_PER_SECOND)
#define LAST_REPORT_WITHIN_NS (30 * NS_PER_SECOND)

#define NEVER_ANSWERED                                                                             \
	"no agent has answered: it is offline, takes no orders, or is of a release without bursts"
#define STOPPED_ANSWERING                                                                          \
	"the agent has stopped answering, so the end of its samples may be missing"

/* Of a host's agents, the one that ranks highest gives the host's state. */
static const int ranks[ORDER_STATE_COUNT] = {
	[ORDER_REFUSED] = 1, [ORDER_DONE] = 2,    [ORDER_UNREACHABLE] = 3,
	[ORDER_WAITING] = 4, [ORDER_RUNNING] = 5,
};

struct walk {
	ProgressReader *reader;
	const StoredBurst *burst;
	struct progress *progress;
	GArray *hosts;
	const Target *target; /* NULL unless chunks have to show that its agents live */

	struct host_progress host; /* the one whose rows are passing */
	int rank;                  /* of the row that it is from; 0 if that is no report */
	char *refusal;             /* of any of its agents */
};

void progress_reader_clear(ProgressReader *reader)
{
	g_clear_pointer(&reader->live_hosts, g_hash_table_unref);
}

static void host_progress_clear(void *data)
{
	struct host_progress *host = data;

	g_free(host->host);
	g_free(host->reason);
	g_free(host->groups);
	*host = (struct host_progress){ 0 };
}

GArray *host_progress_array_new(void)
{
	GArray *hosts = g_array_new(false, false, sizeof(struct host_progress));
	g_array_set_clear_func(hosts, host_progress_clear);
	return hosts;
}

/* An agent that was killed may be back with other labels, and knows nothing of its old orders. */
static bool is_recording(const struct walk *walk, const char *host)
{
	json_t *streams = g_hash_table_lookup(walk->reader->live_hosts, host);

	for (size_t i = 0; i < json_array_size(streams); i++)
		if (target_takes(walk->target, host, json_array_get(streams, i), NULL))
			return true;
	return false;
}

static bool has_fallen_silent(const struct walk *walk, const struct burst_host_row *row)
{
	const StoredBurst *burst = walk->burst;
	int64_t now_ns = walk->reader->now_ns;
	int64_t silent_ns = now_ns - MAX(row->written_ns, burst->start_ns);

	if (!row->is_report)
		return silent_ns > FIRST_REPORT_WITHIN_NS;
	if (row->state > ORDER_RUNNING || silent_ns <= LAST_REPORT_WITHIN_NS)
		return false;
	return !walk->target || !is_recording(walk, row->host);
}

static void end_host(struct walk *walk)
{
	g_autofree char *refusal = g_steal_pointer(&walk->refusal);

	if (!walk->host.host)
		return;
	if (refusal && !walk->host.reason)
		walk->host.reason =
			g_strconcat("another agent of the host refused: ", refusal, NULL);
	walk->progress->counts[walk->host.state]++;
	walk->progress->host_count++;
	if (walk->hosts) {
		g_array_append_val(walk->hosts, walk->host);
		walk->host = (struct host_progress){ 0 };
	}
	host_progress_clear(&walk->host);
}

static struct error *add_row(void *context, const struct burst_host_row *row)
{
	struct walk *walk = context;

	if (g_strcmp0(walk->host.host, row->host) != 0)
		end_host(walk);
	if (!walk->host.host && !host_filter_takes(walk->reader->filter, row->host))
		return NULL;
	if (row->state == ORDER_REFUSED && !walk->refusal)
		walk->refusal = g_strdup(row->reason);

	bool is_silent = has_fallen_silent(walk, row);
	enum order_state state = is_silent ? ORDER_UNREACHABLE : row->state;
	const char *silence = row->is_report ? STOPPED_ANSWERING : NEVER_ANSWERED;
	int rank = row->is_report ? ranks[state] : 0;

	if (walk->host.host && rank <= walk->rank)
		return NULL;
	host_progress_clear(&walk->host);
	walk->rank = rank;
	walk->host = (struct host_progress){
		g_strdup(row->host),   state,           g_strdup(is_silent ? silence : row->reason),
		g_strdup(row->groups), row->started_ns, row->ended_ns,
	};
	return NULL;
}

static void read_counts(const char *text, struct progress *progress)
{
	g_autoptr(json_t) counts = json_loads(text, 0, NULL);

	for (enum order_state state = 0; state < ORDER_STATE_COUNT; state++) {
		progress->counts[state] =
			json_integer_value(json_object_get(counts, order_state_name(state)));
		progress->host_count += progress->counts[state];
	}
}

/* While a burst runs, an agent has nothing to report, and its chunks show that it lives. */
static struct error *prepare_to_read_silence(ProgressReader *reader, const StoredBurst *burst,
					     Target **target)
{
	int64_t long_ago_ns = reader->now_ns - LAST_REPORT_WITHIN_NS;

	if (burst->start_ns >= long_ago_ns || burst->end_ns < long_ago_ns)
		return NULL;
	if (!reader->live_hosts)
		TRY(live_hosts_read(reader->transaction, reader->now_ns, &reader->live_hosts));
	return target_new(burst->spec, burst->scope, target);
}

struct error *progress_read(ProgressReader *reader, const StoredBurst *burst,
			    struct progress *progress, GArray *hosts)
{
	g_autoptr(Target) target = NULL;

	*progress = (struct progress){ 0 };
	if (burst->counts && !hosts && !reader->filter) {
		read_counts(burst->counts, progress);
		return NULL;
	}
	TRY(prepare_to_read_silence(reader, burst, &target));

	struct walk walk = { reader, burst, progress, hosts, target };
	struct error *err =
		catalog_list_burst_hosts(reader->transaction, burst->row, add_row, &walk);
	end_host(&walk);
	return err;
}

json_t *progress_counts_to_json(const struct progress *progress)
{
	json_t *counts = json_object();

	for (enum order_state state = 0; state < ORDER_STATE_COUNT; state++)
		json_object_set_new(counts, order_state_name(state),
				    json_integer(progress->counts[state]));
	return counts;
}

const char *progress_state(const struct progress *progress, const StoredBurst *burst,
			   int64_t now_ns)
{
	if (progress->counts[ORDER_WAITING] || progress->counts[ORDER_RUNNING])
		return "running";
	if (burst->cancelled.time_ns)
		return "cancelled";
	return now_ns < burst->end_ns ? "running" : "done";
}
