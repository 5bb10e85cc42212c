#include "agent/symbols/jit/jit.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <xxhash.h>

#include "agent/allowance.h"
#include "agent/capture/procfs.h"
#include "agent/delivery/host_clock.h"
#include "agent/symbols/binary.h"
#include "agent/symbols/identity.h"
#include "agent/symbols/jit/jitdump.h"
#include "agent/symbols/jit/owner.h"
#include "agent/symbols/jit/runtime.h"
#include "shared/files.h"
#include "shared/log.h"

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
	/* A module's id is the recording's seed and a number: even, or odd for a blank module. */
	SEED_SIZE = MODULE_HASH_SIZE - sizeof(uint32_t),
};

/* A process, between execs, that has executable memory of its own making. */
struct tracked {
	uint64_t serial; /* the machine's; 0 after a change of stream */
	struct owner owner;
	bool known_running; /* when it was first seen */
	Runtime *runtime;
	uint64_t born;       /* an older map is another program's */
	uint64_t looked_at;  /* at its log */
	uint64_t checked_at; /* whether it runs */
	uint64_t ended_by;   /* 0 while it runs */
	uint64_t last_sample, last_exit;
	bool shares_pid; /* with an earlier process of an import, so a map may be either's */
	bool told_of_map;
};

struct jit {
	Delivery *delivery;
	const Disguises *disguises;
	bool imported;
	bool has_files; /* /proc and the files are those of the recorded host */
	time_t recording_start, recording_end;
	struct jit_clock recording_clock;
	bool on_perf_clock;
	struct time_conv time_conv;
	struct clock_anchor origin;
	struct module_id seed; /* also the blank module of processes that wait for their names */
	uint32_t modules;
	struct runtime_host host;
	struct allowance reading;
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
	runtime_free(tracked->runtime);
	owner_close(&tracked->owner);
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
	jit->host.reading_left = NULL;
}

Jit *jit_new(Delivery *delivery, const Disguises *disguises, const struct jit_recording *recording)
{
	struct rlimit descriptors = { 0 };
	getrlimit(RLIMIT_NOFILE, &descriptors);
	Jit *jit = g_new(Jit, 1);
	*jit = (Jit){
		.delivery = delivery,
		.disguises = disguises,
		.has_files = procfs_is_own(),
		.origin = host_clock_anchor(),
		.seed = make_seed(recording),
		.host = { jit, new_module, offer_part, &jit->reading.left },
		.reading = allowance_of(RECORDS_AT_ONCE, RECORDS_PER_SECOND),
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
		Runtime *largest = NULL;
		size_t total = 0;
		GHashTableIter all = all_tracked(jit);
		for (struct tracked *tracked; (tracked = next_tracked(&all));) {
			total += runtime_size(tracked->runtime);
			if (!largest || runtime_size(tracked->runtime) > runtime_size(largest))
				largest = tracked->runtime;
		}
		if (total <= FUNCTIONS_MAX)
			return;
		runtime_shrink(largest);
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
	return map_changed_by(map) >= tracked->born;
}

static bool has_dump(const struct tracked *tracked)
{
	const CodeLog *log = runtime_log(tracked->runtime);
	return log && code_log_format(log) == FORMAT_JITDUMP;
}

/* A container that restarts has the same pids, and may have the same /tmp. */
static bool map_has_passed_on(const struct tracked *tracked)
{
	struct stat map;
	if (!tracked->ended_by || has_dump(tracked) || !owner_stat_map(&tracked->owner, &map))
		return false;
	struct clock_anchor now = host_clock_anchor();
	__int128 age =
		now.wall_ns - ((__int128)map.st_mtim.tv_sec * NS_PER_SECOND + map.st_mtim.tv_nsec);
	return now.perf_ns - age > (tracked->last_exit ?: tracked->ended_by);
}

static void find_map(const Jit *jit, struct tracked *tracked)
{
	const CodeLog *log = runtime_log(tracked->runtime);
	struct stat map;
	if (tracked->shares_pid || has_dump(tracked) || !owner_stat_map(&tracked->owner, &map) ||
	    (log && map.st_ino == code_log_status(log)->st_ino) ||
	    !map_is_current(jit, tracked, &map))
		return;
	int fd = owner_open_map(&tracked->owner);
	if (fd >= 0)
		runtime_use_log(tracked->runtime, fd, FORMAT_PERF_MAP);
	else if (!tracked->told_of_map)
		log_warning(
			"/tmp/perf-%u.map of process %u is left unread: it must be a regular "
			"file of the process's user or of root, with one link, that the process "
			"may read",
			tracked->owner.inner_pid, tracked->owner.pid);
	tracked->told_of_map |= fd < 0;
}

static void look(Jit *jit, struct tracked *tracked)
{
	struct jit_clock clock = clock_for(jit, tracked);
	tracked->looked_at = clock.now;
	if (!jit->imported)
		allowance_refill(&jit->reading, clock.now);
	find_map(jit, tracked);
	runtime_look(tracked->runtime, &clock,
		     jit->imported ? !tracked->known_running : tracked->ended_by != 0);
}

/* Never at the cost of a process that is being sampled, or all would take turns. */
static bool make_room(Jit *jit, uint64_t time)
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
	struct owner *owner = &tracked->owner;
	*owner = (struct owner){ .pid = pid, .tmp = -1 };
	tracked->known_running = owner_open(owner, pid, time);
	tracked->born = owner->started;
	if (!jit->imported)
		return;
	/* The recording may be of an earlier boot. */
	time_t age = (time_t)((host_clock_now() - owner->started) / NS_PER_SECOND);
	tracked->known_running &= g_get_real_time() / G_USEC_PER_SEC - age <= jit->recording_end;
	if (tracked->known_running)
		return;
	owner_close(owner);
	*owner = (struct owner){ pid, pid, .reader = { .known = true, .uid = geteuid() },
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
	/* Only the kernel gives a generation, and it reports no mapping that was inherited. */
	return writer == mmap->pid || mmap->inode_generation;
}

static void find_dump(Jit *jit, struct tracked *tracked, const struct mmap_record *mmap)
{
	if (!mmap->inode || has_dump(tracked) || !is_own_dump(tracked, mmap))
		return;
	struct sighting sighting = {
		mmap->pid,  mmap->start,   mmap->start + mmap->size,
		mmap->path, jit->imported, disguises_suspect(jit->disguises, mmap->pid)
	};
	struct binary dump;
	if (!binary_find(&sighting, &(struct file_test){ file_is_mapped, (void *)mmap }, &dump))
		return;
	g_auto(Fd) fd = dump.fd;
	if (!dump_is_current(jit, tracked, fd))
		return;
	runtime_use_log(tracked->runtime, g_steal_fd(&fd), FORMAT_JITDUMP);
	tracked->looked_at = 0;
}

/* For a process that had to make room. Its mappings may be copies of its parent's. */
static void find_earlier_dump(Jit *jit, struct tracked *tracked, const struct process *process)
{
	g_autofree char *name = g_strdup_printf("/jit-%u.dump", tracked->owner.inner_pid);
	for (const struct mapping *at = NULL; (at = process_next_mapping(process, at));) {
		struct mmap_record mmap = mapping_record(at, process->pid);
		if (g_str_has_suffix(mmap.path, name))
			find_dump(jit, tracked, &mmap);
	}
}

/* Records are read late, so a look for one program may have seen the lines of the next. */
static bool has_read_past(const struct tracked *tracked, uint64_t time)
{
	const CodeLog *log = runtime_log(tracked->runtime);
	return log && map_changed_by(code_log_status(log)) >= time;
}

/* NULL if it cannot be tracked. */
static struct tracked *track(Jit *jit, const struct process *process, uint64_t time)
{
	void *key = GUINT_TO_POINTER(process->pid);
	struct tracked *earlier = g_hash_table_lookup(jit->tracked, key);
	if (earlier && (earlier->serial == process->serial ||
			(!earlier->serial && owner_state(&earlier->owner) != OWNER_SUCCEEDED))) {
		earlier->serial = process->serial;
		return earlier;
	}
	if (!jit->has_files || (!earlier && !make_room(jit, time)))
		return NULL;

	struct tracked *tracked = g_new0(struct tracked, 1);
	tracked->serial = process->serial;
	tracked->runtime = runtime_new(&jit->host, process->pid);
	open_owner(jit, tracked, process->pid, time);
	if (earlier && jit->imported) {
		runtime_disown_untimed(earlier->runtime);
		tracked->shares_pid = true;
	} else if (earlier && earlier->owner.birth == tracked->owner.birth) {
		tracked->born = time; /* an exec */
		if (has_read_past(earlier, time))
			runtime_disown_untimed(earlier->runtime);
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
static void look_for_sample(Jit *jit, struct tracked *tracked)
{
	if (jit->imported || has_dump(tracked) || owner_state(&tracked->owner) == OWNER_RUNNING) {
		limit_memory(jit);
		look(jit, tracked);
		return;
	}
	runtime_miss_look(tracked->runtime);
	tracked->looked_at = host_clock_now();
	tracked->checked_at = 0;
}

struct jit_sample jit_begin_sample(Jit *jit, const struct process *process, uint64_t time)
{
	struct jit_sample sample = { .blank = jit->seed, .leave_anonymous = jit->imported };
	struct tracked *tracked = track(jit, process, time);
	if (!tracked)
		return sample;
	tracked->last_sample = MAX(time, 1);
	if (time >= tracked->looked_at)
		look_for_sample(jit, tracked);
	if ((jit->imported && !runtime_log(tracked->runtime)) ||
	    !runtime_advance(tracked->runtime, time))
		return sample;

	sample.runtime = tracked->runtime;
	sample.generation = runtime_begin_sample(tracked->runtime, time);
	sample.blank = *generation_module(sample.generation);
	sample.blank.bytes[SEED_SIZE] |= 1;
	return sample;
}

/* Whether the process is still needed. */
static bool check(Jit *jit, struct tracked *tracked, uint64_t time, uint64_t now)
{
	enum owner_state state = owner_state(&tracked->owner);
	tracked->checked_at = now;
	if (state != OWNER_RUNNING && !tracked->ended_by)
		tracked->ended_by = now;
	bool in_step = true;
	if (tracked->last_sample && state != OWNER_SUCCEEDED && !map_has_passed_on(tracked)) {
		look(jit, tracked);
		in_step = runtime_advance(tracked->runtime, time);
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
		runtime_send(tracked->runtime, last);
}
