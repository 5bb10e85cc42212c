#include "agent/sleepers/proc_snapshot.h"

#include "agent/bpf/idle_sleep.h"
#include "agent/host/kernel_files.h"
#include "agent/symbols/kallsyms.h"

/* Fields of stat, counted from the state. */
enum {
	STAT_FLAGS = 6,
	STAT_STACK_START = 25,
	STAT_CPU = 36,
};

static unsigned state_of_letter(char letter)
{
	switch (letter) {
	case 'R':
		return 0;
	case 'D':
		return STATE_UNINTERRUPTIBLE;
	case 'I':
		return STATE_UNINTERRUPTIBLE | STATE_NO_LOAD;
	default:
		return STATE_INTERRUPTIBLE;
	}
}

bool proc_snapshot_parse_stat(const char *text, struct snapshot *out)
{
	const char *name_end = text ? strrchr(text, ')') : NULL;
	if (!name_end || name_end[1] != ' ')
		return false;
	g_auto(GStrv) fields = g_strsplit(name_end + 2, " ", STAT_CPU + 2);
	if (g_strv_length(fields) <= STAT_CPU || strchr("ZX", *fields[0]))
		return false;
	*out = (struct snapshot){
		.state = state_of_letter(*fields[0]),
		.cpu = g_ascii_strtoull(fields[STAT_CPU], NULL, 10),
		.off_cpu = *fields[0] != 'R',
		.kernel_thread =
			(g_ascii_strtoull(fields[STAT_FLAGS], NULL, 10) & KERNEL_THREAD_FLAG) != 0,
		.main_stack_end = g_ascii_strtoull(fields[STAT_STACK_START], NULL, 10),
	};
	return true;
}

bool proc_snapshot_parse_status(const char *text, struct snapshot *snapshot)
{
	static const char *const keys[] = { "\nvoluntary_ctxt_switches:",
					    "\nnonvoluntary_ctxt_switches:" };
	snapshot->switches = 0;
	for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
		const char *line = text ? strstr(text, keys[i]) : NULL;
		if (!line)
			return false;
		snapshot->switches += g_ascii_strtoull(line + strlen(keys[i]), NULL, 10);
	}
	return true;
}

/* "running", or the call's number, perhaps its arguments, and then sp and pc. */
void proc_snapshot_parse_syscall(const char *text, struct snapshot *snapshot)
{
	g_auto(GStrv) words = g_strsplit(text ?: "", " ", -1);
	unsigned count = g_strv_length(words);
	snapshot->has_registers = count >= 3;
	for (unsigned i = 0; snapshot->has_registers && i < 2; i++)
		snapshot->registers[i] = g_ascii_strtoull(words[count - 2 + i], NULL, 16);
}

/*
 * Each line is "[<0>] NAME+OFFSET/SIZE"; wchan has just a name. Static functions may share a name,
 * so the offset is of no use. Functions of modules are left out.
 */
void proc_snapshot_parse_stack(const char *text, GHashTable *functions, struct snapshot *snapshot)
{
	g_auto(GStrv) lines = g_strsplit(text ?: "", "\n", SNAPSHOT_FRAMES);
	snapshot->depth = 0;
	for (char **line = lines; *line; line++) {
		char *bracket = strstr(*line, ">] "), *name = bracket ? bracket + 3 : *line;
		name[strcspn(name, "+")] = '\0';
		uint64_t start = GPOINTER_TO_SIZE(g_hash_table_lookup(functions, name));
		if (start)
			snapshot->frames[snapshot->depth++] = start + 1;
	}
}

/* In this order, since a thread that falls asleep again has been counted. */
bool proc_snapshot_take(uint32_t pid, uint32_t tid, struct snapshot *out)
{
	g_autofree char *stat = kernel_file_text("/proc/%u/task/%u/stat", pid, tid);
	g_autofree char *status = kernel_file_text("/proc/%u/task/%u/status", pid, tid);
	return proc_snapshot_parse_stat(stat, out) && proc_snapshot_parse_status(status, out);
}

static void add_function(void *functions, uint64_t address, const char *name)
{
	g_hash_table_insert(functions, g_strdup(name), GSIZE_TO_POINTER(address));
}

void proc_snapshot_add_stack(uint32_t pid, uint32_t tid, GHashTable **functions,
			     struct snapshot *snapshot)
{
	g_autofree char *call = kernel_file_text("/proc/%u/task/%u/syscall", pid, tid);
	g_autofree char *stack = kernel_file_text("/proc/%u/task/%u/stack", pid, tid)
					 ?: kernel_file_text("/proc/%u/task/%u/wchan", pid, tid);
	if (!*functions) {
		*functions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
		error_free(kallsyms_visit_image(KALLSYMS_PATH, add_function, *functions));
	}
	proc_snapshot_parse_syscall(call, snapshot);
	proc_snapshot_parse_stack(stack, *functions, snapshot);
}
