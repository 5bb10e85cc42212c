#include "client/burst_spec.h"

/* Appends the matchers of a selector, so that several selectors become one. */
static void add_matchers(GString *all, const char *selector)
{
	g_autofree char *copy = g_strstrip(g_strdup(selector));
	char *matchers = copy;

	if (*matchers == '{' && g_str_has_suffix(matchers, "}")) {
		matchers[strlen(matchers) - 1] = '\0';
		matchers = g_strstrip(matchers + 1);
	}
	if (*matchers && all->len && all->str[all->len - 1] != ',')
		g_string_append_c(all, ',');
	g_string_append(all, matchers);
}

static struct error *choose_hosts(const struct flags *flags, BurstSpec *spec)
{
	g_autoptr(GString) match = g_string_new(NULL);

	for (unsigned i = 0; i < flags->parameters->len; i++) {
		const struct parameter *given =
			&g_array_index(flags->parameters, struct parameter, i);

		if (g_str_equal(given->name, "host"))
			g_ptr_array_add(spec->hosts, g_strdup(given->value));
		else if (g_str_equal(given->name, "match"))
			add_matchers(match, given->value);
	}
	spec->match = match->len ? g_strdup(match->str) : NULL;
	if (!spec->hosts->len && !spec->match)
		return error_new(ERROR_USAGE, "say which hosts, with --host or --match; the whole "
					      "fleet is --host '*'");
	return NULL;
}

/* events is one -e, or NULL for the host's usual events. */
static void add_group(BurstSpec *spec, const char *events, struct speed speed)
{
	/* Each agent lowers the frequency to its own kernel's limit. */
	uint64_t value = speed.value == FREQUENCY_HIGHEST ? BURST_FREQUENCY_MAX : speed.value;

	burst_groups_add(spec->groups, events ? (const char *const[]){ events, NULL } : NULL,
			 speed.by_frequency ? value : 0, speed.by_frequency ? 0 : value);
}

static void add_groups(const struct burst_flags *flags, BurstSpec *spec)
{
	for (unsigned i = 0; i < flags->events->len; i++) {
		const struct event_flag *given =
			&g_array_index(flags->events, struct event_flag, i);

		add_group(spec, given->events,
			  given->speed.value ? given->speed : flags->speeds.first);
	}
	if (!flags->events->len && flags->speeds.first.value)
		add_group(spec, NULL, flags->speeds.first);
	if (flags->trace_offcpu)
		add_group(spec, BURST_OFFCPU_EVENT, (struct speed){ 0 });
	if (!spec->groups->len)
		add_group(spec, NULL, (struct speed){ true, BURST_DEFAULT_FREQUENCY });
}

struct error *burst_spec_from_flags(const struct flags *flags, BurstSpec **out)
{
	const struct burst_flags *burst = &flags->burst;
	g_autoptr(BurstSpec) spec = burst_spec_new();

	TRY(speed_flags_check(&burst->speeds));
	if (burst->standing && burst->duration_ns)
		return error_new(ERROR_USAGE,
				 "a standing rule has no end: give --for or --standing, not both");
	TRY(choose_hosts(flags, spec));
	add_groups(burst, spec);
	spec->duration_ns = burst->standing ? 0 : burst->duration_ns ?: BURST_DEFAULT_DURATION_NS;
	spec->note = g_strdup(burst->note);

	struct error *err = burst_spec_check(spec);
	if (err)
		err->code = ERROR_USAGE;
	else
		*out = g_steal_pointer(&spec);
	return err;
}
