#include "agent/events/filter_steps.h"

#include <errno.h>

#include "shared/perf/trace_format.h"

enum {
	NESTING_MAX = 32,
	THREAD_NAME_SIZE = 16,
	THREAD_OFFSET = UINT16_MAX, /* of a field that is read from the thread instead */
};

struct compiler {
	const GArray *fields; /* struct trace_field: those that the filter may name */
	const char *at;
	struct compiled_filter *filter;
};

/* Longer tokens come first. */
static const struct comparison {
	const char *token;
	enum filter_operation operation;
	bool negated;
} comparisons[] = {
	{ "==", FILTER_EQUAL },      { "!=", FILTER_EQUAL, true }, { "<=", FILTER_GREATER, true },
	{ ">=", FILTER_LESS, true }, { "<", FILTER_LESS },         { ">", FILTER_GREATER },
	{ "&", FILTER_SHARES_BITS },
};

static bool take(struct compiler *compiler, const char *token)
{
	while (g_ascii_isspace(*compiler->at))
		compiler->at++;
	bool found = g_str_has_prefix(compiler->at, token);
	compiler->at += found ? strlen(token) : 0;
	return found;
}

static struct error *expected(const struct compiler *compiler, const char *what)
{
	return *compiler->at ? error_new(ERROR_USAGE, "expected %s at \"%s\"", what, compiler->at)
			     : error_new(ERROR_USAGE, "expected %s at its end", what);
}

static struct error *emit(struct compiler *compiler, struct filter_step step)
{
	if (compiler->filter->length == FILTER_STEPS_MAX)
		return error_new(ERROR_USAGE, "it has more than %d operations", FILTER_STEPS_MAX);
	compiler->filter->steps[compiler->filter->length++] = step;
	return NULL;
}

static struct error *emit_operation(struct compiler *compiler, enum filter_operation operation)
{
	return emit(compiler, (struct filter_step){ .operation = operation });
}

static const struct trace_field *take_field(struct compiler *compiler)
{
	size_t length = strspn(compiler->at, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_");
	for (unsigned i = 0; i < compiler->fields->len; i++) {
		const struct trace_field *field =
			&g_array_index(compiler->fields, struct trace_field, i);
		if (strlen(field->name) == length && take(compiler, field->name))
			return field;
	}
	return NULL;
}

static struct error *take_number(struct compiler *compiler, struct filter_step *step)
{
	bool negative = take(compiler, "-");
	if (negative && !step->is_signed)
		return error_new(
			ERROR_USAGE,
			"an unsigned field is never negative: give it a type, as in arg0:int");
	char *end;
	errno = 0;
	uint64_t size = g_ascii_strtoull(compiler->at, &end, 0);
	if (!g_ascii_isdigit(*compiler->at) || errno ||
	    (step->is_signed && size > (uint64_t)INT64_MAX + negative))
		return expected(compiler, "a number that the field can hold");
	compiler->at = end;
	step->operand = negative ? -size : size;
	return NULL;
}

static enum filter_source source_of(const struct trace_field *field)
{
	if (field->offset == THREAD_OFFSET)
		return field->kind == TRACE_FIELD_STRING ? FILTER_THREAD_NAME : FILTER_THREAD_ID;
	return field->storage == TRACE_FIELD_DATA_LOC ? FILTER_DATA_LOC : FILTER_FIELD;
}

static struct error *emit_pieces(struct compiler *compiler, const struct trace_field *field,
				 const char *bytes, size_t size)
{
	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		struct filter_step step = { .operation = FILTER_EQUAL,
					    .offset = field->offset,
					    .size = MIN(size - at, sizeof(uint64_t)),
					    .source = source_of(field),
					    .piece_offset = at };
		memcpy(&step.operand, bytes + at, step.size);
		TRY(emit(compiler, step));
		if (at)
			TRY(emit_operation(compiler, FILTER_AND));
	}
	return NULL;
}

/* A whole string, or its start. To the kernel, a pattern's first ! or digit means more. */
static struct error *compile_string(struct compiler *compiler, const struct trace_field *field)
{
	bool negated = take(compiler, "!="), is_pattern = !negated && take(compiler, "~");
	if (!(negated || is_pattern || take(compiler, "==")) ||
	    !(take(compiler, "\"") || take(compiler, "'")))
		return expected(compiler, "==, != or ~, and a string in quotes");
	const char *end = strchr(compiler->at, compiler->at[-1]);
	size_t length = end ? end - compiler->at : 0;
	g_autofree char *text = g_strndup(compiler->at, length);
	size_t plain = is_pattern ? strcspn(text, "*?[\\") : length;
	bool is_start = plain && g_str_equal(text + plain, "*");
	if (!end || (plain < length && !is_start) ||
	    (is_pattern && (*text == '!' || g_ascii_isdigit(*text))) ||
	    (field->storage == TRACE_FIELD_FIXED && plain >= field->size))
		return expected(compiler, "a string that the field can hold, or its start and *");
	compiler->at = end + 1;
	TRY(emit_pieces(compiler, field, text, is_start ? plain : length + 1));
	return negated ? emit_operation(compiler, FILTER_NOT) : NULL;
}

static struct error *compile_comparison(struct compiler *compiler)
{
	const struct trace_field *field = take_field(compiler);
	if (!field)
		return expected(compiler, "the name of a number among the probe's listed fields");
	if (field->kind == TRACE_FIELD_STRING)
		return compile_string(compiler, field);
	for (size_t i = 0; i < G_N_ELEMENTS(comparisons); i++) {
		if (!take(compiler, comparisons[i].token))
			continue;
		struct filter_step step = { .operation = comparisons[i].operation,
					    .offset = field->offset,
					    .size = field->size,
					    .is_signed = field->is_signed,
					    .source = source_of(field) };
		TRY(take_number(compiler, &step));
		TRY(emit(compiler, step));
		return comparisons[i].negated ? emit_operation(compiler, FILTER_NOT) : NULL;
	}
	return expected(compiler, "==, !=, <, <=, >, >= or &");
}

static struct error *compile_alternatives(struct compiler *compiler, unsigned depth);

/* NOLINTBEGIN(misc-no-recursion): NESTING_MAX bounds it. */
static struct error *compile_operand(struct compiler *compiler, unsigned depth)
{
	if (depth > NESTING_MAX)
		return error_new(ERROR_USAGE, "it nests more than %d deep", NESTING_MAX);
	if (take(compiler, "!")) {
		TRY(compile_operand(compiler, depth + 1));
		return emit_operation(compiler, FILTER_NOT);
	}
	if (!take(compiler, "("))
		return compile_comparison(compiler);
	TRY(compile_alternatives(compiler, depth + 1));
	return take(compiler, ")") ? NULL : expected(compiler, "&&, || or )");
}

static struct error *compile_conditions(struct compiler *compiler, unsigned depth)
{
	TRY(compile_operand(compiler, depth));
	while (take(compiler, "&&")) {
		TRY(compile_operand(compiler, depth));
		TRY(emit_operation(compiler, FILTER_AND));
	}
	return NULL;
}

static struct error *compile_alternatives(struct compiler *compiler, unsigned depth)
{
	TRY(compile_conditions(compiler, depth));
	while (take(compiler, "||")) {
		TRY(compile_conditions(compiler, depth));
		TRY(emit_operation(compiler, FILTER_OR));
	}
	return NULL;
}
/* NOLINTEND(misc-no-recursion) */

static struct error *compile(const GArray *fields, const char *text, struct compiled_filter *filter)
{
	struct compiler compiler = { fields, text, filter };
	filter->length = 0;
	TRY(compile_alternatives(&compiler, 0));
	return *compiler.at ? expected(&compiler, "&& or ||") : NULL;
}

struct error *filter_compile_for_probe(const struct probe_spec *probe, const char *text,
				       struct compiled_filter *filter)
{
	g_autoptr(GArray) fields = g_array_new(false, false, sizeof(struct trace_field));
	for (unsigned i = 0; i < probe->field_count; i++) {
		const struct probe_field *layout = &probe->fields[i].layout;
		struct trace_field field = { .offset = layout->offset,
					     .size = layout->size,
					     .is_signed = layout->is_signed };
		g_strlcpy(field.name, probe->fields[i].name, sizeof(field.name));
		if (!layout->is_string)
			g_array_append_val(fields, field);
	}
	return error_wrap(compile(fields, text, filter), "the filter '%s' does not fit %s", text,
			  probe->name->text);
}

/* The kernel cuts a number to its field's size. */
static bool fits_field(const struct filter_step *step)
{
	if (step->operation >= FILTER_NOT || step->size == sizeof(uint64_t))
		return true;
	uint64_t values = UINT64_C(1) << 8 * step->size;
	return step->operand + (step->is_signed ? values / 2 : 0) < values;
}

static bool is_readable(const struct trace_field *field)
{
	/* While a program runs, the kernel has put something else in their place. */
	if (trace_field_is_common(field))
		return false;
	return field->kind == TRACE_FIELD_INTEGER ||
	       (field->kind == TRACE_FIELD_STRING &&
		(field->storage == TRACE_FIELD_FIXED || field->storage == TRACE_FIELD_DATA_LOC));
}

/* As in the kernel, a tracepoint's own comm comes first. */
static void add_thread_fields(TraceFormat *format)
{
	static const struct trace_field fields[] = {
		{ "comm", TRACE_FIELD_STRING, .offset = THREAD_OFFSET, .size = THREAD_NAME_SIZE },
		{ "common_pid", .offset = THREAD_OFFSET, .size = sizeof(int), .is_signed = true },
	};
	g_array_append_vals(format->fields, fields, G_N_ELEMENTS(fields));
}

bool filter_compile_for_tracepoint(const struct tracepoint *tracepoint, const char *text,
				   struct compiled_filter *filter)
{
	g_autoptr(TraceFormat) format = trace_format_parse(tracepoint);
	for (unsigned i = format->fields->len; i-- > 0;)
		if (!is_readable(trace_format_at(format, i)))
			g_array_remove_index(format->fields, i);
	add_thread_fields(format);
	g_autoptr(Error) err = compile(format->fields, text, filter);
	bool fits = !err;
	for (unsigned i = 0; fits && i < filter->length; i++)
		fits = fits_field(&filter->steps[i]);
	return fits;
}
