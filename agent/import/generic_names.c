#include "agent/import/generic_names.h"

static const char *const hardware_names[] = {
	"cycles",
	"instructions",
	"cache-references",
	"cache-misses",
	"branches",
	"branch-misses",
	"bus-cycles",
	"stalled-cycles-frontend",
	"stalled-cycles-backend",
	"ref-cycles",
};

static const char *const software_names[] = {
	"cpu-clock",        "task-clock",   "page-faults",  "context-switches",
	"cpu-migrations",   "minor-faults", "major-faults", "alignment-faults",
	"emulation-faults", "dummy",        "bpf-output",   "cgroup-switches",
};

static char *cache_event_name(uint32_t config)
{
	static const char *const caches[] = { "L1-dcache", "L1-icache", "LLC", "dTLB",
					      "iTLB",      "branch",    "node" };
	static const char *const results[][2] = {
		{ "loads", "load-misses" },
		{ "stores", "store-misses" },
		{ "prefetches", "prefetch-misses" },
	};
	uint8_t cache = config;
	uint8_t operation = config >> 8;
	uint32_t result = config >> 16;
	if (cache >= G_N_ELEMENTS(caches) || operation >= G_N_ELEMENTS(results) || result > 1)
		return NULL;
	return g_strdup_printf("%s-%s", caches[cache], results[operation][result]);
}

/* NULL where perf has no name. The high half of a hardware config picks a hybrid CPU's PMU. */
static char *generic_name(const struct perf_event_attr *attr)
{
	uint32_t low = attr->config & PERF_HW_EVENT_MASK;
	switch (attr->type) {
	case PERF_TYPE_HARDWARE:
		return low < G_N_ELEMENTS(hardware_names) ? g_strdup(hardware_names[low]) : NULL;
	case PERF_TYPE_SOFTWARE:
		return low < G_N_ELEMENTS(software_names) ? g_strdup(software_names[low]) : NULL;
	case PERF_TYPE_HW_CACHE:
		return cache_event_name(low);
	case PERF_TYPE_TRACEPOINT:
		return g_strdup_printf("tracepoint:%llu", attr->config);
	case PERF_TYPE_RAW:
		return g_strdup_printf("raw 0x%llx", attr->config);
	case PERF_TYPE_BREAKPOINT:
		return g_strdup_printf("mem:0x%llx", attr->bp_addr);
	default:
		return NULL;
	}
}

char *event_display_name(const struct event *event)
{
	char *name =
		event->name && event->name[0] ? g_strdup(event->name) : generic_name(&event->attr);
	return name ? name
		    : g_strdup_printf("%u/config=0x%llx/", event->attr.type, event->attr.config);
}
