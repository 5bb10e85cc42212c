/* The agent's reading of a binary that a profiled process supplies, and of a copy of kallsyms. */
#include <sys/mman.h>

#include "agent/symbols/debug_extract.h"
#include "agent/symbols/file_id.h"
#include "agent/symbols/kallsyms.h"
#include "shared/files.h"
#include "shared/symbols/split_dwarf.h"

/* The binary doubles as its own .dwo or .dwp file. */
static void add_split_dwarf(int in, int out)
{
	g_autoptr(Elf) elf = NULL;
	g_assert(!elf_file_open(in, &elf));
	g_autoptr(GArray) skeletons = skeletons_list(elf);
	if (split_file_count_matches(elf, (void *)skeletons->data, skeletons->len))
		error_free(debug_extract_append_split_file(out, in));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_auto(Fd) in = memfd_create("binary", 0);
	g_auto(Fd) out = memfd_create("symbols", 0);
	g_autoptr(Error) err = fd_write_all(in, (struct span){ data, size }, "the input");
	g_assert(!err);

	struct module_id module = file_id_read(in);
	if (module.size) {
		/* The binary doubles as its own debug file. */
		err = debug_extract_write(in, size % 2 ? in : -1, size % 3 ? -1 : in, &module, out);
		if (!err)
			add_split_dwarf(in, out);
		return 0;
	}
	g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", in);
	g_autoptr(Error) image = kallsyms_write_image(path, &module, out);
	err = kallsyms_write_module(path, "ext4", 1, UINT64_MAX, &module, out);
	return 0;
}
