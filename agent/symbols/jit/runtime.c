#include "agent/symbols/jit/runtime.h"

#include "agent/allowance.h"
#include "shared/log.h"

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

struct runtime {
	const struct runtime_host *host;
	uint32_t pid;
	CodeLog *log;
	CodeTable *table;
	struct jit_clock clock;     /* of the last look */
	struct time_window untimed; /* for what is being read, if it has no stamp */
	bool had_untimed;
	uint64_t last_stamp;  /* of what has been read; 0 if it has none */
	bool behind;          /* the allowance ran out before the log did */
	bool missed_look;     /* samples have been placed since the last look */
	Generation *current;  /* NULL until a sample needs one */
	Generation *previous; /* stays for names that come late */
	bool previous_ended_by_rewrite;
	struct allowance reading, upload;
	bool told_of_reading, told_of_upload;
};

Runtime *runtime_new(const struct runtime_host *host, uint32_t pid)
{
	Runtime *runtime = g_new(Runtime, 1);
	*runtime = (Runtime){
		.host = host,
		.pid = pid,
		.table = code_table_new(),
		.reading = allowance_of(RECORDS_AT_ONCE, RECORDS_PER_SECOND),
		.upload = allowance_of(UPLOAD_AT_ONCE, UPLOAD_PER_SECOND),
	};
	return runtime;
}

static void withdraw_since(Runtime *runtime, uint64_t time)
{
	if (runtime->previous)
		generation_withdraw_since(runtime->previous, time);
	if (runtime->current)
		generation_withdraw_since(runtime->current, time);
}

/* For when unread records can no longer correct a name: any of them might have. */
static void give_up_unread(Runtime *runtime)
{
	if (runtime->behind)
		withdraw_since(runtime, runtime->last_stamp ?: runtime->untimed.earliest);
	if (runtime->missed_look)
		withdraw_since(runtime, runtime->clock.now);
}

void runtime_free(Runtime *runtime)
{
	give_up_unread(runtime);
	generation_free(runtime->previous);
	generation_free(runtime->current);
	code_table_free(runtime->table);
	code_log_free(runtime->log);
	g_free(runtime);
}

static char *read_name(void *context, const struct code *code)
{
	Runtime *runtime = context;
	if (runtime->upload.left > 0) {
		runtime->upload.left -= UPLOAD_PER_NAME + code->name_size;
		return code_log_name(runtime->log, code);
	}
	if (!runtime->told_of_upload)
		log_warning("process %u makes JIT code faster than its names may be sent (%d KiB a "
			    "second), so some of it gets none",
			    runtime->pid, UPLOAD_PER_SECOND >> 10);
	runtime->told_of_upload = true;
	return NULL;
}

static void send_part(void *context, const struct module_id *part, GBytes *file)
{
	Runtime *runtime = context;
	runtime->upload.left -= UPLOAD_PER_PART;
	runtime->host->send(runtime->host->context, part, file);
}

static void end_generation(Runtime *runtime, bool by_rewrite)
{
	if (!runtime->current)
		return;
	generation_free(runtime->previous);
	generation_send(runtime->current, true);
	runtime->previous = g_steal_pointer(&runtime->current);
	runtime->previous_ended_by_rewrite = by_rewrite;
}

/*
 * A JVM writes its whole map anew each time, as a picture of that moment. So the picture names the
 * samples before it, and the samples after it need a generation that the next one can correct.
 */
static void start_over(Runtime *runtime)
{
	runtime->missed_look = false;
	give_up_unread(runtime);
	runtime->behind = false;
	code_table_free(runtime->table);
	runtime->table = code_table_new();
	runtime->untimed.earliest = runtime->last_stamp = 0;
	end_generation(runtime, true);
}

void runtime_use_log(Runtime *runtime, int fd, enum code_format format)
{
	code_log_free(runtime->log);
	runtime->log = code_log_new(fd, format);
	start_over(runtime);
}

const CodeLog *runtime_log(const Runtime *runtime)
{
	return runtime->log;
}

void runtime_look(Runtime *runtime, const struct jit_clock *clock, bool finished)
{
	CodeLog *log = runtime->log;
	struct time_window *untimed = &runtime->untimed;
	uint64_t last_look = runtime->clock.now;
	runtime->clock = *clock;
	runtime->missed_look = false;
	if (!log)
		return;
	allowance_refill(&runtime->reading, clock->now);

	bool read_all = code_log_at_end(log);
	bool may_hold_back = code_log_is_ragged(log) || !code_log_status(log)->st_size;
	if (read_all)
		untimed->earliest = may_hold_back ? untimed->latest : last_look;
	enum log_change change = code_log_refresh(log, finished);
	if (change == LOG_REWRITTEN)
		start_over(runtime);
	if (change != LOG_SAME) {
		uint64_t changed = jit_clock_changed_by(clock, code_log_status(log));
		untimed->latest = changed >= untimed->earliest ? changed : clock->now;
	} else if (runtime->previous_ended_by_rewrite && read_all && !may_hold_back &&
		   clock->now - untimed->latest > SETTLED_NS) {
		g_clear_pointer(&runtime->previous, generation_free);
	}
}

void runtime_miss_look(Runtime *runtime)
{
	runtime->missed_look = true;
}

static struct time_window window_of(const Runtime *runtime, const struct code_event *event)
{
	uint64_t time;
	if (!jit_clock_stamp(&runtime->clock, code_log_stamps(runtime->log), event->stamp, &time))
		return runtime->untimed;
	return (struct time_window){ time - (time > 0), time, .exact = true };
}

static void apply_event(Runtime *runtime, const struct code_event *event, struct time_window when)
{
	if (code_table_size(runtime->table) >= TABLE_MAX)
		code_table_halve(runtime->table);
	const struct code_entry *entry = code_table_apply(runtime->table, event, &when);
	runtime->had_untimed |= !when.exact;
	runtime->last_stamp = when.exact ? when.latest : 0;
	if (runtime->current)
		generation_hear(runtime->current, entry, &when);
	if (runtime->previous_ended_by_rewrite && !when.exact)
		when.earliest = 0;
	if (runtime->previous)
		generation_hear(runtime->previous, entry, &when);
}

static bool read_until(Runtime *runtime, uint64_t time, int64_t *allowance)
{
	for (;;) {
		const struct code_event *event;
		log_as_warning(error_wrap(code_log_peek(runtime->log, allowance, &event),
					  "process %u gets no further names from its jitdump",
					  runtime->pid));
		if (!event)
			return code_log_at_end(runtime->log);
		struct time_window when = window_of(runtime, event);
		if (when.exact && when.latest > time)
			return true;
		apply_event(runtime, event, when);
		code_log_take(runtime->log);
	}
}

bool runtime_advance(Runtime *runtime, uint64_t time)
{
	if (!runtime->log || code_log_at_end(runtime->log))
		return true;
	allowance_refill(&runtime->upload, time);
	int64_t *shared = runtime->host->reading_left;
	int64_t allowed = shared ? MIN(*shared, runtime->reading.left) : INT64_MAX, left = allowed;
	bool in_step = read_until(runtime, time, &left);
	if (shared) {
		*shared -= allowed - left;
		runtime->reading.left -= allowed - left;
	}
	runtime->behind = !in_step && code_log_has_more(runtime->log);
	if (runtime->behind && !runtime->told_of_reading) {
		runtime->told_of_reading = true;
		log_warning("process %u has announced more JIT code than is read at once (then %d "
			    "records a second), so it has no names until the reading has caught up",
			    runtime->pid, RECORDS_PER_SECOND);
	}
	return in_step;
}

Generation *runtime_begin_sample(Runtime *runtime, uint64_t time)
{
	allowance_refill(&runtime->upload, time);
	if (runtime->current && generation_is_spent(runtime->current, time))
		end_generation(runtime, false);
	if (!runtime->current) {
		struct module_id module = runtime->host->new_module(runtime->host->context);
		runtime->current = generation_new(
			&module, &(struct generation_hooks){ runtime, read_name, send_part });
	}
	generation_count_sample(runtime->current, time);
	return runtime->current;
}

struct code_place runtime_place(Runtime *runtime, uint64_t address, uint64_t time)
{
	struct code_range extent;
	struct code_entry *entry = code_table_at(runtime->table, address, &extent);
	if (entry && time < entry->since)
		return (struct code_place){ extent, .blank = true };
	if (!entry || !entry->code.name_size)
		return generation_place_unknown(runtime->current, address, extent, time);
	entry->sampled = true;
	return generation_place(runtime->current, entry, time);
}

void runtime_send(Runtime *runtime, bool last)
{
	if (last)
		give_up_unread(runtime);
	else if (runtime->behind || runtime->missed_look)
		return;
	if (runtime->previous)
		generation_send(runtime->previous, true);
	if (runtime->current)
		generation_send(runtime->current, last);
}

void runtime_disown_untimed(Runtime *runtime)
{
	if (runtime->had_untimed)
		withdraw_since(runtime, 0);
}

size_t runtime_size(const Runtime *runtime)
{
	return code_table_size(runtime->table) +
	       (runtime->current ? generation_size(runtime->current) : 0) +
	       (runtime->previous ? generation_size(runtime->previous) : 0);
}

void runtime_shrink(Runtime *runtime)
{
	if (2 * code_table_size(runtime->table) >= runtime_size(runtime)) {
		code_table_halve(runtime->table);
		return;
	}
	give_up_unread(runtime);
	end_generation(runtime, false);
	g_clear_pointer(&runtime->previous, generation_free);
}
