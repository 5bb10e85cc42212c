#include "collector/query/selection.h"

#include "collector/query/choice.h"
#include "shared/units.h"

enum {
	MATCHERS_MAX = 64
};

const char *sample_key_name(enum sample_key key)
{
	static const char *const names[SAMPLE_KEY_COUNT] = {
		[SAMPLE_KEY_COMM] = "comm",     [SAMPLE_KEY_PID] = "pid",
		[SAMPLE_KEY_TID] = "tid",       [SAMPLE_KEY_CPU] = "cpu",
		[SAMPLE_KEY_CGROUP] = "cgroup", [SAMPLE_KEY_CONTAINER] = "container",
		[SAMPLE_KEY_UNIT] = "unit",     [SAMPLE_KEY_POD] = "pod",
	};
	return names[key];
}

bool sample_key_find(const char *name, enum sample_key *key)
{
	for (enum sample_key candidate = 0; candidate < SAMPLE_KEY_COUNT; candidate++) {
		if (strcmp(name, sample_key_name(candidate)) == 0) {
			*key = candidate;
			return true;
		}
	}
	return false;
}

bool key_is_number(const char *name)
{
	enum sample_key key;

	return sample_key_find(name, &key) &&
	       (key == SAMPLE_KEY_PID || key == SAMPLE_KEY_TID || key == SAMPLE_KEY_CPU);
}

static void matcher_free(void *data)
{
	struct matcher *matcher = data;
	g_free(matcher->name);
	g_free(matcher->value);
	pattern_free(matcher->pattern);
	g_free(matcher);
}

struct selection *selection_new(void)
{
	struct selection *selection = g_new(struct selection, 1);
	*selection = (struct selection){
		.from_ns = INT64_MIN,
		.to_ns = INT64_MAX,
		.hosts = g_ptr_array_new_with_free_func(g_free),
		.matchers = g_ptr_array_new_with_free_func(matcher_free),
		.veto = veto_new(),
	};
	return selection;
}

void selection_free(struct selection *selection)
{
	if (!selection)
		return;
	g_free(selection->event);
	g_ptr_array_unref(selection->hosts);
	g_ptr_array_unref(selection->matchers);
	pattern_free(selection->focus);
	veto_unref(selection->veto);
	g_free(selection);
}

struct error *selection_add_term(struct selection *selection, const struct selector_term *term)
{
	if (selection->matchers->len == MATCHERS_MAX)
		return error_new(ERROR_LIMIT, "over the limit of %d matchers", MATCHERS_MAX);
	Pattern *pattern = NULL;
	if (term->is_regex)
		TRY(pattern_compile(term->value, PATTERN_WHOLE, &pattern));

	struct matcher *matcher = g_new(struct matcher, 1);
	*matcher = (struct matcher){
		.name = g_strdup(term->name),
		.key = SAMPLE_KEY_COUNT,
		.negated = term->negated,
		.value = g_utf8_make_valid(term->value, -1),
		.pattern = pattern,
	};
	sample_key_find(term->name, &matcher->key);
	g_ptr_array_add(selection->matchers, matcher);
	return NULL;
}

static struct error *add_matcher(void *selection, const struct selector_term *term)
{
	return selection_add_term(selection, term);
}

struct error *selection_add_match(struct selection *selection, const char *selector)
{
	return selector_parse(selector, add_matcher, selection);
}

static struct error *read_time(const Request *request, const char *name, int64_t now_ns,
			       int64_t *ns)
{
	const char *text = request_argument(request, name);
	return text ? error_wrap(parse_time(text, now_ns, ns), "%s", name) : NULL;
}

/* Which of a request's parameters hold the selection. */
struct parameter_names {
	const char *from, *to, *host, *match, *event;
};

static struct error *read_selection(const Request *request, struct parameter_names names,
				    int64_t now_ns, struct selection **selection)
{
	g_autoptr(Selection) parsed = selection_new();
	veto_unref(parsed->veto);
	parsed->veto = veto_ref(request_veto(request));
	parsed->event = g_strdup(request_argument(request, names.event));
	if (parsed->event)
		g_strstrip(parsed->event);

	TRY(read_time(request, names.from, now_ns, &parsed->from_ns));
	TRY(read_time(request, names.to, now_ns, &parsed->to_ns));
	if (parsed->from_ns > parsed->to_ns)
		return error_new(ERROR_USAGE, "%s (%s) is later than %s (%s)", names.from,
				 request_argument(request, names.from), names.to,
				 request_argument(request, names.to));

	g_autoptr(GPtrArray) hosts = request_arguments(request, names.host);
	for (unsigned i = 0; i < hosts->len; i++)
		g_ptr_array_add(parsed->hosts, g_strdup(hosts->pdata[i]));

	g_autoptr(GPtrArray) selectors = request_arguments(request, names.match);
	for (unsigned i = 0; i < selectors->len; i++)
		TRY(error_wrap(selection_add_match(parsed, selectors->pdata[i]), "%s",
			       names.match));

	const char *focus = request_argument(request, "focus");
	if (focus)
		TRY(error_wrap(pattern_compile(focus, PATTERN_ANYWHERE, &parsed->focus), "focus"));
	TRY(request_flag(request, "inline", false, &parsed->inlines));
	*selection = g_steal_pointer(&parsed);
	return NULL;
}

struct error *selection_from_request(const Request *request, int64_t now_ns,
				     struct selection **selection)
{
	return read_selection(request,
			      (struct parameter_names){ "from", "to", "host", "match", "event" },
			      now_ns, selection);
}

struct error *selection_of_base(const Request *request, int64_t now_ns,
				struct selection **selection)
{
	bool own_time =
		request_argument(request, "base_from") || request_argument(request, "base_to");
	bool own_host = request_argument(request, "base_host");
	bool own_match = request_argument(request, "base_match");
	bool own_event = request_argument(request, "base_event");
	struct parameter_names names = {
		own_time ? "base_from" : "from",    own_time ? "base_to" : "to",
		own_host ? "base_host" : "host",    own_match ? "base_match" : "match",
		own_event ? "base_event" : "event",
	};

	if (!own_time && !own_host && !own_match && !own_event)
		return error_new(
			ERROR_USAGE,
			"say what to compare with: base_from, base_to, base_host, base_match or base_event");
	return read_selection(request, names, now_ns, selection);
}

/* Names are matched as answers show them, with U+FFFD for bytes that are not UTF-8. */
static bool text_matches(const struct selection *selection, Pattern *pattern, const char *value,
			 const char *text)
{
	g_autofree char *repaired =
		g_utf8_validate(text, -1, NULL) ? NULL : g_utf8_make_valid(text, -1);
	if (repaired)
		text = repaired;
	if (!pattern)
		return g_strcmp0(value, text) == 0;

	bool matches = false;
	if (!veto_stands(selection->veto))
		veto_cast(selection->veto, pattern_match(pattern, text, &matches));
	return matches;
}

bool matcher_takes(const struct selection *selection, const struct matcher *matcher,
		   const char *text)
{
	return text_matches(selection, matcher->pattern, matcher->value, text ? text : "") !=
	       matcher->negated;
}

static bool takes_host(const struct selection *selection, const char *host)
{
	for (unsigned i = 0; i < selection->hosts->len; i++)
		if (glob_matches(selection->hosts->pdata[i], host))
			return true;
	return selection->hosts->len == 0;
}

const char *stream_label(const char *host, json_t *labels, const char *name)
{
	return g_str_equal(name, "host") ? host : json_string_value(json_object_get(labels, name));
}

bool selection_takes_stream(const struct selection *selection, const char *host, json_t *labels)
{
	if (!takes_host(selection, host))
		return false;
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection->matchers->pdata[i];
		if (matcher->key == SAMPLE_KEY_COUNT &&
		    !matcher_takes(selection, matcher, stream_label(host, labels, matcher->name)))
			return false;
	}
	return true;
}

bool selection_uses(const struct selection *selection, enum sample_key key)
{
	for (unsigned i = 0; i < selection->matchers->len; i++)
		if (((const struct matcher *)selection->matchers->pdata[i])->key == key)
			return true;
	return false;
}

bool selection_takes(const struct selection *selection, enum sample_key key, const char *value)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection->matchers->pdata[i];
		if (matcher->key == key && !matcher_takes(selection, matcher, value))
			return false;
	}
	return true;
}

bool selection_focuses_on(const struct selection *selection, const char *name)
{
	return text_matches(selection, selection->focus, NULL, name);
}
