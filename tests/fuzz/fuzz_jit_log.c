/* The input is a jitdump or a perf map. The agent reads it in two parts, between samples. */
#include <sys/mman.h>

#include "agent/runtimes/jit/jit_process.h"
#include "shared/files.h"

static struct module_id new_module(void *context)
{
	return module_id_make(MODULE_JIT, "0123456789abcdef", MODULE_HASH_SIZE);
}

static void discard(void *context, const struct module_id *part, GBytes *file)
{
	g_bytes_unref(file);
}

static void sample(JitProcess *jit_process, uint64_t time)
{
	jit_process_advance(jit_process, time);
	jit_process_begin_sample(jit_process, time);
	for (uint64_t address = 0x1000; address < 0x1400; address += 0x38) {
		struct code_mapping mapped = jit_process_map_frame(jit_process, address, time);
		g_assert(mapped.range.start <= address && address < mapped.range.end);
	}
	jit_process_send(jit_process, false);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct jit_process_hooks host = { NULL, new_module, discard };
	bool dump = size >= 4 && (memcmp(data, "DTiJ", 4) == 0 || memcmp(data, "JiTD", 4) == 0);
	int fd = memfd_create("log", MFD_CLOEXEC);
	JitProcess *jit_process = jit_process_new(&host, 1);
	jit_process_use_log(jit_process, fd, dump ? FORMAT_JITDUMP : FORMAT_PERF_MAP);

	const struct span halves[] = { { data, size / 2 }, { data + size / 2, size - size / 2 } };
	for (uint64_t i = 0; i < G_N_ELEMENTS(halves); i++) {
		struct jit_clock clock = {
			.now = 200 * (i + 1),
			.monotonic = true,
			.counter = { .time_mult = 3, .time_shift = 1, .cap_user_time_zero = true },
		};
		g_assert_null(fd_write_all(fd, halves[i], "the log"));
		jit_process_poll(jit_process, &clock, i > 0);
		sample(jit_process, clock.now - 100);
		sample(jit_process, clock.now);
	}
	jit_process_free(jit_process);
	return 0;
}
