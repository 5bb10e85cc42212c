/* The work on single samples, which Python is too slow for. samples.py loads this file. */
#include <math.h>
#include <stdint.h>
#include <string.h>

/* The words of a sample record. */
enum {
	HEADER,
	ID,
	IP,
	TASK,
	TIME,
	CPU,
	PERIOD,
	DEPTH,
	CONTEXT,
	LEAF
};

enum {
	BURST = 32, /* samples on consecutive ticks of one CPU */
	CPUS = 4,
	JITTER_NS = 4096,
	/* In 256ths of a host's samples. */
	DAEMON_SHARE = 16,
	VARIANT_SHARE = 24,
	BUILD_SHARE = 12,
	REPEAT_SHARE = 104, /* have the stack of the sample before */
};

struct draw {
	uint64_t seed, samples, start_ns, end_ns, period_ns;
	uint64_t slide, pid; /* added to each user address, and to each pid and tid */
	uint64_t first_stack, stacks, daemon_stacks; /* those of the daemons start at 0 */
	uint64_t variant_favourite, build_favourite; /* where their own ranking of stacks starts */
};

/* SplitMix64 */
static uint64_t next_random(uint64_t *state)
{
	uint64_t bits = *state += 0x9e3779b97f4a7c15;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
	return bits ^ bits >> 31;
}

/* A number below 2^log_count - 1, by Zipf's law. */
static uint32_t zipf(uint64_t bits, float log_count)
{
	return (uint32_t)exp2f((float)(bits >> 40) * 0x1p-24F * log_count) - 1;
}

static void draw_stacks(const struct draw *draw, uint64_t *state, uint32_t *stacks)
{
	float log_stacks = log2f((float)draw->stacks);
	float log_daemon_stacks = log2f((float)draw->daemon_stacks);
	uint32_t favourites[256] = { 0 };

	for (unsigned i = 0; i < VARIANT_SHARE + BUILD_SHARE; i++)
		favourites[DAEMON_SHARE + i] =
			i < VARIANT_SHARE ? draw->variant_favourite : draw->build_favourite;
	for (uint64_t i = 0; i < draw->samples; i++) {
		uint64_t bits = next_random(state);
		uint8_t share = bits;

		if (i % BURST && (uint8_t)(bits >> 8) < REPEAT_SHARE)
			stacks[i] = stacks[i - 1];
		else if (share < DAEMON_SHARE)
			stacks[i] = zipf(bits, log_daemon_stacks);
		else
			stacks[i] =
				draw->first_stack + (zipf(bits, log_stacks) + favourites[share]) %
							    (uint32_t)draw->stacks;
	}
}

/* The host is mostly idle, so its samples come in bursts. */
static void draw_times(const struct draw *draw, uint64_t *state, uint64_t *times)
{
	uint64_t room = (draw->end_ns - draw->start_ns) / (draw->samples / BURST + 1);
	uint64_t tick = room / BURST < draw->period_ns ? room / BURST : draw->period_ns;
	uint64_t start = 0;

	for (uint64_t i = 0; i < draw->samples; i++) {
		if (i % BURST == 0)
			start = draw->start_ns + i / BURST * room +
				next_random(state) % (room - BURST * tick + 1);
		times[i] = start + i % BURST * tick + next_random(state) % JITTER_NS;
	}
}

/*
 * Writes the records to out, and returns their size. The record of stack N is patterned on
 * templates + starts[N]. It leaves the stack and the time of each sample in stacks and times.
 */
uint64_t write_samples(const struct draw *draw, const uint64_t *templates, const uint32_t *starts,
		       uint64_t *restrict out, uint32_t *stacks, uint64_t *times)
{
	const uint64_t *first = out;
	uint64_t state = draw->seed;

	draw_stacks(draw, &state, stacks);
	draw_times(draw, &state, times);
	for (uint64_t i = 0; i < draw->samples; i++) {
		const uint64_t *template = templates + starts[stacks[i]];
		uint32_t words = starts[stacks[i] + 1] - starts[stacks[i]];
		uint64_t bits = next_random(&state);

		if (i + 8 < draw->samples)
			for (unsigned word = 0; word < 40; word += 8)
				__builtin_prefetch(templates + starts[stacks[i + 8]] + word);
		memcpy(out, template, CONTEXT * sizeof(*out));
		/* Kernel addresses and contexts have the top bit. The last word is the cgroup. */
		for (uint32_t word = CONTEXT; word < words; word++)
			out[word] = template[word] + (draw->slide & ((template[word] >> 63) - 1));
		out[words - 1] = template[words - 1];
		/* One of four instructions of the function, of which the first is the hottest. */
		out[LEAF] += bits & bits >> 8 & 0x18;
		out[IP] = out[LEAF];
		out[CPU] = i / BURST % CPUS;
		out[ID] += out[CPU];
		out[TASK] += draw->pid << 32 | draw->pid;
		out[TIME] = times[i];
		out += words;
	}
	return (out - first) * sizeof(*out);
}

/* Counts the samples from first to before end by their stack, or by its key if there are keys. */
void count_samples(const uint32_t *stacks, uint32_t first, uint32_t end, const uint32_t *keys,
		   uint32_t *counts)
{
	for (uint32_t i = first; i < end; i++)
		counts[keys ? keys[stacks[i]] : stacks[i]]++;
}
