#include "collector/query/field_printer.h"

#include <arpa/inet.h>
#include <inttypes.h>

#include "collector/query/print_argument.h"

enum {
	CONVERSIONS_MAX = 256, /* of a format string; the rest is not read */
	MADE_TEXTS_MAX = 32,   /* for one value */
	JOINT_MAX = 2,
	WIDTH_MAX = 32,
	/* The values of Linux, whatever the collector's are. */
	FAMILY_INET = 2,
	FAMILY_INET6 = 10,
};

/* One % of the format string. */
struct conversion {
	char *before; /* the text since the last one */
	char *argument;
	enum field_use use;
	char letter;
	char extension[8]; /* of %p, as in %pI6c */
	bool alternate, pads_with_zeros;
	unsigned width, size;
};

struct field_printer {
	struct trace_field field;
	uint8_t long_size;
	GArray *conversions; /* those in a row that show the field; none to print it by its type */
	const char *prefix;
	bool hides_number; /* see struct field_value */
	size_t memory;
	GString *text;
	GStringChunk *made_texts;
};

static void conversion_clear(void *data)
{
	struct conversion *conversion = data;

	g_free(conversion->before);
	g_free(conversion->argument);
}

static struct conversion *conversion_at(const GArray *conversions, unsigned index)
{
	return &g_array_index(conversions, struct conversion, index);
}

static unsigned size_of_length(const char *length, size_t letters, uint8_t long_size)
{
	if (letters == 0)
		return 4;
	if (*length == 'h')
		return letters == 1 ? 2 : 1;
	return letters == 1 && strchr("lzZt", *length) ? long_size : 8;
}

/* at is behind the %. Each * takes an argument, so it adds to *next. Gives what follows. */
static const char *read_conversion(const char *at, uint8_t long_size, unsigned *next,
				   struct conversion *conversion)
{
	for (; *at && strchr("#0- +", *at); at++) {
		conversion->alternate |= *at == '#';
		conversion->pads_with_zeros |= *at == '0';
	}
	conversion->width = MIN(g_ascii_strtoull(at, NULL, 10), WIDTH_MAX);
	for (; *at && strchr(G_CSET_DIGITS ".*", *at); at++) {
		*next += *at == '*';
		if (*at == '.') {
			conversion->width = MIN(g_ascii_strtoull(at + 1, NULL, 10), WIDTH_MAX);
			conversion->pads_with_zeros = true;
		}
	}

	size_t letters = strspn(at, "hlLzZtj");
	conversion->size = size_of_length(at, letters, long_size);
	at += letters;
	conversion->letter = *at;
	at += *at != '\0';
	if (conversion->letter != 'p')
		return at;
	letters = strspn(at, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS);
	memcpy(conversion->extension, at, MIN(letters, sizeof(conversion->extension) - 1));
	return at + letters;
}

static GArray *list_conversions(const TraceFormat *format, const char *field)
{
	g_autoptr(GPtrArray) arguments = print_arguments_split(format->print_fmt);
	GArray *conversions = g_array_new(false, false, sizeof(struct conversion));
	const char *start = arguments->pdata[0];
	const char *at = start;

	g_array_set_clear_func(conversions, conversion_clear);
	for (unsigned next = 1; conversions->len < CONVERSIONS_MAX && (at = strchr(at, '%'));) {
		struct conversion conversion = { 0 };
		const char *percent = at;

		at = read_conversion(at + 1, format->long_size, &next, &conversion);
		if (conversion.letter == '%')
			continue;
		if (next >= arguments->len)
			break;
		conversion.before = g_strndup(start, percent - start);
		conversion.argument = g_strdup(arguments->pdata[next++]);
		conversion.use = print_argument_use(conversion.argument, field);
		g_array_append_val(conversions, conversion);
		start = at;
	}
	return conversions;
}

/* Whether the text joins two parts of one value, as in "8,16" and "10.0.0.1". */
static bool is_joint(const char *text)
{
	return strlen(text) <= JOINT_MAX &&
	       (!text[strspn(text, ",:.|/-")] || g_str_equal(text, ", "));
}

/* How many conversions in a row show the field. */
static unsigned count_parts(const GArray *conversions, unsigned first)
{
	unsigned past = first;

	while (past < conversions->len && conversion_at(conversions, past)->use != FIELD_UNUSED &&
	       (past == first || is_joint(conversion_at(conversions, past)->before)))
		past++;
	return past - first;
}

static const char *prefix_of(const struct conversion *conversion)
{
	if (conversion->letter && strchr("xX", conversion->letter) &&
	    g_str_has_suffix(conversion->before, "0x"))
		return "0x";
	return conversion->letter == 'o' && g_str_has_suffix(conversion->before, "0") ? "0" : "";
}

/* Whether the field's name stands before it, as in "fd=" and "fd: 0x". */
static bool is_labelled(const struct conversion *conversion, const char *field)
{
	const char *text = conversion->before;
	size_t end = strlen(text) - strlen(prefix_of(conversion));
	size_t size = strlen(field);

	while (end && strchr("=: ", text[end - 1]))
		end--;
	return end >= size && memcmp(text + end - size, field, size) == 0 &&
	       (end == size ||
		!(g_ascii_isalnum(text[end - size - 1]) || text[end - size - 1] == '_'));
}

/* Something like "write=%d" of (flags & 1) says too little to stand for the field. */
static bool shows_whole_value(const struct conversion *conversion, unsigned parts)
{
	return conversion->use == FIELD_AS_IT_IS || parts > 1 ||
	       strstr(conversion->argument, "__print_");
}

/* Keeps the conversions that the field's name labels, or else the first that show all of it. */
static void keep_best_parts(GArray *conversions, const char *field)
{
	unsigned best = 0;
	unsigned best_parts = 0;

	for (unsigned i = 0, parts; i < conversions->len; i += MAX(parts, 1)) {
		const struct conversion *first = conversion_at(conversions, i);

		parts = count_parts(conversions, i);
		if (!parts)
			continue;

		bool labelled = is_labelled(first, field);
		if (labelled || (!best_parts && shows_whole_value(first, parts))) {
			best = i;
			best_parts = parts;
		}
		if (labelled)
			break;
	}
	g_array_remove_range(g_array_set_size(conversions, best + best_parts), 0, best);
}

/* Whether the text is bare digits, which in decimal are another number than the field's. */
static bool prints_other_digits(const FieldPrinter *printer)
{
	const struct conversion *first = conversion_at(printer->conversions, 0);

	if (printer->conversions->len > 1 || *printer->prefix || first->alternate || !first->letter)
		return false;
	return strchr("xXo", first->letter) ||
	       (strchr("diu", first->letter) && first->use == FIELD_COMPUTED);
}

FieldPrinter *field_printer_new(const TraceFormat *format, const struct trace_field *field)
{
	FieldPrinter *printer = g_new(FieldPrinter, 1);

	*printer = (FieldPrinter){
		.field = *field,
		.long_size = format->long_size,
		.conversions = list_conversions(format, field->name),
		.memory = sizeof(*printer) + CONVERSIONS_MAX * sizeof(struct conversion),
		.text = g_string_new(NULL),
		.made_texts = g_string_chunk_new(256),
	};
	keep_best_parts(printer->conversions, field->name);
	for (unsigned i = 0; i < printer->conversions->len; i++) {
		const struct conversion *conversion = conversion_at(printer->conversions, i);

		printer->memory += strlen(conversion->before) + strlen(conversion->argument);
	}
	if (printer->conversions->len) {
		printer->prefix = prefix_of(conversion_at(printer->conversions, 0));
		printer->hides_number = prints_other_digits(printer);
	}
	return printer;
}

void field_printer_free(FieldPrinter *printer)
{
	if (!printer)
		return;
	g_array_unref(printer->conversions);
	g_string_free(printer->text, true);
	g_string_chunk_free(printer->made_texts);
	g_free(printer);
}

size_t field_printer_memory(const FieldPrinter *printer)
{
	return printer->memory;
}

static bool prints_function(const struct conversion *conversion)
{
	return *conversion->extension && strchr("sSfF", *conversion->extension);
}

bool field_printer_needs_kernel(const FieldPrinter *printer)
{
	return printer->conversions->len && prints_function(conversion_at(printer->conversions, 0));
}

static bool append_function(GString *text, const struct conversion *conversion,
			    const struct kernel_image *kernel, uint64_t address)
{
	uint64_t offset = address - kernel->bias;
	uint32_t index = 0;

	if (!prints_function(conversion) || !kernel->table ||
	    !symbol_table_find(kernel->table, offset, &index))
		return false;

	struct symbol function = symbol_table_at(kernel->table, index);
	g_string_append(text, function.name);
	if (g_ascii_isupper(*conversion->extension))
		g_string_append_printf(text, "+0x%" PRIx64, offset - function.start);
	return true;
}

static void append_text(GString *text, struct span bytes)
{
	const char *start = (const char *)bytes.data;

	g_string_append_len(text, start, (gssize)strnlen(start, bytes.size));
}

static bool append_number(GString *text, const struct conversion *conversion, uint64_t value)
{
	uint64_t low = print_number_cut(value, conversion->size, false);
	int width = conversion->pads_with_zeros ? (int)conversion->width : 0;
	bool marked = conversion->alternate;

	if (conversion->letter == 'd' || conversion->letter == 'i')
		g_string_append_printf(text, "%0*" PRId64, width,
				       (int64_t)print_number_cut(value, conversion->size, true));
	else if (conversion->letter == 'u')
		g_string_append_printf(text, "%0*" PRIu64, width, low);
	else if (conversion->letter == 'x')
		g_string_append_printf(text, marked ? "%#0*" PRIx64 : "%0*" PRIx64, width, low);
	else if (conversion->letter == 'X')
		g_string_append_printf(text, marked ? "%#0*" PRIX64 : "%0*" PRIX64, width, low);
	else if (conversion->letter == 'o')
		g_string_append_printf(text, marked ? "%#0*" PRIo64 : "%0*" PRIo64, width, low);
	else if (conversion->letter == 'c' && (char)value)
		g_string_append_c(text, (char)value);
	else if (conversion->letter == 'p' && (value || *conversion->extension))
		g_string_append_printf(text, "0x%" PRIx64, value);
	else if (conversion->letter == 'p')
		g_string_append(text, "(nil)");
	else
		return false;
	return true;
}

/* In hexadecimal, with the separator before each byte whose bit is set in breaks. */
static bool append_bytes(GString *text, struct span bytes, size_t size, char separator,
			 unsigned breaks)
{
	for (size_t i = 0; i < size && size <= bytes.size; i++) {
		if (breaks >> i & 1)
			g_string_append_c(text, separator);
		g_string_append_printf(text, "%02x", bytes.data[i]);
	}
	return size <= bytes.size;
}

static bool append_address(GString *text, struct span bytes, size_t offset, int family)
{
	char address[INET6_ADDRSTRLEN];

	if (bytes.size < offset + (family == AF_INET ? 4 : 16) ||
	    !inet_ntop(family, bytes.data + offset, address, sizeof(address)))
		return false;
	g_string_append(text, address);
	return true;
}

/* A struct sockaddr_in or sockaddr_in6. */
static bool append_socket_address(const FieldPrinter *printer, struct span bytes, bool with_port)
{
	GString *text = printer->text;

	if (bytes.size < 4)
		return false;

	unsigned family = bytes.data[printer->field.big_endian];
	bool bracketed = with_port && family == FAMILY_INET6;
	g_string_append(text, bracketed ? "[" : "");
	if (!(family == FAMILY_INET && append_address(text, bytes, 4, AF_INET)) &&
	    !(family == FAMILY_INET6 && append_address(text, bytes, 8, AF_INET6)))
		return false;
	if (with_port)
		g_string_append_printf(text, "%s:%d", bracketed ? "]" : "",
				       bytes.data[2] << 8 | bytes.data[3]);
	return true;
}

/* The kernel's extensions of %p that print what the pointer points to. */
static bool append_pointee(const FieldPrinter *printer, const char *extension, struct span bytes)
{
	if (g_str_equal(extension, "I4"))
		return append_address(printer->text, bytes, 0, AF_INET);
	if (g_str_equal(extension, "I6c"))
		return append_address(printer->text, bytes, 0, AF_INET6);
	if (g_str_equal(extension, "I6"))
		return append_bytes(printer->text, bytes, 16, ':', 0x5554);
	if (g_str_has_prefix(extension, "IS"))
		return append_socket_address(printer, bytes, strchr(extension, 'p'));
	if (g_str_equal(extension, "M"))
		return append_bytes(printer->text, bytes, 6, ':', 0x3e);
	return (g_str_equal(extension, "U") || g_str_equal(extension, "Ub")) &&
	       append_bytes(printer->text, bytes, 16, '-', 0x550);
}

static bool append_part(const FieldPrinter *printer, const struct conversion *conversion,
			struct span bytes, const struct kernel_image *kernel, unsigned *texts_left)
{
	struct print_input input = { &printer->field, bytes, printer->long_size,
				     printer->made_texts, texts_left };
	struct print_value value = print_argument_evaluate(conversion->argument, &input);

	if (value.kind == PRINT_NUMBER)
		return append_function(printer->text, conversion, kernel, value.number) ||
		       append_number(printer->text, conversion, value.number);
	if (value.kind == PRINT_BYTES && conversion->letter == 'p')
		return append_pointee(printer, conversion->extension, value.text);
	if (value.kind == PRINT_UNKNOWN || conversion->letter != 's')
		return false;
	append_text(printer->text, value.text);
	return true;
}

static bool print_by_format(const FieldPrinter *printer, struct span bytes,
			    const struct kernel_image *kernel)
{
	unsigned texts_left = MADE_TEXTS_MAX;

	g_string_chunk_clear(printer->made_texts);
	for (unsigned i = 0; i < printer->conversions->len && printer->text->len < FIELD_TEXT_MAX;
	     i++) {
		const struct conversion *conversion = conversion_at(printer->conversions, i);

		g_string_append(printer->text, i ? conversion->before : printer->prefix);
		if (!append_part(printer, conversion, bytes, kernel, &texts_left))
			return false;
	}
	/* "" would pass for a sample without the field. */
	return printer->text->len > 0;
}

static void print_by_type(const struct trace_field *field, struct span bytes, GString *text)
{
	if (field->kind == TRACE_FIELD_STRING) {
		append_text(text, bytes);
		return;
	}
	for (size_t i = 0; i < bytes.size / field->element_size && text->len < FIELD_TEXT_MAX;
	     i++) {
		uint64_t value = trace_field_integer(field, bytes, i);

		g_string_append(text, i ? " " : "");
		if (field->is_pointer)
			g_string_append_printf(text, "0x%" PRIx64, value);
		else if (field->is_signed)
			g_string_append_printf(text, "%" PRId64, (int64_t)value);
		else
			g_string_append_printf(text, "%" PRIu64, value);
	}
}

struct field_value field_printer_print(FieldPrinter *printer, struct span bytes,
				       const struct kernel_image *kernel)
{
	GString *text = g_string_truncate(printer->text, 0);
	bool is_number = printer->field.kind == TRACE_FIELD_INTEGER;

	if (!print_by_format(printer, bytes, kernel))
		print_by_type(&printer->field, bytes, g_string_truncate(text, 0));
	g_string_truncate(text, FIELD_TEXT_MAX);
	if (!g_utf8_validate(text->str, -1, NULL)) {
		g_autofree char *repaired = g_utf8_make_valid(text->str, -1);

		g_string_assign(text, repaired);
	}
	return (struct field_value){
		.text = text->str,
		.is_number = is_number,
		.is_signed = printer->field.is_signed,
		.hides_number = printer->hides_number,
		.number = is_number ? trace_field_integer(&printer->field, bytes, 0) : 0,
	};
}
