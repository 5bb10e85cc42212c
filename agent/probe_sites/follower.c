#include "agent/probe_sites/follower.h"

#include <sys/mman.h>

#include "agent/host/procfs.h"
#include "agent/probe_sites/bare_name.h"
#include "agent/probe_sites/return_hazards.h"
#include "agent/probe_sites/watched_root.h"
#include "agent/symbols/binary.h"
#include "agent/symbols/file_id.h"
#include "shared/files.h"
#include "shared/log.h"

struct probe_follower {
	struct probe_follower_options options;
	char *program;
	EntryWatches *watches;
	GPtrArray *probes; /* FollowedProbe, borrowed */
	bool unsafe_returns;
};

struct followed_probe {
	ProbeFollower *follower; /* NULL once it has stopped */
	ProbeName *name;
	char *wanted; /* an absolute path or a bare name */
	AttachedFiles *files;
	GPtrArray *roots;  /* WatchedRoot */
	bool has_deferred; /* a file could not be attached for now */
	bool warned_of_deferred, warned_of_roots;
	GPtrArray *refusals; /* struct error: gathered at the start, and then NULL */
};

ProbeFollower *probe_follower_new(const struct probe_follower_options *options)
{
	ProbeFollower *follower = g_new(ProbeFollower, 1);
	*follower = (ProbeFollower){ *options, g_strdup(options->program), entry_watches_new(),
				     g_ptr_array_new() };
	return follower;
}

void probe_follower_free(ProbeFollower *follower)
{
	if (!follower)
		return;
	probe_follower_stop(follower);
	g_ptr_array_unref(follower->probes);
	entry_watches_free(follower->watches);
	g_free(follower->program);
	g_free(follower);
}

void probe_follower_allow_unsafe(ProbeFollower *follower, bool allowed)
{
	follower->unsafe_returns = allowed;
}

static GArray *list_processes(const ProbeFollower *follower)
{
	GArray *pids = g_array_new(false, false, sizeof(pid_t));
	if (follower->options.list_processes && procfs_is_own())
		follower->options.list_processes(follower->options.context, pids);
	return pids;
}

static void warn_of_refusal(const FollowedProbe *probe, const struct error *err)
{
	log_warning("%s goes on without %s", probe->name->text, err->message);
}

/* A file that is being written is expected at its path, and only worth a word once it runs. */
static void add_file(FollowedProbe *probe, const struct found_file *file, bool is_mapped)
{
	g_autoptr(Error) err = attached_files_add(probe->files, file);
	if (!err)
		return;
	bool deferred = err->code == ERROR_UNAVAILABLE;
	probe->has_deferred |= deferred;
	if (probe->refusals) {
		if (!deferred || !probe->warned_of_deferred)
			g_ptr_array_add(probe->refusals, g_steal_pointer(&err));
		probe->warned_of_deferred |= deferred;
	} else if (!deferred || (is_mapped && !probe->warned_of_deferred)) {
		warn_of_refusal(probe, err);
		probe->warned_of_deferred |= deferred;
	}
}

static void add_file_at_path(void *probe, const struct found_file *file)
{
	add_file(probe, file, false);
}

static void scan_root(FollowedProbe *probe, WatchedRoot *root)
{
	watched_root_scan(root, add_file_at_path, probe);
}

static WatchedRoot *find_root(const FollowedProbe *probe, const struct root_id *id)
{
	for (unsigned i = 0; i < probe->roots->len; i++) {
		WatchedRoot *root = probe->roots->pdata[i];
		if (root_ids_equal(&root->id, id))
			return root;
	}
	return NULL;
}

/* A bare name may also be the command's program, or a file in the working directory. */
static void add_local_paths(const FollowedProbe *probe, WatchedRoot *root)
{
	const char *program = probe->follower->program;
	bool is_program =
		program && strchr(program, '/') && bare_name_matches(probe->wanted, program);
	g_autofree char *path = g_canonicalize_filename(is_program ? program : probe->wanted, NULL);
	if (*probe->wanted == '/' || !g_file_test(path, G_FILE_TEST_IS_REGULAR))
		return;
	if (is_program)
		g_ptr_array_set_size(root->paths, 0);
	watched_root_add_path(root, path);
}

static WatchedRoot *add_root(FollowedProbe *probe, pid_t pid)
{
	if (probe->roots->len >= PROBE_ROOTS_MAX) {
		if (!probe->warned_of_roots)
			log_warning("%s is followed into at most %d containers at a time",
				    probe->name->text, PROBE_ROOTS_MAX);
		probe->warned_of_roots = true;
		return NULL;
	}
	WatchedRoot *root = watched_root_new(
		pid, probe->wanted, probe->name->ordered ? NULL : probe->follower->watches);
	if (!root)
		return NULL;
	g_ptr_array_add(probe->roots, root);
	if (!root->pid && !probe->name->ordered)
		add_local_paths(probe, root);
	scan_root(probe, root);
	return root;
}

/* A pid of 0 is the agent. NULL if the process is gone. */
static WatchedRoot *enter_root(FollowedProbe *probe, pid_t pid)
{
	struct root_id id;
	return root_id_of(pid, &id) ? find_root(probe, &id) ?: add_root(probe, pid) : NULL;
}

static int open_mapped_file(const struct mmap_record *mmap)
{
	struct binary_lookup lookup = { mmap->pid, mmap->start, mmap->start + mmap->size,
					mmap->path, .untrusted = true };
	struct wanted_module wanted = { &mmap->module };
	struct file_test test = mmap->module.size
					? (struct file_test){ file_holds_module, &wanted }
					: (struct file_test){ file_is_mapped, (void *)mmap };
	struct binary binary;
	return binary_find(&lookup, &test, &binary) ? binary.fd : -1;
}

static void see_mapping(FollowedProbe *probe, WatchedRoot *root, const struct mmap_record *mmap)
{
	g_autofree char *path = watched_root_match(root, mmap->path);
	g_auto(Fd) fd = path ? open_mapped_file(mmap) : -1;
	if (fd < 0)
		return;
	add_file(probe, &(struct found_file){ fd, path, root->pid ? (pid_t)mmap->pid : 0 }, true);
	if (watched_root_add_path(root, path))
		scan_root(probe, root);
}

static void see_processes(FollowedProbe *probe, const GArray *pids)
{
	for (unsigned i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, pid_t, i);
		WatchedRoot *root = enter_root(probe, pid);
		g_autoptr(GArray) mappings = g_array_new(false, false, sizeof(struct mmap_record));
		g_autofree char *paths = root ? procfs_list_mappings(pid, mappings) : NULL;
		for (unsigned k = 0; paths && k < mappings->len; k++) {
			struct mmap_record *mmap = &g_array_index(mappings, struct mmap_record, k);
			mmap->pid = pid;
			if (mmap->prot & PROT_EXEC && *mmap->path == '/')
				see_mapping(probe, root, mmap);
		}
	}
}

void probe_follower_see_mapping(ProbeFollower *follower, const struct mmap_record *mmap)
{
	if ((pid_t)mmap->pid <= 0 || *mmap->path != '/' || g_str_has_prefix(mmap->path, "//"))
		return;
	for (unsigned i = 0; i < follower->probes->len; i++) {
		FollowedProbe *probe = follower->probes->pdata[i];
		WatchedRoot *root = enter_root(probe, (pid_t)mmap->pid);
		/* A program that has ended already is likely to run again. */
		struct root_id own;
		if (!root && root_id_of(0, &own))
			root = find_root(probe, &own);
		if (root)
			see_mapping(probe, root, mmap);
	}
}

static bool has_found_file(const FollowedProbe *probe)
{
	return attached_files_count(probe->files) || probe->refusals->len;
}

/* The agent's own root comes last: its libc should not slow down for a container's sake. */
static struct error *start(FollowedProbe *probe)
{
	g_autoptr(GArray) pids = list_processes(probe->follower);
	see_processes(probe, pids);
	if (!has_found_file(probe) && probe->name->ordered)
		return error_new(
			ERROR_NOT_FOUND,
			"no recorded process maps such a file; name it as /proc/PID/maps does, or without its directory");
	if (!has_found_file(probe))
		enter_root(probe, 0);

	const char *path = probe->name->path;
	if (!has_found_file(probe) && *path != '/' && strchr(path, '/'))
		return error_new(ERROR_NOT_FOUND, "there is no file %s", probe->wanted);
	if (!has_found_file(probe))
		log_warning(
			"%s: there is no file %s yet; it is probed once it is installed, or once "
			"a recorded process runs it",
			probe->name->text, path);
	g_autoptr(GPtrArray) refusals = g_steal_pointer(&probe->refusals);
	if (refusals->len && !attached_files_count(probe->files))
		return g_ptr_array_steal_index(refusals, 0);
	for (unsigned i = 0; i < refusals->len; i++)
		warn_of_refusal(probe, refusals->pdata[i]);
	return NULL;
}

/* ".." is left to the kernel, since it may follow a symbolic link. */
static char *absolute_or_bare(const char *path)
{
	if (!strchr(path, '/'))
		return g_strdup(path);
	if (!strstr(path, "../"))
		return g_canonicalize_filename(path, NULL);
	g_autofree char *directory = g_get_current_dir();
	return g_build_filename(*path == '/' ? "/" : directory, path, NULL);
}

struct error *probe_follower_add(ProbeFollower *follower, const ProbeName *name,
				 const struct probe_site_hooks *hooks, FollowedProbe **probe)
{
	g_autoptr(FollowedProbe) made = g_new(FollowedProbe, 1);
	*made = (FollowedProbe){
		.follower = follower,
		.name = probe_name_copy(name),
		.wanted = absolute_or_bare(name->path),
		.roots = g_ptr_array_new_with_free_func((GDestroyNotify)watched_root_free),
		.refusals = g_ptr_array_new_with_free_func((GDestroyNotify)error_free),
	};
	made->files =
		attached_files_new(made->name, hooks, follower->unsafe_returns && !name->ordered);
	g_ptr_array_add(follower->probes, made);
	struct error *err = start(made);
	if (err && name->ordered && strstr(err->message, UNSAFE_RETURNS_FLAG))
		err = error_wrap(err, "no burst may set this probe, whatever the agent's flags");
	TRY(error_wrap(err, "%s", name->text));
	*probe = g_steal_pointer(&made);
	return NULL;
}

static void stop(ProbeFollower *follower, FollowedProbe *probe)
{
	g_ptr_array_remove(follower->probes, probe);
	probe->follower = NULL;
	g_clear_pointer(&probe->files, attached_files_free);
	g_clear_pointer(&probe->roots, g_ptr_array_unref);
}

void probe_follower_stop(ProbeFollower *follower)
{
	while (follower->probes->len)
		stop(follower, follower->probes->pdata[0]);
}

void followed_probe_free(FollowedProbe *probe)
{
	if (!probe)
		return;
	if (probe->follower)
		stop(probe->follower, probe);
	g_clear_pointer(&probe->refusals, g_ptr_array_unref);
	g_free(probe->wanted);
	probe_name_free(probe->name);
	g_free(probe);
}

int probe_follower_fd(const ProbeFollower *follower)
{
	return entry_watches_fd(follower->watches);
}

void probe_follower_read_changes(ProbeFollower *follower)
{
	entry_watches_read(follower->watches);
	/* All probes let go of a file before any looks at it again, so that its writer can go on.
	 */
	bool overwritten = false;
	for (unsigned i = 0; i < follower->probes->len; i++) {
		FollowedProbe *probe = follower->probes->pdata[i];
		if (attached_files_drop_overwritten(probe->files))
			overwritten = probe->has_deferred = true;
	}
	for (unsigned i = 0; i < follower->probes->len; i++) {
		FollowedProbe *probe = follower->probes->pdata[i];
		for (unsigned k = 0; k < probe->roots->len; k++) {
			WatchedRoot *root = probe->roots->pdata[k];
			if (overwritten || entry_set_has_changed(root->entries))
				scan_root(probe, root);
		}
	}
}

/* Also scans the roots that stay, which marks their files, and catches what inotify cannot see. */
static void sweep_roots(FollowedProbe *probe, const GArray *pids)
{
	for (unsigned i = 0; i < pids->len; i++) {
		pid_t pid = g_array_index(pids, pid_t, i);
		WatchedRoot *root = enter_root(probe, pid);
		if (root && root->pid && !root->in_use)
			root->pid = pid;
		if (root)
			root->in_use = true;
	}
	for (unsigned i = probe->roots->len; i--;) {
		WatchedRoot *root = probe->roots->pdata[i];
		/* The host's root outlives its processes, as while a cgroup's service restarts. */
		if (root->in_use || !root->pid) {
			root->in_use = false;
			scan_root(probe, root);
		} else {
			g_ptr_array_remove_index(probe->roots, i);
		}
	}
}

void probe_follower_sweep(ProbeFollower *follower)
{
	if (!follower->probes->len)
		return;
	probe_follower_read_changes(follower);
	g_autoptr(GArray) pids = list_processes(follower);
	for (unsigned i = 0; i < follower->probes->len; i++) {
		FollowedProbe *probe = follower->probes->pdata[i];
		bool retry = probe->has_deferred;
		probe->has_deferred = false;
		sweep_roots(probe, pids);
		if (retry)
			see_processes(probe, pids);
		attached_files_mark_mapped(probe->files, pids);
		attached_files_sweep(probe->files);
	}
}
