/* Adds sums to a worker's totals and stack aggregator, wherever they were stored. */
#include "collector/query/exec/scan_private.h"
#include "collector/query/overlap.h"

void worker_enter_stream(struct worker *worker, const struct plan_stream *stream,
			 const TimeSet *times)
{
	const struct buckets *buckets = worker->options.buckets;

	if (stream != worker->input.stream || worker->input.has_folded_cgroups)
		group_cache_reset(&worker->groups);
	worker->input = run_set_filter_input(worker->set, stream);
	worker->input.symbols = worker->plan->context.symbols;
	worker->input.times = times ?: stream->times;
	worker->may_idle = buckets && stream_may_idle(stream, worker->filter->event);
	worker->idle_classifier = worker->may_idle ? worker->set->idle_classifier : NULL;
	if (!buckets || !buckets->rows)
		return;

	/* The event's totals start from zero, so that they show what this stream adds. */
	struct event_totals *event = &worker->totals->events[worker->filter->event];
	worker->row = GPOINTER_TO_SIZE(g_hash_table_lookup(buckets->rows, stream->host));
	worker->points = worker->totals->points + worker->row * buckets->count;
	worker->other_rows = *event;
	*event = (struct event_totals){ 0 };
}

struct error *worker_leave_stream(struct worker *worker, struct error *err)
{
	if (worker->options.buckets && worker->options.buckets->rows) {
		struct event_totals *event = &worker->totals->events[worker->filter->event];

		event_totals_add(&worker->totals->rows[worker->row], event);
		event_totals_add(event, &worker->other_rows);
	}
	TRY(err);

	/* The codec's scratch space is about as large again. */
	size_t size =
		2 * (block_memory(worker->block) + worker->rows->len * sizeof(struct stack_sum) +
		     worker->hour_sums->len * sizeof(struct hour_sum)) +
		totals_memory(worker->totals) + wait_cutter_memory(worker->cutter);
	return budget_track(worker->plan->budget, &worker->charged, MAX(size, worker->charged));
}

void worker_add_sidebands(struct worker *worker, const struct sideband_sum *sidebands)
{
	/* They are counted for all tasks together. */
	if (worker->filter->selection->scopes_tasks) {
		worker->totals->hides_loss |=
			sidebands->lost && sidebands->type != SIDEBAND_UNSAMPLED;
		return;
	}
	if (sidebands->type != SIDEBAND_UNSAMPLED)
		totals_count_records(worker->totals, sidebands->type, sidebands->records);
	event_totals_add_loss(worker_event_totals(worker, sidebands->event), sidebands->type,
			      sidebands->records, sidebands->lost);
}

void worker_add_cut_stacks(struct worker *worker, struct event_totals *event, uint32_t comm,
			   uint32_t code, uint64_t samples)
{
	event->cut_stacks += samples;
	if (worker->set->names)
		cut_counts_add(worker->totals->cuts, comm, code, samples);
}

/* Moves the selected rows to the front, and leaves group with their count and sums. */
static void keep_selected(const bool *selected, struct stack_sum *rows, struct rollup_group *group)
{
	uint32_t count = group->rows;

	group->rows = 0;
	group->samples = group->period = 0;
	for (uint32_t i = 0; i < count; i++) {
		if (!selected[rows[i].stack])
			continue;
		group->samples += rows[i].samples;
		group->period += rows[i].period;
		rows[group->rows++] = rows[i];
	}
}

static struct error *find_group_id(struct worker *worker, const struct rollup_group *group,
				   enum wait_reason wait, int64_t time_ns, uint32_t *group_id)
{
	uint32_t label_changes = label_changes_count(worker->input.stream->label_changes, time_ns);

	return filter_task(worker->filter, &worker->input, &worker->groups,
			   &(struct task){ .comm = group->comm, .cgroup = group->cgroup },
			   &(struct sample_traits){ .wait = wait, .label_changes = label_changes },
			   group_id);
}

static struct error *sees_group(struct worker *worker, const struct rollup_group *group,
				int64_t time_ns, bool *sees)
{
	return filter_sees(worker->filter, &worker->input, &worker->groups, group->cgroup,
			   label_changes_count(worker->input.stream->label_changes, time_ns), sees);
}

static struct sum idling_of(const struct worker *worker, const struct rollup_group *group,
			    const struct stack_sum *rows)
{
	if (worker->idle_classifier)
		return idle_classifier_sum_group(worker->idle_classifier, group, rows);
	return worker->may_idle && group->idle ? (struct sum){ group->samples, group->period }
					       : (struct sum){ 0 };
}

struct error *worker_add_wait(struct worker *worker, uint32_t group_id, enum wait_state state,
			      struct stack_sum sum)
{
	struct wait_meaning meaning;

	TRY(wait_stack_read(worker->input.names, sum.stack, state, &meaning));
	if (meaning.idle)
		worker_event_totals(worker, worker->input.stream->waits_event)->idle_waits_period +=
			sum.period;
	*stack_aggregator_add(stack_aggregator_for_waits(worker->aggregator), group_id, 1) = sum;
	return NULL;
}

static struct error *add_rows(struct worker *worker, uint32_t group_id,
			      const struct rollup_group *group, const struct stack_sum *rows)
{
	if (!worker_is_wait(worker, group->event)) {
		memcpy(stack_aggregator_add(worker->aggregator, group_id, group->rows), rows,
		       group->rows * sizeof(*rows));
		return NULL;
	}
	for (uint32_t i = 0; i < group->rows; i++)
		TRY(worker_add_wait(worker, group_id, group->wait_state, rows[i]));
	return NULL;
}

/* All of the group's rows have this reason. */
static struct error *add_part(struct worker *worker, struct rollup_group group,
			      struct stack_sum *rows, enum wait_reason wait, int64_t time_ns)
{
	struct event_totals *event = worker_event_totals(worker, group.event);
	uint32_t group_id = GROUP_UNMATCHED;

	TRY(find_group_id(worker, &group, wait, time_ns, &group_id));
	if (!group_is_selected(group_id))
		return NULL;
	if (worker->input.selected)
		keep_selected(worker->input.selected, rows, &group);

	if (group.stacks_cut)
		worker_add_cut_stacks(worker, event, group.comm, group.stacks_cut, group.samples);
	sum_add(&event->taken, group.samples, group.period);
	sum_add(totals_group(worker->totals, group_id), group.samples, group.period);
	if (worker->options.buckets)
		worker_add_point(worker, time_ns, group_id,
				 (struct sum){ group.samples, group.period },
				 idling_of(worker, &group, rows));
	return worker->aggregator && rows && group.rows ? add_rows(worker, group_id, &group, rows)
							: NULL;
}

/* Moves the rows that mean the same as the first to the front. part gets their count and sums. */
static struct error *gather_alike(FrameNames *names, struct stack_sum *rows, uint32_t count,
				  struct rollup_group *part, struct wait_meaning *first)
{
	part->samples = part->period = part->rows = 0;
	TRY(wait_stack_classify(names, rows->stack, part->wait_state, first));
	for (uint32_t i = 0; i < count; i++) {
		struct stack_sum row = rows[i];
		struct wait_meaning meaning;

		TRY(wait_stack_classify(names, row.stack, part->wait_state, &meaning));
		if (meaning.reason != first->reason || meaning.idle != first->idle)
			continue;
		part->samples += row.samples;
		part->period += row.period;
		rows[i] = rows[part->rows];
		rows[part->rows++] = row;
	}
	return NULL;
}

static bool splits_by_wait(const struct worker *worker, const struct rollup_group *group)
{
	return worker_is_wait(worker, group->event) &&
	       filter_reads_waits(worker->filter, worker->input.stream);
}

struct error *worker_add_group(struct worker *worker, struct rollup_group group,
			       struct stack_sum *rows, int64_t time_ns)
{
	struct event_totals *event = worker_event_totals(worker, group.event);
	struct rollup_group part = group;
	bool sees = false;

	if (filter_takes_event(worker->filter, worker->input.stream, group.event))
		TRY(sees_group(worker, &group, time_ns, &sees));
	if (!sees)
		return NULL;
	worker_mark_sampled(worker, group.event);
	event->considered += group.samples;
	event->considered_period += group.period;
	if (!splits_by_wait(worker, &group))
		return add_part(worker, group, rows, REASON_NONE, time_ns);
	for (uint32_t done = 0; rows && done < group.rows; done += part.rows) {
		struct wait_meaning wait;

		TRY(gather_alike(worker->input.names, rows + done, group.rows - done, &part,
				 &wait));
		if (!wait.idle || !worker->filter->selection->hides_idle)
			TRY(add_part(worker, part, rows + done, wait.reason, time_ns));
	}
	return NULL;
}

/* A pass of a large report wants only some groups' stacks. A focus needs them for the totals. */
static bool wants_rows(const struct worker *worker, uint32_t group_id)
{
	return group_is_selected(group_id) &&
	       (!worker->aggregator || worker->input.selected || worker->idle_classifier ||
		stack_aggregator_wants(worker->aggregator, group_id));
}

/* Rows are most of the work, and a filter on a command or cgroup takes none of most hosts'. */
static struct error *read_rows_if_wanted(struct worker *worker, const struct run_index *index,
					 int64_t time_ns, bool *has_rows)
{
	struct block_bounds bounds = run_set_bounds(worker->set, worker->input.stream);

	for (unsigned i = 0; !*has_rows && i < index->groups->len; i++) {
		const struct rollup_group *group =
			&g_array_index(index->groups, struct rollup_group, i);
		uint32_t group_id = GROUP_UNMATCHED;
		bool splits = splits_by_wait(worker, group);
		bool sees = false;

		TRY(sees_group(worker, group, time_ns, &sees));
		if (!sees)
			continue;
		if (!splits &&
		    filter_takes_event(worker->filter, worker->input.stream, group->event))
			TRY(find_group_id(worker, group, REASON_NONE, time_ns, &group_id));
		if (splits || wants_rows(worker, group_id)) {
			TRY(segment_read_rows(&worker->reader, index, &bounds, worker->rows));
			*has_rows = true;
		}
	}
	return NULL;
}

struct error *worker_add_rollup(struct worker *worker, const struct run_index *index, bool has_rows,
				const struct plan_run *run, int64_t time_ns)
{
	size_t first_row = 0;

	if (worker_needs_stacks(worker))
		TRY(read_rows_if_wanted(worker, index, time_ns, &has_rows));
	for (unsigned i = 0; i < index->sideband_sums->len; i++)
		worker_add_sidebands(worker,
				     &g_array_index(index->sideband_sums, struct sideband_sum, i));
	for (unsigned i = 0; i < index->groups->len; i++) {
		const struct rollup_group *group =
			&g_array_index(index->groups, struct rollup_group, i);
		struct stack_sum *rows =
			has_rows ? &g_array_index(worker->rows, struct stack_sum, first_row) : NULL;

		if (!run || !overlap_covers_group(run, worker->set->dictionary, group))
			TRY(worker_add_group(worker, *group, rows, time_ns));
		first_row += group->rows;
	}
	return worker->aggregator ? stack_aggregator_flush_if_full(worker->aggregator) : NULL;
}

static bool agree_in(const struct plan_stream *a, const struct plan_stream *b, const char *key)
{
	return g_str_equal(plan_stream_value(a, key), plan_stream_value(b, key));
}

/* A cgroup's pod is its host's, and an empty label takes the place of a key as any other does. */
static bool agree_in_pods(const struct filter *filter, const struct plan_stream *a,
			  const struct plan_stream *b, bool by_service)
{
	if (filter->selection->scopes_pods && !by_service && a->host != b->host &&
	    (a->has_pods || b->has_pods))
		return false;
	for (unsigned i = 0; i < filter->pod_key_count; i++) {
		bool is_label = labels_override_pod_key(a->labels, filter->pod_keys[i]);

		if (is_label != (labels_override_pod_key(b->labels, filter->pod_keys[i]) != NULL) ||
		    (!is_label && !by_service && a->host != b->host &&
		     (a->has_pods || b->has_pods)))
			return false;
	}
	return true;
}

/* A label may also take the place of a sample's key. */
bool streams_agree(const struct filter *filter, const struct buckets *buckets,
		   const struct plan_stream *a, const struct plan_stream *b, bool by_service)
{
	if ((buckets && buckets->rows && a->host != b->host) || (a->sampled && a != b))
		return false;
	/* A scope of tasks may see an event in one stream and not in the other. */
	if (filter->selection->scopes_tasks && a->described_events != b->described_events)
		return false;
	if (!agree_in_pods(filter, a, b, by_service))
		return false;
	for (unsigned i = 0; groups_key_name(filter->groups, i); i++) {
		if (!agree_in(a, b, groups_key_name(filter->groups, i)))
			return false;
	}
	for (unsigned i = 0; i < filter->selection->matchers->len; i++) {
		const struct matcher *matcher = selection_matcher_at(filter->selection, i);

		if (matcher->key != SAMPLE_KEY_NONE && !matcher->of_pods &&
		    !agree_in(a, b, matcher->name))
			return false;
	}
	return true;
}
