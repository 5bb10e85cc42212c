#include "agent/runtimes/jit/jit.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <xxhash.h>

#include "agent/host/host_clock.h"
#include "agent/host/procfs.h"
#include "agent/runtimes/jit/jit_process.h"
#include "agent/runtimes/jit/jitdump.h"
#include "agent/runtimes/jit/map_owner.h"
#include "agent/symbols/binary.h"
#include "agent/symbols/file_id.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/token_bucket.h"

#define CHECK_INTERVAL_NS (500 * NS_PER_MS)
#define IDLE_NS (60 * NS_PER_SECOND)

/* For a recording that is placed by its file's time, which is when perf had finished. */
#define RECORDING_SLACK_S 10

enum {
	PROCESSES_MAX = 1024,
	DESCRIPTOR_SHARE = 16, /* a process takes two */
	FUNCTIONS_MAX = 1 << 19,
	RECORDS_AT_ONCE = 1 << 19,
	RECORDS_PER_SECOND = 1 << 17,
	/*
	 * A module's id is the recording's seed and a number: even, or odd for an unnamed module.
	 */
	SEED_SIZE = MODULE_HASH_SIZE - sizeof(uint32_t),
};

/* A process, between two execs, that has anonymous executable memory. */
struct tracked {
	uint64_t serial; /* the machine's; 0 after a change of stream */
	struct map_owner owner;
	bool known_running; /* when it was first seen */
	JitProcess *jit_process;
	uint64_t started;    /* an older map is another program's */
	uint64_t polled_at;  /* at its log */
	uint64_t checked_at; /* whether it runs */
	uint64_t ended_by;   /* 0 while it runs */
	uint64_t last_sample, last_exit;
	bool shares_pid; /* with an earlier process of an import, so a map may be either's */
	bool warned_of_map;
};

struct jit {
	Delivery *delivery;
	const UntrustedPids *untrusted_pids;
	bool imported;
	bool has_files; /* /proc and the files are those of the recorded host */
	time_t recording_start, recording_end;
	struct jit_clock recording_clock;
	bool on_perf_clock;
	struct time_conv time_conv;
	struct clock_anchor origin;
	struct module_id seed; /* also the unnamed module of processes that wait for their names */
	uint32_t modules;
	struct jit_process_hooks hooks;
	struct token_bucket reading;
	GHashTable *tracked; /* by pid */
	unsigned tracked_max;
};

static struct module_id new_module(void *context)
{
	Jit *jit = context;
	struct module_id module = jit->seed;
	store_u32(module.bytes + SEED_SIZE, jit->modules += 2);
	return module;
}

static struct error *write_part(void *file, int fd)
{
	return fd_write_all(fd, span_of_bytes(file), "the names of JIT code");
}

static void release_part(void *file)
{
	g_bytes_unref(file);
}

static void offer_part(void *context, const struct module_id *part, GBytes *file)
{
	delivery_offer_symbols(((Jit *)context)->delivery,
			       &(struct symbol_offer){ *part, write_part, release_part, file });
}

static GHashTableIter all_tracked(const Jit *jit)
{
	GHashTableIter all;
	g_hash_table_iter_init(&all, jit->tracked);
	return all;
}

static struct tracked *next_tracked(GHashTableIter *all)
{
	void *tracked;
	return g_hash_table_iter_next(all, NULL, &tracked) ? tracked : NULL;
}

static void tracked_free(void *data)
{
	struct tracked *tracked = data;
	jit_process_free(tracked->jit_process);
	map_owner_close(&tracked->owner);
	g_free(tracked);
}

/* An import that is resumed must make the same ids. */
static struct module_id make_seed(const struct jit_recording *recording)
{
	g_autofree char *text = recording ? g_strdup(recording->stream_id) : g_uuid_string_random();
	XXH128_canonical_t hash;
	XXH128_canonicalFromHash(&hash, XXH3_128bits(text, strlen(text)));
	store_u32(hash.digest + SEED_SIZE, 0);
	return module_id_make(MODULE_JIT, hash.digest, sizeof(hash.digest));
}

static void take_recording(Jit *jit, const struct jit_recording *recording)
{
	const struct perf_event_attr *attr = recording->attr;
	jit->imported = true;
	jit->has_files &= g_strcmp0(recording->hostname, g_get_host_name()) == 0;
	jit->recording_start = recording->start_wall_ns / NS_PER_SECOND - RECORDING_SLACK_S;
	jit->recording_end = recording->end_wall_ns / NS_PER_SECOND + RECORDING_SLACK_S;
	jit->recording_clock.now = JIT_CLOCK_PAST;
	jit->recording_clock.monotonic = attr->use_clockid && attr->clockid == CLOCK_MONOTONIC;
	jit->on_perf_clock = !attr->use_clockid;
	jit->hooks.read_tokens = NULL;
}

Jit *jit_new(Delivery *delivery, const UntrustedPids *untrusted_pids,
	     const struct jit_recording *recording)
{
	struct rlimit descriptors = { 0 };
	getrlimit(RLIMIT_NOFILE, &descriptors);
	Jit *jit = g_new(Jit, 1);
	*jit = (Jit){
		.delivery = delivery,
		.untrusted_pids = untrusted_pids,
		.has_files = procfs_is_own(),
		.origin = host_clock_anchor(),
		.seed = make_seed(recording),
		.hooks = { jit, new_module, offer_part, &jit->reading.left },
		.reading = token_bucket_full(RECORDS_AT_ONCE, RECORDS_PER_SECOND),
		.tracked = g_hash_table_new_full(NULL, NULL, NULL, tracked_free),
		.tracked_max = MIN(descriptors.rlim_cur / DESCRIPTOR_SHARE, PROCESSES_MAX),
	};
	if (recording)
		take_recording(jit, recording);
	return jit;
}

void jit_free(Jit *jit)
{
	if (!jit)
		return;
	g_hash_table_unref(jit->tracked);
	g_free(jit);
}

void jit_start_stream(Jit *jit, const struct time_conv *time_conv)
{
	jit->time_conv = *time_conv;
	/* It leads to perf's own clock, and says nothing of another. */
	if (jit->on_perf_clock)
		jit->recording_clock.counter = *time_conv;
	GHashTableIter all = all_tracked(jit);
	for (struct tracked *tracked; (tracked = next_tracked(&all));)
		tracked->serial = 0;
}

static bool is_code_memory(const char *path)
{
	static const char *const prefixes[] = { "//anon", "/dev/zero", "/anon_hugepage",
						"[anon:", "/memfd:" };
	for (size_t i = 0; i < G_N_ELEMENTS(prefixes); i++)
		if (g_str_has_prefix(path, prefixes[i]))
			return true;
	return false;
}

bool jit_covers(const Jit *jit, const struct mapping *mapping)
{
	if (mapping->module.kind == MODULE_UNIDENTIFIED)
		return is_code_memory(mapping->path);
	return mapping->module.kind == MODULE_JIT &&
	       memcmp(mapping->module.bytes, jit->seed.bytes, SEED_SIZE) == 0;
}

static struct jit_clock clock_for(const Jit *jit, const struct tracked *tracked)
{
	struct jit_clock clock = jit->recording_clock;
	if (!jit->imported) {
		struct clock_anchor now = host_clock_anchor();
		clock = jit_clock_live(&jit->time_conv, &jit->origin, &now);
	}
	clock.monotonic_shift = tracked->owner.monotonic_shift;
	return clock;
}

/* Makes the largest holders forget functions, until all fit. */
static void limit_memory(Jit *jit)
{
	for (;;) {
		JitProcess *largest = NULL;
		size_t total = 0;
		GHashTableIter all = all_tracked(jit);
		for (struct tracked *tracked; (tracked = next_tracked(&all));) {
			total += jit_process_size(tracked->jit_process);
			if (!largest ||
			    jit_process_size(tracked->jit_process) > jit_process_size(largest))
				largest = tracked->jit_process;
		}
		if (total <= FUNCTIONS_MAX)
			return;
		jit_process_shrink(largest);
	}
}

static uint64_t map_changed_by(const struct stat *map)
{
	struct clock_anchor now = host_clock_anchor();
	struct jit_clock clock = { .now = now.perf_ns, .wall_ns = now.wall_ns };
	return jit_clock_changed_by(&clock, map);
}

/* An import's process that has ended has left no trace but the times of its map. */
static bool map_is_current(const Jit *jit, const struct tracked *tracked, const struct stat *map)
{
	if (!tracked->known_running)
		return map->st_mtime >= jit->recording_start && map->st_mtime <= jit->recording_end;
	return map_changed_by(map) >= tracked->started;
}

static bool has_dump(const struct tracked *tracked)
{
	const CodeLog *log = jit_process_log(tracked->jit_process);
	return log && code_log_format(log) == FORMAT_JITDUMP;
}

/* A container that restarts has the same pids, and may have the same /tmp. */
static bool map_was_reused(const struct tracked *tracked)
{
	struct stat map;
	if (!tracked->ended_by || has_dump(tracked) || !map_owner_stat_file(&tracked->owner, &map))
		return false;
	struct clock_anchor now = host_clock_anchor();
	__int128 age =
		now.wall_ns - ((__int128)map.st_mtim.tv_sec * NS_PER_SECOND + map.st_mtim.tv_nsec);
	return now.perf_ns - age > (tracked->last_exit ?: tracked->ended_by);
}

static void find_map(const Jit *jit, struct tracked *tracked)
{
	const CodeLog *log = jit_process_log(tracked->jit_process);
	struct stat map;
	if (tracked->shares_pid || has_dump(tracked) ||
	    !map_owner_stat_file(&tracked->owner, &map) ||
	    (log && map.st_ino == code_log_status(log)->st_ino) ||
	    !map_is_current(jit, tracked, &map))
		return;
	int fd = map_owner_open_file(&tracked->owner);
	if (fd >= 0)
		jit_process_use_log(tracked->jit_process, fd, FORMAT_PERF_MAP);
	else if (!tracked->warned_of_map)
		log_warning(
			"/tmp/perf-%u.map of process %u is left unread: it must be a regular "
			"file of the process's user or of root, with one link, that the process "
			"may read",
			tracked->owner.inner_pid, tracked->owner.pid);
	tracked->warned_of_map |= fd < 0;
}

static void poll_log(Jit *jit, struct tracked *tracked)
{
	struct jit_clock clock = clock_for(jit, tracked);
	tracked->polled_at = clock.now;
	if (!jit->imported)
		token_bucket_refill(&jit->reading, clock.now);
	find_map(jit, tracked);
	jit_process_poll(tracked->jit_process, &clock,
			 jit->imported ? !tracked->known_running : tracked->ended_by != 0);
}

/* A process that is being sampled is never evicted, or all would evict each other in turn. */
static bool evict_idlest(Jit *jit, uint64_t time)
{
	if (g_hash_table_size(jit->tracked) < jit->tracked_max)
		return true;
	const struct tracked *idlest = NULL;
	GHashTableIter all = all_tracked(jit);
	for (struct tracked *tracked; (tracked = next_tracked(&all));)
		if (!idlest || tracked->last_sample < idlest->last_sample)
			idlest = tracked;
	return idlest && (!idlest->last_sample || time > idlest->last_sample + IDLE_NS) &&
	       g_hash_table_remove(jit->tracked, GUINT_TO_POINTER(idlest->owner.pid));
}

static void open_owner(const Jit *jit, struct tracked *tracked, uint32_t pid, uint64_t time)
{
	struct map_owner *owner = &tracked->owner;
	*owner = (struct map_owner){ .pid = pid, .tmp = -1 };
	tracked->known_running = map_owner_open(owner, pid, time);
	tracked->started = owner->started;
	if (!jit->imported)
		return;
	/* The recording may be of an earlier boot. */
	time_t age = (time_t)((host_clock_now() - owner->started) / NS_PER_SECOND);
	tracked->known_running &= g_get_real_time() / G_USEC_PER_SEC - age <= jit->recording_end;
	if (tracked->known_running)
		return;
	map_owner_close(owner);
	*owner = (struct map_owner){ pid, pid, .credentials = { .known = true, .uid = geteuid() },
				     .tmp = open("/tmp", O_PATH | O_DIRECTORY | O_CLOEXEC) };
}

/* A later run can have written the same file, and only time stamps would tell. */
static bool dump_is_current(const Jit *jit, const struct tracked *tracked, int fd)
{
	struct stat dump;
	return !jit->imported || tracked->known_running || jit->recording_clock.monotonic ||
	       (fstat(fd, &dump) == 0 && dump.st_mtime <= jit->recording_end);
}

/* A fork leaves the parent's jitdump mapped in the child, whose code it does not describe. */
static bool is_own_dump(const struct tracked *tracked, const struct mmap_record *mmap)
{
	uint32_t writer = jitdump_marker_pid(mmap->path);
	if (!writer)
		return false;
	if (tracked->known_running)
		return writer == tracked->owner.inner_pid;
	/*
	 * Only the kernel's records have an inode generation, and none reports an inherited
	 * mapping.
	 */
	return writer == mmap->pid || mmap->inode_generation;
}

static void find_dump(Jit *jit, struct tracked *tracked, const struct mmap_record *mmap)
{
	if (!mmap->inode || has_dump(tracked) || !is_own_dump(tracked, mmap))
		return;
	struct binary_lookup lookup = {
		mmap->pid,  mmap->start,   mmap->start + mmap->size,
		mmap->path, jit->imported, untrusted_pids_contain(jit->untrusted_pids, mmap->pid)
	};
	struct binary dump;
	if (!binary_find(&lookup, &(struct file_test){ file_is_mapped, (void *)mmap }, &dump))
		return;
	g_auto(Fd) fd = dump.fd;
	if (!dump_is_current(jit, tracked, fd))
		return;
	jit_process_use_log(tracked->jit_process, fd_steal(&fd), FORMAT_JITDUMP);
	tracked->polled_at = 0;
}

/* Finds the jitdump of a process that was evicted. Its mappings may be copies of its parent's. */
static void find_earlier_dump(Jit *jit, struct tracked *tracked, const struct process *process)
{
	g_autofree char *name = g_strdup_printf("/jit-%u.dump", tracked->owner.inner_pid);
	for (const struct mapping *at = NULL; (at = process_next_mapping(process, at));) {
		struct mmap_record mmap = mapping_record(at, process->pid);
		if (g_str_has_suffix(mmap.path, name))
			find_dump(jit, tracked, &mmap);
	}
}

/* Records are read late, so a poll for one program may have seen the lines of the next. */
static bool has_read_past(const struct tracked *tracked, uint64_t time)
{
	const CodeLog *log = jit_process_log(tracked->jit_process);
	return log && map_changed_by(code_log_status(log)) >= time;
}

/* NULL if it cannot be tracked. */
static struct tracked *track(Jit *jit, const struct process *process, uint64_t time)
{
	void *key = GUINT_TO_POINTER(process->pid);
	struct tracked *earlier = g_hash_table_lookup(jit->tracked, key);
	if (earlier &&
	    (earlier->serial == process->serial ||
	     (!earlier->serial && map_owner_state(&earlier->owner) != OWNER_PID_REUSED))) {
		earlier->serial = process->serial;
		return earlier;
	}
	if (!jit->has_files || (!earlier && !evict_idlest(jit, time)))
		return NULL;

	struct tracked *tracked = g_new0(struct tracked, 1);
	tracked->serial = process->serial;
	tracked->jit_process = jit_process_new(&jit->hooks, process->pid);
	open_owner(jit, tracked, process->pid, time);
	if (earlier && jit->imported) {
		jit_process_withdraw_untimed(earlier->jit_process);
		tracked->shares_pid = true;
	} else if (earlier && earlier->owner.start_ticks == tracked->owner.start_ticks) {
		tracked->started = time; /* an exec */
		if (has_read_past(earlier, time))
			jit_process_withdraw_untimed(earlier->jit_process);
	}
	g_hash_table_insert(jit->tracked, key, tracked);
	if (!jit->imported)
		find_earlier_dump(jit, tracked, process);
	return tracked;
}

/* Samples are read late, when the process may have gone. Its mappings are read at once. */
void jit_follow_mmap(Jit *jit, const struct process *process, const struct mmap_record *mmap)
{
	bool marker = jitdump_marker_pid(mmap->path) != 0;
	if (mmap->module.size || (!marker && !is_code_memory(mmap->path)))
		return;
	struct tracked *tracked = track(jit, process, mmap->time);
	if (tracked && marker)
		find_dump(jit, tracked, mmap);
}

void jit_follow_exit(Jit *jit, uint32_t pid, uint64_t time)
{
	struct tracked *tracked = g_hash_table_lookup(jit->tracked, GUINT_TO_POINTER(pid));
	if (tracked)
		tracked->last_exit = time;
}

/* Only its EXIT, which is still to come, tells whether an ended process's map is still its own. */
static void poll_for_sample(Jit *jit, struct tracked *tracked)
{
	if (jit->imported || has_dump(tracked) ||
	    map_owner_state(&tracked->owner) == OWNER_RUNNING) {
		limit_memory(jit);
		poll_log(jit, tracked);
		return;
	}
	jit_process_skip_poll(tracked->jit_process);
	tracked->polled_at = host_clock_now();
	tracked->checked_at = 0;
}

struct jit_sample jit_begin_sample(Jit *jit, const struct process *process, uint64_t time)
{
	struct jit_sample sample = { .unnamed = jit->seed, .leave_anonymous = jit->imported };
	struct tracked *tracked = track(jit, process, time);
	if (!tracked)
		return sample;
	tracked->last_sample = MAX(time, 1);
	if (time >= tracked->polled_at)
		poll_for_sample(jit, tracked);
	if ((jit->imported && !jit_process_log(tracked->jit_process)) ||
	    !jit_process_advance(tracked->jit_process, time))
		return sample;

	sample.jit_process = tracked->jit_process;
	sample.generation = jit_process_begin_sample(tracked->jit_process, time);
	sample.unnamed = *generation_module(sample.generation);
	sample.unnamed.bytes[SEED_SIZE] |= 1;
	return sample;
}

/* Whether the process is still needed. */
static bool check(Jit *jit, struct tracked *tracked, uint64_t time, uint64_t now)
{
	enum map_owner_state state = map_owner_state(&tracked->owner);
	tracked->checked_at = now;
	if (state != OWNER_RUNNING && !tracked->ended_by)
		tracked->ended_by = now;
	bool in_step = true;
	if (tracked->last_sample && state != OWNER_PID_REUSED && !map_was_reused(tracked)) {
		poll_log(jit, tracked);
		in_step = jit_process_advance(tracked->jit_process, time);
	}
	return !tracked->ended_by || time <= tracked->ended_by + (in_step ? 0 : IDLE_NS);
}

void jit_advance(Jit *jit, uint64_t time, bool last)
{
	uint64_t now = host_clock_now();
	GHashTableIter all = all_tracked(jit);
	for (struct tracked *tracked; (tracked = next_tracked(&all));) {
		uint64_t interval =
			tracked->last_sample ? CHECK_INTERVAL_NS : 4 * CHECK_INTERVAL_NS;
		if ((last || now - tracked->checked_at >= interval) &&
		    !check(jit, tracked, time, now))
			g_hash_table_iter_remove(&all);
	}
	limit_memory(jit);
}

void jit_send(Jit *jit, bool last)
{
	GHashTableIter all = all_tracked(jit);
	for (struct tracked *tracked; (tracked = next_tracked(&all));)
		jit_process_send(tracked->jit_process, last);
}
