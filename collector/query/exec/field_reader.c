#include "collector/query/exec/field_reader.h"

#include "collector/query/exec/filter.h"
#include "collector/query/field_printer.h"

/* Of one worker. The sums of all workers then fit into 64 bits. */
#define WEIGHTS_MAX (UINT64_C(1) << 56)

enum {
	/* Past this, the reader forgets the formats and values that it has seen. */
	READER_MEMORY_MAX = 2 << 20,
	ENTRY_MEMORY = 96,
};

/* Where one event has a key's field. */
struct bound_field {
	struct trace_field field;
	FieldPrinter *printer; /* NULL if the event lacks the field */
};

struct field_reader {
	const char *const *keys;
	unsigned count;
	struct field_source source;
	struct kernel_image kernel;
	bool sought_kernel;
	struct error *err;

	GHashTable *events;  /* a GArray of struct bound_field, by struct event */
	GHashTable *numbers; /* by GBytes with the event and its fields' bytes */
	uint32_t next_number;
	size_t memory;

	struct sample_extras sample;
	const GArray *fields; /* of its event */
	GByteArray *identity;
};

static void bound_field_clear(void *data)
{
	field_printer_free(((struct bound_field *)data)->printer);
}

FieldReader *field_reader_new(const char *const *keys, unsigned count, struct field_source source)
{
	FieldReader *reader = g_new(FieldReader, 1);

	*reader = (FieldReader){
		.keys = keys,
		.count = count,
		.source = source,
		.events = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
		.numbers = g_hash_table_new_full(g_bytes_hash, g_bytes_equal,
						 (GDestroyNotify)g_bytes_unref, NULL),
		.identity = g_byte_array_new(),
	};
	return reader;
}

void field_reader_free(FieldReader *reader)
{
	if (!reader)
		return;
	g_hash_table_unref(reader->events);
	g_hash_table_unref(reader->numbers);
	g_byte_array_unref(reader->identity);
	g_clear_pointer(&reader->kernel.table, symbol_table_unref);
	error_free(reader->err);
	g_free(reader);
}

static const GArray *bind_fields(FieldReader *reader, const struct event *event)
{
	GArray *fields = g_hash_table_lookup(reader->events, event);
	if (fields)
		return fields;

	g_autoptr(TraceFormat) format = trace_format_parse(&event->tracepoint);
	fields = g_array_new(false, true, sizeof(struct bound_field));
	g_array_set_clear_func(g_array_set_size(fields, reader->count), bound_field_clear);
	for (unsigned i = 0; i < reader->count; i++) {
		const struct trace_field *field =
			trace_format_find(format, key_field_name(reader->keys[i]));
		struct bound_field *bound = &g_array_index(fields, struct bound_field, i);

		reader->memory += sizeof(*bound);
		if (!field)
			continue;
		*bound = (struct bound_field){ *field, field_printer_new(format, field) };
		reader->memory += field_printer_memory(bound->printer);
	}
	g_hash_table_insert(reader->events, (void *)event, fields);
	return fields;
}

static bool find_bytes(const FieldReader *reader, unsigned index, struct span *bytes)
{
	const struct bound_field *bound = &g_array_index(reader->fields, struct bound_field, index);

	return bound->printer && trace_field_bytes(&bound->field, reader->sample.raw, bytes);
}

static uint32_t number_values(FieldReader *reader)
{
	GByteArray *identity = g_byte_array_set_size(reader->identity, 0);

	put_u64(identity, (uintptr_t)reader->sample.event);
	for (unsigned i = 0; i < reader->count; i++) {
		struct span bytes = { 0 };

		put_u32(identity, find_bytes(reader, i, &bytes) ? bytes.size : UINT32_MAX);
		put_span(identity, bytes);
	}

	g_autoptr(GBytes) sought = g_bytes_new_static(identity->data, identity->len);
	uint32_t number = GPOINTER_TO_UINT(g_hash_table_lookup(reader->numbers, sought));
	if (number)
		return number;
	g_hash_table_insert(reader->numbers, g_bytes_new(identity->data, identity->len),
			    GUINT_TO_POINTER(++reader->next_number));
	reader->memory += ENTRY_MEMORY + identity->len;
	return reader->next_number;
}

static void enter_sample(FieldReader *reader, const struct sample_extras *sample)
{
	if (reader->memory > READER_MEMORY_MAX) {
		g_hash_table_remove_all(reader->events);
		g_hash_table_remove_all(reader->numbers);
		reader->memory = 0;
	}
	reader->sample = *sample;
	reader->fields = bind_fields(reader, sample->event);
}

uint32_t field_reader_enter(FieldReader *reader, const struct sample_extras *sample)
{
	enter_sample(reader, sample);
	return number_values(reader);
}

/* A block knows where the kernel lies if any of its samples has a frame there. */
static struct error *find_kernel(const struct field_source *source, struct kernel_image *kernel)
{
	for (unsigned i = 0; i < source->block->module_loads->len; i++) {
		const struct module_load *load =
			&g_array_index(source->block->module_loads, struct module_load, i);
		const struct module *module = dictionary_module(source->dictionary, load->module);

		if (!module->in_kernel || module->id.kind == MODULE_UNIDENTIFIED ||
		    !g_str_has_prefix(dictionary_string(source->dictionary, module->path),
				      KERNEL_MAP_NAME))
			continue;
		kernel->bias = load->bias;

		/* Reports warn of a damaged symbol file. Here it counts as a missing one. */
		g_autoptr(Error) err = symbols_get(source->symbols, &module->id, &kernel->table);
		return err && err->code != ERROR_DAMAGED ? g_steal_pointer(&err) : NULL;
	}
	return NULL;
}

static struct field_value print_field(FieldReader *reader, unsigned index, struct span bytes)
{
	FieldPrinter *printer = g_array_index(reader->fields, struct bound_field, index).printer;

	if (!reader->sought_kernel && field_printer_needs_kernel(printer)) {
		reader->sought_kernel = true;
		reader->err = find_kernel(&reader->source, &reader->kernel);
	}
	return field_printer_print(printer, bytes, &reader->kernel);
}

struct error *field_reader_finish(FieldReader *reader)
{
	return g_steal_pointer(&reader->err);
}

struct field_value field_reader_value(FieldReader *reader, const char *key)
{
	const char *label = json_string_value(json_object_get(reader->source.labels, key));
	struct span bytes;

	for (unsigned i = 0; !label && reader->fields && i < reader->count; i++) {
		if (g_str_equal(reader->keys[i], key) && find_bytes(reader, i, &bytes))
			return print_field(reader, i, bytes);
	}
	return (struct field_value){ label ?: "" };
}

static bool takes_every_hit(const struct event *event)
{
	return !event->attr.freq && event->attr.sample_period == 1;
}

/* Some periods are no count of hits: sched:sched_stat_runtime's are nanoseconds. */
static uint64_t hits_of(const struct event *event, const struct block_sample *sample)
{
	return takes_every_hit(event) ? 1 : sample->period;
}

/* A value from 2^63 on is an error code in an unsigned field. */
static struct error *read_weight(const FieldReader *reader, int64_t *value)
{
	const struct bound_field *bound = &g_array_index(reader->fields, struct bound_field, 0);
	const struct event *event = reader->sample.event;
	struct span bytes;

	if (bound->printer && bound->field.kind != TRACE_FIELD_INTEGER)
		return error_new(ERROR_USAGE, "weight: %s of '%s' is no number, but %s",
				 reader->keys[0], event->name,
				 bound->field.kind == TRACE_FIELD_STRING ? "a string" : "an array");
	if (bound->printer && g_str_has_prefix(event->name ?: "", "latency:") &&
	    !takes_every_hit(event))
		return error_new(
			ERROR_USAGE,
			"weight: '%s' was sampled by the time of its calls, so their number "
			"is not known: record it with -c 1",
			event->name);
	if (find_bytes(reader, 0, &bytes))
		*value = (int64_t)trace_field_integer(&bound->field, bytes, 0);
	return NULL;
}

struct error *fields_weigh(const char *key, const struct sample_extras *extras,
			   const uint32_t *group_ids, const struct block *block, uint64_t *sum,
			   uint64_t *weightless, uint64_t *hits)
{
	g_autoptr(FieldReader) reader = field_reader_new(&key, 1, (struct field_source){ 0 });

	for (uint32_t i = 0; i < block->samples->len; i++) {
		struct block_sample *sample = &block_samples(block)[i];
		unsigned __int128 weight = 0;
		int64_t value = -1;

		if (!group_is_selected(group_ids[i]))
			continue;
		if (extras) {
			enter_sample(reader, &extras[i]);
			TRY(read_weight(reader, &value));
		}
		hits[i] = extras ? hits_of(extras[i].event, sample) : 1;
		if (value > 0)
			weight = (unsigned __int128)value * hits[i];
		if (weight + *sum > WEIGHTS_MAX)
			return error_new(
				ERROR_LIMIT,
				"weight: the values of %s add up to more than 2^56: choose a "
				"field that holds an amount, or leave its largest values "
				"out with match",
				key);
		*weightless += value < 0;
		*sum += sample->period = (uint64_t)weight;
	}
	return NULL;
}
