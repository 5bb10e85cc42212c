#include "shared/speed.h"

#include "shared/units.h"

static struct error *unused_speed(void)
{
	return error_new(ERROR_USAGE,
			 "a speed applies to no event: put each -f or -c before its "
			 "events, as in -f 1000 -e cpu-clock -c 1 -e sched:sched_switch");
}

struct error *speed_flags_set(struct speed_flags *flags, const char *value, bool by_frequency)
{
	struct speed speed = { .by_frequency = by_frequency, .value = FREQUENCY_HIGHEST };
	if (!by_frequency || g_ascii_strcasecmp(value, "max") != 0)
		TRY(parse_count(value, 1, INT64_MAX, &speed.value));

	bool first = !flags->first.value;
	if (!first && (flags->unused || !flags->has_events))
		return unused_speed();
	if (first)
		flags->first = speed;
	flags->current = speed;
	flags->unused = !first;
	return NULL;
}

struct speed speed_flags_apply(struct speed_flags *flags)
{
	flags->has_events = true;
	flags->unused = false;
	return flags->current;
}

struct error *speed_flags_check(const struct speed_flags *flags)
{
	return flags->unused ? unused_speed() : NULL;
}
