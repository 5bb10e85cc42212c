#include "agent/events/generic.h"

#include <string.h>

#define HARDWARE(name) PERF_TYPE_HARDWARE, PERF_COUNT_HW_##name
#define SOFTWARE(name) PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##name

/* Of the names of one event, the usual one comes first. */
static const struct {
	const char *name;
	uint32_t type;
	uint64_t config;
	bool import_only; /* names an imported event; generic_event_find() skips it */
} named_events[] = {
	{ "cycles", HARDWARE(CPU_CYCLES) },
	{ "cpu-cycles", HARDWARE(CPU_CYCLES) },
	{ "instructions", HARDWARE(INSTRUCTIONS) },
	{ "cache-references", HARDWARE(CACHE_REFERENCES) },
	{ "cache-misses", HARDWARE(CACHE_MISSES) },
	{ "branches", HARDWARE(BRANCH_INSTRUCTIONS) },
	{ "branch-instructions", HARDWARE(BRANCH_INSTRUCTIONS) },
	{ "branch-misses", HARDWARE(BRANCH_MISSES) },
	{ "bus-cycles", HARDWARE(BUS_CYCLES) },
	{ "stalled-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND) },
	{ "idle-cycles-frontend", HARDWARE(STALLED_CYCLES_FRONTEND) },
	{ "stalled-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND) },
	{ "idle-cycles-backend", HARDWARE(STALLED_CYCLES_BACKEND) },
	{ "ref-cycles", HARDWARE(REF_CPU_CYCLES) },
	{ "cpu-clock", SOFTWARE(CPU_CLOCK) },
	{ "task-clock", SOFTWARE(TASK_CLOCK) },
	{ "page-faults", SOFTWARE(PAGE_FAULTS) },
	{ "faults", SOFTWARE(PAGE_FAULTS) },
	{ "minor-faults", SOFTWARE(PAGE_FAULTS_MIN) },
	{ "major-faults", SOFTWARE(PAGE_FAULTS_MAJ) },
	{ "context-switches", SOFTWARE(CONTEXT_SWITCHES) },
	{ "cs", SOFTWARE(CONTEXT_SWITCHES) },
	{ "cpu-migrations", SOFTWARE(CPU_MIGRATIONS) },
	{ "migrations", SOFTWARE(CPU_MIGRATIONS) },
	{ "alignment-faults", SOFTWARE(ALIGNMENT_FAULTS) },
	{ "emulation-faults", SOFTWARE(EMULATION_FAULTS) },
	{ "cgroup-switches", SOFTWARE(CGROUP_SWITCHES) },
	{ "dummy", SOFTWARE(DUMMY) },
	{ "bpf-output", SOFTWARE(BPF_OUTPUT), .import_only = true },
};

enum {
	SPELLINGS_MAX = 5,
	RAW_DIGITS_MAX = 16,
};

/* A cache event is CACHE[-OPERATION][-RESULT]. The usual spelling of each part comes first. */
typedef const char *const Spellings[SPELLINGS_MAX];

static Spellings caches[PERF_COUNT_HW_CACHE_MAX] = {
	[PERF_COUNT_HW_CACHE_L1D] = { "L1-dcache", "l1-d", "l1d", "l1-data" },
	[PERF_COUNT_HW_CACHE_L1I] = { "L1-icache", "l1-i", "l1i", "l1-instruction" },
	[PERF_COUNT_HW_CACHE_LL] = { "LLC", "l2" },
	[PERF_COUNT_HW_CACHE_DTLB] = { "dTLB", "d-tlb", "data-tlb" },
	[PERF_COUNT_HW_CACHE_ITLB] = { "iTLB", "i-tlb", "instruction-tlb" },
	[PERF_COUNT_HW_CACHE_BPU] = { "branch", "bpu", "btb", "bpc" },
	[PERF_COUNT_HW_CACHE_NODE] = { "node" },
};

static Spellings operations[PERF_COUNT_HW_CACHE_OP_MAX] = {
	[PERF_COUNT_HW_CACHE_OP_READ] = { "loads", "load", "read" },
	[PERF_COUNT_HW_CACHE_OP_WRITE] = { "stores", "store", "write" },
	[PERF_COUNT_HW_CACHE_OP_PREFETCH] = { "prefetches", "prefetch", "speculative-read",
					      "speculative-load" },
};

static Spellings results[PERF_COUNT_HW_CACHE_RESULT_MAX] = {
	[PERF_COUNT_HW_CACHE_RESULT_ACCESS] = { "refs", "reference", "ops", "access" },
	[PERF_COUNT_HW_CACHE_RESULT_MISS] = { "misses", "miss" },
};

/* Moves *at past a part and its dash, and returns which it was; or returns -1. */
static int take_part(const char **at, Spellings *parts, int count)
{
	for (int part = 0; part < count; part++) {
		for (int i = 0; i < SPELLINGS_MAX && parts[part][i]; i++) {
			size_t length = strlen(parts[part][i]);
			if (g_ascii_strncasecmp(*at, parts[part][i], length) != 0)
				continue;
			const char *end = *at + length;
			if (!*end || (*end == '-' && end[1])) {
				*at = end + (*end == '-');
				return part;
			}
		}
	}
	return -1;
}

static bool find_cache_event(const char *name, uint64_t *config)
{
	int cache = take_part(&name, caches, PERF_COUNT_HW_CACHE_MAX);
	int operation = take_part(&name, operations, PERF_COUNT_HW_CACHE_OP_MAX);
	int result = take_part(&name, results, PERF_COUNT_HW_CACHE_RESULT_MAX);
	if (cache < 0 || *name)
		return false;
	*config = cache | MAX(operation, 0) << 8 | MAX(result, 0) << 16;
	return true;
}

static bool find_raw_event(const char *name, uint64_t *config)
{
	if (*name != 'r')
		return false;
	const char *digits = name + (g_str_has_prefix(name, "r0x") ? 3 : 1);
	size_t count = strspn(digits, "0123456789abcdef");
	*config = g_ascii_strtoull(digits, NULL, 16);
	return count > 0 && count <= RAW_DIGITS_MAX && !digits[count];
}

bool generic_event_find(const char *name, uint32_t *type, uint64_t *config)
{
	for (size_t i = 0; i < G_N_ELEMENTS(named_events); i++) {
		if (!named_events[i].import_only && strcmp(name, named_events[i].name) == 0) {
			*type = named_events[i].type;
			*config = named_events[i].config;
			return true;
		}
	}
	*type = PERF_TYPE_HW_CACHE;
	if (find_cache_event(name, config))
		return true;
	*type = PERF_TYPE_RAW;
	return find_raw_event(name, config);
}

static char *cache_event_name(unsigned cache, unsigned operation, unsigned result)
{
	if (cache >= G_N_ELEMENTS(caches) || operation >= G_N_ELEMENTS(operations) ||
	    result >= G_N_ELEMENTS(results))
		return NULL;
	if (result == PERF_COUNT_HW_CACHE_RESULT_MISS)
		return g_strdup_printf("%s-%s-misses", caches[cache][0], operations[operation][1]);
	return g_strdup_printf("%s-%s", caches[cache][0], operations[operation][0]);
}

void generic_event_list(GPtrArray *names)
{
	for (size_t i = 0; i < G_N_ELEMENTS(named_events); i++)
		if (!named_events[i].import_only)
			g_ptr_array_add(names, g_strdup(named_events[i].name));
	for (unsigned cache = 0; cache < G_N_ELEMENTS(caches); cache++)
		for (unsigned operation = 0; operation < G_N_ELEMENTS(operations); operation++)
			for (unsigned result = 0; result < G_N_ELEMENTS(results); result++)
				g_ptr_array_add(names, cache_event_name(cache, operation, result));
}

/* NULL where perf has no name. The high half of a hardware config picks a hybrid CPU's PMU. */
static char *name_of_attr(const struct perf_event_attr *attr)
{
	uint32_t config = attr->config & PERF_HW_EVENT_MASK;
	for (size_t i = 0; i < G_N_ELEMENTS(named_events); i++)
		if (named_events[i].type == attr->type && named_events[i].config == config)
			return g_strdup(named_events[i].name);
	switch (attr->type) {
	case PERF_TYPE_HW_CACHE:
		return cache_event_name(config & 0xff, config >> 8 & 0xff, config >> 16);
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

char *generic_event_display_name(const struct event *event)
{
	const struct perf_event_attr *attr = &event->attr;
	if (event->name && event->name[0])
		return g_strdup(event->name);
	return name_of_attr(attr) ?: g_strdup_printf("%u/config=0x%llx/", attr->type, attr->config);
}
