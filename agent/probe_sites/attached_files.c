#include "agent/probe_sites/attached_files.h"

#include "agent/host/procfs.h"
#include "agent/probe_sites/function_sites.h"
#include "agent/probe_sites/held_file.h"
#include "agent/probe_sites/root.h"
#include "agent/probe_sites/usdt_sites.h"
#include "agent/symbols/access.h"
#include "agent/symbols/debug_file.h"
#include "agent/symbols/file_id.h"
#include "shared/files.h"
#include "shared/log.h"

enum {
	REFUSED_FILES_MAX = 1024,
	IDLE_SWEEPS_MAX = 2,
};

typedef struct attached_file {
	struct file_identity identity;
	const struct probe_site_hooks *hooks;
	int fd; /* -1 once it is refused */
	bool leased;
	char *path, *shown_path;
	GArray *sites;          /* struct probe_site */
	GPtrArray *attachments; /* for the first so many sites */
	bool marked;
	unsigned idle_sweeps;
	pid_t user; /* the process that was last seen to map it */
} AttachedFile;

struct attached_files {
	const ProbeName *name;
	struct probe_site_hooks hooks;
	bool unsafe_returns;
	GPtrArray *files; /* AttachedFile */
};

/* The descriptor closes last, since a writer may be waiting for that. */
static void file_detach(AttachedFile *file)
{
	for (unsigned i = 0; i < file->attachments->len; i++)
		file->hooks->drop(file->hooks->context, file->attachments->pdata[i]);
	g_ptr_array_set_size(file->attachments, 0);
	fd_close(fd_steal(&file->fd));
}

static void file_free(void *data)
{
	AttachedFile *file = data;
	file_detach(file);
	g_ptr_array_unref(file->attachments);
	g_array_unref(file->sites);
	g_free(file->shown_path);
	g_free(file->path);
	g_free(file);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AttachedFile, file_free)

AttachedFiles *attached_files_new(const ProbeName *name, const struct probe_site_hooks *hooks,
				  bool unsafe_returns)
{
	AttachedFiles *files = g_new(AttachedFiles, 1);
	*files = (AttachedFiles){ name, *hooks, unsafe_returns,
				  g_ptr_array_new_with_free_func(file_free) };
	return files;
}

void attached_files_free(AttachedFiles *files)
{
	g_ptr_array_unref(files->files);
	g_free(files);
}

unsigned attached_files_count(const AttachedFiles *files)
{
	unsigned count = 0;
	for (unsigned i = 0; i < files->files->len; i++)
		count += ((const AttachedFile *)files->files->pdata[i])->fd >= 0;
	return count;
}

static int open_debug_file(const struct found_file *found)
{
	struct binary_lookup lookup = { found->pid ?: getpid(), .path = found->path };
	struct binary binary = { found->fd, { .known = !found->pid, .privileged = !found->pid } };
	struct module_id module = file_id_read(found->fd);
	return module.size ? debug_file_find(&lookup, &binary, &module) : -1;
}

/* Whether only root, or whoever could change the binary itself, can have written the debug file. */
static bool trusts_debug_file(const struct found_file *found, int debug_fd)
{
	struct stat binary, debug;
	return !found->pid && fstat(found->fd, &binary) == 0 && fstat(debug_fd, &debug) == 0 &&
	       (debug.st_uid == 0 || debug.st_uid == binary.st_uid);
}

static struct error *find_sites(const AttachedFiles *files, const struct found_file *found,
				AttachedFile *file)
{
	g_auto(Fd) debug_fd = open_debug_file(found);
	struct probed_files sources = { file->fd, debug_fd, !trusts_debug_file(found, debug_fd) };
	g_autoptr(ProbedBinary) binary = NULL;
	TRY(probed_binary_open(&sources, &binary));
	if (files->name->kind == PROBE_USDT)
		return usdt_sites_find(binary, files->name, file->sites);
	g_autofree char *warning = NULL;
	TRY(function_sites_find(binary, files->name, files->unsafe_returns, file->sites, &warning));
	if (warning)
		log_warning("%s: %s: %s", files->name->text, file->shown_path, warning);
	return NULL;
}

static struct error *attach(const AttachedFiles *files, const struct found_file *found,
			    AttachedFile *file)
{
	TRY(find_sites(files, found, file));
	for (unsigned i = 0; i < file->sites->len; i++) {
		struct probe_site *site = &g_array_index(file->sites, struct probe_site, i);
		site->path = file->path;
		site->shown_path = file->shown_path;
		void *attachment = NULL;
		TRY(files->hooks.add(files->hooks.context, site, &attachment));
		g_ptr_array_add(file->attachments, attachment);
	}
	return NULL;
}

static AttachedFile *file_new(const AttachedFiles *files, const struct found_file *found,
			      const struct file_identity *identity)
{
	/* A lease lasts as long as any copy of its descriptor, so this is none. */
	int fd = root_open_regular(found->fd);
	AttachedFile *file = g_new(AttachedFile, 1);
	*file = (AttachedFile){
		.identity = *identity,
		.hooks = &files->hooks,
		.fd = fd,
		.path = descriptor_path(fd),
		.shown_path = found->pid ? g_strdup_printf("%s in the root of process %d",
							   found->path, found->pid)
					 : g_strdup(found->path),
		.sites = g_array_new(false, false, sizeof(struct probe_site)),
		.attachments = g_ptr_array_new(),
		.marked = true,
	};
	return file;
}

static struct error *admit(const AttachedFiles *files, AttachedFile *file)
{
	unsigned attached = attached_files_count(files);
	if (attached >= PROBE_FILES_MAX || files->files->len - attached >= REFUSED_FILES_MAX)
		return error_new(ERROR_UNAVAILABLE,
				 "a probe follows at most %d files at a time; record fewer "
				 "containers, or name a whole path",
				 PROBE_FILES_MAX);
	if (file->fd < 0)
		return error_new(ERROR_UNAVAILABLE, "it cannot be opened");
	enum lease lease = lease_take(file->fd, PROBE_WRITER_SIGNAL);
	file->leased = lease == LEASE_HELD;
	return lease == LEASE_BUSY ? error_new(ERROR_UNAVAILABLE, "it is open for writing") : NULL;
}

static bool is_overwritten(const AttachedFile *file, const struct file_identity *now)
{
	return file->fd >= 0 && file->leased ? lease_is_broken(file->fd)
					     : !file_identities_share_content(&file->identity, now);
}

/* Also forgets an older content of the same inode. */
static bool mark_if_known(AttachedFiles *files, const struct file_identity *identity)
{
	for (unsigned i = 0; i < files->files->len; i++) {
		AttachedFile *file = files->files->pdata[i];
		if (!file_identities_share_inode(&file->identity, identity))
			continue;
		if (is_overwritten(file, identity)) {
			g_ptr_array_remove_index(files->files, i);
			return false;
		}
		file->marked = true;
		return true;
	}
	return false;
}

struct error *attached_files_add(AttachedFiles *files, const struct found_file *found)
{
	struct file_identity identity;
	if (!file_identity_read(found->fd, &identity) || mark_if_known(files, &identity))
		return NULL;
	g_autoptr(AttachedFile) made = file_new(files, found, &identity);
	TRY(error_wrap(admit(files, made), "%s", made->shown_path));
	AttachedFile *file = g_steal_pointer(&made);
	g_ptr_array_add(files->files, file);
	struct error *err = attach(files, found, file);
	if (err)
		file_detach(file);
	return error_wrap(err, "%s", file->shown_path);
}

bool attached_files_drop_overwritten(AttachedFiles *files)
{
	unsigned count = files->files->len;
	for (unsigned i = count; i--;) {
		const AttachedFile *file = files->files->pdata[i];
		struct file_identity now;
		if (file->fd >= 0 && file_identity_read(file->fd, &now) &&
		    is_overwritten(file, &now))
			g_ptr_array_remove_index(files->files, i);
	}
	return files->files->len < count;
}

static bool all_are_marked(const AttachedFiles *files)
{
	for (unsigned i = 0; i < files->files->len; i++)
		if (!((const AttachedFile *)files->files->pdata[i])->marked)
			return false;
	return true;
}

/* The number alone decides: the file may have been renamed, and overlays disguise the device. */
static void mark_mapped_by(AttachedFiles *files, pid_t pid)
{
	g_autoptr(GArray) mappings = g_array_new(false, false, sizeof(struct mmap_record));
	g_free(procfs_list_mappings(pid, mappings));
	for (unsigned i = 0; i < files->files->len; i++) {
		AttachedFile *file = files->files->pdata[i];
		for (unsigned k = 0; !file->marked && k < mappings->len; k++) {
			uint64_t inode = g_array_index(mappings, struct mmap_record, k).inode;
			file->marked = (uint32_t)inode == (uint32_t)file->identity.inode;
			file->user = file->marked ? pid : 0;
		}
	}
}

void attached_files_mark_mapped(AttachedFiles *files, const GArray *pids)
{
	for (unsigned i = 0; i < files->files->len; i++) {
		const AttachedFile *file = files->files->pdata[i];
		if (!file->marked && file->user)
			mark_mapped_by(files, file->user);
	}
	for (unsigned i = 0; i < pids->len && !all_are_marked(files); i++)
		mark_mapped_by(files, g_array_index(pids, pid_t, i));
}

void attached_files_sweep(AttachedFiles *files)
{
	for (unsigned i = files->files->len; i--;) {
		AttachedFile *file = files->files->pdata[i];
		file->idle_sweeps = file->marked ? 0 : file->idle_sweeps + 1;
		file->marked = false;
		if (file->idle_sweeps >= IDLE_SWEEPS_MAX)
			g_ptr_array_remove_index(files->files, i);
	}
}
