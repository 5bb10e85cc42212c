/*
 * After a mapping that holds a copy of a file's text, this stage maps the file there again. So its
 * frames are unwound and named as if the text had never moved.
 */
#include "agent/symbols/moved_text.h"
#include "agent/pipeline/stage.h"

typedef struct moved_text_stage {
	struct stage stage;
	Machine *machine;
	MovedText *moved;
	GByteArray *record;
} MovedTextStage;

static struct error *pass_mapping(MovedTextStage *self, const struct item *cause,
				  enum item_kind kind, const struct mmap_record *mmap)
{
	struct sample_id sample_id = normal_record_sample_id(&cause->record);
	mmap_record_write(g_byte_array_set_size(self->record, 0), mmap, &sample_id);
	return stage_pass(&self->stage,
			  &(struct item){ kind, cause->time, record_in(self->record) });
}

static struct error *follow_mmap(MovedTextStage *self, const struct item *item)
{
	struct mmap_record mmap;
	TRY(mmap_record_parse(&item->record, &mmap));
	if (!mmap_is_host_code(&mmap) || mmap_is_kernel(&mmap) || !mmap_may_hold_moved_text(&mmap))
		return stage_pass(&self->stage, item);

	mmap.time = item->time;
	mmap.synthesized = item->kind == ITEM_SYNTHESIZED;
	const GArray *parts =
		moved_text_find(self->moved, machine_find_process(self->machine, mmap.pid), &mmap);
	if (!parts->len)
		return stage_pass(&self->stage, item);

	/* A copy of the file's first page has its build-id, and would pass for the file itself. */
	mmap.module = (struct module_id){ 0 };
	TRY(pass_mapping(self, item, item->kind, &mmap));
	for (unsigned i = 0; i < parts->len; i++)
		TRY(pass_mapping(self, item, ITEM_SYNTHESIZED,
				 &g_array_index(parts, struct mmap_record, i)));
	return NULL;
}

static struct error *moved_text_stage_take(struct stage *stage, const struct item *item)
{
	if ((item->kind == ITEM_RECORD || item->kind == ITEM_SYNTHESIZED) &&
	    item->record.type == PERF_RECORD_MMAP2)
		return follow_mmap((MovedTextStage *)stage, item);
	return stage_pass(stage, item);
}

static void moved_text_stage_free(struct stage *stage)
{
	MovedTextStage *self = (MovedTextStage *)stage;
	moved_text_free(self->moved);
	g_byte_array_unref(self->record);
	g_free(self);
}

struct stage *moved_text_stage_new(const struct stage_setup *setup)
{
	const struct pipeline_hooks *hooks = &setup->options->hooks;
	if (!hooks->identify || !hooks->open || setup->options->stream->imported)
		return NULL;

	MovedTextStage *self = g_new(MovedTextStage, 1);
	*self = (MovedTextStage){
		.stage = { .take = moved_text_stage_take, .free = moved_text_stage_free },
		.machine = setup->machine,
		.moved = moved_text_new(
			(struct moved_text_hooks){ hooks->context, hooks->identify, hooks->open }),
		.record = g_byte_array_new(),
	};
	return &self->stage;
}
