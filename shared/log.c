#include "shared/log.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "shared/printable.h"

#define WARNING_INTERVAL_US (10 * G_TIME_SPAN_MINUTE)

enum {
	WARNINGS_AT_ONCE = 10
};

struct warning_kind {
	int64_t paid_until_us; /* each line costs one interval */
	uint64_t omitted;      /* since the last line */
	char *last_omitted;
};

static GMutex kinds_lock;
static GHashTable *kinds; /* by site; NULL while there is no limit */

G_GNUC_PRINTF(2, 0) static void log_line(const char *level, const char *format, va_list arguments)
{
	g_autofree char *message = g_strdup_vprintf(format, arguments);

	/* Messages quote users' text, which must not steer the terminal or forge a line. */
	g_autofree char *shown = printable_text(message, -1, ' ');
	(void)fprintf(stderr, "%s: %s%s\n", program_invocation_short_name, level, shown);
}

G_GNUC_PRINTF(2, 3) static void log_at_level(const char *level, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_line(level, format, arguments);
	va_end(arguments);
}

void log_info(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	log_line("", format, arguments);
	va_end(arguments);
}

static void write_warning(const char *message, uint64_t omitted)
{
	if (omitted)
		log_at_level("warning: ", "%s (and %" PRIu64 " more like it)", message, omitted);
	else
		log_at_level("warning: ", "%s", message);
}

static void write_limited(const char *site, const char *message)
{
	struct warning_kind *kind = g_hash_table_lookup(kinds, site);
	int64_t now_us = g_get_monotonic_time();

	if (!kind) {
		kind = g_new0(struct warning_kind, 1);
		g_hash_table_insert(kinds, (char *)site, kind);
	}
	g_clear_pointer(&kind->last_omitted, g_free);
	if (kind->paid_until_us - now_us > (WARNINGS_AT_ONCE - 1) * WARNING_INTERVAL_US) {
		kind->omitted++;
		kind->last_omitted = g_strdup(message);
		return;
	}
	write_warning(message, kind->omitted);
	kind->omitted = 0;
	kind->paid_until_us = MAX(kind->paid_until_us, now_us) + WARNING_INTERVAL_US;
}

void log_warning_at(const char *site, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	g_autofree char *message = g_strdup_vprintf(format, arguments);
	va_end(arguments);

	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&kinds_lock);
	if (kinds)
		write_limited(site, message);
	else
		write_warning(message, 0);
}

void log_as_warning_at(const char *site, struct error *err)
{
	if (err)
		log_warning_at(site, "%s", err->message);
	error_free(err);
}

static void warning_kind_end(void *data)
{
	g_autofree struct warning_kind *kind = data;

	if (kind->omitted)
		write_warning(kind->last_omitted, kind->omitted - 1);
	g_free(kind->last_omitted);
}

void log_limit_warnings(void)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&kinds_lock);

	kinds = kinds ?: g_hash_table_new_full(g_str_hash, g_str_equal, NULL, warning_kind_end);
}

void log_end_limit(void)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&kinds_lock);

	g_clear_pointer(&kinds, g_hash_table_unref);
}

void log_error(struct error *err)
{
	if (err)
		log_at_level("error: ", "%s", err->message);
	error_free(err);
}

int log_exit_status(struct error *err)
{
	if (!err)
		return 0;
	int status = err->code == ERROR_USAGE ? 2 : 1;
	log_error(err);
	return status;
}
