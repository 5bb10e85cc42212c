#include "agent/events/probe_filter.h"

#include <errno.h>

enum {
	NESTING_MAX = 32
};

struct compiler {
	const struct probe_spec *probe;
	const char *at;
	struct probe_filter_step *steps;
	uint8_t count;
};

/* Longer tokens come first. */
static const struct comparison {
	const char *token;
	enum probe_filter_operation operation;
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

static struct error *emit(struct compiler *compiler, struct probe_filter_step step)
{
	if (compiler->count == PROBE_FILTER_STEPS_MAX)
		return error_new(ERROR_USAGE, "it has more than %d operations",
				 PROBE_FILTER_STEPS_MAX);
	compiler->steps[compiler->count++] = step;
	return NULL;
}

static struct error *emit_operation(struct compiler *compiler,
				    enum probe_filter_operation operation)
{
	return emit(compiler, (struct probe_filter_step){ .operation = operation });
}

static const struct probe_field *take_field(struct compiler *compiler)
{
	size_t length = strspn(compiler->at, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_");
	for (unsigned i = 0; i < compiler->probe->field_count; i++) {
		const struct probe_field_spec *field = &compiler->probe->fields[i];
		if (strlen(field->name) == length && !field->layout.is_string &&
		    take(compiler, field->name))
			return &field->layout;
	}
	return NULL;
}

static struct error *take_number(struct compiler *compiler, struct probe_filter_step *step)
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

static struct error *compile_comparison(struct compiler *compiler)
{
	const struct probe_field *field = take_field(compiler);
	if (!field)
		return expected(compiler, "the name of a number among the probe's listed fields");
	for (size_t i = 0; i < G_N_ELEMENTS(comparisons); i++) {
		if (!take(compiler, comparisons[i].token))
			continue;
		struct probe_filter_step step = { .operation = comparisons[i].operation,
						  .offset = field->offset,
						  .is_signed = field->is_signed };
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

struct error *probe_filter_compile(const struct probe_spec *probe, const char *filter,
				   struct probe_filter_step *steps, uint8_t *count)
{
	struct compiler compiler = { probe, filter, steps };
	struct error *err = compile_alternatives(&compiler, 0);
	if (!err && *compiler.at)
		err = expected(&compiler, "&& or ||");
	*count = compiler.count;
	return error_wrap(err, "the filter '%s' does not fit %s", filter, probe->name->text);
}
