#include "agent/orders/demands.h"

#include "agent/events/probe_spec.h"
#include "shared/perf/idle.h"

#define CPU_CLOCK "cpu-clock"

/* The kernel's timer fires no sooner, whatever a clock's period says. */
#define CLOCK_PERIOD_MIN_NS 10000

struct resolver {
	const struct host_setup *host;
	GPtrArray *demands;
	struct speed speed; /* of the group that is being resolved */
};

/* One of the host's events, and the event whose samples stand for it. */
struct own_event {
	const EventSpec *spec, *sampler;
};

static void demand_free(void *data)
{
	Demand *demand = data;
	g_free(demand->name);
	g_free(demand->text);
	g_strfreev(demand->members);
	g_free(demand->note);
	g_free(demand);
}

GPtrArray *demands_new(void)
{
	return g_ptr_array_new_with_free_func(demand_free);
}

Demand *demands_add_copy(GPtrArray *demands, const Demand *demand)
{
	Demand *copy = g_memdup2(demand, sizeof(*demand));
	copy->name = g_strdup(demand->name);
	copy->text = g_strdup(demand->text);
	copy->members = g_strdupv(demand->members);
	copy->note = g_strdup(demand->note);
	g_ptr_array_add(demands, copy);
	return copy;
}

Demand *demands_find(const GPtrArray *demands, const char *name)
{
	for (unsigned i = 0; i < demands->len; i++)
		if (g_str_equal(((Demand *)demands->pdata[i])->name, name))
			return demands->pdata[i];
	return NULL;
}

bool demands_drop_offcpu(GPtrArray *demands)
{
	Demand *offcpu = demands_find(demands, OFFCPU_EVENT_NAME);
	return offcpu && !offcpu->own.value && demands->len > 1 &&
	       g_ptr_array_remove(demands, offcpu);
}

static bool takes_every_hit(struct speed speed)
{
	return !speed.by_frequency && speed.value == 1;
}

static double clock_hertz(struct speed speed)
{
	return speed.by_frequency ? (double)speed.value : NS_PER_SECOND / (double)speed.value;
}

bool demand_speed_is_higher(const Demand *demand, struct speed speed, struct speed other)
{
	if (demand->kind == DEMAND_CLOCK)
		return clock_hertz(speed) > clock_hertz(other);
	if (speed.by_frequency != other.by_frequency)
		return takes_every_hit(speed);
	return speed.by_frequency ? speed.value > other.value : speed.value < other.value;
}

static enum demand_kind kind_of(const EventSpec *spec)
{
	switch (policy_kind_of(spec)) {
	case REMOTE_PROBES:
		return probe_kind_hooks_return(spec->probe->name->kind) ? DEMAND_RETURN_PROBE
									: DEMAND_PROBE;
	case REMOTE_TRACEPOINTS:
		return DEMAND_TRACEPOINT;
	case REMOTE_SOFTWARE:
		return DEMAND_SOFTWARE;
	case REMOTE_HARDWARE:
		return DEMAND_HARDWARE;
	default:
		return DEMAND_CLOCK;
	}
}

static struct speed within_kernel_limits(const struct resolver *resolver, const Demand *demand)
{
	uint64_t max = resolver->host->support->max_frequency;
	struct speed speed = demand->asked;
	if (speed.by_frequency)
		speed.value = MIN(speed.value, max);
	else if (demand->kind == DEMAND_CLOCK)
		speed.value =
			MAX(speed.value, MAX(NS_PER_SECOND / MAX(max, 1), CLOCK_PERIOD_MIN_NS));
	return speed;
}

/* An event that an order names twice gets the higher speed. */
static struct error *add_demand(struct resolver *resolver, Demand demand)
{
	if (!speeds_equal(demand.asked, demand.own))
		demand.asked = within_kernel_limits(resolver, &demand);
	Demand *same = demands_find(resolver->demands, demand.name);
	if (same && demand_speed_is_higher(same, demand.asked, same->asked))
		same->asked = demand.asked;
	if (!same && resolver->demands->len == DEMANDS_MAX)
		return error_new(ERROR_LIMIT, "the order has more than %d events", DEMANDS_MAX);
	if (!same)
		demands_add_copy(resolver->demands, &demand);
	return NULL;
}

static GArray *list_own_events(const struct host_setup *host)
{
	GArray *list = g_array_new(false, false, sizeof(struct own_event));
	for (unsigned i = 0; i < host->events->len; i++) {
		const GPtrArray *group = host->events->pdata[i];
		bool read_as_one = false;
		for (unsigned j = 0; j < group->len; j++)
			read_as_one |= ((const EventSpec *)group->pdata[j])->reads_counts;
		for (unsigned j = 0; j < group->len; j++) {
			struct own_event own = { group->pdata[j],
						 group->pdata[read_as_one ? 0 : j] };
			g_array_append_val(list, own);
		}
	}
	return list;
}

typedef bool event_test(const EventSpec *own, const void *wanted);

/* Its spec is NULL if there is none. */
static struct own_event find_own(const struct resolver *resolver, event_test *test,
				 const void *wanted)
{
	g_autoptr(GArray) list = list_own_events(resolver->host);
	for (unsigned i = 0; i < list->len; i++)
		if (test(g_array_index(list, struct own_event, i).spec, wanted))
			return g_array_index(list, struct own_event, i);
	return (struct own_event){ 0 };
}

static bool has_name(const EventSpec *own, const void *name)
{
	return g_str_equal(own->name, name);
}

/* The two clocks are one event here, since each would count the same CPU time. */
static bool counts_the_same(const EventSpec *own, const void *wanted)
{
	const EventSpec *spec = wanted;
	if (own->probe || spec->probe)
		return own->probe && spec->probe && g_str_equal(own->name, spec->name);
	if (attr_is_clock(&own->attr) && attr_is_clock(&spec->attr))
		return true;
	return own->attr.type == spec->attr.type && own->attr.config == spec->attr.config &&
	       own->attr.config1 == spec->attr.config1 && own->attr.config2 == spec->attr.config2;
}

static bool samples_user_space(const EventSpec *own, const void *unused)
{
	return !own->attr.exclude_user;
}

static bool samples_kernel(const EventSpec *own, const void *unused)
{
	return !own->attr.exclude_kernel && !own->probe;
}

/* Gives one of the host's events a speed. The order has called it ordered_as. */
static struct error *change_speed(struct resolver *resolver, struct own_event own,
				  const char *ordered_as, struct speed speed)
{
	const EventSpec *spec = own.sampler;
	if (spec != own.spec && speed.value && !speed.by_frequency)
		return error_new(
			ERROR_DENIED,
			"%s is read with the samples of %s here, so it has no period of its own",
			ordered_as, spec->name);
	g_autofree char *note = NULL;
	if (takes_every_hit(spec->speed) && speed.value && !takes_every_hit(speed) &&
	    !(resolver->host->allowed & policy_kind_of(spec))) {
		note = g_strdup_printf("%s keeps period 1, as the host has it", spec->name);
		speed = spec->speed;
	} else if (!g_str_equal(spec->name, ordered_as)) {
		note = g_strdup_printf("%s stands for %s on this host", spec->name, ordered_as);
	}
	return add_demand(resolver, (Demand){ .name = spec->name,
					      .kind = kind_of(spec),
					      .own = spec->speed,
					      .asked = speed.value ? speed : spec->speed,
					      .note = note });
}

static struct error *look_up(const struct resolver *resolver, const char *text, GPtrArray **groups)
{
	g_autoptr(GArray) requests = g_array_new(false, false, sizeof(struct event_request));
	struct event_request request = { (char *)text, resolver->speed };
	g_array_append_val(requests, request);
	return plan_list_events(&(struct plan_options){ .requests = requests },
				resolver->host->support, groups);
}

static struct error *check_modes(const EventSpec *spec, bool user, bool kernel)
{
	const struct perf_event_attr *attr = &spec->attr;
	if (!spec->modes_given || ((user || attr->exclude_user) &&
				   (kernel || (attr->exclude_kernel && attr->exclude_hv))))
		return NULL;
	return error_new(ERROR_DENIED, "%s asks for more than this host records, which is %s alone",
			 spec->name, user ? "user space" : "the kernel");
}

/* The modifier that keeps a new counter to the modes that the host samples, or NULL. */
static struct error *find_narrowing(const struct resolver *resolver, const GPtrArray *group,
				    const char **modifier)
{
	bool user = find_own(resolver, samples_user_space, NULL).spec;
	bool kernel = find_own(resolver, samples_kernel, NULL).spec;
	*modifier = NULL;
	for (unsigned i = 0; i < group->len; i++) {
		const EventSpec *spec = group->pdata[i];
		if (spec->attr.type == PERF_TYPE_TRACEPOINT)
			continue;
		TRY(check_modes(spec, user, kernel));
		if (user != kernel && !spec->modes_given && resolver->host->support->kernel_samples)
			*modifier = user ? "u" : "k";
	}
	return NULL;
}

static char *with_modifier(const char *text, const char *modifier)
{
	const char *colon = strrchr(text, ':');
	bool has_modifiers =
		text[0] != '{' ? strchr(text, '/') != NULL : text[strlen(text) - 1] != '}';
	has_modifiers |= colon && !colon[1 + strspn(colon + 1, EVENT_MODIFIERS)];
	return g_strconcat(text, has_modifiers ? "" : ":", modifier, NULL);
}

/* text stands for the group, which is one event or those within one pair of braces. */
static struct error *add_new_group(struct resolver *resolver, const char *text,
				   const GPtrArray *group)
{
	for (unsigned i = 0; i < group->len; i++) {
		const EventSpec *spec = group->pdata[i];
		TRY(policy_check_new_event(spec));
		TRY(policy_check_kind(resolver->host->allowed, policy_kind_of(spec), spec->name));
		if (find_own(resolver, counts_the_same, spec).spec ||
		    find_own(resolver, has_name, spec->name).spec)
			return error_new(
				ERROR_CONFLICT,
				"this host records %s already: order it outside braces, and without name=",
				spec->name);
	}
	const char *modifier;
	TRY(find_narrowing(resolver, group, &modifier));
	g_autofree char *narrowed = modifier ? with_modifier(text, modifier) : NULL;
	g_autoptr(GPtrArray) again = NULL;
	if (narrowed) {
		TRY(look_up(resolver, narrowed, &again));
		group = again->pdata[0];
	}
	g_autofree char **members = g_new0(char *, group->len);
	for (unsigned i = 1; i < group->len; i++)
		members[i - 1] = ((EventSpec *)group->pdata[i])->name;
	const EventSpec *leader = group->pdata[0];
	return add_demand(resolver, (Demand){ .name = leader->name,
					      .text = narrowed ?: (char *)text,
					      .members = members,
					      .kind = kind_of(leader),
					      .asked = leader->speed });
}

static bool has_speed_term(const struct parsed_event *event)
{
	for (unsigned i = 0; event->terms && i < event->terms->len; i++) {
		const char *key = g_array_index(event->terms, struct event_term, i).key;
		if (g_str_equal(key, "freq") || g_str_equal(key, "period"))
			return true;
	}
	return false;
}

static struct error *add_match(struct resolver *resolver, const struct parsed_event *event,
			       const char *text, const GPtrArray *group)
{
	const EventSpec *spec = group->pdata[0];
	struct own_event own = find_own(resolver, counts_the_same, spec);
	if (!own.spec)
		return add_new_group(resolver, text, group);
	TRY(check_modes(spec, !own.spec->attr.exclude_user, !own.spec->attr.exclude_kernel));
	return change_speed(resolver, own, spec->name,
			    has_speed_term(event) ? spec->speed : resolver->speed);
}

/* The parser keeps a probe's fields apart from its text. */
static char *whole_text(const struct parsed_event *event)
{
	if (!event->fields || !*event->fields)
		return g_strdup(event->text);
	return g_strdup_printf("%s(%s)%s", event->name, event->fields,
			       event->text + strlen(event->name));
}

static bool is_of_kind(const EventSpec *own, const void *kind)
{
	return policy_kind_of(own) == *(const enum remote_kind *)kind;
}

/* The host's own events may be named in any spelling, which only a lookup tells. */
static struct error *check_before_lookup(const struct resolver *resolver,
					 const struct parsed_event *event,
					 const char *group_modifiers)
{
	enum remote_kind kind = policy_guess_kind(event);
	if (kind == REMOTE_PROBES || !find_own(resolver, is_of_kind, &kind).spec)
		TRY(policy_check_kind(resolver->host->allowed, kind, event->text));
	return policy_check_spelling(event, group_modifiers);
}

static struct error *add_event(struct resolver *resolver, const struct parsed_event *event)
{
	struct own_event own = find_own(resolver, has_name, event->text);
	if (own.spec)
		return change_speed(resolver, own, event->text, resolver->speed);
	TRY(check_before_lookup(resolver, event, ""));
	g_autofree char *text = whole_text(event);
	g_autoptr(GPtrArray) groups = NULL;
	TRY(look_up(resolver, text, &groups));
	for (unsigned i = 0; i < groups->len; i++) {
		const GPtrArray *group = groups->pdata[i];
		/* Each tracepoint that a pattern matches is added by its own name. */
		const char *name = ((const EventSpec *)group->pdata[0])->name;
		TRY(add_match(resolver, event, groups->len > 1 ? name : text, group));
	}
	return NULL;
}

static struct error *add_braces(struct resolver *resolver, const struct parsed_group *parsed)
{
	g_autoptr(GString) text = g_string_new(NULL);
	for (unsigned i = 0; i < parsed->events->len; i++) {
		const struct parsed_event *event = parsed->events->pdata[i];
		TRY(check_before_lookup(resolver, event, parsed->modifiers));
		g_string_append_printf(text, "%c%s", i ? ',' : '{', event->text);
	}
	g_string_append_printf(text, "}%s%s", *parsed->modifiers ? ":" : "", parsed->modifiers);
	g_autoptr(GPtrArray) groups = NULL;
	TRY(look_up(resolver, text->str, &groups));
	if (((const GPtrArray *)groups->pdata[0])->len > DEMANDS_MAX)
		return error_new(ERROR_LIMIT, "the order has more than %d events", DEMANDS_MAX);
	return add_new_group(resolver, text->str, groups->pdata[0]);
}

static struct error *add_offcpu(struct resolver *resolver)
{
	struct speed every_wait = { .value = 1 }, own = { .value = resolver->host->trace_offcpu };
	return add_demand(resolver, (Demand){ .name = OFFCPU_EVENT_NAME,
					      .kind = DEMAND_OFFCPU,
					      .own = own,
					      .asked = every_wait });
}

static struct error *add_cpu_clock(struct resolver *resolver, const char *modifiers)
{
	g_autofree char *text = g_strconcat(CPU_CLOCK, *modifiers ? ":" : "", modifiers, NULL);
	g_autoptr(GPtrArray) groups = NULL;
	TRY(look_up(resolver, text, &groups));
	return add_match(resolver, &(struct parsed_event){ 0 }, text, groups->pdata[0]);
}

static bool is_cycles(const EventSpec *own, const void *unused)
{
	return own->attr.type == PERF_TYPE_HARDWARE && own->attr.config == PERF_COUNT_HW_CPU_CYCLES;
}

/* As in perf, the clock stands in for cycles that cannot be had. Their periods would differ. */
static bool needs_clock_for_cycles(const struct resolver *resolver,
				   const struct parsed_event *event)
{
	const struct host_setup *host = resolver->host;
	bool cycles = g_ascii_strcasecmp(event->name, "cycles") == 0 ||
		      g_ascii_strcasecmp(event->name, "cpu-cycles") == 0;
	return cycles && !event->terms &&
	       (resolver->speed.by_frequency || !resolver->speed.value) &&
	       !find_own(resolver, is_cycles, NULL).spec &&
	       !(host->support->cycles && host->allowed & REMOTE_HARDWARE);
}

static struct error *add_clock_for_cycles(struct resolver *resolver,
					  const struct parsed_event *event)
{
	const char *letters = event->modifiers;
	g_autofree char *modes =
		g_strconcat(strchr(letters, 'u') ? "u" : "", strchr(letters, 'k') ? "k" : "", NULL);
	unsigned before = resolver->demands->len;
	TRY(add_cpu_clock(resolver, modes));
	if (resolver->demands->len == before)
		return NULL;
	Demand *demand = resolver->demands->pdata[before];
	g_free(demand->note);
	demand->note =
		g_strdup_printf("%s stands for %s, since this host %s", demand->name, event->text,
				resolver->host->support->cycles ? "lacks --allow-remote hardware"
								: "has no counter of cycles");
	return NULL;
}

static struct error *add_events(struct resolver *resolver, const char *text)
{
	g_autoptr(GPtrArray) groups = NULL;
	TRY(event_syntax_parse(text, &groups));
	for (unsigned i = 0; i < groups->len; i++) {
		const struct parsed_group *group = groups->pdata[i];
		const struct parsed_event *first = group->events->pdata[0];
		if (group->braced)
			TRY(add_braces(resolver, group));
		else if (g_ascii_strcasecmp(first->text, OFFCPU_EVENT_NAME) == 0)
			TRY(add_offcpu(resolver));
		else if (needs_clock_for_cycles(resolver, first))
			TRY(add_clock_for_cycles(resolver, first));
		else
			TRY(add_event(resolver, first));
	}
	return NULL;
}

/* Those that sample only some hits. A host that has none gets the CPU clock. */
static struct error *add_usual_events(struct resolver *resolver, const GPtrArray *named)
{
	g_autoptr(GArray) list = list_own_events(resolver->host);
	bool any = false;
	for (unsigned i = 0; i < list->len; i++) {
		struct own_event own = g_array_index(list, struct own_event, i);
		if (own.spec != own.sampler || takes_every_hit(own.spec->speed))
			continue;
		any = true;
		if (!demands_find(named, own.spec->name))
			TRY(change_speed(resolver, own, own.spec->name, resolver->speed));
	}
	return any ? NULL : add_cpu_clock(resolver, "");
}

static struct speed speed_of(const struct burst_group *group)
{
	return (struct speed){ group->frequency != 0, group->frequency ?: group->period };
}

struct error *demands_resolve(const struct host_setup *host, const Order *order,
			      GPtrArray **demands)
{
	if (host->allowed & REMOTE_NONE)
		return error_new(ERROR_DENIED, "this host's agent has --allow-remote none");
	if (order->problem)
		return error_new(ERROR_INVALID, "%s", order->problem);
	g_autoptr(GPtrArray) made = demands_new();
	struct resolver resolver = { host, made };
	for (unsigned i = 0; i < order->groups->len; i++) {
		const struct burst_group *group = burst_group_at(order->groups, i);
		resolver.speed = speed_of(group);
		for (char **text = group->events; text && *text; text++)
			TRY(add_events(&resolver, *text));
	}
	/* An event that is named keeps the speed of its own group. */
	g_autoptr(GPtrArray) named = g_ptr_array_new();
	g_ptr_array_extend(named, made, NULL, NULL);
	for (unsigned i = 0; i < order->groups->len; i++) {
		const struct burst_group *group = burst_group_at(order->groups, i);
		resolver.speed = speed_of(group);
		if (!group->events)
			TRY(add_usual_events(&resolver, named));
	}
	*demands = g_steal_pointer(&made);
	return NULL;
}
