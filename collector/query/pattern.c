#include "collector/query/pattern.h"

#include <stdatomic.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdint.h>
#include <string.h>

enum {
	MATCH_STEPS_MAX = 1000000,
	MATCH_HEAP_MAX_KIB = 8192,
	/* Sane patterns take about a microsecond. Slower matches draw on one budget. */
	SLOW_MATCH_US = 100,
	SLOW_MATCHES_MAX_US = 3000000,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(pcre2_match_data, pcre2_match_data_free)

struct pattern {
	char *text;
	pcre2_code *code;
	pcre2_match_context *limits;
	_Atomic int64_t slow_us;
};

/* Takes code. */
static Pattern *pattern_new(const char *text, pcre2_code *code)
{
	Pattern *pattern = g_new0(Pattern, 1);

	/* Where executable memory is forbidden this fails, and PCRE2 interprets instead. */
	pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
	pattern->text = g_strdup(text);
	pattern->code = code;
	pattern->limits = pcre2_match_context_create(NULL);
	pcre2_set_match_limit(pattern->limits, MATCH_STEPS_MAX);
	pcre2_set_heap_limit(pattern->limits, MATCH_HEAP_MAX_KIB);
	return pattern;
}

struct error *pattern_compile(const char *text, enum pattern_extent extent, Pattern **pattern)
{
	if (strlen(text) > PATTERN_MAX_SIZE)
		return error_new(ERROR_LIMIT, "a regular expression is over the limit of %d bytes",
				 PATTERN_MAX_SIZE);
	uint32_t options =
		PCRE2_UTF | PCRE2_DOTALL | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C;
	if (extent == PATTERN_WHOLE)
		options |= PCRE2_ANCHORED | PCRE2_ENDANCHORED;

	int fault;
	size_t offset;
	pcre2_code *code = pcre2_compile((PCRE2_SPTR)text, PCRE2_ZERO_TERMINATED, options, &fault,
					 &offset, NULL);
	if (!code) {
		PCRE2_UCHAR reason[128];
		pcre2_get_error_message(fault, reason, sizeof(reason));
		return error_new(ERROR_USAGE,
				 "'%s' is not a valid regular expression: %s, at offset %zu", text,
				 reason, offset);
	}
	*pattern = pattern_new(text, code);
	return NULL;
}

Pattern *pattern_copy(const Pattern *pattern)
{
	return pattern ? pattern_new(pattern->text, pcre2_code_copy(pattern->code)) : NULL;
}

void pattern_free(Pattern *pattern)
{
	if (!pattern)
		return;
	pcre2_match_context_free(pattern->limits);
	pcre2_code_free(pattern->code);
	g_free(pattern->text);
	g_free(pattern);
}

static int run(const Pattern *pattern, const char *subject, uint32_t options)
{
	g_autoptr(pcre2_match_data) data = pcre2_match_data_create(1, NULL);
	return pcre2_match(pattern->code, (PCRE2_SPTR)subject, PCRE2_ZERO_TERMINATED, 0,
			   options | PCRE2_NO_UTF_CHECK, data, pattern->limits);
}

struct error *pattern_match(Pattern *pattern, const char *subject, bool *matches)
{
	int64_t start = g_get_monotonic_time();
	int result = run(pattern, subject, 0);
	if (result == PCRE2_ERROR_JIT_STACKLIMIT)
		result = run(pattern, subject, PCRE2_NO_JIT);
	int64_t took = g_get_monotonic_time() - start;

	*matches = result >= 0;
	bool exhausted = took > SLOW_MATCH_US &&
			 atomic_fetch_add(&pattern->slow_us, took) + took > SLOW_MATCHES_MAX_US;
	if (exhausted || (result < 0 && result != PCRE2_ERROR_NOMATCH))
		return error_new(ERROR_LIMIT,
				 "the regular expression '%s' is over the limit on backtracking;"
				 " write it without nested or adjacent repeats",
				 pattern->text);
	return NULL;
}

bool glob_matches(const char *glob, const char *text)
{
	const char *star = strchr(glob, '*');
	if (!star)
		return strcmp(glob, text) == 0;
	if (strncmp(glob, text, (size_t)(star - glob)) != 0)
		return false;
	text += star - glob;

	/* A piece between two stars loses nothing by taking its earliest place. */
	for (glob = star + 1; (star = strchr(glob, '*')); glob = star + 1) {
		size_t size = (size_t)(star - glob);
		text = memmem(text, strlen(text), glob, size);
		if (!text)
			return false;
		text += size;
	}
	return g_str_has_suffix(text, glob);
}
