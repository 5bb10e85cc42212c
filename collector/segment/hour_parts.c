#include "collector/segment/hour_parts.h"

#include "shared/units.h"

int64_t hour_of(int64_t time_ns)
{
	return time_ns / NS_PER_HOUR - (time_ns % NS_PER_HOUR < 0);
}

struct error *hour_parts_read_block(struct segment_reader *reader,
				    const struct block_extent *extent,
				    const struct block_bounds *bounds, struct block *block,
				    BlockExtras *extras, struct sample_extras **of_samples)
{
	*of_samples = NULL;
	TRY(segment_read_block(reader, extent, BLOCK_SAMPLES | BLOCK_TIMES | BLOCK_STACKS, bounds,
			       block));
	/* Waits without details are not within_span, and count in the hour of their end. */
	if (hour_of(extent->start_ns) == hour_of(extent->end_ns) || !block_has_extras(block))
		return NULL;
	TRY(segment_read_records(reader, extent, bounds, block));
	return block_extras_read(extras, block, of_samples);
}

struct wait_extent hour_parts_of_sample(const struct block *block, const struct time_map *map,
					const struct sample_extras *of_samples, uint32_t index)
{
	const struct block_sample *sample = &block_samples(block)[index];
	uint64_t length_ns = 0;

	if (of_samples && g_strcmp0(of_samples[index].event->name, OFFCPU_EVENT_NAME) == 0)
		length_ns = block_counter_of(block, sample)->misc & MISC_WAIT_SUMMED
				    ? block_wait_details(sample, &of_samples[index]).elapsed_ns
				    : sample->period;
	return wait_extent_of(map, sample->time, length_ns, sample->period, map->fleet_start);
}

bool hour_parts_next(struct wait_extent whole, int64_t *rest_ns, struct wait_extent *part)
{
	if (*rest_ns >= whole.end_ns)
		return false;

	__int128 next_hour_ns = ((__int128)hour_of(*rest_ns) + 1) * NS_PER_HOUR;
	*part = wait_extent_part(&whole, *rest_ns, (int64_t)MIN(next_hour_ns, whole.end_ns));
	*rest_ns = part->end_ns;
	return true;
}
