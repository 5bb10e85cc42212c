#include "agent/host/cpus.h"

#include "agent/host/kernel_files.h"

enum {
	CPU_NUMBER_MAX = 65535,
};

struct error *cpus_read(const char *path, GArray **cpus)
{
	g_autofree char *text = kernel_file_text("%s", path);
	if (!text)
		return error_errno(errno, "reading %s", path);

	g_autoptr(GArray) list = g_array_new(false, false, sizeof(int));
	g_auto(GStrv) ranges = g_strsplit(text, ",", -1);
	for (char **range = ranges; *range; range++) {
		unsigned first, last;
		if (!kernel_range_parse(*range, CPU_NUMBER_MAX, &first, &last))
			return error_new(ERROR_INVALID, "%s holds no list of CPUs", path);
		for (int cpu = (int)first; cpu <= (int)last; cpu++)
			g_array_append_val(list, cpu);
	}
	*cpus = g_steal_pointer(&list);
	return NULL;
}

struct error *cpus_present(GArray **cpus)
{
	return cpus_read("/sys/devices/system/cpu/present", cpus);
}

bool cpus_contain(const GArray *cpus, int cpu)
{
	for (unsigned i = 0; i < cpus->len; i++)
		if (g_array_index(cpus, int, i) == cpu)
			return true;
	return false;
}
