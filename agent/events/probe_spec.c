#include "agent/events/probe_spec.h"

#include "agent/probe_sites/site.h"

#define FIELD_PATTERN                                                                              \
	"^(?:([A-Za-z_]\\w{0,30})\\s*=\\s*)?(?:str\\((\\w+)\\)|(\\w+)(?:\\s*:\\s*(\\w+))?)$"

/* The kernel numbers its own tracepoints from 1, and a payload has 16 bits for the id. */
enum {
	FIRST_FORMAT_ID = 0x8000,
	FORMAT_IDS = 0x7000,
};

static struct error *parse_source(const char *text, enum probe_kind kind,
				  struct probe_field_spec *field)
{
	uint64_t number;
	if (strcmp(text, "retval") == 0) {
		if (!probe_kind_hooks_return(kind))
			return error_new(ERROR_USAGE, "only uretprobe: and latency: have a retval");
		field->argument = PROBE_RETVAL;
		field->layout.at_return = true;
	} else if (g_str_has_prefix(text, "arg") &&
		   g_ascii_string_to_unsigned(text + strlen("arg"), 10, 0, USDT_ARGUMENTS_MAX - 1,
					      &number, NULL)) {
		field->argument = (int)number;
	} else {
		return error_new(
			ERROR_USAGE,
			"\"%s\" is none of arg0 to arg%d and retval; the parentheses list fields, "
			"and not a function's parameters",
			text, USDT_ARGUMENTS_MAX - 1);
	}
	return NULL;
}

static struct error *parse_type(const char *text, struct probe_field_spec *field)
{
	static const char *const aliases[][2] = {
		{ "int", "s32" },      { "long", "s64" }, { "signed", "s64" },
		{ "unsigned", "u64" }, { "hex", "x64" },  { "str", "string" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(aliases); i++)
		text = strcmp(text, aliases[i][0]) == 0 ? aliases[i][1] : text;
	field->layout.is_string = strcmp(text, "string") == 0;
	if (field->layout.is_string)
		return NULL;
	if (!g_regex_match_simple("^[usx](8|16|32|64)$", text, 0, 0))
		return error_new(
			ERROR_USAGE,
			"unknown type \"%s\": use int, long, hex, string, u8 to u64, s8 to "
			"s64, or x8 to x64",
			text);
	field->layout.size = g_ascii_strtoull(text + 1, NULL, 10) / 8;
	field->layout.is_signed = *text == 's';
	field->is_hex = *text == 'x';
	return NULL;
}

static struct error *parse_field(const char *text, enum probe_kind kind,
				 struct probe_field_spec *field)
{
	g_autoptr(GRegex) form = g_regex_new(FIELD_PATTERN, G_REGEX_RAW, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	if (!g_str_is_ascii(text) || !g_regex_match(form, text, 0, &match))
		return error_new(ERROR_USAGE,
				 "\"%s\" is no field: write [NAME=]argN[:TYPE], as in size=arg0 or "
				 "arg1:string",
				 text);
	g_autofree char *name = g_match_info_fetch(match, 1);
	g_autofree char *in_str = g_match_info_fetch(match, 2);
	g_autofree char *plain = g_match_info_fetch(match, 3);
	g_autofree char *type = g_match_info_fetch(match, 4);
	const char *source = *in_str ? in_str : plain;
	TRY(parse_source(source, kind, field));
	g_strlcpy(field->name, *name ? name : source, sizeof(field->name));
	/* A USDT argument has been extended as its note says. */
	bool is_signed = kind == PROBE_USDT || field->argument == PROBE_RETVAL;
	const char *implied = *in_str ? "string" : is_signed ? "s64" : "u64";
	return parse_type(type && *type ? type : implied, field);
}

static struct error *add_field(struct probe_spec *probe, const char *text)
{
	if (probe->field_count == PROBE_FIELDS_MAX)
		return error_new(ERROR_USAGE, "a probe can have %d fields at most",
				 PROBE_FIELDS_MAX);
	struct probe_field_spec *field = &probe->fields[probe->field_count];
	TRY(parse_field(text, probe->name->kind, field));
	if (g_str_has_prefix(field->name, "common_"))
		return error_new(ERROR_USAGE, "a field's name cannot start with common_");
	unsigned strings = field->layout.is_string;
	for (const struct probe_field_spec *other = probe->fields; other < field; other++) {
		strings += other->layout.is_string;
		if (strcmp(other->name, field->name) == 0)
			return error_new(ERROR_USAGE,
					 "two fields are called %s: rename one, as in size=arg0",
					 field->name);
	}
	if (strings > PROBE_STRINGS_MAX)
		return error_new(ERROR_USAGE, "a probe can have %d strings at most",
				 PROBE_STRINGS_MAX);
	field->layout.offset = probe->payload_size;
	probe->payload_size += field->layout.is_string ? PROBE_STRING_SIZE : sizeof(uint64_t);
	probe->field_count++;
	return NULL;
}

struct error *probe_spec_add(const struct parsed_event *parsed, GPtrArray *specs)
{
	if (!parsed->fields)
		return NULL;
	struct event_spec *spec = event_spec_add(specs, parsed->name, PERF_TYPE_TRACEPOINT, 0);
	spec->tracepoint.system = g_strdup(PROBE_SYSTEM);
	spec->tracepoint.long_size = sizeof(long);
	spec->probe = g_new(struct probe_spec, 1);
	*spec->probe = (struct probe_spec){ .payload_size = PROBE_COMMON_SIZE, .outputs_fd = -1 };
	TRY(probe_name_parse(parsed->name, &spec->probe->name));
	g_auto(GStrv) fields = g_strsplit(parsed->fields, ",", -1);
	for (char **field = fields; *field; field++)
		TRY(error_wrap(add_field(spec->probe, g_strstrip(*field)), "in the fields of %s",
			       parsed->name));
	return NULL;
}

void probe_spec_free(struct probe_spec *probe)
{
	if (probe)
		probe_name_free(probe->name);
	g_free(probe);
}

static bool fields_equal(const struct probe_field_spec *a, const struct probe_field_spec *b)
{
	return strcmp(a->name, b->name) == 0 && a->argument == b->argument &&
	       a->is_hex == b->is_hex && memcmp(&a->layout, &b->layout, sizeof(a->layout)) == 0;
}

bool probe_specs_equal(const struct probe_spec *a, const struct probe_spec *b)
{
	if (!a || !b)
		return a == b;
	bool equal = strcmp(a->name->text, b->name->text) == 0 &&
		     a->name->ordered == b->name->ordered && a->field_count == b->field_count;
	for (unsigned i = 0; equal && i < a->field_count; i++)
		equal = fields_equal(&a->fields[i], &b->fields[i]);
	return equal;
}

static void describe_field(GString *text, const struct probe_field_spec *field)
{
	const struct probe_field *layout = &field->layout;
	if (layout->is_string)
		g_string_append_printf(text, "\tfield:char %s[%d];", field->name,
				       PROBE_STRING_SIZE);
	else
		g_string_append_printf(text, "\tfield:%s %s;", layout->is_signed ? "s64" : "u64",
				       field->name);
	g_string_append_printf(text, "\toffset:%u;\tsize:%d;\tsigned:%u;\n", layout->offset,
			       layout->is_string ? PROBE_STRING_SIZE : (int)sizeof(uint64_t),
			       layout->is_signed);
}

static const char *conversion_of(const struct probe_field_spec *field)
{
	if (field->layout.is_string)
		return "\\\"%s\\\"";
	return field->is_hex ? "0x%Lx" : field->layout.is_signed ? "%Ld" : "%Lu";
}

static char *describe(const struct probe_spec *probe, unsigned id)
{
	GString *text = g_string_new(NULL);
	g_string_printf(
		text,
		"name: probe_%u\nID: %u\nformat:\n"
		"\tfield:unsigned short common_type;\toffset:0;\tsize:2;\tsigned:0;\n"
		"\tfield:unsigned char common_flags;\toffset:2;\tsize:1;\tsigned:0;\n"
		"\tfield:unsigned char common_preempt_count;\toffset:3;\tsize:1;\tsigned:0;\n"
		"\tfield:int common_pid;\toffset:4;\tsize:4;\tsigned:1;\n\n",
		id, id);
	for (unsigned i = 0; i < probe->field_count; i++)
		describe_field(text, &probe->fields[i]);
	g_string_append(text, "\nprint fmt: \"");
	for (unsigned i = 0; i < probe->field_count; i++)
		g_string_append_printf(text, "%s%s=%s", i ? " " : "", probe->fields[i].name,
				       conversion_of(&probe->fields[i]));
	g_string_append_c(text, '"');
	for (unsigned i = 0; i < probe->field_count; i++)
		g_string_append_printf(text, ", REC->%s", probe->fields[i].name);
	return g_string_free(g_string_append_c(text, '\n'), false);
}

/* The id follows from the name, so that it is the same on each host and after a reload. */
void probe_specs_describe(GPtrArray *groups)
{
	g_autoptr(GHashTable) taken = g_hash_table_new(NULL, NULL);
	for (unsigned i = 0; i < groups->len; i++) {
		struct event_spec *spec = ((GPtrArray *)groups->pdata[i])->pdata[0];
		if (!spec->probe)
			continue;
		unsigned number = g_str_hash(spec->name) % FORMAT_IDS;
		while (!g_hash_table_add(taken, GUINT_TO_POINTER(number)))
			number = (number + 1) % FORMAT_IDS;
		spec->attr.config = FIRST_FORMAT_ID + number;
		spec->tracepoint.format = describe(spec->probe, FIRST_FORMAT_ID + number);
	}
}
