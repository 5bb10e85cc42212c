#include "collector/query/exec/filter.h"

#include "collector/query/exec/redaction.h"
#include "collector/query/exec/wakers.h"
#include "collector/query/folded_cgroup.h"
#include "collector/query/label_keys.h"
#include "collector/query/overlap.h"

enum {
	/* A field may have another value in each sample. */
	CACHED_GROUPS_MAX = 1 << 14
};

/* Tasks that differ only in what the query does not ask about share a group id. */
struct task_key {
	struct task task;
	struct sample_traits traits;
};
G_STATIC_ASSERT(sizeof(struct task_key) == sizeof(struct task) + sizeof(struct sample_traits));

/* The group id that a task of a block had last. */
struct task_group {
	bool known;
	uint32_t group_id;
	struct sample_traits traits;
};

GroupCache group_cache_new(void)
{
	return (GroupCache){ interner_new(sizeof(struct task_key)),
			     g_array_new(false, false, sizeof(uint32_t)),
			     g_hash_table_new(NULL, NULL) };
}

void group_cache_reset(GroupCache *cache)
{
	interner_reset(&cache->task_keys);
	g_array_set_size(cache->group_ids, 0);
	g_hash_table_remove_all(cache->in_scope);
}

void group_cache_clear(GroupCache *cache)
{
	interner_clear(&cache->task_keys);
	g_array_unref(cache->group_ids);
	g_hash_table_unref(cache->in_scope);
	field_reader_free(cache->fields);
}

static bool is_label(const struct query_plan *plan, const char *key)
{
	return !plan || label_keys_include(plan, key);
}

static void add_field_key(struct filter *filter, const struct query_plan *plan, const char *key)
{
	for (unsigned i = 0; i < filter->field_key_count; i++) {
		if (g_str_equal(filter->field_keys[i], key))
			return;
	}
	if (key_field_name(key) && !is_label(plan, key))
		filter->field_keys[filter->field_key_count++] = key;
}

static unsigned fields_of_pod_key(const char *key)
{
	return key_value_fields(pod_key_in_table(key));
}

/* The plan has matched the streams that have a label of this name. */
static void add_pod_key(struct filter *filter, const char *key)
{
	if (!key_reads_pods(key) || is_label(filter->plan, key))
		return;
	filter->pod_keys[filter->pod_key_count++] = key;
	filter->fields |= fields_of_pod_key(key);
}

/* No label takes the place of a scope's key, and it is decided by each task's own cgroup. */
static unsigned scope_fields(const struct selection *selection)
{
	return (selection->scopes_tasks ? TASK_FIELD_CGROUP : 0) |
	       (selection->scopes_pods ? TASK_FIELD_POD : 0);
}

struct filter filter_make(const struct selection *selection, const struct query_plan *plan,
			  Groups *groups, int event)
{
	struct filter filter = { selection, groups, event, .plan = plan,
				 .budget = plan ? plan->budget : NULL };

	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (sample_keys[key].scope != KEY_OF_TASK ||
		    sample_keys[key].flags & KEY_FROM_PODS ||
		    !(selection_uses(selection, key) || groups_use(groups, key)))
			continue;
		filter.keys[filter.key_count++] = key;
		if ((key != SAMPLE_KEY_WAIT && key != SAMPLE_KEY_WAKER) ||
		    !is_label(plan, sample_keys[key].name))
			filter.fields |= key_value_fields(key);
	}
	filter.other_fields = filter.fields;
	filter.fields |= scope_fields(selection);
	for (unsigned i = 0; groups_key_name(groups, i); i++) {
		add_field_key(&filter, plan, groups_key_name(groups, i));
		add_pod_key(&filter, groups_key_name(groups, i));
	}
	for (unsigned i = 0; i < selection->matchers->len; i++) {
		add_pod_key(&filter, selection_matcher_at(selection, i)->name);
		if (selection_matcher_at(selection, i)->of_field)
			add_field_key(&filter, plan, selection_matcher_at(selection, i)->name);
	}
	return filter;
}

unsigned filter_stream_fields(const struct filter *filter, const struct plan_stream *stream)
{
	unsigned fields = filter->other_fields | scope_fields(filter->selection);

	for (unsigned i = 0; i < filter->pod_key_count; i++) {
		if (!labels_override_pod_key(stream->labels, filter->pod_keys[i]))
			fields |= fields_of_pod_key(filter->pod_keys[i]);
	}
	return fields;
}

bool filter_reads_folded_cgroups(const struct filter *filter, const struct plan_stream *stream)
{
	for (unsigned i = 0; i < filter->selection->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(filter->selection, i);

		if (matcher->of_scope && matcher->key != SAMPLE_KEY_NONE &&
		    !(matcher->of_pods && folded_cgroup_has_key(matcher->name)))
			return false;
	}
	for (unsigned i = 0; i < filter->pod_key_count; i++) {
		if (!folded_cgroup_has_key(filter->pod_keys[i]) &&
		    !labels_override_pod_key(stream->labels, filter->pod_keys[i]))
			return false;
	}
	return !(filter->other_fields & TASK_FIELD_CGROUP);
}

bool filter_needs_samples(const struct filter *filter)
{
	return filter->fields & (TASK_FIELD_PID | TASK_FIELD_TID | TASK_FIELD_CPU) ||
	       filter_needs_extras(filter);
}

bool filter_needs_extras(const struct filter *filter)
{
	return filter->fields & TASK_FIELD_WAKER || filter->field_key_count ||
	       filter->selection->weight || selection_bounds_periods(filter->selection);
}

bool filter_needs_strings(const struct filter *filter)
{
	return filter->fields & (TASK_FIELD_COMM | TASK_FIELD_CGROUP) || filter->field_key_count;
}

static bool takes_fields(const struct filter *filter, FieldReader *reader,
			 struct group_values *values)
{
	for (unsigned i = 0; i < filter->selection->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(filter->selection, i);
		if (!matcher->of_field)
			continue;

		struct field_value value = field_reader_value(reader, matcher->name);
		if (!matcher_takes_field(filter->selection, matcher, &value))
			return false;
	}
	for (unsigned i = 0; groups_key_name(filter->groups, i); i++) {
		const char *key = groups_key_name(filter->groups, i);

		if (key_field_name(key))
			values->by_index[i] = field_reader_value(reader, key).text;
	}
	return true;
}

/* A time at which the labels are as they are after so many of the stream's changes. */
static int64_t time_of_labels(const struct filter *filter, const struct plan_stream *stream,
			      uint32_t changes)
{
	return changes ? g_array_index(stream->label_changes, int64_t, changes - 1)
		       : filter->selection->from_ns;
}

/* cgroup is a path, or a folded cgroup if the input has those. */
static struct error *find_pod(const struct filter *filter, const struct filter_input *input,
			      const char *cgroup, uint32_t label_changes, FoldedCgroup *found)
{
	if (input->has_folded_cgroups)
		return folded_cgroup_read(filter->plan->pods, cgroup, found);
	found->cgroup = cgroup;
	return pods_find(filter->plan->pods, input->stream->host, cgroup,
			 time_of_labels(filter, input->stream, label_changes), &found->names);
}

/* Applies the keys that come from pods, and finds the group if they take the task. */
static struct error *find_group_by_pod(const struct filter *filter,
				       const struct filter_input *input, struct task_fields fields,
				       uint32_t label_changes, struct group_values *values,
				       uint32_t *group_id)
{
	g_autoptr(GPtrArray) texts = g_ptr_array_new_with_free_func(g_free);
	g_auto(FoldedCgroup) found = { 0 };

	TRY(find_pod(filter, input, fields.cgroup, label_changes, &found));
	fields.cgroup = found.cgroup;
	fields.pod = &found.names;
	if (!selection_takes_pod(filter->selection, &fields))
		return NULL;
	for (unsigned i = 0; groups_key_name(filter->groups, i); i++) {
		const char *key = groups_key_name(filter->groups, i);

		if (key_reads_pods(key)) {
			g_ptr_array_add(texts, key_value_of_pod(&fields, key));
			values->by_index[i] = texts->pdata[texts->len - 1];
		}
	}
	return groups_find(filter->groups, input->stream, values, group_id);
}

static struct error *find_group(const struct filter *filter, const struct filter_input *input,
				FieldReader *reader, const struct task_key *task_key,
				uint32_t *group_id)
{
	const struct task *task = &task_key->task;
	struct task_fields fields = { task->pid,
				      task->tid,
				      task_key->traits.cpu,
				      .labels = input->stream->labels,
				      .waker = task_key->traits.waker,
				      .wait = task_key->traits.wait };
	struct group_values values = { 0 };

	/* A host's format can make each value slow to print. */
	if (reader)
		TRY(budget_check(filter->budget));

	bool taken = !reader || takes_fields(filter, reader, &values);

	if (filter->fields & TASK_FIELD_COMM)
		fields.comm = dictionary_string(input->dictionary, task->comm);
	if (filter->fields & TASK_FIELD_CGROUP)
		fields.cgroup = dictionary_string(input->dictionary, task->cgroup);
	for (unsigned i = 0; taken && i < filter->key_count; i++) {
		enum sample_key key = filter->keys[i];

		values.of_keys[key] = key_value_of_task(&fields, key);
		taken = selection_takes(filter->selection, key, values.of_keys[key]);
	}
	*group_id = GROUP_UNMATCHED;

	struct error *err = NULL;
	if (taken && filter_stream_fields(filter, input->stream) & TASK_FIELD_POD)
		err = find_group_by_pod(filter, input, fields, task_key->traits.label_changes,
					&values, group_id);
	else if (taken)
		err = groups_find(filter->groups, input->stream, &values, group_id);
	for (unsigned i = 0; i < filter->key_count; i++)
		g_free(values.of_keys[filter->keys[i]]);
	return err;
}

struct error *filter_sees(const struct filter *filter, const struct filter_input *input,
			  GroupCache *cache, uint32_t cgroup, uint32_t label_changes, bool *sees)
{
	void *key = GSIZE_TO_POINTER((uint64_t)label_changes << 32 | cgroup);
	void *known = NULL;

	*sees = true;
	if (!filter->selection->scopes_tasks)
		return NULL;
	if (!g_hash_table_lookup_extended(cache->in_scope, key, NULL, &known)) {
		struct task_fields task = { .cgroup =
						    dictionary_string(input->dictionary, cgroup) };
		g_auto(FoldedCgroup) found = { 0 };

		if (filter->selection->scopes_pods) {
			TRY(find_pod(filter, input, task.cgroup, label_changes, &found));
			task.pod = &found.names;
		}
		known = GINT_TO_POINTER(selection_sees_task(filter->selection, &task));
		g_hash_table_insert(cache->in_scope, key, known);
	}
	*sees = known;
	return NULL;
}

struct error *filter_task(const struct filter *filter, const struct filter_input *input,
			  GroupCache *cache, const struct task *task,
			  const struct sample_traits *traits, uint32_t *group_id)
{
	struct task_key task_key = {
		.task.pid = filter->fields & TASK_FIELD_PID ? task->pid : 0,
		.task.tid = filter->fields & TASK_FIELD_TID ? task->tid : 0,
		.task.comm = filter->fields & TASK_FIELD_COMM ? task->comm : NO_STRING,
		.task.cgroup = filter->fields & TASK_FIELD_CGROUP ? task->cgroup : NO_STRING,
		.traits = *traits,
	};

	if (cache->fields && cache->group_ids->len == CACHED_GROUPS_MAX)
		group_cache_reset(cache);

	uint32_t index = interner_add(&cache->task_keys, &task_key);
	if (index == cache->group_ids->len) {
		TRY(find_group(filter, input, cache->fields, &task_key, group_id));
		g_array_append_vals(cache->group_ids, group_id, 1);
	}
	*group_id = g_array_index(cache->group_ids, uint32_t, index);
	return NULL;
}

static const char *waker_of(const struct filter *filter, const struct plan_stream *stream,
			    const struct block *block, const struct block_sample *sample,
			    const struct wait *wait)
{
	if (!filter->wakers || !(block_counter_of(block, sample)->misc & MISC_WAIT_GOES_ON))
		return wait->details.waker;

	struct wait_id id = wait_id_of(stream, block, sample, wait);
	return wakers_lookup(filter->wakers, &id) ?: wait->details.waker;
}

/* Adds what the fields and the wait say of the block's sample with this index. */
static struct error *read_traits(const struct filter *filter, const struct filter_input *input,
				 FieldReader *reader, const struct block *block, uint32_t index,
				 struct sample_traits *traits, bool *is_idle)
{
	const struct block_sample *sample = &block_samples(block)[index];
	const struct block_counter *counter = block_counter_of(block, sample);
	struct wait_meaning wait = { REASON_NONE };

	if (reader && input->extras)
		traits->field_values = field_reader_enter(reader, &input->extras[index]);
	if (filter->fields & TASK_FIELD_WAKER && input->waits &&
	    input->waits[index].place == WAIT_INSIDE)
		memcpy(traits->waker,
		       waker_of(filter, input->stream, block, sample, &input->waits[index]),
		       WAKER_NAME_SIZE - 1);
	if ((int)counter->event == input->stream->waits_event &&
	    filter_reads_waits(filter, input->stream))
		TRY(wait_stack_classify(input->names, sample->stack, misc_wait_state(counter->misc),
					&wait));
	traits->wait = wait.reason;
	*is_idle = wait.idle;
	return NULL;
}

/* Makes latest the group of the block's sample with this index. */
static struct error *update_group(const struct filter *filter, const struct filter_input *input,
				  GroupCache *cache, const struct block *block, uint32_t index,
				  uint32_t label_changes, struct task_group *latest, bool *is_idle)
{
	const struct block_sample *sample = &block_samples(block)[index];
	struct sample_traits traits = { filter->fields & TASK_FIELD_CPU
						? block_counter_of(block, sample)->cpu
						: 0,
					.label_changes = label_changes };

	TRY(read_traits(filter, input, cache->fields, block, index, &traits, is_idle));
	if (latest->known && memcmp(&latest->traits, &traits, sizeof(traits)) == 0)
		return NULL;
	*latest = (struct task_group){ true, .traits = traits };
	return filter_task(filter, input, cache,
			   interner_at(&block->tasks, struct task, sample->task), &traits,
			   &latest->group_id);
}

/* Marks the samples that lie outside the times, and clears the others' group ids. */
static void filter_times(const TimeSet *times, const struct block *block, uint32_t *group_ids)
{
	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);
		bool touched =
			time_set_touches(times, chunk->map.fleet_start, chunk->map.fleet_end);
		bool at_edge = touched && !time_set_covers(times, chunk->map.fleet_start,
							   chunk->map.fleet_end);

		for (uint32_t past = i + chunk->samples; i < past; i++) {
			bool inside = touched;
			if (at_edge) {
				int64_t time =
					time_map_apply(&chunk->map, block_samples(block)[i].time);
				inside = time_set_covers(times, time, time);
			}
			group_ids[i] = inside ? 0 : GROUP_OUTSIDE;
		}
	}
}

/* A wait has been picked by its whole length, and may count although its sample lies outside. */
static void filter_periods(const struct selection *selection, const struct wait *waits,
			   const struct block *block, uint32_t *group_ids)
{
	for (uint32_t i = 0; i < block->samples->len; i++) {
		if (waits && waits[i].place != NO_WAIT)
			group_ids[i] = waits[i].place == WAIT_INSIDE ? 0 : GROUP_OUTSIDE;
		else if (!selection_takes_period(selection, block_samples(block)[i].period))
			group_ids[i] = GROUP_OUTSIDE;
	}
}

/*
 * For each sample, label_changes_count() at its own time; NULL if the stream has no changes.
 * Cutting a wait may have moved its sample.
 */
static uint32_t *count_label_changes(const struct filter_input *input, const struct block *block)
{
	const GArray *changes = input->stream->label_changes;
	uint32_t *counts = changes ? g_new0(uint32_t, block->samples->len + 1) : NULL;

	for (uint32_t c = 0, i = 0; counts && c < block->chunks->len; c++) {
		const struct time_map *map = &block_chunk_at(block, c)->map;
		uint32_t at_start = label_changes_count(changes, map->fleet_start);
		bool is_even = at_start == label_changes_count(changes, map->fleet_end);

		for (uint32_t past = i + block_chunk_at(block, c)->samples; i < past; i++) {
			if (is_even)
				counts[i] = at_start;
			else if (input->waits && input->waits[i].place == WAIT_INSIDE)
				counts[i] = label_changes_count(changes, input->waits[i].end_ns);
			else
				counts[i] = label_changes_count(
					changes, time_map_apply(map, block_samples(block)[i].time));
		}
	}
	return counts;
}

static struct error *hide_others(const struct filter *filter, const struct filter_input *input,
				 GroupCache *cache, const struct block *block,
				 const uint32_t *label_changes, uint32_t *group_ids)
{
	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct task *task =
			interner_at(&block->tasks, struct task, block_samples(block)[i].task);
		bool sees = false;

		TRY(filter_sees(filter, input, cache, task->cgroup,
				label_changes ? label_changes[i] : 0, &sees));
		if (sees)
			continue;
		group_ids[i] = GROUP_HIDDEN;
		if (input->waits && input->waits[i].place == WAIT_INSIDE)
			input->waits[i].place = WAIT_OUTSIDE;
	}
	redact_block(input, block, group_ids);
	return NULL;
}

struct error *filter_block(const struct filter *filter, const struct filter_input *input,
			   const struct block *block, uint32_t *group_ids)
{
	g_auto(GroupCache) cache = group_cache_new();
	g_autofree struct task_group *of_task =
		g_new0(struct task_group, interner_count(&block->tasks));
	g_autofree uint32_t *label_changes = count_label_changes(input, block);
	/* Otherwise a task's samples differ only by CPU, and most need no more than that test. */
	bool has_traits = label_changes || filter->field_key_count ||
			  filter->fields & TASK_FIELD_WAKER ||
			  filter_reads_waits(filter, input->stream);

	if (filter->field_key_count)
		cache.fields = field_reader_new(filter->field_keys, filter->field_key_count,
						(struct field_source){ input->stream->labels, block,
								       input->dictionary,
								       input->symbols });
	filter_times(input->times, block, group_ids);
	if (input->waits || selection_bounds_periods(filter->selection))
		filter_periods(filter->selection, input->waits, block, group_ids);
	if (input->stream->overlap)
		overlap_mark_samples(input->stream->overlap, input->dictionary, block,
				     GROUP_OUTSIDE, group_ids);
	if (filter->selection->scopes_tasks)
		TRY(hide_others(filter, input, &cache, block, label_changes, group_ids));
	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		const struct block_counter *counter = block_counter_of(block, sample);
		struct task_group *latest = &of_task[sample->task];

		if (group_ids[i] == GROUP_HIDDEN)
			continue;
		if (group_ids[i] == GROUP_OUTSIDE ||
		    !filter_takes_event(filter, input->stream, counter->event)) {
			group_ids[i] = GROUP_OUTSIDE;
			continue;
		}

		uint32_t cpu = filter->fields & TASK_FIELD_CPU ? counter->cpu : 0;
		bool is_idle = false;

		if (G_UNLIKELY(has_traits || !latest->known || latest->traits.cpu != cpu))
			TRY(update_group(filter, input, &cache, block, i,
					 label_changes ? label_changes[i] : 0, latest, &is_idle));
		group_ids[i] = (input->selected && !input->selected[sample->stack]) ||
					       (is_idle && filter->selection->hides_idle)
				       ? GROUP_UNMATCHED
				       : latest->group_id;
	}
	return cache.fields ? field_reader_finish(cache.fields) : NULL;
}
