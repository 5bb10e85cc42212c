/* The input serves as an INI file and, split at its spaces, as a command line. */
#include <sys/mman.h>

#include "shared/files.h"
#include "shared/options.h"

static const struct option_spec options[] = {
	{ "event", "e", "EVENT" },
	{ "frequency", "fF", "HZ" },
	{ "all-cpus", "a" },
	{ NULL },
};

static struct error *take_key(void *context, const char *section, const char *key,
			      const char *value)
{
	const struct option_spec *option;
	g_assert_true(section && value && !strpbrk(value, "\r\n"));
	return options_find_key(options, key, &option);
}

static struct error *take_flag(void *context, const struct option_spec *option, const char *value)
{
	g_assert_true(option >= options && option->name && value);
	return NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_auto(Fd) fd = memfd_create("config", MFD_CLOEXEC);
	g_assert_null(fd_write_all(fd, (struct span){ data, size }, "config"));
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", fd);
	error_free(config_read(path, take_key, NULL));

	g_autofree char *line = g_strndup(size ? (const char *)data : "", size);
	g_auto(GStrv) argv = g_strsplit(line, " ", -1);
	g_autoptr(GPtrArray) operands = g_ptr_array_new();
	char **command;
	error_free(options_parse(options, (int)g_strv_length(argv), argv, size % 2, take_flag, NULL,
				 operands, &command));
	return 0;
}
