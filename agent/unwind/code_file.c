#include "agent/unwind/code_file.h"

#include <unistd.h>

enum {
	READ_SIZE_MIN = 4096
};

Elf *code_file_open_elf(int fd, const struct architecture *architecture)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = fd >= 0 ? elf_file_open(fd, &elf) : NULL;
	GElf_Ehdr header;
	bool usable = elf && gelf_getehdr(elf, &header) &&
		      header.e_machine == architecture->elf_machine &&
		      header.e_ident[EI_DATA] == ELFDATA2LSB &&
		      gelf_fsize(elf, ELF_T_ADDR, 1, EV_CURRENT) == architecture->word_size;
	return usable ? g_steal_pointer(&elf) : NULL;
}

struct code_file code_file_describe(Elf *elf, int fd, const struct architecture *architecture)
{
	GElf_Ehdr header;
	struct code_file file = { *architecture, fd,
				  gelf_getehdr(elf, &header) ? header.e_entry : 0 };
	GElf_Phdr found;
	for (int i = 0; gelf_getphdr(elf, i, &found); i++) {
		struct load_segment segment = { found.p_vaddr, found.p_offset, found.p_filesz,
						found.p_flags & PF_X };
		uint64_t end = segment.executable ? UINT32_MAX : INT64_MAX;
		if (!segment.size || segment.offset >= end || segment.size >= end - segment.offset)
			continue;
		if (found.p_type == PT_LOAD && file.segment_count < LOAD_SEGMENTS_MAX)
			file.segments[file.segment_count++] = segment;
	}
	return file;
}

void file_window_clear(FileWindow *window)
{
	g_free(window->bytes);
	*window = (FileWindow){ window->file };
}

static void fill(FileWindow *window, uint64_t offset, size_t size)
{
	size = MAX(size, READ_SIZE_MIN);
	if (size > window->capacity) {
		g_free(window->bytes);
		window->bytes = g_malloc(size);
		window->capacity = size;
	}
	ssize_t got =
		TEMP_FAILURE_RETRY(pread(window->file->fd, window->bytes, size, (off_t)offset));
	window->offset = offset;
	window->size = MAX(got, 0);
}

struct span file_window_read(FileWindow *window, uint64_t address, size_t size)
{
	for (unsigned i = 0; size && i < window->file->segment_count; i++) {
		const struct load_segment *segment = &window->file->segments[i];
		uint64_t into = address - segment->address;
		if (into >= segment->size)
			continue;
		uint64_t offset = segment->offset + into;
		size = MIN(size, segment->size - into);
		if (offset < window->offset || offset + size > window->offset + window->size)
			fill(window, offset, size);
		size_t skipped = offset - window->offset;
		return (struct span){ window->bytes + skipped, MIN(size, window->size - skipped) };
	}
	return (struct span){ 0 };
}
