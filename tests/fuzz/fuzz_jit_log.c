/* A jitdump, or else a perf map, which the agent reads in two helpings while it samples the code.
 */
#include <sys/mman.h>

#include "agent/symbols/jit/runtime.h"
#include "shared/files.h"

static struct module_id new_module(void *context)
{
	return module_id_make(MODULE_JIT, "0123456789abcdef", MODULE_HASH_SIZE);
}

static void discard(void *context, const struct module_id *part, GBytes *file)
{
	g_bytes_unref(file);
}

static void sample(Runtime *runtime, uint64_t time)
{
	runtime_advance(runtime, time);
	runtime_begin_sample(runtime, time);
	for (uint64_t address = 0x1000; address < 0x1400; address += 0x38) {
		struct code_place place = runtime_place(runtime, address, time);
		g_assert(place.range.start <= address && address < place.range.end);
	}
	runtime_send(runtime, false);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct runtime_host host = { NULL, new_module, discard };
	bool dump = size >= 4 && (memcmp(data, "DTiJ", 4) == 0 || memcmp(data, "JiTD", 4) == 0);
	int fd = memfd_create("log", MFD_CLOEXEC);
	Runtime *runtime = runtime_new(&host, 1);
	runtime_use_log(runtime, fd, dump ? FORMAT_JITDUMP : FORMAT_PERF_MAP);

	const struct span halves[] = { { data, size / 2 }, { data + size / 2, size - size / 2 } };
	for (uint64_t i = 0; i < G_N_ELEMENTS(halves); i++) {
		struct jit_clock clock = {
			.now = 200 * (i + 1),
			.monotonic = true,
			.counter = { .time_mult = 3, .time_shift = 1, .cap_user_time_zero = true },
		};
		g_assert_null(fd_write_all(fd, halves[i], "the log"));
		runtime_look(runtime, &clock, i > 0);
		sample(runtime, clock.now - 100);
		sample(runtime, clock.now);
	}
	runtime_free(runtime);
	return 0;
}
