#include "agent/walk/publisher.h"

#include "agent/host/host_clock.h"
#include "agent/host/pidfd.h"
#include "agent/walk/eager_rules.h"
#include "shared/files.h"

/* A runtime that has not started by this age is asked again only when it is sampled. */
#define POLLED_AGE_NS (10 * NS_PER_SECOND)
#define CLEAR_INTERVAL_NS (60 * NS_PER_SECOND)

enum {
	/* Published on both sides of a frame whose stack no copy holds, such as rustc's. */
	NEARBY_BYTES = 2 << 20,
	WALK_TIME_US = 2000, /* no walk takes longer */
};

struct publisher {
	WalkPrograms *programs;
	struct code_opener opener;
	Unwinder *unwinder;
	RulePages *pages;
	EagerRules *eager;
	Spaces *spaces;
	Builds *builds;
	struct reading reading;
	uint64_t refused_runtimes; /* a bit for each whose program did not load */

	/* Sets of pids. */
	GHashTable *changed; /* may have a runtime, and have mapped a file or forked */
	GHashTable *polled;  /* have a runtime that is starting */
	uint64_t next_poll, next_clear;
};

Publisher *publisher_new(WalkPrograms *programs, struct code_opener opener)
{
	Publisher *publisher = g_new(Publisher, 1);
	*publisher = (Publisher){
		.programs = programs,
		.opener = opener,
		.unwinder = unwinder_new(architecture_native(), opener),
		.pages = rule_pages_new(walk_programs_maps(programs)),
		.spaces = spaces_new(walk_programs_maps(programs)),
		.builds = builds_new(opener.open, opener.context),
		.reading = reading_start(),
		.changed = g_hash_table_new(NULL, NULL),
		.polled = g_hash_table_new(NULL, NULL),
		.next_poll = UINT64_MAX,
	};
	publisher->eager = eager_rules_new(publisher->pages);
	return publisher;
}

void publisher_free(Publisher *publisher)
{
	if (!publisher)
		return;
	spaces_free(publisher->spaces);
	builds_free(publisher->builds);
	memory_reader_free(publisher->reading.reader);
	eager_rules_free(publisher->eager);
	rule_pages_free(publisher->pages);
	unwinder_free(publisher->unwinder);
	g_hash_table_unref(publisher->changed);
	g_hash_table_unref(publisher->polled);
	g_free(publisher);
}

void publisher_start_stream(Publisher *publisher)
{
	unwinder_free(publisher->unwinder);
	publisher->unwinder = unwinder_new(architecture_native(), publisher->opener);
	spaces_start_stream(publisher->spaces);
}

Unwinder *publisher_unwinder(const Publisher *publisher)
{
	return publisher->unwinder;
}

static bool load_program(Publisher *publisher, Build *build)
{
	uint64_t bit = UINT64_C(1) << build->index;
	if (!(publisher->refused_runtimes & bit)) {
		g_autoptr(Error) err = walk_programs_add(publisher->programs, build->index + 1,
							 build->runtime->program);
		publisher->refused_runtimes |= err ? bit : 0;
	}
	if (publisher->refused_runtimes & bit)
		build_set_problem(build, "this kernel refuses the BPF program for it");
	return !(publisher->refused_runtimes & bit);
}

/* before may be NULL, and so may the result, which the caller unrefs. */
static Attachment *attach(Publisher *publisher, const struct process *process, Attachment *before)
{
	const struct mapping *code = NULL;
	Build *build = builds_find(publisher->builds, process, &code);
	bool fits = before && attachment_fits(before, process);
	if (build && build->layouts && (!fits || build->index < before->build->index) &&
	    load_program(publisher, build))
		return attachment_new(&publisher->reading, build, code);
	return fits ? attachment_ref(before) : NULL;
}

static void poll_later(Publisher *publisher, uint32_t pid, const Attachment *attachment)
{
	if (attachment->state != RUNTIME_STARTING ||
	    attachment->configure_at - attachment->attached_at >= POLLED_AGE_NS)
		return;
	g_hash_table_add(publisher->polled, GUINT_TO_POINTER(pid));
	publisher->next_poll = MIN(publisher->next_poll, attachment->configure_at);
}

static void prepare_runtime(Publisher *publisher, const struct process *process,
			    Attachment *attachment, struct space *space)
{
	if (attachment->build->runtime->unwinds)
		eager_rules_add(publisher->eager, process->pid);
	if (host_clock_now() >= attachment->configure_at)
		attachment_configure(attachment, process->pid);
	poll_later(publisher, process->pid, attachment);
	if (!attachment_is_ready(attachment))
		return;
	space->program = attachment->build->index + 1;
	memcpy(space->config, attachment->config, sizeof(space->config));
}

static bool have_same_content(const struct space *a, const struct space *b)
{
	size_t start = offsetof(struct space, program);
	return memcmp((const char *)a + start, (const char *)b + start, sizeof(*a) - start) == 0;
}

/* Without frames, it leaves a process alone that has no runtime and has never been bound. */
static void publish_space(Publisher *publisher, const struct process *process,
			  struct native_frames frames, bool binds_again)
{
	g_hash_table_remove(publisher->changed, GUINT_TO_POINTER(process->pid));
	g_auto(Fd) pidfd = pidfd_for((pid_t)process->pid);
	if (pidfd < 0)
		return;
	struct space_slot *own = spaces_find_own(publisher->spaces, process);
	g_autoptr(Attachment) attachment = attach(publisher, process, own ? own->attachment : NULL);
	if (!attachment && !frames.count && !spaces_find_pid(publisher->spaces, process->pid))
		return;

	struct space space = { .address_mask =
				       process_address_mask(process, architecture_native()) };
	if (attachment)
		prepare_runtime(publisher, process, attachment, &space);
	space_mappings_list(&space, publisher->pages, process, frames, own ? own->space : NULL);
	if (own && own->attachment == attachment && have_same_content(own->space, &space)) {
		own->version = process->version;
		if (binds_again)
			spaces_bind(publisher->spaces, own, pidfd);
		return;
	}
	spaces_bind(publisher->spaces, spaces_add(publisher->spaces, process, &space, attachment),
		    pidfd);
}

void publisher_note_mapping(Publisher *publisher, const struct mmap_record *mmap)
{
	if ((int32_t)mmap->pid <= 0 || mmap->module.kind == MODULE_JIT ||
	    mmap->module.kind == MODULE_UNIDENTIFIED)
		return;
	const struct space_slot *slot = spaces_find_pid(publisher->spaces, mmap->pid);
	if ((slot && slot->attachment) || !builds_rule_out(publisher->builds, &mmap->module))
		g_hash_table_add(publisher->changed, GUINT_TO_POINTER(mmap->pid));
}

/* A daemon may have lost the parent whose space it used, and its children would then have none. */
void publisher_note_fork(Publisher *publisher, const struct process *parent)
{
	if ((int32_t)parent->pid > 0 && !spaces_find_own(publisher->spaces, parent))
		g_hash_table_add(publisher->changed, GUINT_TO_POINTER(parent->pid));
}

typedef void process_visitor(Publisher *publisher, const struct process *process);

/* Empties the set first, so that the visitor may add to it. */
static void take_processes(Publisher *publisher, const Machine *machine, GHashTable **pids,
			   process_visitor *visitor)
{
	if (!g_hash_table_size(*pids))
		return;
	g_autoptr(GHashTable) taken = *pids;
	*pids = g_hash_table_new(NULL, NULL);
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, taken);
	for (void *pid; g_hash_table_iter_next(&iterator, &pid, NULL);) {
		const struct process *process =
			machine_find_process(machine, GPOINTER_TO_UINT(pid));
		if (process)
			visitor(publisher, process);
	}
}

static void look_again(Publisher *publisher, const struct process *process)
{
	publish_space(publisher, process, (struct native_frames){ 0 }, false);
}

static void poll_runtime(Publisher *publisher, const struct process *process)
{
	const struct space_slot *own = spaces_find_own(publisher->spaces, process);
	if (own && own->attachment && host_clock_now() < own->attachment->configure_at)
		poll_later(publisher, process->pid, own->attachment);
	else
		look_again(publisher, process);
}

static void start_anew(Publisher *publisher)
{
	spaces_list_runtimes(publisher->spaces, publisher->changed);
	spaces_clear(publisher->spaces);
	g_usleep(WALK_TIME_US);
	rule_pages_clear(publisher->pages);
}

void publisher_advance(Publisher *publisher, const Machine *machine)
{
	uint64_t now = host_clock_now();
	unwinder_close_idle_files(publisher->unwinder, now);
	if (rule_pages_are_full(publisher->pages) && now >= publisher->next_clear) {
		publisher->next_clear = now + CLEAR_INTERVAL_NS;
		start_anew(publisher);
	}
	take_processes(publisher, machine, &publisher->changed, look_again);
	if (now >= publisher->next_poll) {
		publisher->next_poll = UINT64_MAX;
		take_processes(publisher, machine, &publisher->polled, poll_runtime);
	}
	eager_rules_publish_slice(publisher->eager, publisher->unwinder, machine);
}

uint64_t publisher_next_advance(const Publisher *publisher)
{
	return eager_rules_are_done(publisher->eager) ? publisher->next_poll : 0;
}

struct checked_walk publisher_check(Publisher *publisher, const struct process *process,
				    uint32_t space, struct native_frames *frames)
{
	struct space_slot *slot = spaces_find(publisher->spaces, space);
	if (slot)
		slot->used = true;
	/* The process may have run another program just before it was bound. */
	if (!slot ||
	    (slot->pid == process->pid && slot->serial && slot->serial != process->serial)) {
		frames->count = MIN(frames->count, 1);
		return (struct checked_walk){ .right = !space };
	}
	Attachment *attachment = slot->space->program ? slot->attachment : NULL;
	/* Only a runtime that unwinds takes frames that the space does not list. */
	if (slot->version == process->version &&
	    !(attachment && attachment->build->runtime->unwinds))
		return (struct checked_walk){ true,
					      attachment ? attachment_ref(attachment) : NULL };
	bool right = space_mappings_confirm(slot->space, publisher->pages, process, frames);
	if (attachment && !attachment_fits(attachment, process))
		return (struct checked_walk){ false };
	return (struct checked_walk){ right, attachment ? attachment_ref(attachment) : NULL };
}

static bool is_due(const struct space_slot *slot, uint64_t time)
{
	return slot && slot->attachment && time >= slot->attachment->configure_at;
}

static bool serves(Publisher *publisher, const struct space_slot *slot,
		   const struct process *process, const struct finished_walk *walk)
{
	return slot && !is_due(slot, walk->time) &&
	       (!slot->attachment || attachment_fits(slot->attachment, process)) &&
	       space_mappings_cover(slot->space, publisher->pages, process, walk->frames);
}

static void publish_around(Publisher *publisher, const struct process *process, uint64_t address,
			   uint64_t reach)
{
	const struct mapping *mapping = process_find_mapping(process, address);
	if (!mapping)
		return;
	struct table_request request = { process, mapping, architecture_native(),
					 host_clock_now() };
	for (uint64_t into = 0; into <= 2 * reach; into += 1 << CODE_PAGE_BITS) {
		uint64_t at = address - reach + into;
		if (at >= mapping->start && at < mapping->end)
			rule_pages_publish(publisher->pages, publisher->unwinder, &request, at);
	}
}

void publisher_follow(Publisher *publisher, const struct process *process,
		      const struct finished_walk *walk)
{
	struct space_slot *walked = spaces_find(publisher->spaces, walk->space);
	bool changed = g_hash_table_size(publisher->changed) &&
		       g_hash_table_contains(publisher->changed, GUINT_TO_POINTER(process->pid));
	if (G_LIKELY(!walk->missed && !changed && !is_due(walked, walk->time)))
		return;

	for (size_t i = 0; walk->missed && i < walk->frames.count; i++)
		publish_around(publisher, process, native_frames_instruction(walk->frames, i),
			       walk->outgrew_copy ? NEARBY_BYTES : 0);
	/* A forked child walks by its parent's space for as long as that serves. */
	struct space_slot *own = spaces_find_own(publisher->spaces, process);
	struct space_slot *inherited = walked && walked->pid != process->pid ? walked : NULL;
	bool unbound = own && own != walked && walk->time > own->bound_at;
	if (changed || unbound || !serves(publisher, own ?: inherited, process, walk))
		publish_space(publisher, process, walk->frames, unbound);
}

/* The build whose frames the process's next walks will list, and its file; or NULL. */
static const Build *find_build(Publisher *publisher, const struct process *process, bool missed,
			       const struct module_id **module)
{
	const struct space_slot *own = spaces_find_own(publisher->spaces, process);
	if (own && own->space->program) {
		*module = &own->attachment->module;
		return own->attachment->build;
	}
	/* It may have ended before it could get a space. */
	const struct mapping *code = NULL;
	const Build *build = missed && !own ? builds_find(publisher->builds, process, &code) : NULL;
	if (!build || build->problem)
		return NULL;
	*module = &code->module;
	return build;
}

bool publisher_has_runtime(Publisher *publisher, const struct process *process)
{
	const struct module_id *module;
	return find_build(publisher, process, true, &module);
}

const struct space_slot *publisher_find_runtime(Publisher *publisher, const struct process *process)
{
	if (!publisher_has_runtime(publisher, process))
		return NULL;
	const struct space_slot *own = spaces_find_own(publisher->spaces, process);
	if (!own || is_due(own, host_clock_now())) {
		look_again(publisher, process);
		own = spaces_find_own(publisher->spaces, process);
	}
	return own && own->space->program ? own : NULL;
}

bool publisher_meets_runtime(Publisher *publisher, const struct process *process,
			     const struct finished_walk *walk, size_t first)
{
	const struct module_id *module;
	const Build *build = find_build(publisher, process, walk->missed, &module);
	for (size_t i = first; build && i < walk->frames.count; i++) {
		const struct mapping *mapping =
			process_find_mapping(process, native_frames_instruction(walk->frames, i));
		if (mapping && build_may_run_in(build, module, mapping))
			return true;
	}
	return false;
}

json_t *publisher_describe_runtimes(const Publisher *publisher)
{
	return builds_describe(publisher->builds);
}
