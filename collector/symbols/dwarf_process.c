#include "collector/symbols/dwarf_process.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "collector/symbols/dwarf_lines.h"
#include "collector/symbols/stored_file.h"
#include "shared/cursor.h"
#include "shared/files.h"

#define PROCESS_NAME "perfleet-dwarf"
#define MORE_MEMORY "raise the collector's --memory"

enum {
	CPU_SECONDS_MAX = 120,
	MESSAGE_MAX = 1024,
};

/* The process's descriptors. An outcome is an error code, a message or "", and the table if any. */
enum {
	JOB_FD = 3,
	OUTCOME_FD,
	DWARF_FD,
	SUPPLEMENT_FD
};

static void put_status(GByteArray *out, const struct error *err)
{
	put_u8(out, err ? err->code : 0);
	put_string(out, err ? err->message : "");
}

struct error *dwarf_outcome_read(GBytes *outcome, GBytes **table)
{
	struct cursor cursor = cursor_over(span_of_bytes(outcome));
	enum error_code code = cursor_u8(&cursor) == ERROR_LIMIT ? ERROR_LIMIT : ERROR_INVALID;
	const char *message = cursor_string(&cursor);

	*table = cursor_left(&cursor)
			 ? g_bytes_new_from_bytes(outcome, cursor.offset, cursor_left(&cursor))
			 : NULL;
	return *message ? error_new(code, "%.*s", MESSAGE_MAX, message) : NULL;
}

static struct error *set_limit(int resource, uint64_t soft, uint64_t hard)
{
	struct rlimit now;

	if (getrlimit(resource, &now) != 0 ||
	    setrlimit(resource,
		      &(struct rlimit){ MIN(soft, now.rlim_max), MIN(hard, now.rlim_max) }) != 0)
		return error_errno(errno, "limiting the process that reads DWARF");
	return NULL;
}

/* The memory comes on top of what is mapped already: the files, and a sanitizer's shadow. */
static struct error *confine(const struct dwarf_job *job)
{
	g_autoptr(GBytes) status = NULL;

	TRY(file_read("/proc/self/status", 1 << 20, &status));

	const char *data = strstr(g_bytes_get_data(status, NULL), "VmData:");
	uint64_t memory = job->memory_max;
	if (data)
		memory += g_ascii_strtoull(data + strlen("VmData:"), NULL, 10) << 10;
	TRY(set_limit(RLIMIT_DATA, memory, memory));
	TRY(set_limit(RLIMIT_CPU, CPU_SECONDS_MAX, CPU_SECONDS_MAX + 1));
	TRY(set_limit(RLIMIT_CORE, 0, 0));
	return set_limit(RLIMIT_NOFILE, 0, 0);
}

/* The table may be there in spite of an error. */
static struct error *do_job(GByteArray *table)
{
	g_auto(ElfImage) image = { 0 };
	g_auto(ElfImage) supplement = { 0 };
	struct dwarf_job job;

	TRY(fd_read_at(JOB_FD, 0, &job, sizeof(job), "the job"));
	TRY(elf_image_open(DWARF_FD, &image));
	if (job.has_supplement) {
		TRY(elf_image_open(SUPPLEMENT_FD, &supplement));
		TRY(elf_image_enter_supplement(&supplement));
	}
	TRY(confine(&job));

	struct module_id needed = elf_file_supplement(image.elf, NULL);
	uint64_t uncompressed = dwarf_lines_uncompressed_size(image.elf);
	if (uncompressed > job.memory_max)
		return error_new(ERROR_LIMIT, "its DWARF unpacks to %" PRIu64 " MiB: " MORE_MEMORY,
				 uncompressed >> 20);

	g_autoptr(Error) err = dwarf_lines_convert(image.elf, supplement.elf, &job.layout, table);
	if (table->len > job.table_max) {
		unsigned size = table->len;

		g_byte_array_set_size(table, 0);
		return error_new(ERROR_LIMIT, "its lines take %u MiB: " MORE_MEMORY, size >> 20);
	}

	char hex[MODULE_HEX_SIZE];
	if (needed.size && !supplement.elf)
		return error_new(ERROR_INVALID,
				 "part of its DWARF is in the dwz file with the build-id %s: "
				 "upload that under the module's id",
				 module_id_hex(&needed, hex));
	return error_wrap(g_steal_pointer(&err), "its DWARF");
}

void dwarf_process_enter(int argc, char **argv)
{
	if (argc != 1 || !g_str_equal(argv[0], PROCESS_NAME))
		return;
	prctl(PR_SET_NAME, PROCESS_NAME);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	/* The collector's threads block the signals that end a process. */
	sigset_t none;
	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);

	GByteArray *status_bytes = g_byte_array_new();
	GByteArray *table = g_byte_array_new();
	put_status(status_bytes, do_job(table));
	_exit(fd_write_all(OUTCOME_FD, span_of_array(status_bytes), "the outcome") ||
	      fd_write_all(OUTCOME_FD, span_of_array(table), "the outcome"));
}

/* Of the environment, which may hold credentials, it gets only what it needs to start. */
static struct error *process_run(const int *fds, size_t count, int *status)
{
	static const int targets[] = { JOB_FD, OUTCOME_FD, DWARF_FD, SUPPLEMENT_FD };
	static const char *const argv[] = { "/proc/self/exe", PROCESS_NAME, NULL };
	const char *libraries = g_getenv("LD_LIBRARY_PATH");
	g_auto(GStrv) environment =
		g_environ_setenv(NULL, "LD_LIBRARY_PATH", libraries ?: "", true);
	g_autoptr(GError) failure = NULL;
	GPid pid = 0;

	if (!g_spawn_async_with_pipes_and_fds(
		    NULL, argv, (const char *const *)environment,
		    G_SPAWN_FILE_AND_ARGV_ZERO | G_SPAWN_DO_NOT_REAP_CHILD |
			    G_SPAWN_STDOUT_TO_DEV_NULL | G_SPAWN_STDERR_TO_DEV_NULL,
		    NULL, NULL, -1, -1, -1, fds, targets, count, &pid, NULL, NULL, NULL, &failure))
		return error_new(ERROR_UNAVAILABLE, "starting a process to read DWARF: %s",
				 failure->message);
	while (waitpid(pid, status, 0) < 0) {
		if (errno != EINTR)
			return error_errno(errno, "waiting for the process that reads DWARF");
	}
	return NULL;
}

static GBytes *outcome_of_failure(const struct dwarf_job *job, int status)
{
	g_autoptr(Error) err =
		WIFSIGNALED(status) && WTERMSIG(status) == SIGXCPU
			? error_new(ERROR_LIMIT, "its DWARF takes more than %d s to read",
				    CPU_SECONDS_MAX)
			: error_new(ERROR_LIMIT,
				    "its DWARF is damaged, or takes more than %" PRIu64
				    " MiB to read: " MORE_MEMORY,
				    job->memory_max >> 20);
	GByteArray *out = g_byte_array_new();

	put_status(out, err);
	return g_byte_array_free_to_bytes(out);
}

struct error *dwarf_process_run(const struct dwarf_job *job, int fd, int supplement_fd,
				GBytes **outcome)
{
	g_auto(Fd) input = memfd_create("job", MFD_CLOEXEC);
	g_auto(Fd) output = input < 0 ? -1 : memfd_create("outcome", MFD_CLOEXEC);
	int status = 0;

	if (output < 0)
		return error_errno(errno, "making a file in memory");
	TRY(fd_write_all(input, (struct span){ (const uint8_t *)job, sizeof(*job) }, "the job"));
	TRY(process_run((const int[]){ input, output, fd, supplement_fd }, 3 + job->has_supplement,
			&status));

	/* Somebody else ended it, so the file is not to blame. */
	int ended_by = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	if (ended_by == SIGKILL || ended_by == SIGTERM || ended_by == SIGINT || ended_by == SIGHUP)
		return error_new(ERROR_UNAVAILABLE, "the process that reads DWARF was killed");

	off_t size = lseek(output, 0, SEEK_END);
	if (status != 0 || size < 0 || (uint64_t)size > job->table_max + MESSAGE_MAX) {
		*outcome = outcome_of_failure(job, status);
		return NULL;
	}

	g_autofree void *bytes = g_malloc(size);
	TRY(fd_read_at(output, 0, bytes, size, "the outcome"));
	*outcome = g_bytes_new_take(g_steal_pointer(&bytes), size);
	return NULL;
}
