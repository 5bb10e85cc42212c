#include "agent/symbols/kernel.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <xxhash.h>

#include "shared/files.h"
#include "shared/perf/sideband.h"
#include "shared/symbols/elf_file.h"

#define KERNEL_HALF (UINT64_C(1) << 63)

enum {
	PROC_FILE_MAX = 1 << 20,
	MODULE_NAME_SIZE = 64,
};

struct loaded_module {
	char name[MODULE_NAME_SIZE];
	uint64_t start, end;
	struct module_id id;
};

/* Empty if the file cannot be read. */
static char *text_read(const char *path)
{
	g_autoptr(GBytes) bytes = NULL;
	g_autoptr(Error) err = file_read(path, PROC_FILE_MAX, &bytes);
	if (err || !g_bytes_get_size(bytes))
		return g_strdup("");
	return g_strndup(g_bytes_get_data(bytes, NULL), g_bytes_get_size(bytes));
}

static struct module_id build_id_read(const char *path)
{
	g_autoptr(GBytes) notes = NULL;
	g_autoptr(Error) err = file_read(path, PROC_FILE_MAX, &notes);
	return err ? (struct module_id){ 0 } : elf_notes_build_id(span_of_bytes(notes), 4);
}

struct module_id kernel_id(void)
{
	struct module_id id = build_id_read("/sys/kernel/notes");
	if (id.size)
		return id;
	/* It names the builder, the compiler and the time of the build. */
	g_autofree char *version = text_read("/proc/version");
	XXH128_canonical_t hash;
	XXH128_canonicalFromHash(&hash, XXH3_128bits(version, strlen(version)));
	return module_id_make(MODULE_CONTENT_HASH, hash.digest, *version ? sizeof(hash.digest) : 0);
}

/* From the line "START-LAST : Kernel code", which is all zeros without CAP_SYS_ADMIN. */
static uint64_t kernel_code_size(void)
{
	g_autofree char *memory = text_read("/proc/iomem");
	char *label = strstr(memory, " : Kernel code\n");
	if (!label)
		return 0;
	*label = '\0';
	char *line = strrchr(memory, '\n'), *dash;
	uint64_t start = g_ascii_strtoull(line ? line : memory, &dash, 16);
	uint64_t last = *dash == '-' ? g_ascii_strtoull(dash + 1, NULL, 16) : 0;
	return last > start ? last - start + 1 : 0;
}

struct error *kernel_find_text(struct kernel_text *text)
{
	uint64_t size = kernel_code_size();
	TRY(kallsyms_find_text(KALLSYMS_PATH, !size, text));
	if (size)
		text->end = text->start + size;
	return NULL;
}

static int module_compare(gconstpointer a, gconstpointer b)
{
	const struct loaded_module *left = a, *right = b;
	return (left->start > right->start) - (left->start < right->start);
}

/* From lines of "NAME SIZE USERS USED_BY STATE ADDRESS". */
static GArray *loaded_modules(void)
{
	GArray *modules = g_array_new(FALSE, FALSE, sizeof(struct loaded_module));
	g_autofree char *list = text_read("/proc/modules");
	g_auto(GStrv) lines = g_strsplit(list, "\n", -1);
	for (char **line = lines; *line; line++) {
		g_auto(GStrv) fields = g_strsplit(*line, " ", -1);
		if (g_strv_length(fields) < 6)
			continue;
		struct loaded_module module = { .start = g_ascii_strtoull(fields[5], NULL, 16) };
		if (!module.start)
			continue;
		module.end = module.start + g_ascii_strtoull(fields[1], NULL, 10);
		g_strlcpy(module.name, fields[0], sizeof(module.name));
		g_autofree char *notes =
			g_strdup_printf("/sys/module/%s/notes/.note.gnu.build-id", module.name);
		module.id = build_id_read(notes);
		g_array_append_val(modules, module);
	}
	/* The size includes data, which since Linux 6.4 lies elsewhere. */
	g_array_sort(modules, module_compare);
	struct loaded_module *all = (struct loaded_module *)modules->data;
	for (guint i = 1; i < modules->len; i++)
		all[i - 1].end = MIN(all[i - 1].end, all[i].start);
	return modules;
}

uint64_t kernel_modules_version(void)
{
	g_autofree char *list = text_read("/proc/modules");
	uint64_t version = 0;
	/* The number of users moves all the time. A module that is not Live may lack its notes. */
	for (char *line, *rest = list; (line = strsep(&rest, "\n"));) {
		const char *address = strstr(line, " 0x");
		version += (address ? strtoull(address, NULL, 16) : 0) + !strstr(line, " Live ");
		version = XXH3_64bits_withSeed(line, strcspn(line, " "), version);
	}
	return version;
}

int kernel_uevents_open(void)
{
	return open("/sys/kernel/uevent_seqnum", O_RDONLY | O_CLOEXEC);
}

/* sysfs makes a file's text anew for each read from its start. */
uint64_t kernel_uevent_count(int fd)
{
	char count[32] = "";
	return pread(fd, count, sizeof(count) - 1, 0) > 0 ? g_ascii_strtoull(count, NULL, 10) : 0;
}

static void mapping_write(GByteArray *out, struct mmap_record mmap)
{
	static const struct sample_id nobody = { PERF_NO_ID, PERF_NO_ID, PERF_NO_ID };
	mmap.misc = PERF_RECORD_MISC_KERNEL;
	mmap.pid = PERF_NO_ID;
	mmap.prot = PROT_READ | PROT_EXEC;
	mmap_record_write(out, &mmap, &nobody);
}

void kernel_synthesize_mmaps(const struct kernel_text *text, GByteArray *out)
{
	if (!text) {
		mapping_write(out, (struct mmap_record){ .start = KERNEL_HALF,
							 .size = KERNEL_HALF - 1,
							 .path = KERNEL_MAP_NAME "_text" });
		return;
	}
	g_autofree char *image = g_strconcat(KERNEL_MAP_NAME, text->start_symbol, NULL);
	mapping_write(out, (struct mmap_record){ .start = text->start,
						 .size = text->end - text->start,
						 .pgoff = text->start,
						 .module = kernel_id(),
						 .path = image });
	g_autoptr(GArray) modules = loaded_modules();
	for (guint i = 0; i < modules->len; i++) {
		const struct loaded_module *module =
			&g_array_index(modules, struct loaded_module, i);
		g_autofree char *path = g_strdup_printf("[%s]", module->name);
		mapping_write(out, (struct mmap_record){ .start = module->start,
							 .size = module->end - module->start,
							 .module = module->id,
							 .path = path });
	}
}

static bool loaded_module_find(const struct module_id *id, struct loaded_module *module)
{
	g_autoptr(GArray) modules = loaded_modules();
	for (guint i = 0; i < modules->len; i++) {
		*module = g_array_index(modules, struct loaded_module, i);
		if (build_ids_match(&module->id, id))
			return true;
	}
	return false;
}

bool kernel_has_module(const struct module_id *module)
{
	struct loaded_module loaded;
	return loaded_module_find(module, &loaded);
}

struct error *kernel_write_module(const struct module_id *module, int fd)
{
	struct loaded_module loaded, after;
	if (!loaded_module_find(module, &loaded))
		return error_new(ERROR_NOT_FOUND, "the kernel module is no longer loaded");
	TRY(kallsyms_write_module(KALLSYMS_PATH, loaded.name, loaded.start, loaded.end, module,
				  fd));
	/* kallsyms knows a module only by its name, which another build may have taken. */
	if (!loaded_module_find(module, &after) || after.start != loaded.start)
		return error_new(ERROR_NOT_FOUND,
				 "the kernel module was unloaded while it was read");
	return NULL;
}
