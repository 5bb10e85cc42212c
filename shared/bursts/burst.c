#include "shared/bursts/burst.h"

#include "shared/bursts/fields_private.h"
#include "shared/chunk/envelope.h"

static void group_clear(void *data)
{
	g_strfreev(((struct burst_group *)data)->events);
}

GArray *burst_groups_new(void)
{
	GArray *groups = g_array_new(false, true, sizeof(struct burst_group));
	g_array_set_clear_func(groups, group_clear);
	return groups;
}

void burst_groups_add(GArray *groups, const char *const *events, uint64_t frequency,
		      uint64_t period)
{
	struct burst_group group = { g_strdupv((char **)events), frequency, period };
	g_array_append_val(groups, group);
}

GArray *burst_groups_copy(const GArray *groups)
{
	GArray *copy = burst_groups_new();
	for (unsigned i = 0; i < groups->len; i++) {
		const struct burst_group *group = burst_group_at(groups, i);
		burst_groups_add(copy, (const char *const *)group->events, group->frequency,
				 group->period);
	}
	return copy;
}

static json_t *texts_to_json(char *const *texts, unsigned count)
{
	json_t *list = json_array();
	for (unsigned i = 0; i < count; i++)
		json_array_append_new(list, json_text(texts[i]));
	return list;
}

json_t *burst_groups_to_json(const GArray *groups)
{
	json_t *list = json_array();
	for (unsigned i = 0; i < groups->len; i++) {
		const struct burst_group *group = burst_group_at(groups, i);
		json_t *events =
			group->events ? texts_to_json(group->events, g_strv_length(group->events))
				      : NULL;
		json_array_append_new(
			list,
			json_pack("{so* so* so*}", "events", events, "frequency",
				  group->frequency ? json_count(group->frequency) : NULL, "period",
				  group->period ? json_count(group->period) : NULL));
	}
	return list;
}

/* Appends a list of names, none of them empty, to texts. */
static struct error *read_names(json_t *list, const char *what, size_t max_size, GPtrArray *texts)
{
	size_t index;
	json_t *name;

	json_array_foreach(list, index, name) {
		TRY(field_check_text(name, what, max_size));
		if (!json_string_length(name))
			return error_new(ERROR_INVALID, "%s is empty", what);
		g_ptr_array_add(texts, g_strdup(json_string_value(name)));
	}
	return NULL;
}

static struct error *read_group(json_t *object, GArray *groups)
{
	static const char *const fields[] = { "events", "frequency", "period", NULL };
	int64_t frequency = 0, period = 0;

	if (!json_is_object(object))
		return error_new(ERROR_INVALID, "must be an object, such as {\"frequency\": 999}");
	TRY(fields_refuse_unknown(object, fields));
	TRY(field_read_integer(object, "frequency", 1, BURST_FREQUENCY_MAX, &frequency));
	TRY(field_read_integer(object, "period", 1, BURST_PERIOD_MAX, &period));
	if (frequency && period)
		return error_new(ERROR_INVALID, "has both frequency and period; keep one of them");

	json_t *list = field_get(object, "events");
	if (list && !json_array_size(list))
		return error_new(ERROR_INVALID,
				 "events must be a list of names, such as [\"cpu-clock\"];"
				 " leave it out for the host's usual events");
	if (!list && !frequency && !period)
		return error_new(ERROR_INVALID,
				 "asks for nothing; give it events, a frequency or a period");
	g_autoptr(GPtrArray) events = g_ptr_array_new_with_free_func(g_free);
	TRY(read_names(list, "an event", BURST_EVENT_MAX_SIZE, events));
	g_ptr_array_add(events, NULL);
	burst_groups_add(groups, list ? (const char *const *)events->pdata : NULL, frequency,
			 period);
	return NULL;
}

struct error *burst_groups_from_json(json_t *list, GArray *groups)
{
	size_t index, events = 0;
	json_t *group;

	if (!json_array_size(list))
		return error_new(ERROR_INVALID, "groups must be a list of what to record, such as"
						" [{\"frequency\": 999}]");
	if (json_array_size(list) > BURST_GROUPS_MAX)
		return error_new(ERROR_LIMIT, "groups is over the limit of %d groups",
				 BURST_GROUPS_MAX);
	json_array_foreach(list, index, group) {
		events += json_array_size(json_object_get(group, "events"));
		if (events > BURST_EVENTS_MAX)
			return error_new(ERROR_LIMIT, "groups is over the limit of %d events",
					 BURST_EVENTS_MAX);
		TRY(error_wrap(read_group(group, groups), "groups[%zu]", index));
	}
	return NULL;
}

BurstSpec *burst_spec_new(void)
{
	BurstSpec *spec = g_new0(BurstSpec, 1);
	spec->hosts = g_ptr_array_new_with_free_func(g_free);
	spec->groups = burst_groups_new();
	return spec;
}

void burst_spec_free(BurstSpec *spec)
{
	if (!spec)
		return;
	g_ptr_array_unref(spec->hosts);
	g_free(spec->match);
	g_array_unref(spec->groups);
	g_free(spec->note);
	g_free(spec);
}

static struct error *read_hosts(json_t *list, GPtrArray *hosts)
{
	if (list && !json_is_array(list))
		return error_new(ERROR_INVALID,
				 "host must be a list of patterns, such as [\"web-*\"]");
	if (json_array_size(list) > BURST_HOSTS_MAX)
		return error_new(ERROR_LIMIT,
				 "host is over the limit of %d patterns; select many hosts with *"
				 " or with match",
				 BURST_HOSTS_MAX);
	return read_names(list, "a pattern of host", HOST_NAME_MAX_SIZE, hosts);
}

static struct error *read_duration(json_t *seconds, int64_t *duration_ns)
{
	double ns = json_number_value(seconds) * NS_PER_SECOND;
	if (!seconds)
		return NULL;
	if (ns < BURST_DURATION_MIN_NS || ns > BURST_DURATION_MAX_NS)
		return error_new(ERROR_INVALID,
				 "seconds must be a number from 0.1 to 86400; leave it out for a"
				 " standing rule, which lasts until it is cancelled");
	/* In whole milliseconds, which survive the way through a double. */
	*duration_ns = ((int64_t)ns + NS_PER_MS / 2) / NS_PER_MS * NS_PER_MS;
	return NULL;
}

struct error *burst_spec_from_json(json_t *object, BurstSpec **spec)
{
	static const char *const fields[] = { "host", "match", "seconds", "groups", "note", NULL };
	g_autoptr(BurstSpec) read = burst_spec_new();

	TRY(fields_refuse_unknown(object, fields));
	TRY(read_hosts(field_get(object, "host"), read->hosts));
	TRY(field_read_text(object, "match", BURST_MATCH_MAX_SIZE, &read->match));
	if (!read->hosts->len && !read->match)
		return error_new(ERROR_INVALID, "the burst names no hosts; give host or match, or"
						" the host pattern * for the whole fleet");
	TRY(read_duration(field_get(object, "seconds"), &read->duration_ns));
	TRY(burst_groups_from_json(field_get(object, "groups"), read->groups));
	TRY(field_read_text(object, "note", BURST_NOTE_MAX_SIZE, &read->note));
	*spec = g_steal_pointer(&read);
	return NULL;
}

struct error *burst_spec_parse(struct span text, BurstSpec **spec)
{
	g_autoptr(json_t) object = NULL;
	TRY(fields_parse_object(text, &object));
	return burst_spec_from_json(object, spec);
}

static json_t *duration_to_json(int64_t ns)
{
	if (!ns)
		return NULL;
	return ns % NS_PER_SECOND ? json_real((double)ns / NS_PER_SECOND)
				  : json_integer(ns / NS_PER_SECOND);
}

json_t *burst_spec_to_json(const BurstSpec *spec)
{
	return json_pack("{so so? so? so so?}", "host",
			 texts_to_json((char *const *)spec->hosts->pdata, spec->hosts->len),
			 "match", spec->match ? json_text(spec->match) : NULL, "seconds",
			 duration_to_json(spec->duration_ns), "groups",
			 burst_groups_to_json(spec->groups), "note",
			 spec->note ? json_text(spec->note) : NULL);
}

struct error *burst_spec_check(const BurstSpec *spec)
{
	g_autoptr(json_t) object = burst_spec_to_json(spec);
	g_autoptr(BurstSpec) read = NULL;
	return burst_spec_from_json(object, &read);
}

struct error *burst_id_check(const char *id)
{
	if (!field_is_hex(id, BURST_ID_SIZE))
		return error_new(ERROR_INVALID, "a burst's id is %d lower-case hex digits",
				 BURST_ID_SIZE);
	return NULL;
}

static const char *const state_names[ORDER_STATE_COUNT] = {
	[ORDER_WAITING] = "waiting", [ORDER_RUNNING] = "running",         [ORDER_DONE] = "done",
	[ORDER_REFUSED] = "refused", [ORDER_UNREACHABLE] = "unreachable",
};

const char *order_state_name(enum order_state state)
{
	return state_names[state];
}

bool order_state_find(const char *name, enum order_state *state)
{
	for (enum order_state known = 0; known < ORDER_STATE_COUNT; known++) {
		if (g_strcmp0(name, state_names[known]) == 0) {
			*state = known;
			return true;
		}
	}
	return false;
}
