#include "agent/runtimes/attachment.h"

#include <errno.h>

#include "agent/host/host_clock.h"

/* Reading may take a tenth of the time for one attachment, and a third for all. */
#define OWN_BURST_NS (3 * (int64_t)NS_PER_SECOND)
#define OWN_NS_PER_SECOND ((int64_t)NS_PER_SECOND / 10)
#define ALL_BURST_NS (10 * (int64_t)NS_PER_SECOND)
#define ALL_NS_PER_SECOND ((int64_t)NS_PER_SECOND / 3)

/* A runtime that has not settled is asked again after this share of its age, within bounds. */
#define ASK_MIN_NS (4 * NS_PER_MS)
#define ASK_MAX_NS NS_PER_SECOND
#define ASK_AGE_DIVISOR 8

struct configuring {
	const Attachment *attachment;
	enum runtime_state state;
	uint64_t config[RUNTIME_CONFIG_SIZE / sizeof(uint64_t)];
};

struct reading reading_start(void)
{
	return (struct reading){ memory_reader_new(),
				 token_bucket_full(ALL_BURST_NS, ALL_NS_PER_SECOND) };
}

static void make_instance(Attachment *attachment)
{
	const Build *build = attachment->build;
	attachment->instance = build->runtime->attach(build->layouts, attachment->bias);
	attachment->serial = ++attachment->reading->instances;
	attachment->state = RUNTIME_STARTING;
	attachment->configure_at = 0;
	attachment->has_answered = false;
}

Attachment *attachment_new(struct reading *reading, Build *build, const struct mapping *code)
{
	Attachment *attachment = g_rc_box_new(Attachment);
	*attachment = (Attachment){
		.reading = reading,
		.build = build_ref(build),
		.module = code->module,
		.code_address = code->start,
		.code_offset = code->pgoff,
		.attached_at = host_clock_now(),
		.time_ns = token_bucket_full(OWN_BURST_NS, OWN_NS_PER_SECOND),
	};
	build_find_bias(build, code, &attachment->bias);
	make_instance(attachment);
	return attachment;
}

Attachment *attachment_ref(Attachment *attachment)
{
	return g_rc_box_acquire(attachment);
}

static void attachment_clear(void *data)
{
	Attachment *attachment = data;
	attachment->build->runtime->free_instance(attachment->instance);
	build_unref(attachment->build);
}

void attachment_unref(Attachment *attachment)
{
	g_rc_box_release_full(attachment, attachment_clear);
}

bool attachment_fits(const Attachment *attachment, const struct process *process)
{
	const struct mapping *mapping = process_find_mapping(process, attachment->code_address);
	return mapping && module_id_equal(&mapping->module, &attachment->module) &&
	       mapping->start - mapping->pgoff ==
		       attachment->code_address - attachment->code_offset;
}

static bool may_read(Attachment *attachment)
{
	struct reading *reading = attachment->reading;
	uint64_t now = host_clock_now();
	token_bucket_refill(&attachment->time_ns, now);
	token_bucket_refill(&reading->time_ns, now);
	return attachment->time_ns.left > 0 && reading->time_ns.left > 0 &&
	       (attachment->has_answered || !memory_reader_is_wary(reading->reader));
}

bool attachment_run(Attachment *attachment, uint32_t pid, memory_job *job, void *context)
{
	if (!may_read(attachment))
		return false;
	struct job_outcome outcome =
		memory_reader_run(attachment->reading->reader, pid, job, context);
	attachment->time_ns.left -= (int64_t)outcome.spent_ns;
	attachment->reading->time_ns.left -= (int64_t)outcome.spent_ns;
	if (outcome.abandoned) {
		attachment->time_ns.left = -OWN_BURST_NS;
		attachment->build->runtime->free_instance(attachment->instance);
		make_instance(attachment);
		build_set_problem(attachment->build, "a read of a process's memory did not return");
	} else if (outcome.errnum == EAGAIN) {
		build_set_problem(attachment->build,
				  "the agent cannot start a thread to read its memory");
	} else if (outcome.errnum == EPERM || outcome.errnum == ENOSYS) {
		build_set_problem(attachment->build,
				  "the agent may not read its processes' memory; run it as root or "
				  "with CAP_SYS_PTRACE, and allow process_vm_readv");
	}
	return !outcome.abandoned && !outcome.errnum;
}

static void ask_runtime(void *context, struct memory *memory)
{
	struct configuring *asked = context;
	const Attachment *attachment = asked->attachment;
	asked->state =
		attachment->build->runtime->configure(attachment->instance, memory, asked->config);
}

void attachment_configure(Attachment *attachment, uint32_t pid)
{
	struct configuring asked = { attachment };
	if (attachment_run(attachment, pid, ask_runtime, &asked)) {
		attachment->has_answered = true;
		attachment->state = asked.state;
		memcpy(attachment->config, asked.config, sizeof(asked.config));
		if (asked.state == RUNTIME_UNSUPPORTED)
			build_set_problem(attachment->build,
					  "its memory is not laid out as the agent expects");
		else if (attachment_is_ready(attachment))
			build_set_problem(attachment->build, NULL);
	}
	uint64_t now = host_clock_now(), pause = (now - attachment->attached_at) / ASK_AGE_DIVISOR;
	bool may_change =
		attachment->state == RUNTIME_STARTING || attachment->state == RUNTIME_CHANGING;
	attachment->configure_at =
		may_change ? now + CLAMP(pause, ASK_MIN_NS, ASK_MAX_NS) : UINT64_MAX;
}
