/* Prints every field of a tracepoint's format. The input is the format, a zero, and the raw data.
 */
#include "collector/query/field_printer.h"

static void print_fields(const struct tracepoint *tracepoint, struct span raw)
{
	g_autoptr(TraceFormat) format = trace_format_parse(tracepoint);

	for (unsigned i = 0; i < format->fields->len; i++) {
		const struct trace_field *field = trace_format_at(format, i);
		g_autoptr(FieldPrinter) printer = field_printer_new(format, field);
		struct span bytes;

		if (!trace_field_bytes(field, raw, &bytes))
			continue;

		struct field_value value =
			field_printer_print(printer, bytes, &(struct kernel_image){ 0 });
		g_assert_true(g_utf8_validate(value.text, -1, NULL));
		g_assert_cmpuint(strlen(value.text), <=, strlen("\uFFFD") * FIELD_TEXT_MAX);
		g_assert_true(*value.text || !value.is_number);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	size_t skipped = MIN(strlen(text) + 1, size);

	print_fields(&(struct tracepoint){ .format = text,
					   .big_endian = size % 2,
					   .long_size = size % 3 ? 8 : 4 },
		     (struct span){ size ? data + skipped : NULL, size - skipped });
	return 0;
}
