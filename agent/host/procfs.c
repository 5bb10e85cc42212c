#include "agent/host/procfs.h"

#include <dirent.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent/host/kernel_files.h"
#include "shared/perf/machine.h"
#include "shared/units.h"

/* The kernel gives the host's own pid namespace this inode number. */
#define INITIAL_PID_NAMESPACE 0xeffffffcU

enum {
	STAT_FIRST_TIME = 11, /* utime, counted from the state */
	STAT_CODE_START = 23,
};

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

static void list_children(pid_t pid, GArray *children)
{
	g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
	procfs_list_threads(pid, tids);
	for (unsigned i = 0; i < tids->len; i++) {
		g_autofree char *text = kernel_file_text("/proc/%d/task/%d/children", pid,
							 g_array_index(tids, pid_t, i));
		char *at = text;
		for (pid_t child; at && (child = (pid_t)g_ascii_strtoll(at, &at, 10)) > 0;)
			g_array_append_val(children, child);
	}
}

void procfs_add_descendants(GArray *pids, pid_predicate *takes, void *context)
{
	g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
	for (unsigned i = 0; i < pids->len; i++)
		g_hash_table_add(seen, GINT_TO_POINTER(g_array_index(pids, pid_t, i)));
	for (unsigned i = 0; i < pids->len; i++) {
		g_autoptr(GArray) children = g_array_new(false, false, sizeof(pid_t));
		list_children(g_array_index(pids, pid_t, i), children);
		for (unsigned j = 0; j < children->len; j++) {
			pid_t child = g_array_index(children, pid_t, j);
			if (g_hash_table_add(seen, GINT_TO_POINTER(child)) &&
			    (!takes || takes(context, child)))
				g_array_append_val(pids, child);
		}
	}
}

/* PID (NAME) STATE, ten other fields, and four times. The name may hold anything. */
bool procfs_parse_stat(const char *text, struct task_stat *stat)
{
	const char *name_end = text ? strrchr(text, ')') : NULL;
	if (!name_end || name_end[1] != ' ')
		return false;
	g_auto(GStrv) fields = g_strsplit(name_end + 2, " ", STAT_CODE_START + 2);
	if (g_strv_length(fields) < STAT_FIRST_TIME + 4)
		return false;
	uint64_t times[4], tick_ns = NS_PER_SECOND / sysconf(_SC_CLK_TCK);
	for (size_t i = 0; i < G_N_ELEMENTS(times); i++)
		times[i] = g_ascii_strtoull(fields[STAT_FIRST_TIME + i], NULL, 10) * tick_ns;
	*stat = (struct task_stat){ *fields[0], times[0], times[1], times[2] + times[3] };
	if (g_strv_length(fields) > STAT_CODE_START)
		stat->code_start = g_ascii_strtoull(fields[STAT_CODE_START], NULL, 10);
	return true;
}

bool procfs_process_stat(pid_t pid, struct task_stat *stat)
{
	g_autofree char *text = kernel_file_text("/proc/%d/stat", pid);
	return procfs_parse_stat(text, stat);
}

bool procfs_thread_stat(pid_t pid, pid_t tid, struct task_stat *stat)
{
	g_autofree char *text = kernel_file_text("/proc/%d/task/%d/stat", pid, tid);
	return procfs_parse_stat(text, stat);
}

/* cpu USER NICE SYSTEM IDLE IOWAIT IRQ SOFTIRQ */
bool procfs_host_time(struct host_time *time)
{
	static const bool is_idle[] = { false, false, false, true, true, false, false };
	g_autofree char *text = kernel_file_text("/proc/stat");
	if (!text || !g_str_has_prefix(text, "cpu "))
		return false;
	char *at = text + strlen("cpu ");
	*time = (struct host_time){ 0 };
	for (size_t i = 0; i < G_N_ELEMENTS(is_idle); i++)
		*(is_idle[i] ? &time->idle : &time->busy) += g_ascii_strtoull(at, &at, 10);
	return true;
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
static bool parse_mapping(const char *line, bool only_code, struct mmap_record *mmap)
{
	uint64_t start, end, pgoff, major, minor, inode;
	if (!take_number(&line, 16, '-', &start) || !take_number(&line, 16, ' ', &end) ||
	    end <= start || strnlen(line, 5) < 5 || (only_code && line[2] != 'x'))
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
		.prot = (access[2] == 'x' ? PROT_EXEC : 0) | (access[0] == 'r' ? PROT_READ : 0) |
			(access[1] == 'w' ? PROT_WRITE : 0),
		.flags = access[3] == 's' ? MAP_SHARED : MAP_PRIVATE,
		.major = major,
		.minor = minor,
		.inode = inode,
		.path = path,
	};
	return true;
}

bool procfs_parse_mapping(const char *line, struct mmap_record *mmap)
{
	return parse_mapping(line, true, mmap);
}

/* NULL if the thread shows no memory, as when it has ended ahead of the others. */
static char *read_maps(pid_t pid, pid_t tid)
{
	g_autofree char *maps = kernel_file_text("/proc/%d/task/%d/maps", pid, tid);
	return maps && *maps ? g_steal_pointer(&maps) : NULL;
}

static char *read_any_maps(pid_t pid)
{
	g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
	char *maps = NULL;
	procfs_list_threads(pid, tids);
	for (unsigned i = 0; !maps && i < tids->len; i++)
		maps = read_maps(pid, g_array_index(tids, pid_t, i));
	return maps;
}

char *procfs_list_mappings(pid_t pid, GArray *mappings)
{
	char *maps = read_any_maps(pid), *rest = maps;
	struct mmap_record mmap;
	for (const char *line; (line = strsep(&rest, "\n"));)
		if (parse_mapping(line, false, &mmap))
			g_array_append_val(mappings, mmap);
	return maps;
}

void procfs_list_code(pid_t pid, GArray *ranges)
{
	g_autofree char *maps = read_any_maps(pid);
	char *rest = maps;
	for (const char *line; (line = strsep(&rest, "\n"));) {
		struct mmap_record mmap;
		if (!procfs_parse_mapping(line, &mmap))
			continue;
		struct address_range range = { mmap.start, mmap.start + mmap.size };
		g_array_append_val(ranges, range);
	}
}

/* False if the thread shows no memory. */
static bool synthesize_mappings(const struct sample_id *sample_id, GByteArray *out)
{
	g_autofree char *maps = read_maps((pid_t)sample_id->pid, (pid_t)sample_id->tid);
	char *rest = maps;
	for (const char *line; (line = strsep(&rest, "\n"));) {
		struct mmap_record mmap;
		if (!procfs_parse_mapping(line, &mmap))
			continue;
		mmap.pid = sample_id->pid;
		mmap.tid = sample_id->tid;
		mmap_record_write(out, &mmap, sample_id);
	}
	return maps;
}

void procfs_synthesize(pid_t pid, GByteArray *out)
{
	g_autoptr(GArray) tids = g_array_new(false, false, sizeof(pid_t));
	procfs_list_threads(pid, tids);
	bool mapped = false;
	for (unsigned i = 0; i < tids->len; i++) {
		pid_t tid = g_array_index(tids, pid_t, i);
		g_autofree char *name = kernel_file_text("/proc/%d/task/%d/comm", pid, tid);
		if (!name)
			continue;
		struct sample_id sample_id = { .pid = pid, .tid = tid };
		comm_record_write(out,
				  &(struct comm_record){ .pid = pid, .tid = tid, .comm = name },
				  &sample_id);
		mapped = mapped || synthesize_mappings(&sample_id, out);
	}
}
