#include "agent/symbols/offer.h"

#include <stdatomic.h>
#include <sys/resource.h>

#include "agent/symbols/bpf_programs.h"
#include "agent/symbols/debug_extract.h"
#include "agent/symbols/debug_file.h"
#include "agent/symbols/kernel.h"
#include "agent/symbols/split_files.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/symbols/elf_file.h"

enum {
	HELD_FILES_MAX = 4096
};

enum source {
	SOURCE_BINARY,
	SOURCE_KERNEL_IMAGE,
	SOURCE_KERNEL_MODULE,
	SOURCE_BPF_PROGRAM,
};

struct offer {
	enum source source;
	struct module_id module;
	struct binary_lookup lookup;
	char *path;     /* the lookup's */
	char *kallsyms; /* for the kernel's image */
	struct binary binary;
	bool held; /* binary.fd counts in held_files */
	struct offer_outcome *outcome;
	struct wanted_module wanted;
	struct file_test test; /* for wanted */
};

/* Offers outlive whoever made them, and the limit on descriptors is the whole process's. */
static atomic_uint held_files;

static bool may_hold_file(void)
{
	struct rlimit limit;
	return getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
	       atomic_load(&held_files) < MIN(limit.rlim_cur / 4, HELD_FILES_MAX);
}

static bool offer_find_binary(struct offer *offer)
{
	if (binary_find(&offer->lookup, &offer->test, &offer->binary))
		return true;
	return offer->lookup.imported &&
	       binary_find_cached(&offer->module, &offer->test, &offer->binary);
}

static struct error *offer_append_split_files(struct offer *offer, int dwarf_fd, int fd)
{
	g_autoptr(Error) err = split_files_append(&offer->lookup, &offer->binary, dwarf_fd, fd);
	if (!err || err->code != ERROR_LIMIT)
		return g_steal_pointer(&err);
	g_autofree char *printable = g_strescape(offer->path, NULL);
	log_warning("no inlined functions for %s: %s; upload its .dwp file to the collector",
		    printable, err->message);
	return NULL;
}

static struct error *offer_write_binary(struct offer *offer, int fd)
{
	if (offer->binary.fd < 0 && !offer_find_binary(offer) &&
	    !binary_search_containers(&offer->lookup, &offer->test, &offer->binary))
		return error_new(ERROR_NOT_FOUND,
				 "the file is gone, has changed, or is closed to its process");
	/* An open file can still be overwritten in place. */
	if (!file_holds_module(&offer->wanted, offer->binary.fd))
		return error_new(ERROR_NOT_FOUND, "the file has changed since it ran");
	g_auto(Fd) debug = debug_file_find(&offer->lookup, &offer->binary, &offer->module);
	int dwarf = debug >= 0 ? debug : offer->binary.fd;
	uint64_t size = debug_extract_dwarf_size(dwarf);
	bool fits = size <= DEBUG_EXTRACT_DWARF_MAX;
	g_auto(Fd) supplement =
		size && fits ? debug_file_find_supplement(&offer->lookup, &offer->binary, dwarf)
			     : -1;
	if (!fits) {
		g_autofree char *printable = g_strescape(offer->path, NULL);
		log_warning(
			"no source lines for %s: its DWARF takes more than %d MiB; upload its debug file to the collector",
			printable, DEBUG_EXTRACT_DWARF_MAX >> 20);
	}
	TRY(debug_extract_write(offer->binary.fd, debug, supplement, &offer->module, fd));
	if (size && fits)
		TRY(offer_append_split_files(offer, dwarf, fd));
	/* The collector would keep another build's names for good. */
	if (!file_holds_module(&offer->wanted, offer->binary.fd) ||
	    (debug >= 0 && !debug_file_still_matches(debug, offer->binary.fd, &offer->module)))
		return error_new(ERROR_NOT_FOUND, "the file changed while it was read");
	return NULL;
}

static bool offer_has_dwarf(void *context)
{
	struct offer *offer = context;
	if (offer->source != SOURCE_BINARY || (offer->binary.fd < 0 && !offer_find_binary(offer)))
		return false;
	g_auto(Fd) debug = debug_file_find(&offer->lookup, &offer->binary, &offer->module);
	uint64_t size = debug_extract_dwarf_size(debug >= 0 ? debug : offer->binary.fd);
	return size && size <= DEBUG_EXTRACT_DWARF_MAX;
}

static struct error *offer_write(void *context, int fd)
{
	struct offer *offer = context;
	struct error *err;
	if (offer->source == SOURCE_KERNEL_IMAGE)
		err = kallsyms_write_image(offer->kallsyms, &offer->module, fd);
	else if (offer->source == SOURCE_KERNEL_MODULE)
		err = kernel_write_module(&offer->module, fd);
	else if (offer->source == SOURCE_BPF_PROGRAM)
		err = bpf_program_write(&offer->lookup, &offer->module, fd);
	else
		err = offer_write_binary(offer, fd);
	g_atomic_int_set(&offer->outcome->failed, err != NULL);
	/* An empty file says that there is nothing to send. */
	if (err && err->code == ERROR_NOT_FOUND && offer->outcome->quiet && ftruncate(fd, 0) == 0)
		g_clear_pointer(&err, error_free);
	g_autofree char *printable = g_strescape(offer->path, NULL);
	return error_wrap(err, "no function names for %s", printable);
}

static void offer_release(void *context)
{
	struct offer *offer = context;
	fd_close(offer->binary.fd);
	if (offer->held)
		atomic_fetch_sub(&held_files, 1);
	g_atomic_rc_box_release(offer->outcome);
	g_free(offer->kallsyms);
	g_free(offer->path);
	g_free(offer);
}

static bool offer_prepare_image(struct offer *offer)
{
	offer->source = SOURCE_KERNEL_IMAGE;
	struct module_id running = kernel_id();
	offer->kallsyms = build_ids_match(&running, &offer->module)
				  ? g_strdup(KALLSYMS_PATH)
				  : perf_cache_path(&offer->module, "kallsyms");
	return access(offer->kallsyms, R_OK) == 0;
}

static bool offer_prepare_binary(struct offer *offer)
{
	offer->source = SOURCE_BINARY;
	bool found = offer->binary.fd >= 0 || offer_find_binary(offer);
	offer->held = found && may_hold_file();
	if (offer->held)
		atomic_fetch_add(&held_files, 1);
	else
		fd_close(fd_steal(&offer->binary.fd));
	/* Without a descriptor the search is repeated, and widened, if the symbols are wanted. */
	return found || !offer->lookup.imported;
}

static bool offer_prepare_source(struct offer *offer, const struct mapping *mapping)
{
	if (mapping->module.kind == MODULE_BPF) {
		offer->source = SOURCE_BPF_PROGRAM;
		return true;
	}
	if (mapping_is_kernel_image(mapping))
		return offer_prepare_image(offer);
	if ((mapping->misc & PERF_RECORD_MISC_CPUMODE_MASK) != PERF_RECORD_MISC_KERNEL)
		return offer_prepare_binary(offer);
	offer->source = SOURCE_KERNEL_MODULE;
	return !offer->lookup.imported || kernel_has_module(&offer->module);
}

bool offer_prepare(const struct offer_request *request, struct symbol_offer *prepared)
{
	const struct mapping *mapping = request->mapping;
	struct offer *offer = g_new(struct offer, 1);
	char *path = g_strdup(mapping->path);
	*offer = (struct offer){
		.module = mapping->module,
		.lookup = { request->pid, mapping->start, mapping->end, path, request->imported,
			    request->untrusted, request->recurring },
		.path = path,
		.binary = request->binary,
		.outcome = g_atomic_rc_box_acquire(request->outcome),
		.wanted = { &offer->module, request->id_cache },
		.test = { file_holds_module, &offer->wanted },
	};
	if (!offer_prepare_source(offer, mapping)) {
		offer_release(offer);
		return false;
	}
	offer->wanted.id_cache = NULL;
	*prepared = (struct symbol_offer){ mapping->module, offer_write, offer_release, offer,
					   offer_has_dwarf };
	return true;
}
