#include "agent/runtimes/jit/jit_process.h"

#include "shared/log.h"
#include "shared/token_bucket.h"

/* A map that was written anew is whole once it has not changed for so long. */
#define SETTLED_NS (2 * NS_PER_SECOND)

enum {
	TABLE_MAX = 1 << 18,
	RECORDS_AT_ONCE = 1 << 18,
	RECORDS_PER_SECOND = 1 << 16,
	UPLOAD_AT_ONCE = 32 << 20,
	UPLOAD_PER_SECOND = 16 << 10,
	UPLOAD_PER_NAME = 32,
	UPLOAD_PER_PART = 16 << 10, /* for the object that it becomes, whatever its size */
};

struct jit_process {
	const struct jit_process_hooks *hooks;
	uint32_t pid;
	CodeLog *log;
	CodeTable *table;
	struct jit_clock clock;     /* of the last poll */
	struct time_window untimed; /* for what is being read, if it has no stamp */
	bool had_untimed;
	uint64_t last_stamp;  /* of what has been read; 0 if it has none */
	bool behind;          /* the tokens ran out before the log did */
	bool skipped_poll;    /* samples have been mapped since the last poll */
	Generation *current;  /* NULL until a sample needs one */
	Generation *previous; /* stays for names that come late */
	bool previous_ended_by_rewrite;
	struct token_bucket reading, upload;
	bool warned_of_reading, warned_of_upload;
};

JitProcess *jit_process_new(const struct jit_process_hooks *hooks, uint32_t pid)
{
	JitProcess *process = g_new(JitProcess, 1);
	*process = (JitProcess){
		.hooks = hooks,
		.pid = pid,
		.table = code_table_new(),
		.reading = token_bucket_full(RECORDS_AT_ONCE, RECORDS_PER_SECOND),
		.upload = token_bucket_full(UPLOAD_AT_ONCE, UPLOAD_PER_SECOND),
	};
	return process;
}

static void withdraw_since(JitProcess *process, uint64_t time)
{
	if (process->previous)
		generation_withdraw_since(process->previous, time);
	if (process->current)
		generation_withdraw_since(process->current, time);
}

/* Withdraws the names that unread records might have corrected, once those will never be read. */
static void give_up_unread(JitProcess *process)
{
	if (process->behind)
		withdraw_since(process, process->last_stamp ?: process->untimed.earliest);
	if (process->skipped_poll)
		withdraw_since(process, process->clock.now);
}

void jit_process_free(JitProcess *process)
{
	give_up_unread(process);
	generation_free(process->previous);
	generation_free(process->current);
	code_table_free(process->table);
	code_log_free(process->log);
	g_free(process);
}

static char *read_name(void *context, const struct code *code)
{
	JitProcess *process = context;
	if (process->upload.left > 0) {
		process->upload.left -= UPLOAD_PER_NAME + code->name_size;
		return code_log_name(process->log, code);
	}
	if (!process->warned_of_upload)
		log_warning("process %u makes JIT code faster than its names may be sent (%d KiB a "
			    "second), so some of it gets none",
			    process->pid, UPLOAD_PER_SECOND >> 10);
	process->warned_of_upload = true;
	return NULL;
}

static void send_part(void *context, const struct module_id *part, GBytes *file)
{
	JitProcess *process = context;
	process->upload.left -= UPLOAD_PER_PART;
	process->hooks->send(process->hooks->context, part, file);
}

static void end_generation(JitProcess *process, bool by_rewrite)
{
	if (!process->current)
		return;
	generation_free(process->previous);
	generation_send(process->current, true);
	process->previous = g_steal_pointer(&process->current);
	process->previous_ended_by_rewrite = by_rewrite;
}

/*
 * A JVM writes its whole map anew each time, as the state at that moment. So that map names the
 * samples before it, and the samples after it need a generation that the next one can correct.
 */
static void start_over(JitProcess *process)
{
	process->skipped_poll = false;
	give_up_unread(process);
	process->behind = false;
	code_table_free(process->table);
	process->table = code_table_new();
	process->untimed.earliest = process->last_stamp = 0;
	end_generation(process, true);
}

void jit_process_use_log(JitProcess *process, int fd, enum code_format format)
{
	code_log_free(process->log);
	process->log = code_log_new(fd, format);
	start_over(process);
}

const CodeLog *jit_process_log(const JitProcess *process)
{
	return process->log;
}

void jit_process_poll(JitProcess *process, const struct jit_clock *clock, bool finished)
{
	CodeLog *log = process->log;
	struct time_window *untimed = &process->untimed;
	uint64_t last_poll = process->clock.now;
	process->clock = *clock;
	process->skipped_poll = false;
	if (!log)
		return;
	token_bucket_refill(&process->reading, clock->now);

	bool read_all = code_log_at_end(log);
	bool may_hold_back = code_log_ends_in_record(log) || !code_log_status(log)->st_size;
	if (read_all)
		untimed->earliest = may_hold_back ? untimed->latest : last_poll;
	enum log_change change = code_log_refresh(log, finished);
	if (change == LOG_REWRITTEN)
		start_over(process);
	if (change != LOG_SAME) {
		uint64_t changed = jit_clock_changed_by(clock, code_log_status(log));
		untimed->latest = changed >= untimed->earliest ? changed : clock->now;
	} else if (process->previous_ended_by_rewrite && read_all && !may_hold_back &&
		   clock->now - untimed->latest > SETTLED_NS) {
		g_clear_pointer(&process->previous, generation_free);
	}
}

void jit_process_skip_poll(JitProcess *process)
{
	process->skipped_poll = true;
}

static struct time_window window_of(const JitProcess *process, const struct code_event *event)
{
	uint64_t time;
	if (!jit_clock_stamp(&process->clock, code_log_stamps(process->log), event->stamp, &time))
		return process->untimed;
	return (struct time_window){ time - (time > 0), time, .exact = true };
}

static void apply_event(JitProcess *process, const struct code_event *event,
			struct time_window when)
{
	if (code_table_size(process->table) >= TABLE_MAX)
		code_table_halve(process->table);
	const struct code_entry *entry = code_table_apply(process->table, event, &when);
	process->had_untimed |= !when.exact;
	process->last_stamp = when.exact ? when.latest : 0;
	if (process->current)
		generation_add_code(process->current, entry, &when);
	if (process->previous_ended_by_rewrite && !when.exact)
		when.earliest = 0;
	if (process->previous)
		generation_add_code(process->previous, entry, &when);
}

static bool read_until(JitProcess *process, uint64_t time, int64_t *tokens)
{
	for (;;) {
		const struct code_event *event;
		log_as_warning(error_wrap(code_log_peek(process->log, tokens, &event),
					  "process %u gets no further names from its jitdump",
					  process->pid));
		if (!event)
			return code_log_at_end(process->log);
		struct time_window when = window_of(process, event);
		if (when.exact && when.latest > time)
			return true;
		apply_event(process, event, when);
		code_log_take(process->log);
	}
}

bool jit_process_advance(JitProcess *process, uint64_t time)
{
	if (!process->log || code_log_at_end(process->log))
		return true;
	token_bucket_refill(&process->upload, time);
	int64_t *shared = process->hooks->read_tokens;
	int64_t allowed = shared ? MIN(*shared, process->reading.left) : INT64_MAX, left = allowed;
	bool in_step = read_until(process, time, &left);
	if (shared) {
		*shared -= allowed - left;
		process->reading.left -= allowed - left;
	}
	process->behind = !in_step && code_log_has_more(process->log);
	if (process->behind && !process->warned_of_reading) {
		process->warned_of_reading = true;
		log_warning("process %u has announced more JIT code than is read at once (then %d "
			    "records a second), so it has no names until the reading has caught up",
			    process->pid, RECORDS_PER_SECOND);
	}
	return in_step;
}

Generation *jit_process_begin_sample(JitProcess *process, uint64_t time)
{
	token_bucket_refill(&process->upload, time);
	if (process->current && generation_is_full(process->current, time))
		end_generation(process, false);
	if (!process->current) {
		struct module_id module = process->hooks->new_module(process->hooks->context);
		process->current = generation_new(
			&module, &(struct generation_hooks){ process, read_name, send_part });
	}
	generation_count_sample(process->current, time);
	return process->current;
}

struct code_mapping jit_process_map_frame(JitProcess *process, uint64_t address, uint64_t time)
{
	struct code_range extent;
	struct code_entry *entry = code_table_at(process->table, address, &extent);
	if (entry && time < entry->since)
		return (struct code_mapping){ extent, .unnamed = true };
	if (!entry || !entry->code.name_size)
		return generation_map_unknown_frame(process->current, address, extent, time);
	entry->sampled = true;
	return generation_map_frame(process->current, entry, time);
}

void jit_process_send(JitProcess *process, bool last)
{
	if (last)
		give_up_unread(process);
	else if (process->behind || process->skipped_poll)
		return;
	if (process->previous)
		generation_send(process->previous, true);
	if (process->current)
		generation_send(process->current, last);
}

void jit_process_withdraw_untimed(JitProcess *process)
{
	if (process->had_untimed)
		withdraw_since(process, 0);
}

size_t jit_process_size(const JitProcess *process)
{
	return code_table_size(process->table) +
	       (process->current ? generation_size(process->current) : 0) +
	       (process->previous ? generation_size(process->previous) : 0);
}

void jit_process_shrink(JitProcess *process)
{
	if (2 * code_table_size(process->table) >= jit_process_size(process)) {
		code_table_halve(process->table);
		return;
	}
	give_up_unread(process);
	end_generation(process, false);
	g_clear_pointer(&process->previous, generation_free);
}
