#include "agent/symbols/moved_text.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "agent/host/host_clock.h"
#include "agent/host/procfs.h"
#include "shared/files.h"
#include "shared/symbols/elf_file.h"
#include "shared/token_bucket.h"

enum {
	HUGE_PAGE = 2 << 20,
	SEGMENTS_MAX = 16,
	COMPARED_BYTES = 4096,
	NEIGHBOUR_DISTANCE_MAX = 8, /* in mappings */
	FILES_PER_PROCESS_MAX = 64,
	/* Work is counted in lines of /proc/PID/maps, which take about 1 us each. */
	FILE_WORK = 64,
	WORK_AT_ONCE = 1 << 20,
	WORK_PER_SECOND = 1 << 14,
};

/* A file's loadable segments. */
struct image {
	GElf_Phdr segments[SEGMENTS_MAX];
	unsigned count;
	bool is_program; /* so it cannot be unloaded */
};

struct moved_text {
	struct moved_text_hooks hooks;
	struct token_bucket work;
	GStringChunk *paths;
	GArray *parts; /* struct mmap_record: the result */

	/* The text of the files around one process's copies, as /proc has shown them. */
	GArray *texts; /* struct mmap_record */
	uint32_t pid;
	uint64_t time;
};

MovedText *moved_text_new(struct moved_text_hooks hooks)
{
	MovedText *moved = g_new(MovedText, 1);
	*moved = (MovedText){
		.hooks = hooks,
		.work = token_bucket_full(WORK_AT_ONCE, WORK_PER_SECOND),
		.paths = g_string_chunk_new(PATH_MAX),
		.parts = g_array_new(false, false, sizeof(struct mmap_record)),
		.texts = g_array_new(false, false, sizeof(struct mmap_record)),
	};
	return moved;
}

void moved_text_free(MovedText *moved)
{
	g_string_chunk_free(moved->paths);
	g_array_unref(moved->parts);
	g_array_unref(moved->texts);
	g_free(moved);
}

static bool is_in_no_file(const struct mmap_record *mmap)
{
	return mapping_is_anonymous(&(struct mapping){ .path = (char *)mmap->path }) ||
	       g_str_has_prefix(mmap->path, "/memfd:") || g_str_has_prefix(mmap->path, "/SYSV");
}

/* A file in hugetlbfs or tmpfs can have any path, and /proc does not show MAP_HUGETLB. */
bool mmap_may_hold_moved_text(const struct mmap_record *mmap)
{
	return is_in_no_file(mmap) ||
	       (mmap->major == 0 && (mmap->start | mmap->size) % HUGE_PAGE == 0);
}

static uint64_t page_floor(uint64_t address)
{
	return address - address % getpagesize();
}

static int open_file(MovedText *moved, const struct mmap_record *file)
{
	struct mapping mapping = { .start = file->start,
				   .end = file->start + file->size,
				   .module = file->module,
				   .path = (char *)file->path };
	moved->work.left -= FILE_WORK;
	return moved->hooks.open(moved->hooks.context, file->pid, &mapping, NULL);
}

static bool is_marked_as_pie(Elf *elf, const GElf_Phdr *dynamic)
{
	Elf_Data *entries = elf_getdata_rawchunk(elf, (int64_t)dynamic->p_offset,
						 MIN(dynamic->p_filesz, UINT16_MAX), ELF_T_DYN);
	GElf_Dyn entry;
	for (int i = 0; entries && gelf_getdyn(entries, i, &entry); i++)
		if (entry.d_tag == DT_FLAGS_1)
			return entry.d_un.d_val & DF_1_PIE;
	return false;
}

/* Has no segments if the file cannot be read. */
static struct image image_read(MovedText *moved, const struct mmap_record *file)
{
	struct image image = { 0 };
	g_auto(Fd) fd = open_file(moved, file);
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	GElf_Ehdr header;
	if (err || !gelf_getehdr(elf, &header))
		return image;

	GElf_Phdr segment, dynamic = { 0 };
	for (int i = 0; gelf_getphdr(elf, i, &segment); i++) {
		if (segment.p_type == PT_DYNAMIC)
			dynamic = segment;
		if (segment.p_type == PT_LOAD && segment.p_filesz && image.count < SEGMENTS_MAX)
			image.segments[image.count++] = segment;
	}
	image.is_program = header.e_type == ET_EXEC || is_marked_as_pie(elf, &dynamic);
	return image;
}

/* Adds the mappings that the loader made for the file's code. bias is where address 0 went. */
static void add_texts(MovedText *moved, const struct mmap_record *file, const struct image *image,
		      uint64_t bias)
{
	for (const GElf_Phdr *at = image->segments; at < image->segments + image->count; at++) {
		struct mmap_record text = *file;
		text.start = page_floor(bias + at->p_vaddr);
		text.size = page_floor(bias + at->p_vaddr + at->p_filesz + getpagesize() - 1) -
			    text.start;
		text.pgoff = page_floor(at->p_offset);
		text.prot = PROT_READ | PROT_EXEC;
		text.path = g_string_chunk_insert(moved->paths, file->path);
		if (at->p_flags & PF_X)
			g_array_append_val(moved->texts, text);
	}
}

/* Every segment of the program may have been moved, but the kernel remembers where its code is. */
static void add_program(MovedText *moved, uint32_t pid)
{
	g_autofree char *link = g_strdup_printf("/proc/%u/exe", pid);
	g_autofree char *path = g_file_read_link(link, NULL);
	struct stat status;
	struct task_stat task;
	if (!path || stat(link, &status) != 0 || !procfs_process_stat((pid_t)pid, &task))
		return;

	struct mmap_record file = { .misc = PERF_RECORD_MISC_USER,
				    .pid = pid,
				    .flags = MAP_PRIVATE,
				    .major = major(status.st_dev),
				    .minor = minor(status.st_dev),
				    .inode = status.st_ino,
				    .path = path,
				    .synthesized = true };
	moved->hooks.identify(moved->hooks.context, &file);
	struct image image = image_read(moved, &file);
	for (const GElf_Phdr *at = image.segments; at < image.segments + image.count; at++) {
		if (!(at->p_flags & PF_X))
			continue;
		uint64_t bias = task.code_start - at->p_vaddr;
		if (task.code_start && bias == page_floor(bias))
			add_texts(moved, &file, &image, bias);
		return;
	}
}

static int compare_with_address(const void *element, const void *key)
{
	const struct mmap_record *mmap = element;
	uint64_t address = *(const uint64_t *)key;
	return address < mmap->start ? 1 : -(address - mmap->start >= mmap->size);
}

static bool is_same_file(const struct mmap_record *a, const struct mmap_record *b)
{
	return a->inode == b->inode && a->major == b->major && a->minor == b->minor;
}

/* Whether each segment is in its place or has been moved, and the data is still the file's. */
static bool is_loaded_at(GArray *maps, const struct mmap_record *file, const struct image *image,
			 uint64_t bias)
{
	bool has_data = false;
	for (const GElf_Phdr *at = image->segments; at < image->segments + image->count; at++) {
		uint64_t address = bias + at->p_vaddr;
		unsigned index;
		if (!g_array_binary_search(maps, &address, compare_with_address, &index))
			return false;
		const struct mmap_record *there = &g_array_index(maps, struct mmap_record, index);
		if (is_same_file(there, file) &&
		    there->pgoff + (address - there->start) == at->p_offset)
			has_data |= at->p_flags & PF_W;
		else if (!mmap_may_hold_moved_text(there))
			return false;
	}
	return has_data;
}

/* file is any one of the library's mappings. */
static void add_library(MovedText *moved, uint32_t pid, GArray *maps, struct mmap_record file)
{
	file.pid = pid;
	file.synthesized = true;
	moved->hooks.identify(moved->hooks.context, &file);
	struct image image = image_read(moved, &file);
	for (const GElf_Phdr *at = image.segments; at < image.segments + image.count; at++) {
		uint64_t bias = file.start - file.pgoff + at->p_offset - at->p_vaddr;
		if (is_loaded_at(maps, &file, &image, bias)) {
			add_texts(moved, &file, &image, bias);
			return;
		}
	}
}

/* The nearest file that adjoins the mapping, perhaps through other copies. step is 1 or -1. */
static const struct mmap_record *find_neighbour(const GArray *maps, unsigned index, int step)
{
	for (unsigned i = 0; i < NEIGHBOUR_DISTANCE_MAX && index + step < maps->len; i++) {
		const struct mmap_record *from = &g_array_index(maps, struct mmap_record, index);
		const struct mmap_record *to = from + step;
		if (MIN(from, to)->start + MIN(from, to)->size != MAX(from, to)->start)
			break;
		if (to->inode && !mmap_may_hold_moved_text(to))
			return to;
		index += step;
	}
	return NULL;
}

static void add_libraries(MovedText *moved, uint32_t pid, GArray *maps)
{
	const struct mmap_record *last = NULL;
	for (unsigned i = 0, tried = 0; i < maps->len && tried < FILES_PER_PROCESS_MAX; i++) {
		const struct mmap_record *copy = &g_array_index(maps, struct mmap_record, i);
		if (!(copy->prot & PROT_EXEC) || !mmap_may_hold_moved_text(copy))
			continue;
		for (int step = -1; step <= 1; step += 2) {
			const struct mmap_record *file = find_neighbour(maps, i, step);
			if (!file || file == last)
				continue;
			add_library(moved, pid, maps, *file);
			last = file;
			tried++;
		}
	}
}

static void forget_texts(MovedText *moved)
{
	g_array_set_size(moved->texts, 0);
	g_string_chunk_clear(moved->paths);
	moved->pid = 0;
}

/* A process's mappings come from /proc together, and share one look. */
static void read_texts(MovedText *moved, const struct mmap_record *mmap)
{
	if (moved->pid == mmap->pid && moved->time == mmap->time)
		return;
	forget_texts(moved);
	moved->pid = mmap->pid;
	moved->time = mmap->time;

	g_autoptr(GArray) maps = g_array_new(false, false, sizeof(struct mmap_record));
	g_autofree char *text = procfs_list_mappings((pid_t)mmap->pid, maps);
	moved->work.left -= FILE_WORK + maps->len;
	add_program(moved, mmap->pid);
	add_libraries(moved, mmap->pid, maps);
}

/*
 * Whether the process has put other code there, as an unpacker does. Zeros say nothing, since the
 * copying may not have begun. Neither do a few breakpoints and relocations.
 */
static bool content_differs(MovedText *moved, const struct mmap_record *part)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/mem", part->pid);
	g_auto(Fd) memory = open(path, O_RDONLY | O_CLOEXEC);
	g_auto(Fd) file = memory < 0 ? -1 : open_file(moved, part);
	uint8_t present[COMPARED_BYTES], original[COMPARED_BYTES];
	ssize_t size = pread(file, original, sizeof(original), (off_t)part->pgoff);
	if (size <= 0 || pread(memory, present, size, (off_t)part->start) != size)
		return false;

	unsigned written = 0, different = 0;
	for (ssize_t i = 0; i < size; i++) {
		written += present[i] != 0;
		different += present[i] != 0 && present[i] != original[i];
	}
	return different > written / 2;
}

static bool is_in_parts(const MovedText *moved, uint64_t address)
{
	for (unsigned i = 0; i < moved->parts->len; i++)
		if (compare_with_address(&g_array_index(moved->parts, struct mmap_record, i),
					 &address) == 0)
			return true;
	return false;
}

static void add_part(MovedText *moved, const struct mmap_record *mmap, struct mmap_record text)
{
	uint64_t start = MAX(text.start, mmap->start);
	uint64_t end = MIN(text.start + text.size, mmap->start + mmap->size);
	if (start >= end || is_in_parts(moved, start))
		return;

	text.pgoff += start - text.start;
	text.start = start;
	text.size = end - start;
	text.pid = mmap->pid;
	text.tid = mmap->tid;
	/* Reading a file's pages could wait for its file system. */
	if (!is_in_no_file(mmap) || !content_differs(moved, &text))
		g_array_append_val(moved->parts, text);
}

/* The first file's mapping from address on that the record covers, or NULL. */
static const struct mapping *next_covered(const struct process *process,
					  const struct mmap_record *mmap, uint64_t address)
{
	const struct mapping *at = mapping_tree_next(&process->mappings, address);
	for (; at && at->start < mmap->start + mmap->size; at = process_next_mapping(process, at))
		if (mapping_has_file(at))
			return at;
	return NULL;
}

/* A program needs no look at /proc, so its process may have ended. True if a library is covered. */
static bool add_covered_program(MovedText *moved, const struct process *process,
				const struct mmap_record *mmap)
{
	bool covers_library = false;
	for (const struct mapping *at = next_covered(process, mmap, mmap->start); at;
	     at = next_covered(process, mmap, at->end)) {
		token_bucket_refill(&moved->work, host_clock_now());
		if (moved->work.left <= 0)
			return false;
		struct mmap_record text = mapping_record(at, mmap->pid);
		text.path = g_string_chunk_insert(moved->paths, at->path);
		if (image_read(moved, &text).is_program)
			add_part(moved, mmap, text);
		else
			covers_library = true;
	}
	return covers_library;
}

const GArray *moved_text_find(MovedText *moved, const struct process *process,
			      const struct mmap_record *mmap)
{
	g_array_set_size(moved->parts, 0);
	if (!mmap->synthesized) {
		forget_texts(moved);
		if (!process || !add_covered_program(moved, process, mmap))
			return moved->parts;
	}
	if (!procfs_is_own())
		return moved->parts;

	int64_t work_left = moved->work.left;
	read_texts(moved, mmap);
	for (unsigned i = 0; i < moved->texts->len; i++)
		add_part(moved, mmap, g_array_index(moved->texts, struct mmap_record, i));
	/* The agent has read that process's maps anyway. */
	if (mmap->synthesized)
		moved->work.left = work_left;
	return moved->parts;
}
