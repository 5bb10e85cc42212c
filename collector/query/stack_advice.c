#include "collector/query/stack_advice.h"

#include <stdbool.h>

#include "shared/printable.h"

enum {
	MANY_CUT_STACKS = 10,
	MANY_CUT_PERCENT = 10,
	MAIN_CAUSE_PERCENT = 25, /* of the cut stacks */
};

#define USE_AUTO "record with --call-graph auto, the default"
#define IF_BPF "if the agent has BPF, which stats tells"
#define USE_PERF_MAP "have the runtime write a perf map or a jitdump"

static const char *const cut_advice[CUT_CAUSE_COUNT] = {
	[CUT_UNSTATED] =
		"the recording does not say why, as when perf or an earlier agent made it: "
		"record with a current perfleet-agent and its default, --call-graph auto",
	[CUT_NO_FRAME_POINTER] =
		"--call-graph fp follows frame pointers, and the code keeps none: " USE_AUTO,
	[CUT_KERNEL_LIMIT] = "with --call-graph fp the kernel stops at "
			     "kernel.perf_event_max_stack frames: " USE_AUTO,
	[CUT_DEFERRED] = "their user part never arrived: record without --defer-callchains",
	[CUT_COPY_FULL] = "the stack is larger than the copy that is unwound: perfleet-agent's "
			  "--call-graph dwarf,64K copies more, and auto takes any size " IF_BPF,
	[CUT_LARGEST_COPY_FULL] = "the stack is larger than 64K, the most that the kernel copies: "
				  "perfleet-agent's --call-graph auto takes any size " IF_BPF,
	[CUT_NO_RULES] = "a function in them has neither unwind rules nor a known frame "
			 "pointer: build it with -fasynchronous-unwind-tables, or give assembly "
			 ".cfi directives",
	[CUT_JIT_CODE] = "they end in JIT code without frame pointers: --call-graph auto passes "
			 "through a runtime that stats lists without a problem, and any other must "
			 "keep them, as Java does with -XX:+PreserveFramePointer",
	[CUT_NO_TABLE] =
		"the agent could not read the unwind rules of a file in them, so callers may be "
		"missing: it must be able to open the file, and an import must run where the "
		"recorded file is",
	[CUT_BAD_STEP] = "the unwind rule of the outermost function shown leads off the stack, as "
			 "when a program switches stacks or the rule is wrong: no setting helps",
	[CUT_TOO_DEEP] =
		"they have thousands of frames, more than a sample holds: no setting helps",
	[CUT_COPY_FAULT] =
		"the kernel's copy of the stack stopped at a page that was not in memory, "
		"as in a large buffer: perfleet-agent's --call-graph auto needs no copy " IF_BPF,
	[CUT_WALK_PENDING] =
		"their processes had just started or loaded code, which the agent takes "
		"a moment to learn: select processes that run for longer",
	[CUT_WALK_COPY_FULL] =
		"the kernel had no unwind rule for their code, as in a new process, and "
		"left the agent more of the stack than the ring takes: raise -m, or lower -F",
	[CUT_WALK_LOST] =
		"the kernel's walk was skipped or found its ring full: if samples are lost "
		"too, raise -m or lower -F",
	[CUT_RUNTIME] = "the interpreter's frames were changing or not in memory when they were "
			"read: no setting helps, but keeping the process out of swap may",
	[CUT_NOT_WALKED] =
		"they have only native frames, since a tracepoint has those of a runtime for "
		"every hit only at period 1: record it with -c 1",
	[CUT_ASLEEP] =
		"their threads were waiting before the agent saw them, and it could not read all of their stacks from outside: run it as root, on Linux 6.1 or later with BTF",
};

static char *describe_cut(const struct cut_summary *summary, enum cut_cause cause,
			  uint64_t selected_samples)
{
	g_autofree char *command = printable_text(summary->command, -1, '?');
	g_autofree char *whose = g_strdup_printf(
		", %s in '%s'", summary->command_samples == summary->samples ? "all" : "most often",
		command);

	return g_strdup_printf("%.0f%% of the stacks end early and lack callers%s; %s",
			       100 * ((double)summary->samples / (double)selected_samples),
			       *command ? whose : "", cut_advice[cause]);
}

void stack_advice_warn_of_cuts(const struct cut_summary summaries[CUT_CAUSE_COUNT],
			       uint64_t selected_samples, GPtrArray *warnings)
{
	double cut = 0, most = 0;

	for (enum cut_cause cause = 0; cause < CUT_CAUSE_COUNT; cause++) {
		cut += (double)summaries[cause].samples;
		most = MAX(most, (double)summaries[cause].samples);
	}
	if (cut < MANY_CUT_STACKS || 100 * cut < MANY_CUT_PERCENT * (double)selected_samples)
		return;
	for (enum cut_cause cause = 0; cause < CUT_CAUSE_COUNT; cause++) {
		if ((double)summaries[cause].samples >= MIN(most, cut * MAIN_CAUSE_PERCENT / 100))
			g_ptr_array_add(warnings,
					describe_cut(&summaries[cause], cause, selected_samples));
	}
}

static const struct {
	const char *name, *advice;
} unnamed_causes[UNNAMED_CAUSE_COUNT] = {
	[UNNAMED_NO_MAPPING] = { "no_mapping",
				 "the addresses lie in no code that was recorded: frame pointers "
				 "led into data, which --call-graph auto avoids, or the records of "
				 "the mappings were lost" },
	[UNNAMED_NO_ID] = { "no_id", "the file has no id, since it could not be read and the "
				     "recording has no build-id: give perf record --buildid-mmap, "
				     "or let the agent read the file" },
	[UNNAMED_NO_SYMBOL_FILE] = { "no_symbol_file",
				     "its symbols have not reached the collector: read the agent's "
				     "log for the reason, or upload the file" },
	[UNNAMED_NO_SYMBOL] = { "no_symbol", "its symbols do not cover these addresses: install or "
					     "upload its debug file" },
	[UNNAMED_JIT_CODE] = { "jit_code" },
	[UNNAMED_UNREADABLE] = { "unreadable",
				 "the agent could not read these functions' names, since the process had ended or "
				 "freed the code by then, unless the agent's log gives another reason" },
	[UNNAMED_NOT_ARRIVED] = { "not_arrived",
				  "the names have not reached the collector: those of rare "
				  "functions take up to a minute, and an agent that is killed "
				  "loses those that wait" },
};

const char *unnamed_cause_name(enum unnamed_cause cause)
{
	return unnamed_causes[cause].name;
}

static const char *text_of(json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

/* CPython has no JIT code unless it is built and started for it. */
static json_t *find_jit_runtime(json_t *stacks, bool with_problem)
{
	size_t index;
	json_t *runtime;

	json_array_foreach(json_object_get(stacks, "runtimes"), index, runtime) {
		if ((text_of(runtime, "problem") != NULL) == with_problem &&
		    g_strcmp0(text_of(runtime, "language"), "python") != 0)
			return runtime;
	}
	return NULL;
}

static char *advise_on_jit_code(json_t *stacks)
{
	json_t *runtime = find_jit_runtime(stacks, true);
	json_t *working = find_jit_runtime(stacks, false);

	if (text_of(stacks, "missing"))
		return g_strdup_printf("this is JIT code, and the agent cannot read runtimes "
				       "without BPF (%s): remedy that, or " USE_PERF_MAP,
				       text_of(stacks, "missing"));
	if (g_strcmp0(text_of(stacks, "method"), "kernel") != 0)
		return g_strdup(
			"this is JIT code, and only perfleet-agent's --call-graph auto reads "
			"runtimes: record with that, or " USE_PERF_MAP);
	if (runtime)
		return g_strdup_printf("this is JIT code, and the agent cannot read %s %s (%s): "
				       "upgrade the agent, or " USE_PERF_MAP,
				       text_of(runtime, "name") ?: "",
				       text_of(runtime, "version") ?: "",
				       text_of(runtime, "problem"));
	if (working)
		return g_strdup_printf(
			"this is JIT code: %s's has no names in the moments before the "
			"agent has found its process, and for any other runtime's, " USE_PERF_MAP,
			text_of(working, "name") ?: "");
	return g_strdup("this is JIT code that is no function of a runtime that the agent "
			"reads: " USE_PERF_MAP);
}

char *stack_advice_for_unnamed(enum unnamed_cause cause, json_t *stacks)
{
	return cause == UNNAMED_JIT_CODE ? advise_on_jit_code(stacks)
					 : g_strdup(unnamed_causes[cause].advice);
}
