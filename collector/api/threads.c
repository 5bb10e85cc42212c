/* Handles GET threads. The threads are written one by one, while the client reads them. */
#include "collector/query/results/threads.h"

#include "collector/api/frame_json.h"
#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/api/reply_warnings.h"
#include "collector/catalog/catalog.h"

enum {
	DEFAULT_THREADS = 50,
	DEFAULT_LONGEST = 5,
};

struct answer {
	struct threads *threads;
	GArray *stacks;         /* struct named_stack: those that spans have */
	struct interner frames; /* their locations */
	GString *scratch;
};

static void answer_free(void *data)
{
	struct answer *answer = data;

	threads_free(answer->threads);
	g_array_unref(answer->stacks);
	interner_clear(&answer->frames);
	g_string_free(answer->scratch, true);
	g_free(answer);
}

static struct error *read_options(const Request *request, struct threads_options *options)
{
	const char *step = request_parameter(request, "step");
	uint64_t limit = DEFAULT_THREADS;
	uint64_t longest = DEFAULT_LONGEST;
	int64_t step_ns = 0;

	TRY(parameters_read_count(request, "limit", 1, THREADS_MAX, &limit));
	TRY(parameters_read_count(request, "longest", 0, LONGEST_WAITS_MAX, &longest));
	if (step)
		TRY(error_wrap(parse_duration(step, &step_ns), "step"));
	*options = (struct threads_options){ limit, longest, step ? MAX(step_ns, 1) : 0 };
	return NULL;
}

static json_t *time_json(int64_t time_ns)
{
	g_autofree char *text = format_time(time_ns);

	return json_string(text);
}

static const char *state_name(unsigned state)
{
	if (state == STATE_MIXED)
		return "mixed";
	return state == STATE_RUNNING ? "running" : wait_reason_name(state);
}

static json_t *states_json(const uint64_t times[REASON_COUNT])
{
	json_t *object = json_object();

	for (unsigned state = 0; state < REASON_COUNT; state++) {
		if (times[state])
			json_object_set_new(object, state_name(state), json_count(times[state]));
	}
	return object;
}

static void add_shares(json_t *object, const struct lane_span *span)
{
	const uint64_t *idle = span->shares + IDLE_SHARES;
	uint64_t all[REASON_COUNT];

	for (unsigned state = 0; state < REASON_COUNT; state++)
		all[state] = span->shares[state] + idle[state];
	json_object_set_new(object, "shares", states_json(all));
	json_object_set_new(object, "idle_shares", states_json(idle));
}

static json_t *waker_json(const struct wait_details *details)
{
	if (!details->waker[0] && !details->waker_tid)
		return json_null();
	return json_pack("{so so so}", "comm", json_text(details->waker), "pid",
			 details->waker_tid ? json_integer(details->waker_pid) : json_null(), "tid",
			 details->waker_tid ? json_integer(details->waker_tid) : json_null());
}

static json_t *wait_json(const struct threads *threads, const struct lane_sample *sample)
{
	const struct whole_wait *wait = whole_wait_at(threads->waits, sample->wait);

	return json_pack("{so so sb sb sb so}", "start", time_json(wait->began_ns), "length_ns",
			 json_count(wait->details.elapsed_ns), "goes_on", wait->goes_on, "idle",
			 sample->idle, "selected", sample->selected, "waker",
			 waker_json(&wait->details));
}

static const struct location *location_of(const struct answer *answer, uint32_t number)
{
	return location_at(answer->threads->lanes->symbolizer, number);
}

static uint32_t list_stack(const struct answer *answer, uint32_t stack)
{
	return stack_table_list(answer->threads->stacks, stack, answer->stacks);
}

static json_t *span_json(const struct answer *answer, const struct lane_span *span)
{
	uint32_t function = g_array_index(answer->threads->functions, uint32_t, span->stack);
	json_t *object = json_pack(
		"{so so ss so so}", "start_ns", json_count(span->start), "length_ns",
		json_count(span->end - span->start), "state", state_name(span->state), "stack",
		json_count(list_stack(answer, span->stack)), "function",
		function == NO_FUNCTION ? json_null()
					: json_text(location_symbol(location_of(answer, function),
								    answer->scratch)));

	if (span->wait)
		json_object_set_new(object, "wait", wait_json(answer->threads, span->wait));
	if (span->state == STATE_MIXED)
		add_shares(object, span);
	return object;
}

static struct lane_span longest_span(const struct thread *thread, unsigned index)
{
	const struct lane_sample *wait = thread->longest->pdata[index];

	return (struct lane_span){ wait->start, wait->end, .wait = wait, .stack = wait->stack,
				   .state = wait->state };
}

static void write_thread(JsonWriter *out, const void *context, size_t index)
{
	const struct answer *answer = context;
	const struct thread *thread = thread_at(answer->threads, index);
	const struct ranked_thread *rank = &thread->rank;

	json_writer_begin_object(
		out, NULL,
		json_pack("{so si si so sb sb so so so}", "host", json_text(rank->id.host), "pid",
			  (int)rank->id.pid, "tid", (int)rank->id.tid, "comm",
			  json_text(thread->comm), "idle", rank->idle, "records_waits",
			  thread->records_waits, "samples", json_count(rank->waits.samples),
			  "period", json_count(rank->waits.period), "totals",
			  states_json(thread->lane.totals)));
	json_writer_begin_array(out, "spans");
	for (unsigned i = 0; i < thread->lane.spans->len; i++)
		json_writer_value(out, NULL, span_json(answer, lane_span_at(&thread->lane, i)));
	json_writer_end_array(out);
	json_writer_begin_array(out, "longest");
	for (unsigned i = 0; i < thread->longest->len; i++) {
		struct lane_span span = longest_span(thread, i);

		json_writer_value(out, NULL, span_json(answer, &span));
	}
	json_writer_end_array(out);
	json_writer_end_object(out);
}

static void write_frame(JsonWriter *out, const void *context, size_t index)
{
	const struct answer *answer = context;
	const struct location *location =
		location_of(answer, *interner_at(&answer->frames, uint32_t, index));
	json_t *frame =
		json_pack("{so}", "name", json_text(location_symbol(location, answer->scratch)));

	frame_json_describe(frame, location);
	json_writer_value(out, NULL, frame);
}

static void write_stack(JsonWriter *out, const void *context, size_t index)
{
	const struct answer *answer = context;
	const struct named_stack *stack = &g_array_index(answer->stacks, struct named_stack, index);

	json_writer_value(
		out, NULL,
		index ? json_pack("[II]", (json_int_t)stack->parent, (json_int_t)stack->location)
		      : NULL);
}

/* Lists the stacks that the answer has, and gives them frames in place of locations. */
static void list_stacks(struct answer *answer)
{
	list_stack(answer, 0);
	for (unsigned t = 0; t < answer->threads->threads->len; t++) {
		const struct thread *thread = thread_at(answer->threads, t);

		for (unsigned i = 0; i < thread->lane.spans->len; i++)
			list_stack(answer, lane_span_at(&thread->lane, i)->stack);
		for (unsigned i = 0; i < thread->longest->len; i++)
			list_stack(answer, longest_span(thread, i).stack);
	}
	for (unsigned i = 1; i < answer->stacks->len; i++) {
		uint32_t *location = &g_array_index(answer->stacks, struct named_stack, i).location;

		*location = interner_add(&answer->frames, location);
	}
}

static json_t *head_json(const struct threads *threads)
{
	json_t *hosts = json_array();

	for (unsigned i = 0; i < threads->hosts->len; i++) {
		const struct threads_host *host =
			&g_array_index(threads->hosts, struct threads_host, i);

		json_array_append_new(hosts,
				      json_pack("{so sb so}", "name", json_text(host->name),
						"records_waits", host->records_waits,
						"thread_count", json_count(host->thread_count)));
	}

	json_t *head = json_pack("{so so so so so so}", "from",
				 threads->has_time ? time_json(threads->from_ns) : json_null(),
				 "to", threads->has_time ? time_json(threads->to_ns) : json_null(),
				 "step_ns", json_count(threads->step_ns), "thread_count",
				 json_count(threads->thread_count), "idle_count",
				 json_count(threads->idle_count), "hosts", hosts);
	reply_warnings_add_json(threads->query, head);
	return head;
}

/* Takes threads. */
static void reply(Request *request, struct threads *threads)
{
	struct answer *answer = g_new(struct answer, 1);

	*answer = (struct answer){ threads, g_array_new(false, false, sizeof(struct named_stack)),
				   interner_new(sizeof(uint32_t)), g_string_new(NULL) };
	list_stacks(answer);

	JsonWriter *out = json_writer_new(answer, answer_free);
	json_writer_begin_object(out, NULL, head_json(threads));
	json_writer_lazy_array(out, "threads", threads->threads->len, write_thread, answer);
	json_writer_lazy_array(out, "frames", interner_count(&answer->frames), write_frame, answer);
	json_writer_lazy_array(out, "stacks", answer->stacks->len, write_stack, answer);
	json_writer_end_object(out);
	request_reply_json_stream(request, out);
}

struct error *route_threads(struct service *service, Request *request)
{
	struct threads_options options;
	struct selection *selection = NULL;
	struct query *query = NULL;
	struct threads *threads = NULL;

	TRY(read_options(request, &options));
	TRY(parameters_read_selection(request, catalog_now(service->catalog, NULL), &selection));
	g_clear_pointer(&selection->event, g_free);
	TRY(query_open(service_query_context(service, request), selection, &query));
	TRY(threads_make(query, &options, &threads));
	reply(request, threads);
	return NULL;
}
