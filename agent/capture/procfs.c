#include "agent/capture/procfs.h"

#include <dirent.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/capture/kernel_files.h"

/* The kernel gives the host's own pid namespace this inode number. */
#define INITIAL_PID_NAMESPACE 0xeffffffcU

bool procfs_is_own(void)
{
	g_autofree char *self = g_file_read_link("/proc/self", NULL);
	return self && g_ascii_strtoll(self, NULL, 10) == getpid();
}

bool procfs_in_pid_namespace(void)
{
	struct stat status;
	return stat("/proc/self/ns/pid", &status) == 0 && status.st_ino != INITIAL_PID_NAMESPACE;
}

static void list_numbers(const char *path, GArray *numbers)
{
	g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
	for (const char *name; directory && (name = g_dir_read_name(directory));) {
		pid_t number = (pid_t)g_ascii_strtoll(name, NULL, 10);
		if (number > 0)
			g_array_append_val(numbers, number);
	}
}

void procfs_list_processes(GArray *pids)
{
	list_numbers("/proc", pids);
}

void procfs_list_threads(pid_t pid, GArray *tids)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/task", pid);
	list_numbers(path, tids);
}

/* key starts with a newline, which the kernel escapes in the process's name. */
static int64_t status_number(const char *status, const char *key)
{
	const char *line = status ? strstr(status, key) : NULL;
	return line ? g_ascii_strtoll(line + strlen(key), NULL, 10) : 0;
}

pid_t procfs_process_of(pid_t tid)
{
	g_autofree char *status = kernel_file_text("/proc/%d/status", tid);
	return (pid_t)status_number(status, "\nTgid:");
}

bool procfs_is_running(pid_t pid)
{
	g_autofree char *status = kernel_file_text("/proc/%d/status", pid);
	return status &&
	       (!strstr(status, "\nState:\tZ") || status_number(status, "\nThreads:") > 1);
}

/* Reads a number and steps over the separator that must follow it. */
static bool take_number(const char **at, unsigned base, char separator, uint64_t *number)
{
	char *end;
	*number = g_ascii_strtoull(*at, &end, base);
	if (end == *at || *end != separator)
		return false;
	*at = end + 1;
	return true;
}

/* START-END rwxp OFFSET MAJOR:MINOR INODE   PATH */
bool procfs_parse_mapping(const char *line, struct mmap_record *mmap)
{
	uint64_t start, end, pgoff, major, minor, inode;
	if (!take_number(&line, 16, '-', &start) || !take_number(&line, 16, ' ', &end) ||
	    end <= start || strnlen(line, 5) < 5 || line[2] != 'x')
		return false;
	const char *access = line;
	line += 5;
	if (!take_number(&line, 16, ' ', &pgoff) || !take_number(&line, 16, ':', &major) ||
	    !take_number(&line, 16, ' ', &minor) || !take_number(&line, 10, ' ', &inode))
		return false;

	/* The names that the kernel's own records have. */
	const char *path = line + strspn(line, " ");
	if (!*path || g_str_has_prefix(path, "[anon:"))
		path = "//anon";
	else if (strlen(path) >= PATH_MAX)
		path = "//toolong";
	*mmap = (struct mmap_record){
		.misc = PERF_RECORD_MISC_USER,
		.start = start,
		.size = end - start,
		.pgoff = pgoff,
		.prot = PROT_EXEC | (access[0] == 'r' ? PROT_READ : 0) |
			(access[1] == 'w' ? PROT_WRITE : 0),
		.flags = access[3] == 's' ? MAP_SHARED : MAP_PRIVATE,
		.major = major,
		.minor = minor,
		.inode = inode,
		.path = path,
	};
	return true;
}

/* False if the thread shows no memory, as when it has ended ahead of the others. */
static bool describe_mappings(const struct origin *origin, GByteArray *out)
{
	g_autofree char *maps = kernel_file_text("/proc/%u/task/%u/maps", origin->pid, origin->tid);
	bool any = maps && *maps;
	char *rest = maps;
	for (const char *line; (line = strsep(&rest, "\n"));) {
		struct mmap_record mmap;
		if (!procfs_parse_mapping(line, &mmap))
			continue;
		mmap.pid = origin->pid;
		mmap.tid = origin->tid;
		mmap_record_write(out, &mmap, origin);
	}
	return any;
}

void procfs_describe(pid_t pid, GByteArray *out)
{
	g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
	procfs_list_threads(pid, tids);
	bool mapped = false;
	for (unsigned i = 0; i < tids->len; i++) {
		pid_t tid = g_array_index(tids, pid_t, i);
		g_autofree char *name = kernel_file_text("/proc/%d/task/%d/comm", pid, tid);
		if (!name)
			continue;
		struct origin origin = { .pid = pid, .tid = tid };
		comm_record_write(out,
				  &(struct comm_record){ .pid = pid, .tid = tid, .comm = name },
				  &origin);
		mapped = mapped || describe_mappings(&origin, out);
	}
}
