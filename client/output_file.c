#include "client/output_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

struct error *output_file_open(const char *path, struct output_file *file)
{
	struct stat status;

	if (g_str_equal(path, "-") || g_str_equal(path, "/dev/stdout")) {
		file->path = g_strdup("standard output");
		file->fd = dup(STDOUT_FILENO);
	} else if (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) {
		file->path = g_strdup(path);
		file->fd = open(path, O_WRONLY | O_NOCTTY);
	} else {
		/* A symbolic link stays one. */
		file->path = realpath(path, NULL) ?: g_strdup(path);

		g_autofree char *temporary = g_strconcat(file->path, ".XXXXXX", NULL);
		file->fd = g_mkstemp(temporary);
		if (file->fd >= 0)
			file->temporary = g_steal_pointer(&temporary);
	}
	return file->fd < 0 ? error_errno(errno, "writing %s", path) : NULL;
}

struct error *output_file_commit(struct output_file *file)
{
	g_autofree char *old = g_strconcat(file->path, ".old", NULL);

	if (close(g_steal_fd(&file->fd)) != 0)
		return error_errno(errno, "writing %s", file->path);
	if (!file->temporary)
		return NULL;
	if (rename(file->path, old) != 0 && errno != ENOENT)
		return error_errno(errno, "moving %s to %s", file->path, old);
	if (rename(file->temporary, file->path) != 0)
		return error_errno(errno, "writing %s", file->path);
	g_clear_pointer(&file->temporary, g_free);
	return NULL;
}

void output_file_clear(struct output_file *file)
{
	fd_close(file->fd);
	if (file->temporary)
		unlink(file->temporary);
	g_free(file->temporary);
	g_free(file->path);
}
