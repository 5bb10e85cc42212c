#include "agent/symbols/modules.h"

#include "agent/symbols/bpf_programs.h"
#include "agent/symbols/debug_file.h"
#include "agent/symbols/kernel.h"
#include "agent/symbols/offer.h"
#include "agent/symbols/open_binaries.h"
#include "shared/files.h"
#include "shared/log.h"

/* The collector keeps a symbol file for as long as it is offered or in use. */
#define OFFER_AGAIN_US (4 * G_TIME_SPAN_HOUR)
#define RETRY_STEP_US G_TIME_SPAN_MINUTE
#define MISSED_US (10 * G_TIME_SPAN_SECOND)

enum {
	OFFERED_MAX = 16384,
	RETRIES_PER_STEP = 4,
};

struct offered {
	struct module_id module;
	int64_t time_us;
	unsigned failures;
	struct offer_outcome *outcome;
};

struct modules {
	Delivery *delivery;
	bool imported;
	FileIdCache *id_cache;
	OpenBinaries *open_binaries;
	UntrustedPids *untrusted_pids;
	GHashTable *offered; /* struct offered, as a set by module */
	struct kernel_text text;
	struct error *text_error; /* why text is unknown */
	bool warned_of_kernel;
	int64_t missed_until_us;
	uint64_t kernel_modules_version; /* both as of the last MMAP2 records */
	uint32_t newest_bpf_program;
	uint64_t uevents;
	int uevents_fd;
};

static void offered_free(void *data)
{
	struct offered *offered = data;
	g_atomic_rc_box_release(offered->outcome);
	g_free(offered);
}

Modules *modules_new(Delivery *delivery, bool imported)
{
	Modules *modules = g_new(Modules, 1);
	*modules = (Modules){
		.delivery = delivery,
		.imported = imported,
		.uevents_fd = imported ? -1 : kernel_uevents_open(),
		.id_cache = file_id_cache_new(),
		.untrusted_pids = untrusted_pids_new(),
		.offered =
			g_hash_table_new_full(module_id_hash, module_id_equal, offered_free, NULL),
	};
	modules->open_binaries = open_binaries_new(modules->id_cache);
	return modules;
}

void modules_free(Modules *modules)
{
	if (!modules)
		return;
	open_binaries_free(modules->open_binaries);
	file_id_cache_free(modules->id_cache);
	untrusted_pids_free(modules->untrusted_pids);
	g_hash_table_unref(modules->offered);
	g_clear_pointer(&modules->text_error, error_free);
	fd_close(modules->uevents_fd);
	g_free(modules);
}

UntrustedPids *modules_untrusted_pids(Modules *modules)
{
	return modules->untrusted_pids;
}

static bool modules_lack(const Modules *modules, const struct module_id *module)
{
	const struct offered *offered = g_hash_table_lookup(modules->offered, module);
	return module->size && (!offered || g_atomic_int_get(&offered->outcome->failed));
}

void modules_identify(Modules *modules, struct mmap_record *mmap)
{
	if (modules->imported || mmap->pid == PERF_NO_ID)
		return;
	/* What is read from /proc has neither, and no NAMESPACES record has told of its process. */
	if (!mmap->module.size && !mmap->inode_generation)
		untrusted_pids_check(modules->untrusted_pids, mmap->pid);
	if (!mmap->module.size)
		mmap->module = file_id_cache_find(modules->id_cache, mmap);
	/* The vDSO of a 32-bit process is in no file, and goes with the process. */
	struct binary_lookup lookup = { .start = mmap->start, .path = mmap->path };
	bool foreign_vdso =
		g_str_equal(mmap->path, VDSO_PATH) && !binary_lookup_is_native_vdso(&lookup);
	if ((!mmap->synthesized || foreign_vdso) && modules_lack(modules, &mmap->module))
		open_binaries_add(modules->open_binaries, mmap,
				  untrusted_pids_contain(modules->untrusted_pids, mmap->pid));
}

bool modules_close_idle_files(Modules *modules, uint64_t time)
{
	bool holding = file_id_cache_close_idle(modules->id_cache);
	return open_binaries_close_old(modules->open_binaries, time) || holding;
}

bool modules_missed_deleted_binary(const Modules *modules)
{
	return g_get_monotonic_time() < modules->missed_until_us;
}

static void modules_warn_of_kernel(Modules *modules)
{
	if (!modules->text_error || modules->warned_of_kernel)
		return;
	modules->warned_of_kernel = true;
	log_warning("kernel functions will have no names: %s%s", modules->text_error->message,
		    modules->text_error->code == ERROR_DENIED
			    ? "; give the agent CAP_SYSLOG, and set kernel.kptr_restrict below 2"
			    : "");
}

/* After a failure, the next process to run the module may live longer or have more rights. */
static bool offered_is_due(const struct offered *offered, int64_t now_us)
{
	int64_t pause_us = OFFER_AGAIN_US;
	if (g_atomic_int_get(&offered->outcome->failed))
		pause_us = MIN(pause_us, offered->failures / RETRIES_PER_STEP * RETRY_STEP_US);
	return now_us - offered->time_us >= pause_us;
}

void modules_sampled(Modules *modules, uint32_t pid, const struct mapping *mapping)
{
	if (mapping_is_kernel_image(mapping))
		modules_warn_of_kernel(modules);
	int64_t now_us = g_get_monotonic_time();
	/* Without a build-id from the kernel, a file that was gone too soon has no id at all. */
	if (mapping->module.kind == MODULE_UNIDENTIFIED && mapping->inode)
		modules->missed_until_us = now_us + MISSED_US;
	if (mapping->module.kind == MODULE_UNIDENTIFIED || mapping->module.kind == MODULE_JIT)
		return;
	const struct offered *before = g_hash_table_lookup(modules->offered, &mapping->module);
	if (before && !offered_is_due(before, now_us))
		return;

	if (!before && open_binaries_missed(modules->open_binaries, &mapping->module))
		modules->missed_until_us = now_us + MISSED_US;
	struct offered *offered = g_new(struct offered, 1);
	*offered = (struct offered){
		.module = mapping->module,
		.time_us = now_us,
		.outcome = g_atomic_rc_box_new0(struct offer_outcome),
	};
	if (before && g_atomic_int_get(&before->outcome->failed))
		offered->failures = before->failures + 1;
	offered->outcome->quiet = offered->failures > 0;
	/* Forgetting costs one more offer of each module that is still in use. */
	if (g_hash_table_size(modules->offered) >= OFFERED_MAX)
		g_hash_table_remove_all(modules->offered);
	g_hash_table_add(modules->offered, offered);

	struct offer_request request = {
		.pid = pid,
		.mapping = mapping,
		.imported = modules->imported,
		.untrusted = untrusted_pids_contain(modules->untrusted_pids, pid),
		.recurring = offered->failures >= RETRIES_PER_STEP,
		.binary = open_binaries_take(modules->open_binaries, &mapping->module),
		.id_cache = modules->id_cache,
		.outcome = offered->outcome,
	};
	struct symbol_offer offer;
	if (offer_prepare(&request, &offer))
		delivery_offer_symbols(modules->delivery, &offer);
	else
		offered->outcome->failed = true;
}

int modules_open(Modules *modules, uint32_t pid, const struct mapping *mapping, int *debug_fd)
{
	if (mapping->module.kind == MODULE_UNIDENTIFIED)
		return -1;
	struct binary_lookup lookup = { pid,
					mapping->start,
					mapping->end,
					mapping->path,
					modules->imported,
					untrusted_pids_contain(modules->untrusted_pids, pid) };
	struct wanted_module wanted = { &mapping->module, modules->id_cache };
	struct file_test test = { file_holds_module, &wanted };
	struct binary binary;
	bool found = open_binaries_dup(modules->open_binaries, &mapping->module, &test, &binary) ||
		     binary_find(&lookup, &test, &binary) ||
		     (modules->imported ? binary_find_cached(&mapping->module, &test, &binary)
					: binary_search_containers(&lookup, &test, &binary));
	/* Without a build-id, each candidate would have to be read whole. */
	if (found && debug_fd && mapping->module.kind == MODULE_BUILD_ID)
		*debug_fd = debug_file_find(&lookup, &binary, &mapping->module);
	return found ? binary.fd : -1;
}

void modules_synthesize_kernel_mmaps(Modules *modules, GByteArray *out)
{
	if (!modules->text.start_symbol && !modules->text_error)
		modules->text_error = kernel_find_text(&modules->text);
	modules->kernel_modules_version = kernel_modules_version();
	kernel_synthesize_mmaps(modules->text_error ? NULL : &modules->text, out);
	modules->newest_bpf_program = bpf_programs_synthesize_mmaps(out);
}

bool modules_kernel_changed(Modules *modules, bool thorough)
{
	uint64_t uevents_before = modules->uevents;
	modules->uevents = kernel_uevent_count(modules->uevents_fd);
	thorough |= modules->uevents != uevents_before;
	return (thorough && kernel_modules_version() != modules->kernel_modules_version) ||
	       bpf_programs_added(modules->newest_bpf_program);
}
