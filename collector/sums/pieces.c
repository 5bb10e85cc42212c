#include "collector/sums/pieces.h"

#include "shared/units.h"

enum {
	/* Only a chunk that lasts for days needs more. An hour may then get several pieces. */
	OPEN_HOURS_MAX = 64
};

struct piece {
	int64_t hour;
	int64_t start_ns, end_ns;
	Rollup *sums;
};

struct pieces {
	SegmentWriter *writer;
	GArray *open; /* struct piece, by hour */
};

static void piece_clear(void *piece)
{
	rollup_free(((struct piece *)piece)->sums);
}

Pieces *pieces_new(SegmentWriter *writer)
{
	Pieces *pieces = g_new(Pieces, 1);

	*pieces = (Pieces){ writer, g_array_new(false, false, sizeof(struct piece)) };
	g_array_set_clear_func(pieces->open, piece_clear);
	return pieces;
}

void pieces_free(Pieces *pieces)
{
	if (!pieces)
		return;
	g_array_unref(pieces->open);
	g_free(pieces);
}

static struct piece *piece_at(const Pieces *pieces, unsigned index)
{
	return &g_array_index(pieces->open, struct piece, index);
}

static struct error *write_hours_before(Pieces *pieces, int64_t hour)
{
	while (pieces->open->len && piece_at(pieces, 0)->hour < hour) {
		const struct piece *piece = piece_at(pieces, 0);

		TRY(segment_writer_add_piece(pieces->writer, piece->sums, piece->start_ns,
					     piece->end_ns));
		g_array_remove_index(pieces->open, 0);
	}
	return NULL;
}

struct error *pieces_finish(Pieces *pieces)
{
	return write_hours_before(pieces, INT64_MAX);
}

/* Finds or opens the hour's piece, and makes it span the part of the range that is in the hour. */
static struct error *open_hour(Pieces *pieces, int64_t hour, int64_t start_ns, int64_t end_ns,
			       Rollup **sums)
{
	unsigned at = 0;

	if (pieces->open->len >= OPEN_HOURS_MAX)
		TRY(pieces_finish(pieces));
	while (at < pieces->open->len && piece_at(pieces, at)->hour < hour)
		at++;
	if (at == pieces->open->len || piece_at(pieces, at)->hour != hour)
		g_array_insert_vals(pieces->open, at,
				    (&(struct piece){ hour, INT64_MAX, INT64_MIN, rollup_new() }),
				    1);

	struct piece *piece = piece_at(pieces, at);
	piece->start_ns =
		MIN(piece->start_ns, hour_of(start_ns) < hour ? hour * NS_PER_HOUR : start_ns);
	piece->end_ns =
		MAX(piece->end_ns, hour_of(end_ns) > hour ? (hour + 1) * NS_PER_HOUR - 1 : end_ns);
	*sums = piece->sums;
	return NULL;
}

static uint32_t find_group(Rollup *sums, DictionaryCopier *copier, struct rollup_group group)
{
	group.comm = dictionary_copy_string(copier, group.comm);
	group.cgroup = dictionary_copy_string(copier, group.cgroup);
	return rollup_find_group(sums, &group);
}

/* The work on one chunk of a block. */
struct chunk_cursor {
	Pieces *pieces;
	const struct time_map *map;
	int64_t hour;
	Rollup *sums; /* of that hour; NULL at first */
};

static struct error *seek(struct chunk_cursor *cursor, int64_t time_ns)
{
	int64_t hour = hour_of(time_ns);

	if (cursor->sums && hour == cursor->hour)
		return NULL;
	cursor->hour = hour;
	return open_hour(cursor->pieces, hour, cursor->map->fleet_start, cursor->map->fleet_end,
			 &cursor->sums);
}

static struct error *add_sample(struct chunk_cursor *cursor, DictionaryCopier *copier,
				struct rollup_group group, uint32_t stack, struct wait_extent whole)
{
	struct wait_extent part;

	for (int64_t rest_ns = whole.start_ns; hour_parts_next(whole, &rest_ns, &part);) {
		struct stack_sum row = { dictionary_copy_stack(copier, stack), 1, part.period };

		TRY(seek(cursor, part.start_ns));
		rollup_add_rows(cursor->sums, find_group(cursor->sums, copier, group), &row, 1);
	}
	return NULL;
}

struct error *pieces_add_block(Pieces *pieces, DictionaryCopier *copier, IdleClassifier *classifier,
			       const struct block *block, const struct sample_extras *extras)
{
	for (uint32_t c = 0, sample = 0, record = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);
		struct chunk_cursor cursor = { pieces, &chunk->map };

		TRY(write_hours_before(pieces, hour_of(chunk->map.fleet_start)));
		for (uint32_t past = sample + chunk->samples; sample < past; sample++) {
			const struct block_sample *row = &block_samples(block)[sample];
			struct rollup_group group = rollup_group_of_sample(block, row);

			group.idle = classifier && idle_classifier_is_idle(classifier, block, row);
			TRY(add_sample(&cursor, copier, group, row->stack,
				       hour_parts_of_sample(block, &chunk->map, extras, sample)));
		}
		for (uint32_t past = record + chunk->sidebands; record < past; record++) {
			const struct sideband *sideband =
				&g_array_index(block->sidebands, struct sideband, record);

			TRY(seek(&cursor, time_map_apply(&chunk->map, sideband->time)));
			rollup_add_sidebands(cursor.sums,
					     (struct sideband_sum){ sideband->type, sideband->event,
								    1, sideband->lost });
		}
	}
	return NULL;
}

struct error *pieces_add_piece(Pieces *pieces, DictionaryCopier *copier,
			       const struct block_extent *extent, const struct run_index *index,
			       GArray *rows)
{
	int64_t hour = hour_of(extent->start_ns);
	Rollup *sums = NULL;

	TRY(write_hours_before(pieces, hour));
	TRY(open_hour(pieces, hour, extent->start_ns, extent->end_ns, &sums));
	for (unsigned i = 0; i < rows->len; i++) {
		struct stack_sum *row = &g_array_index(rows, struct stack_sum, i);

		row->stack = dictionary_copy_stack(copier, row->stack);
	}
	for (unsigned i = 0, first = 0; i < index->groups->len; i++) {
		const struct rollup_group *group =
			&g_array_index(index->groups, struct rollup_group, i);

		if (group->rows)
			rollup_add_rows(sums, find_group(sums, copier, *group),
					&g_array_index(rows, struct stack_sum, first), group->rows);
		first += group->rows;
	}
	for (unsigned i = 0; i < index->sideband_sums->len; i++)
		rollup_add_sidebands(sums,
				     g_array_index(index->sideband_sums, struct sideband_sum, i));
	return NULL;
}
