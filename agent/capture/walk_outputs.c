#include "agent/capture/walk_outputs.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <sys/ioctl.h>

#include "agent/capture/live_record.h"
#include "agent/events/kernel_support.h"
#include "agent/host/host_clock.h"
#include "shared/files.h"
#include "shared/perf/sample.h"
#include "shared/perf/stale_tail.h"

struct output {
	int fd;                   /* -1 while its CPU is offline */
	uint64_t id, previous_id; /* the records of that one may still wait */
	uint64_t lost;
	uint64_t last_time; /* in its ring */
};

struct walk_outputs {
	const GArray *rings;
	const WalkPrograms *programs;
	unsigned cpus;
	struct output *by_cpu;
};

static const struct ring *ring_at(const WalkOutputs *outputs, unsigned index)
{
	return &g_array_index(outputs->rings, struct ring, index);
}

struct error *bpf_output_open(const struct ring *ring, int map_fd, int *output_fd, uint64_t *id)
{
	struct perf_event_attr attr = {
		.size = sizeof(attr),
		.type = PERF_TYPE_SOFTWARE,
		.config = PERF_COUNT_SW_BPF_OUTPUT,
		.sample_period = 1,
		.sample_type = NORMAL_SAMPLE_FIELDS | PERF_SAMPLE_RAW,
		.read_format = PERF_FORMAT_LOST,
		.sample_id_all = true,
		.use_clockid = true,
		.clockid = SAMPLE_CLOCK,
	};
	g_auto(Fd) fd = sys_perf_event_open(&attr, -1, ring->cpu, -1, 0);
	if (fd < 0 && errno == ENODEV)
		return NULL;
	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_ID, id) != 0 ||
	    ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) != 0 ||
	    bpf_map_update_elem(map_fd, &ring->cpu, &fd, BPF_ANY) != 0)
		return error_errno(errno, "opening the BPF programs' output on CPU %d", ring->cpu);
	*output_fd = fd_steal(&fd);
	return NULL;
}

struct error *walk_outputs_reopen(WalkOutputs *outputs, unsigned ring_index)
{
	const struct ring *ring = ring_at(outputs, ring_index);
	int fd = -1;
	uint64_t id = 0;
	TRY(bpf_output_open(ring, walk_programs_maps(outputs->programs)->outputs_fd, &fd, &id));
	if (fd < 0)
		return NULL;
	struct output *output = &outputs->by_cpu[ring->cpu];
	fd_close(output->fd);
	*output = (struct output){ fd, id, output->id, .last_time = output->last_time };
	return NULL;
}

struct error *walk_outputs_open(const WalkPrograms *programs, const GArray *rings,
				WalkOutputs **outputs)
{
	g_autoptr(WalkOutputs) made = g_new(WalkOutputs, 1);
	*made = (WalkOutputs){ rings, programs };
	made->cpus = ring_at(made, rings->len - 1)->cpu + 1;
	made->by_cpu = g_new(struct output, made->cpus);
	for (unsigned cpu = 0; cpu < made->cpus; cpu++)
		made->by_cpu[cpu] = (struct output){ .fd = -1 };
	for (unsigned i = 0; i < rings->len; i++)
		TRY(walk_outputs_reopen(made, i));
	*outputs = g_steal_pointer(&made);
	return NULL;
}

void walk_outputs_free(WalkOutputs *outputs)
{
	if (!outputs)
		return;
	for (unsigned cpu = 0; cpu < outputs->cpus; cpu++)
		fd_close(outputs->by_cpu[cpu].fd);
	g_free(outputs->by_cpu);
	g_free(outputs);
}

const WalkPrograms *walk_outputs_programs(const WalkOutputs *outputs)
{
	return outputs->programs;
}

static bool is_own(const struct output *output, uint64_t id)
{
	return id == output->id || id == output->previous_id;
}

void walk_outputs_keep_order(WalkOutputs *outputs, struct drain_batch *batch)
{
	batch->run_count = 0;
	for (size_t at = 0; at < batch->records.size;) {
		struct record record = live_record_at(batch->records.data + at);
		at += record.bytes.size;
		record = record_without_stale_tail(record, NORMAL_TRAILER_SIZE);
		struct sample_id sample_id = live_record_sample_id(&record);
		if (sample_id.cpu >= outputs->cpus)
			continue;
		struct output *output = &outputs->by_cpu[sample_id.cpu];
		if (record.type == PERF_RECORD_LOST)
			live_record_stamp(&record, output->last_time, sample_id.cpu, sample_id.id);
		else if (is_own(output, sample_id.id))
			store_u64((uint8_t *)record.bytes.data + NORMAL_SAMPLE_TIME,
				  output->last_time);
		else
			output->last_time = sample_id.time;
	}
}

bool walk_outputs_find_part(const WalkOutputs *outputs, const struct record *sample,
			    struct span *part)
{
	struct sample_id sample_id = live_record_sample_id(sample);
	if (sample_id.cpu >= outputs->cpus ||
	    !is_own(&outputs->by_cpu[sample_id.cpu], sample_id.id))
		return false;
	*part = (struct span){ sample->bytes.data + BPF_OUTPUT_OFFSET,
			       sample->bytes.size - BPF_OUTPUT_OFFSET };
	return true;
}

uint64_t walk_outputs_take_loss(WalkOutputs *outputs, unsigned ring_index)
{
	struct output *output = &outputs->by_cpu[ring_at(outputs, ring_index)->cpu];
	struct {
		uint64_t value, lost;
	} reading;
	if (output->fd < 0 || read(output->fd, &reading, sizeof(reading)) != sizeof(reading))
		return 0;
	uint64_t gain = reading.lost - output->lost;
	output->lost = reading.lost;
	return gain;
}
