/*
 * Parses numbers, sizes, durations and times as people type them. The parsers ignore letter case
 * and surrounding spaces, and fail with an ERROR_USAGE that quotes the text and shows a good value.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shared/error.h"

#define NS_PER_MS INT64_C(1000000)
#define NS_PER_SECOND INT64_C(1000000000)
#define NS_PER_MINUTE (60 * NS_PER_SECOND)
#define NS_PER_HOUR (60 * NS_PER_MINUTE)
#define NS_PER_DAY (24 * NS_PER_HOUR)

struct error *parse_count(const char *text, uint64_t min, uint64_t max, uint64_t *count);
struct error *parse_bool(const char *text, bool *value);

/* "4096", "64K", "1.5 GiB": powers of 1024. */
struct error *parse_size(const char *text, uint64_t *bytes);

/* "10" (seconds), "0.5", "250ms", "1h30m", "30d". Exact to the nanosecond, never negative. */
struct error *parse_duration(const char *text, int64_t *ns);

/*
 * RFC 3339, a date alone (midnight UTC), Unix seconds with a fraction, "now" or "now-15m". Exact to
 * the nanosecond. A space may stand for the T, and for a + that a URL lost.
 */
struct error *parse_time(const char *text, int64_t now_ns, int64_t *unix_ns);

/* "2026-01-02T03:04:05.123456789Z". The caller frees it. */
char *format_time(int64_t unix_ns);

/* "350ns", "1.05ms", "2.00s", "125s": three digits, as parse_duration() reads. The caller frees it.
 */
char *format_duration(uint64_t ns);
