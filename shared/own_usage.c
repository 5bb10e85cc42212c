#include "shared/own_usage.h"

#include <glib.h>
#include <time.h>
#include <unistd.h>

double own_cpu_seconds(void)
{
	struct timespec time = { 0 };
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

uint64_t own_resident_bytes(void)
{
	g_autofree char *pages = NULL;
	const char *resident = g_file_get_contents("/proc/self/statm", &pages, NULL, NULL)
				       ? strchr(pages, ' ')
				       : NULL;
	return resident ? g_ascii_strtoull(resident, NULL, 10) * getpagesize() : 0;
}
