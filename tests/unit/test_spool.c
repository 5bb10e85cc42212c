#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "agent/delivery/spool.h"
#include "agent/delivery/tombstones.h"
#include "tests/unit/unit.h"

#define STREAM "0123456789abcdef0123456789abcdef"
#define OTHER_STREAM "fedcba9876543210fedcba9876543210"
#define MODULE "00112233445566778899"

enum {
	PADDING = 15000,
	CHUNK_FOOTPRINT = 16384,
	SWEPT_CHUNKS = 6,
	SEQUENCES_MAX = 1000,
};

/* The spool's calls that change the disk end up here, and the chosen one goes wrong. */
static struct {
	enum {
		FAULT_ONCE,
		FAULT_LASTING,
		FAULT_DEATH,
	} kind;
	int errnum;
	int countdown; /* 0 for none */
	bool met;
} fault;

static bool call_fails(void)
{
	bool now = fault.countdown && --fault.countdown == 0;
	fault.met |= now;
	if (now && fault.kind == FAULT_DEATH)
		raise(SIGKILL);
	errno = fault.errnum;
	return now || (fault.met && fault.kind == FAULT_LASTING);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
ssize_t write(int fd, const void *data, size_t size)
{
	/* Writes are short too, so that a fault can come in the middle of a file. */
	return call_fails() ? -1 : syscall(SYS_write, fd, data, MIN(size, PADDING / 2));
}

int fsync(int fd)
{
	return call_fails() ? -1 : 0;
}

int fdatasync(int fd)
{
	return call_fails() ? -1 : 0;
}

int renameat(int from_dir, const char *from, int to_dir, const char *to)
{
	return call_fails() ? -1 : renameat2(from_dir, from, to_dir, to, 0);
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static Spool *open_spool(const char *path, unsigned chunks)
{
	/* One block more, for tombstones. */
	struct delivery_options options = { .spool = path,
					    .spool_max = chunks * CHUNK_FOOTPRINT + 4096 };
	Spool *spool = NULL;
	assert_null(spool_open(&options, &spool));
	return spool;
}

static struct error *add_chunk(Spool *spool, const char *stream, uint64_t sequence,
			       enum spool_overflow overflow)
{
	g_autoptr(Envelope) envelope = envelope_new();
	g_free(envelope->host);
	envelope->host = g_strdup("alpha");
	g_strlcpy(envelope->stream_id, stream, sizeof(envelope->stream_id));
	envelope->sequence = sequence;
	struct envelope_event event = { .name = g_strdup("cpu-clock"), .speed = 1 };
	g_array_append_val(envelope->events, event);
	GByteArray *bytes = g_byte_array_new();
	envelope_write(bytes, envelope);
	put_zeros(bytes, PADDING);
	g_autoptr(GBytes) file = g_byte_array_free_to_bytes(bytes);
	return spool_add_chunk(spool, envelope, file, overflow);
}

static void add_chunks(Spool *spool, const char *stream, unsigned count)
{
	for (unsigned sequence = 0; sequence < count; sequence++)
		assert_null(add_chunk(spool, stream, sequence, SPOOL_DROP));
}

static void mark_fates(struct span bytes, bool dropped, char *fates)
{
	struct cursor input = cursor_over(bytes);
	do {
		g_autoptr(Envelope) envelope = NULL;
		assert_null(envelope_read(&input, &envelope));
		assert_int_equal(envelope->dropped, dropped);
		assert_in_range(envelope->sequence, 0, SEQUENCES_MAX - 1);
		fates[envelope->sequence] = dropped ? 't' : 'c';
	} while (dropped && cursor_left(&input));
	assert_int_equal(cursor_left(&input), dropped ? 0 : PADDING);
}

/* Empties the spool. For each sequence number, 'c' is a chunk, 't' a tombstone and '-' neither. */
static char *drain(Spool *spool, unsigned count)
{
	char *fates = g_strnfill(SEQUENCES_MAX, '-');
	for (int kind = SPOOL_TOMBSTONES; kind >= SPOOL_CHUNK; kind--) {
		for (char *name; (name = spool_next(spool, kind, false)); g_free(name)) {
			g_autoptr(GBytes) content = NULL;
			g_autoptr(GByteArray) unpacked = NULL;
			assert_null(spool_read(spool, name, &content));
			if (kind == SPOOL_TOMBSTONES)
				assert_null(tombstones_unpack(span_of_bytes(content), &unpacked));
			mark_fates(unpacked ? span_of_array(unpacked) : span_of_bytes(content),
				   kind == SPOOL_TOMBSTONES, fates);
			spool_remove(spool, name);
		}
	}
	fates[count] = '\0';
	return fates;
}

static void assert_drains_as(Spool *spool, const char *expected)
{
	g_autofree char *fates = drain(spool, strlen(expected));
	assert_string_equal(fates, expected);
}

/* Of everything but the version and the lock. */
static uint64_t bytes_on_disk(const char *path)
{
	g_autoptr(GDir) listing = g_dir_open(path, 0, NULL);
	uint64_t total = 0;
	for (const char *name; (name = g_dir_read_name(listing));) {
		g_autofree char *file = g_build_filename(path, name, NULL);
		struct stat status;
		assert_int_equal(stat(file, &status), 0);
		assert_int_equal(status.st_mode & 0777, 0600);
		total += strchr(name, '.') ? MAX(status.st_size, 1) : 0;
	}
	return total;
}

static void the_newest_chunk_goes_first_after_a_restart(void **state)
{
	Spool *first = open_spool("spool", 20);
	add_chunks(first, STREAM, 12);
	spool_free(first);
	g_autoptr(Spool) spool = open_spool("spool", 20);
	g_autofree char *newest = spool_next(spool, SPOOL_CHUNK, false);
	assert_string_equal(newest, STREAM "-0000000011.lz4");
	spool_postpone(spool, newest);
	g_autofree char *next = spool_next(spool, SPOOL_CHUNK, false);
	assert_string_equal(next, STREAM "-0000000010.lz4");
	assert_drains_as(spool, "cccccccccccc");
	assert_int_equal(bytes_on_disk("spool"), 0);
}

static void a_long_outage_stays_in_bounds_and_counted(void **state)
{
	g_autoptr(Spool) spool = open_spool("spool", 5);
	for (unsigned sequence = 0; sequence < SEQUENCES_MAX; sequence++) {
		assert_null(add_chunk(spool, STREAM, sequence, SPOOL_DROP));
		assert_in_range(bytes_on_disk("spool"), 1, 5 * CHUNK_FOOTPRINT + 4096);
	}
	uint64_t dropped = spool_stats(spool).dropped_chunks;
	g_autofree char *fates = drain(spool, SEQUENCES_MAX);
	assert_int_equal(strspn(fates, "t"), dropped);
	assert_in_range(strspn(fates + dropped, "c"), 2, 5);
	assert_null(strchr(fates, '-'));
}

static void an_import_drops_nothing(void **state)
{
	g_autoptr(Spool) spool = open_spool("spool", 2);
	assert_null(add_chunk(spool, STREAM, 0, SPOOL_FAIL));
	assert_null(add_chunk(spool, STREAM, 1, SPOOL_FAIL));
	g_autoptr(Error) err = add_chunk(spool, STREAM, 2, SPOOL_FAIL);
	assert_true(err && err->code == ERROR_NO_SPACE);
	assert_drains_as(spool, "cc-");
}

static void a_chunk_larger_than_the_spool_is_sent_or_counted(void **state)
{
	g_autoptr(Spool) spool = open_spool("spool", 0);
	assert_null(add_chunk(spool, STREAM, 0, SPOOL_DROP));
	assert_null(add_chunk(spool, STREAM, 1, SPOOL_HOLD));
	assert_in_range(bytes_on_disk("spool"), 1, 4096);
	assert_drains_as(spool, "tc");
	assert_null(add_chunk(spool, STREAM, 2, SPOOL_HOLD));
	spool_flush_memory(spool);
	assert_drains_as(spool, "--t");
}

static void symbols_take_a_share_and_push_out_nothing(void **state)
{
	static const uint8_t symbols[3 * CHUNK_FOOTPRINT];
	struct payload large = { symbols, -1, sizeof(symbols) };
	struct payload small = { symbols, -1, CHUNK_FOOTPRINT };
	g_autoptr(Spool) spool = open_spool("spool", 4);
	g_autoptr(Error) over_share = spool_add_file(spool, SPOOL_SYMBOLS, MODULE, &large);
	assert_non_null(over_share);
	add_chunks(spool, STREAM, 4);
	g_autoptr(Error) full = spool_add_file(spool, SPOOL_SYMBOLS, MODULE, &small);
	assert_non_null(full);
	assert_drains_as(spool, "cccc");
	assert_null(spool_add_file(spool, SPOOL_SYMBOLS, MODULE, &small));
	assert_true(spool_keep_file(spool, SPOOL_SYMBOLS, MODULE));
}

static void a_running_agent_keeps_its_chunks(void **state)
{
	Spool *running = open_spool("spool", 20);
	add_chunks(running, STREAM, 3);
	g_autoptr(Spool) beside = open_spool("spool", 20);
	assert_drains_as(beside, "---");

	g_autoptr(Spool) flush = NULL;
	assert_null(spool_open(&(struct delivery_options){ .spool = "spool", .take_all = true },
			       &flush));
	assert_int_equal(spool_stats(flush).waiting[SPOOL_CHUNK], 3);
	g_clear_pointer(&flush, spool_free);

	spool_free(running);
	assert_null(add_chunk(beside, OTHER_STREAM, 3, SPOOL_DROP));
	assert_drains_as(beside, "cccc");
}

static void the_bound_covers_other_agents(void **state)
{
	g_autoptr(Spool) first = open_spool("spool", 4);
	g_autoptr(Spool) second = open_spool("spool", 4);
	add_chunks(first, STREAM, 4);
	assert_null(add_chunk(second, OTHER_STREAM, 4, SPOOL_DROP));
	assert_in_range(bytes_on_disk("spool"), 1, 4 * CHUNK_FOOTPRINT + 4096);
	assert_drains_as(second, "t---c");
}

static void files_of_others_are_left_alone(void **state)
{
	static const char *const files[] = { "spool/backup.lz4", "spool/notes.tmp",
					     "spool/my.symbols" };
	assert_int_equal(mkdir("spool", 0755), 0);
	for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
		assert_true(g_file_set_contents(files[i], "not a chunk", -1, NULL));
	assert_int_equal(symlink("backup.lz4", "spool/" STREAM "-0000000009.lz4"), 0);
	assert_int_equal(mkfifo("spool/" STREAM "-0000000008.lz4", 0600), 0);

	g_autoptr(Spool) spool = open_spool("spool", 1);
	add_chunks(spool, STREAM, 3);
	assert_drains_as(spool, "ttc");
	for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
		assert_int_equal(access(files[i], F_OK), 0);
}

static void a_newer_spool_is_refused(void **state)
{
	spool_free(open_spool("spool", 1));
	assert_true(g_file_set_contents("spool/version", "perfleet spool 2\n", -1, NULL));
	Spool *spool = NULL;
	g_autoptr(Error) err = spool_open(&(struct delivery_options){ .spool = "spool" }, &spool);
	assert_true(err && strstr(err->message, "newer agent"));
}

static void every_failed_call_leaves_all_chunks_counted(void **state)
{
	for (int variant = 0; variant < 8; variant++) {
		for (int call = 1;; call++) {
			g_autoptr(Spool) spool = open_spool("spool", 3);
			fault = (typeof(fault)){ .kind = variant & 1 ? FAULT_LASTING : FAULT_ONCE,
						 .errnum = variant & 2 ? ENOSPC : EIO,
						 .countdown = call };
			for (unsigned i = 0; i < SWEPT_CHUNKS; i++)
				error_free(add_chunk(spool, STREAM, i,
						     variant & 4 ? SPOOL_HOLD : SPOOL_DROP));
			bool met = fault.met;
			fault = (typeof(fault)){ 0 };
			spool_flush_memory(spool);
			spool_free(spool);

			spool = open_spool("spool", 3);
			g_autofree char *fates = drain(spool, SWEPT_CHUNKS);
			assert_null(strchr(fates, '-'));
			assert_int_equal(bytes_on_disk("spool"), 0);
			if (!met) {
				assert_true(call > 4 * SWEPT_CHUNKS);
				break;
			}
		}
	}
}

/* Reports each chunk that it was told is durable. */
static G_NORETURN void add_until_killed(int call, int report)
{
	Spool *spool = open_spool("spool", 3);
	fault = (typeof(fault)){ .kind = FAULT_DEATH, .countdown = call };
	for (unsigned sequence = 0; sequence < SWEPT_CHUNKS; sequence++) {
		if (!add_chunk(spool, STREAM, sequence, SPOOL_DROP))
			syscall(SYS_write, report, "c", 1);
	}
	_exit(0);
}

static void death_at_any_call_loses_no_spooled_chunk(void **state)
{
	for (int call = 1, status = 1; status != 0; call++) {
		int report[2];
		assert_int_equal(pipe(report), 0);
		pid_t child = fork();
		if (child == 0)
			add_until_killed(call, report[1]);
		close(report[1]);
		assert_int_equal(waitpid(child, &status, 0), child);
		char reports[SWEPT_CHUNKS];
		ssize_t spooled = read(report[0], reports, sizeof(reports));
		close(report[0]);
		assert_true(status == SIGKILL ||
			    (spooled == SWEPT_CHUNKS && call > 4 * SWEPT_CHUNKS));

		g_autoptr(Spool) spool = open_spool("spool", 3);
		g_autofree char *fates = drain(spool, spooled);
		assert_null(strchr(fates, '-'));
		assert_int_equal(bytes_on_disk("spool"), 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		IN_DIRECTORY(the_newest_chunk_goes_first_after_a_restart),
		IN_DIRECTORY(a_long_outage_stays_in_bounds_and_counted),
		IN_DIRECTORY(an_import_drops_nothing),
		IN_DIRECTORY(a_chunk_larger_than_the_spool_is_sent_or_counted),
		IN_DIRECTORY(symbols_take_a_share_and_push_out_nothing),
		IN_DIRECTORY(a_running_agent_keeps_its_chunks),
		IN_DIRECTORY(the_bound_covers_other_agents),
		IN_DIRECTORY(files_of_others_are_left_alone),
		IN_DIRECTORY(a_newer_spool_is_refused),
		IN_DIRECTORY(every_failed_call_leaves_all_chunks_counted),
		IN_DIRECTORY(death_at_any_call_loses_no_spooled_chunk),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
