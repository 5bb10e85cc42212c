#include "agent/import/local_code.h"

#include <inttypes.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>

#include "agent/host/host_clock.h"
#include "agent/symbols/binary.h"
#include "agent/symbols/file_id.h"
#include "agent/symbols/kernel.h"
#include "shared/files.h"
#include "shared/units.h"

/* A recording that is placed by its file's time seems late by as long as perf took to finish. */
#define LATENESS_MAX_NS (60 * NS_PER_SECOND)

enum {
	FILES_MAX = 65536,
	/* perf's clock starts at boot, but NTP does not correct it. */
	CLOCK_DRIFT_DIVISOR = 1000,
};

struct local_file {
	struct module_id module; /* unidentified if the recorded inode is not here */
	int64_t changed_ns;
};

struct local_code {
	uint64_t start, to_wall_ns;
	int64_t boot_ns, written_ns;
	bool same_host, same_boot;
	GHashTable *files; /* struct local_file, by inode and path */
};

LocalCode *local_code_new(const Recording *recording, uint64_t start, uint64_t to_wall_ns)
{
	const struct metadata *metadata = &recording->metadata;
	LocalCode *code = g_new(LocalCode, 1);
	struct utsname host;

	*code = (LocalCode){
		.start = start,
		.to_wall_ns = to_wall_ns,
		.boot_ns = g_get_real_time() * 1000 - (int64_t)host_clock_now(),
		.written_ns = recording->input->modified_ns,
		.same_host = uname(&host) == 0 &&
			     g_strcmp0(metadata->hostname, host.nodename) == 0 &&
			     g_strcmp0(metadata->kernel_release, host.release) == 0,
		.files = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
	};
	return code;
}

void local_code_free(LocalCode *code)
{
	g_hash_table_unref(code->files);
	g_free(code);
}

/*
 * The latest moment at which a record can have been made. A copied or piped recording seems newer
 * than it is, but its clock tells how long after a boot it was.
 */
static int64_t latest_wall_ns(const LocalCode *code, uint64_t time)
{
	uint64_t since_boot = MIN(time ?: code->start, INT64_MAX / 2);
	int64_t by_anchor = (int64_t)(since_boot + code->to_wall_ns);

	if (!since_boot)
		return by_anchor;
	since_boot += since_boot / CLOCK_DRIFT_DIVISOR + NS_PER_SECOND;
	return MIN(by_anchor, code->boot_ns + (int64_t)since_boot);
}

static int64_t nanoseconds(struct timespec time)
{
	return CLAMP(time.tv_sec, 0, INT64_MAX / 2 / NS_PER_SECOND) * NS_PER_SECOND + time.tv_nsec;
}

bool local_code_was_replaced(const LocalCode *code, const struct mmap_record *mmap)
{
	struct stat file;

	if (!code->same_host || !mmap->inode || stat(mmap->path, &file) != 0)
		return false;

	/* Not ctime, which moves when perf links the file into its cache. */
	int64_t modified_ns = nanoseconds(file.st_mtim);
	if (modified_ns > code->written_ns ||
	    modified_ns + LATENESS_MAX_NS < (int64_t)(code->start + code->to_wall_ns))
		return false;
	if (modified_ns >= (int64_t)((mmap->time ?: code->start) + code->to_wall_ns))
		return true;

	/* Some file systems tell stat() another device than they tell perf. */
	struct mmap_record here = *mmap;
	here.major = major(file.st_dev);
	here.minor = minor(file.st_dev);
	g_auto(Fd) fd = access_open_regular(mmap->path);
	return fd >= 0 && !file_is_mapped(&here, fd);
}

static struct local_file read_file(struct mmap_record *mmap)
{
	struct binary_lookup lookup = { .path = mmap->path, .imported = true };
	struct binary binary;
	struct stat file;

	if (!binary_find(&lookup, &(struct file_test){ file_is_mapped, mmap }, &binary))
		return (struct local_file){ 0 };

	g_auto(Fd) fd = binary.fd;
	struct module_id module = file_id_read(fd);
	/* Afterwards, so that a change during the reading shows. */
	if (fstat(fd, &file) != 0)
		return (struct local_file){ 0 };
	/* The vDSO's file is a copy that was made just now. */
	return (struct local_file){ module, mmap->inode ? nanoseconds(file.st_ctim) : INT64_MIN };
}

/* cp overwrites a file and keeps its inode, so the file must also be older than the mapping. */
static void identify_file(LocalCode *code, struct mmap_record *mmap)
{
	g_autofree char *key =
		g_strdup_printf("%u:%u %" PRIu64 " %" PRIu64 " %s", mmap->major, mmap->minor,
				mmap->inode, mmap->inode_generation, mmap->path);
	struct local_file *file = g_hash_table_lookup(code->files, key);

	if (!file) {
		if (g_hash_table_size(code->files) >= FILES_MAX)
			g_hash_table_remove_all(code->files);
		file = g_new(struct local_file, 1);
		*file = read_file(mmap);
		g_hash_table_insert(code->files, g_steal_pointer(&key), file);
	}
	if (file->changed_ns < latest_wall_ns(code, mmap->time))
		mmap->module = file->module;
}

/* Every boot puts the kernel at another address. */
static bool is_running_kernel(const LocalCode *code, const struct mmap_record *mmap)
{
	struct kernel_text text;

	if (!code->same_host || latest_wall_ns(code, 0) < code->boot_ns)
		return false;

	g_autoptr(Error) err = kallsyms_find_text(KALLSYMS_PATH, false, &text);
	return !err && mmap->pgoff == text.start &&
	       g_str_equal(mmap->path + strlen(KERNEL_MAP_NAME), text.start_symbol);
}

void local_code_identify(LocalCode *code, struct mmap_record *mmap)
{
	if (mmap->module.kind != MODULE_UNIDENTIFIED)
		return;
	if (g_str_has_prefix(mmap->path, KERNEL_MAP_NAME)) {
		code->same_boot = is_running_kernel(code, mmap);
		if (code->same_boot)
			mmap->module = kernel_id();
	} else if (g_str_equal(mmap->path, VDSO_PATH)) {
		if (code->same_boot && binary_lookup_is_native_vdso(&(struct binary_lookup){
					       .start = mmap->start, .path = mmap->path }))
			identify_file(code, mmap);
	} else if (mmap->inode) {
		identify_file(code, mmap);
	}
}
