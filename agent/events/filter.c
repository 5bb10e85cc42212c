#include "agent/events/filter.h"

#include <sys/ioctl.h>

#include "shared/perf/trace_format.h"

struct error *event_filter_set(struct event_spec *spec, const char *filter)
{
	if (!spec->tracepoint.system)
		return error_new(ERROR_USAGE,
				 "--filter is for tracepoints and probes, and %s is neither: give "
				 "it an -e of its own",
				 spec->name);
	spec->filter = g_strdup(filter);
	return NULL;
}

bool event_filter_apply(const struct event_spec *spec, int fd)
{
	if (!spec->filter || spec->probe || spec->attr.type != PERF_TYPE_TRACEPOINT ||
	    ioctl(fd, PERF_EVENT_IOC_SET_FILTER, spec->filter) == 0)
		return true;
	if (errno != ENOMEM)
		errno = FILTER_REFUSED;
	return false;
}

struct error *event_filter_error(const struct event_spec *spec)
{
	g_autoptr(TraceFormat) format = trace_format_parse(&spec->tracepoint);
	g_autofree char *fields = trace_format_list_fields(format, "");

	return error_new(ERROR_USAGE,
			 "the filter '%s' does not fit %s, whose fields are: %s. Compare numbers "
			 "with ==, !=, <, <=, >, >= or &, and strings with ==, != or ~. Join the "
			 "comparisons with && or ||",
			 spec->filter, spec->name, *fields ? fields : "none");
}
