#include "agent/symbols/bpf_programs.h"

#include <inttypes.h>
#include <linux/bpf.h>
#include <sys/syscall.h>

#include "agent/symbols/kallsyms.h"
#include "shared/files.h"
#include "shared/perf/ksymbol.h"
#include "shared/symbols/symbol_file.h"

#define PROGRAM_PREFIX "bpf_prog_"

enum {
	FUNCTIONS_MAX = 256, /* the kernel's limit for one program */
};

/* The kernel refuses a call unless every byte that the command does not use is zero. */
static union bpf_attr *attr_clear(union bpf_attr *attr)
{
	return memset(attr, 0, sizeof(*attr));
}

static int bpf_call(enum bpf_cmd command, union bpf_attr *attr)
{
	return (int)syscall(SYS_bpf, command, attr, sizeof(*attr));
}

static void program_synthesize(uint32_t id, GByteArray *out)
{
	union bpf_attr attr;
	attr_clear(&attr)->prog_id = id;
	g_auto(Fd) program = bpf_call(BPF_PROG_GET_FD_BY_ID, &attr);
	uint64_t addresses[FUNCTIONS_MAX] = { 0 }, tags[FUNCTIONS_MAX] = { 0 };
	uint32_t sizes[FUNCTIONS_MAX] = { 0 };
	struct bpf_prog_info info = {
		.nr_jited_ksyms = FUNCTIONS_MAX,
		.jited_ksyms = (uintptr_t)addresses,
		.nr_jited_func_lens = FUNCTIONS_MAX,
		.jited_func_lens = (uintptr_t)sizes,
		.nr_prog_tags = FUNCTIONS_MAX,
		.prog_tags = (uintptr_t)tags,
	};
	attr_clear(&attr)->info.bpf_fd = program;
	attr.info.info_len = sizeof(info);
	attr.info.info = (uintptr_t)&info;
	if (program < 0 || bpf_call(BPF_OBJ_GET_INFO_BY_FD, &attr) != 0)
		return;

	/* A program that is interpreted, or whose addresses are hidden, leaves zeros. */
	for (unsigned i = 0; i < FUNCTIONS_MAX && addresses[i] && sizes[i]; i++) {
		const char *own = i == 0 ? info.name : "";
		g_autofree char *name = g_strdup_printf(
			PROGRAM_PREFIX "%016" PRIx64 "%s%.*s", (uint64_t)GUINT64_FROM_BE(tags[i]),
			*own ? "_" : "", (int)sizeof(info.name), own);
		ksymbol_synthesize_mmap(out, &(struct ksymbol){ addresses[i], sizes[i], name });
	}
}

/* 0 after the last. */
static uint32_t program_after(uint32_t id)
{
	union bpf_attr attr;
	attr_clear(&attr)->start_id = id;
	return bpf_call(BPF_PROG_GET_NEXT_ID, &attr) == 0 ? attr.next_id : 0;
}

uint32_t bpf_programs_synthesize_mmaps(GByteArray *out)
{
	uint32_t newest = 0;
	for (uint32_t id; (id = program_after(newest)); newest = id)
		program_synthesize(id, out);
	return newest;
}

bool bpf_programs_added(uint32_t newest)
{
	return program_after(newest) != 0;
}

/* The list of programs cuts names short and gives none for subprograms. kallsyms has them whole. */
static char *program_full_name(const struct binary_lookup *lookup, const char *name)
{
	size_t through_tag = strlen(PROGRAM_PREFIX) + (size_t)2 * BPF_TAG_SIZE;
	bool partial =
		strlen(name) == through_tag || strlen(name) == through_tag + BPF_OBJ_NAME_LEN;
	if (lookup->imported || !partial || !g_str_has_prefix(name, PROGRAM_PREFIX))
		return NULL;
	/* By now the same code may lie there under another name. */
	g_autofree char *listed = kallsyms_name_at(KALLSYMS_PATH, lookup->start);
	return listed && g_str_has_prefix(listed, name) ? g_steal_pointer(&listed) : NULL;
}

struct error *bpf_program_write(const struct binary_lookup *lookup, const struct module_id *module,
				int fd)
{
	const char *inside = lookup->path + strspn(lookup->path, "[");
	g_autofree char *name = g_strndup(inside, strcspn(inside, "]"));
	g_autofree char *full_name = program_full_name(lookup, name);
	/* The function is the whole module, however much of its mapping is left. */
	struct symbol symbol = { 0, INT32_MAX, full_name ? full_name : name };
	return symbol_file_write(&(struct symbol_file){ *module, &symbol, 1 }, fd);
}
