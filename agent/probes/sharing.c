#include "agent/probes/sharing.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "agent/host/procfs.h"
#include "shared/files.h"

static const char *const launchers[] = { "sh",   "ash",   "bash",  "dash", "fish",    "ksh", "zsh",
					 "make", "ninja", "xargs", "time", "timeout", NULL };

/* Overlays disguise the device, and the high bits of the number. */
static bool runs_inode(pid_t pid, uint32_t inode)
{
	g_autoptr(GArray) mappings = g_array_new(false, false, sizeof(struct mmap_record));
	g_free(procfs_list_mappings(pid, mappings));
	for (unsigned i = 0; i < mappings->len; i++) {
		const struct mmap_record *mmap = &g_array_index(mappings, struct mmap_record, i);
		if (mmap->prot & PROT_EXEC && (uint32_t)mmap->inode == inode)
			return true;
	}
	return false;
}

bool sharing_slows_others(const Target *target, const char *path)
{
	struct stat file;
	if (stat(path, &file) != 0)
		return true;
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	procfs_list_processes(pids);
	for (unsigned i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, pid_t, i);
		if (runs_inode(pid, file.st_ino) && !task_filter_has(target->filter, pid))
			return true;
	}
	return false;
}

static bool is_launcher(const char *path)
{
	g_autofree char *name = g_path_get_basename(path);
	return g_strv_contains(launchers, name);
}

/* Any word of its first line may name the interpreter, as after env. */
static bool is_launchers_script(const char *program)
{
	g_autofree char *path = g_find_program_in_path(program);
	g_auto(Fd) fd = path ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
	char line[256] = "";
	if (fd < 0 || read(fd, line, sizeof(line) - 1) < 0 || !g_str_has_prefix(line, "#!"))
		return false;
	line[strcspn(line, "\n")] = '\0';
	g_auto(GStrv) words = g_strsplit_set(line, " \t", -1);
	for (char **word = words; *word; word++)
		if (is_launcher(*word))
			return true;
	return false;
}

bool sharing_expects_children(const Target *target, const char *program)
{
	if (target->kind == TARGET_COMMAND)
		return program && (is_launcher(program) || is_launchers_script(program));
	for (unsigned i = 0; i < target->pids->len; i++) {
		g_autofree char *link =
			g_strdup_printf("/proc/%d/exe", g_array_index(target->pids, pid_t, i));
		g_autofree char *path = g_file_read_link(link, NULL);
		if (path && is_launcher(path))
			return true;
	}
	return false;
}
