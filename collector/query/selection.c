#include "collector/query/selection.h"

#include <inttypes.h>

#include "collector/query/presence.h"

static void matcher_free(void *data)
{
	struct matcher *matcher = data;
	g_free(matcher->name);
	g_free(matcher->value);
	pattern_free(matcher->pattern);
	g_free(matcher);
}

static void *copy_text(const void *text, void *unused)
{
	return g_strdup(text);
}

static void *copy_matcher(const void *data, void *unused)
{
	struct matcher *copy = g_memdup2(data, sizeof(*copy));

	copy->name = g_strdup(copy->name);
	copy->value = g_strdup(copy->value);
	copy->pattern = pattern_copy(copy->pattern);
	return copy;
}

struct selection *selection_new(void)
{
	struct selection *selection = g_new(struct selection, 1);
	*selection = (struct selection){
		.from_ns = INT64_MIN,
		.to_ns = INT64_MAX,
		.max_period = UINT64_MAX,
		.hosts = g_ptr_array_new_with_free_func(g_free),
		.matchers = g_ptr_array_new_with_free_func(matcher_free),
		.deferred_error = deferred_error_new(),
	};
	return selection;
}

struct selection *selection_copy(const struct selection *selection)
{
	struct selection *copy = g_memdup2(selection, sizeof(*selection));

	copy->event = g_strdup(selection->event);
	copy->weight = g_strdup(selection->weight);
	copy->hosts = g_ptr_array_copy(selection->hosts, copy_text, NULL);
	copy->matchers = g_ptr_array_copy(selection->matchers, copy_matcher, NULL);
	copy->presence = NULL;
	copy->focus = pattern_copy(selection->focus);
	copy->deferred_error = deferred_error_ref(selection->deferred_error);
	return copy;
}

void selection_free(struct selection *selection)
{
	if (!selection)
		return;
	g_free(selection->event);
	g_free(selection->weight);
	g_ptr_array_unref(selection->hosts);
	g_ptr_array_unref(selection->matchers);
	pattern_free(selection->focus);
	presence_free(selection->presence);
	deferred_error_unref(selection->deferred_error);
	g_free(selection);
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
	if (!deferred_error_is_set(selection->deferred_error))
		deferred_error_set(selection->deferred_error,
				   pattern_match(pattern, text, &matches));
	return matches;
}

static void match_languages(struct selection *selection, struct matcher *matcher)
{
	selection->matches_language = true;
	matcher->key = SAMPLE_KEY_LANGUAGE;
	matcher->matches_empty = text_matches(selection, matcher->pattern, matcher->value, "");
	for (enum language language = 0; language < LANGUAGE_COUNT; language++)
		matcher->languages |= text_matches(selection, matcher->pattern, matcher->value,
						   language_name(language))
				      << language;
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
		.key = key_reads_pods(term->name) ? SAMPLE_KEY_POD
						  : sample_key_find(term->name, KEY_OF_TASK),
		.of_field = key_field_name(term->name) != NULL,
		.of_pods = key_reads_pods(term->name),
		.negated = term->negated,
		.value = g_utf8_make_valid(term->value, -1),
		.pattern = pattern,
	};
	if (sample_key_find(term->name, KEY_OF_FRAME) == SAMPLE_KEY_LANGUAGE)
		match_languages(selection, matcher);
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

bool matcher_takes(const struct selection *selection, const struct matcher *matcher,
		   const char *text)
{
	return text_matches(selection, matcher->pattern, matcher->value, text ? text : "") !=
	       matcher->negated;
}

static bool number_matches(const struct selection *selection, const struct matcher *matcher,
			   const struct field_value *value)
{
	char decimal[sizeof("-18446744073709551615")];
	guint64 wanted = 0;

	if (!matcher->pattern && g_ascii_strncasecmp(matcher->value, "0x", 2) == 0)
		return g_ascii_string_to_unsigned(matcher->value + 2, 16, 0, UINT64_MAX, &wanted,
						  NULL) &&
		       wanted == value->number;
	g_snprintf(decimal, sizeof(decimal), value->is_signed ? "%" PRId64 : "%" PRIu64,
		   value->number);
	return !value->hides_number &&
	       text_matches(selection, matcher->pattern, matcher->value, decimal);
}

bool matcher_takes_field(const struct selection *selection, const struct matcher *matcher,
			 const struct field_value *value)
{
	return (text_matches(selection, matcher->pattern, matcher->value, value->text) ||
		(value->is_number && number_matches(selection, matcher, value))) !=
	       matcher->negated;
}

bool selection_takes_host(const struct selection *selection, const char *host)
{
	for (unsigned i = 0; i < selection->hosts->len; i++)
		if (glob_matches(selection->hosts->pdata[i], host))
			return true;
	return selection->hosts->len == 0;
}

/* A stream without the label also has the value "", as it had before language was a key. */
static bool matcher_takes_languages(const struct matcher *matcher, LanguageSet languages)
{
	return (matcher->matches_empty || matcher->languages & languages) != matcher->negated;
}

static bool matcher_takes_stream(const struct selection *selection, const struct matcher *matcher,
				 const struct stream_fields *stream)
{
	if (matcher->key == SAMPLE_KEY_LANGUAGE && !labels_override_language(stream->labels))
		return matcher_takes_languages(matcher, matcher->negated ? 0 : matcher->languages);
	if (matcher->key != SAMPLE_KEY_NONE && matcher->key != SAMPLE_KEY_LANGUAGE &&
	    !matcher->of_pods)
		return true;

	const char *value = key_value_of_stream(stream, matcher->name);
	return ((matcher->of_field || matcher->of_pods) && !value) ||
	       matcher_takes(selection, matcher, value);
}

bool selection_may_see_stream(const struct selection *selection, const struct stream_fields *stream)
{
	for (unsigned i = 0; selection->is_scoped && i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(selection, i);

		if (matcher->of_scope && matcher->key == SAMPLE_KEY_NONE &&
		    !matcher_takes(selection, matcher, key_value_of_stream(stream, matcher->name)))
			return false;
	}
	return true;
}

bool selection_sees_stream(const struct selection *selection, const struct stream_fields *stream)
{
	if (!selection_may_see_stream(selection, stream))
		return false;
	return !selection->scopes_tasks || selection->seeks_presence ||
	       (selection->presence && presence_has(selection->presence, stream));
}

bool selection_sees_task(const struct selection *selection, const struct task_fields *task)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(selection, i);
		if (!matcher->of_scope || matcher->key == SAMPLE_KEY_NONE)
			continue;

		g_autofree char *value = matcher->of_pods ? key_value_of_pod(task, matcher->name)
							  : key_value_of_task(task, matcher->key);
		if (!matcher_takes(selection, matcher, value))
			return false;
	}
	return true;
}

static bool matchers_take_stream(const struct selection *selection,
				 const struct stream_fields *stream)
{
	if (!selection_takes_host(selection, stream->host))
		return false;
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(selection, i);

		if (!matcher->of_scope && !matcher_takes_stream(selection, matcher, stream))
			return false;
	}
	return true;
}

bool selection_takes_stream(const struct selection *selection, const struct stream_fields *stream)
{
	return matchers_take_stream(selection, stream) && selection_sees_stream(selection, stream);
}

bool selection_may_take_stream(const struct selection *selection,
			       const struct stream_fields *stream)
{
	return matchers_take_stream(selection, stream) &&
	       selection_may_see_stream(selection, stream);
}

bool selection_uses(const struct selection *selection, enum sample_key key)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(selection, i);

		if (sample_keys[key].scope == KEY_OF_TASK && !matcher->of_pods
			    ? matcher->key == key
			    : g_str_equal(matcher->name, sample_keys[key].name))
			return true;
	}
	return false;
}

bool selection_filters_samples(const struct selection *selection)
{
	return selection_filters_samples_of(selection, NULL);
}

bool selection_filters_samples_of(const struct selection *selection, json_t *labels)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(selection, i);

		if (matcher->of_pods ? !labels_override_pod_key(labels, matcher->name)
				     : matcher->key != SAMPLE_KEY_NONE || matcher->of_field)
			return true;
	}
	return selection->scopes_tasks || selection->hides_idle || selection->focus ||
	       selection_bounds_periods(selection);
}

bool selection_takes(const struct selection *selection, enum sample_key key, const char *value)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection->matchers->pdata[i];
		if (matcher->key == key && !matcher->of_pods && !matcher->of_scope &&
		    !matcher_takes(selection, matcher, value))
			return false;
	}
	return true;
}

bool selection_takes_pod(const struct selection *selection, const struct task_fields *task)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(selection, i);
		if (!matcher->of_pods || matcher->of_scope)
			continue;

		g_autofree char *value = key_value_of_pod(task, matcher->name);
		if (!matcher_takes(selection, matcher, value))
			return false;
	}
	return true;
}

bool selection_takes_languages(const struct selection *selection, LanguageSet languages)
{
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		const struct matcher *matcher = selection->matchers->pdata[i];
		if (matcher->key == SAMPLE_KEY_LANGUAGE &&
		    !matcher_takes_languages(matcher, languages))
			return false;
	}
	return true;
}

bool selection_focuses_on(const struct selection *selection, const char *name)
{
	return text_matches(selection, selection->focus, NULL, name);
}
