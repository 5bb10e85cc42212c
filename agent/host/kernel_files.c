#include "agent/host/kernel_files.h"

#include "shared/files.h"

enum {
	/* The maps of a process with a million mappings fit. */
	KERNEL_FILE_MAX_SIZE = 256 << 20,
};

char *kernel_file_text(const char *path_format, ...)
{
	va_list arguments;
	va_start(arguments, path_format);
	g_autofree char *path = g_strdup_vprintf(path_format, arguments);
	va_end(arguments);

	g_autoptr(GBytes) content = NULL;
	g_autoptr(Error) err = file_read(path, KERNEL_FILE_MAX_SIZE, &content);
	if (err) {
		errno = err->errnum ? err->errnum : EFBIG;
		return NULL;
	}
	struct span text = span_of_bytes(content);
	if (text.size == 0)
		return g_strdup("");
	return g_strndup((const char *)text.data, text.size - (text.data[text.size - 1] == '\n'));
}

int64_t kernel_setting(const char *name, int64_t fallback)
{
	g_autofree char *text = kernel_file_text("/proc/sys/kernel/%s", name);
	return text ? g_ascii_strtoll(text, NULL, 10) : fallback;
}

static int compare_names(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

char **kernel_directory_names(const char *path_format, ...)
{
	va_list arguments;
	va_start(arguments, path_format);
	g_autofree char *path = g_strdup_vprintf(path_format, arguments);
	va_end(arguments);

	GPtrArray *names = g_ptr_array_new();
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	for (const char *name; directory && (name = g_dir_read_name(directory));)
		g_ptr_array_add(names, g_strdup(name));
	g_ptr_array_sort(names, compare_names);
	g_ptr_array_add(names, NULL);
	return (char **)g_ptr_array_free(names, false);
}

bool kernel_range_parse(const char *text, unsigned max, unsigned *first, unsigned *last)
{
	g_auto(GStrv) ends = g_strsplit(text, "-", 2);
	guint64 low, high;
	if (!ends[0] || !g_ascii_string_to_unsigned(ends[0], 10, 0, max, &low, NULL) ||
	    !g_ascii_string_to_unsigned(ends[1] ? ends[1] : ends[0], 10, low, max, &high, NULL))
		return false;
	*first = low;
	*last = high;
	return true;
}
