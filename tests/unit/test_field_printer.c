/* Fields are read by any host's format, and printed as perf script prints them. */
#include "collector/query/field_printer.h"
#include "tests/unit/unit.h"

#define RAW(text)                                                                                  \
	{                                                                                          \
		(const uint8_t *)(text), sizeof(text) - 1                                          \
	}
#define INT "int x;\toffset:0;\tsize:4;\tsigned:1;"
#define BYTES(size) "u8 x[" #size "];\toffset:0;\tsize:" #size ";\tsigned:0;"

struct example {
	const char *field, *print_fmt;
	struct span raw;
	const char *printed; /* NULL if the data lacks the field */
	bool big_endian;
	uint8_t long_size;
};

static void check(const struct example *example)
{
	g_autofree char *text = g_strdup_printf("name: e\nformat:\n\tfield:%s\n\nprint fmt: %s\n",
						example->field, example->print_fmt);
	g_autoptr(TraceFormat) format = trace_format_parse(
		&(struct tracepoint){ "s", text, example->big_endian, example->long_size });
	const struct trace_field *field = trace_format_find(format, "x");
	struct span bytes;

	assert_non_null(field);
	assert_int_equal(trace_field_bytes(field, example->raw, &bytes), example->printed != NULL);
	if (!example->printed)
		return;

	g_autoptr(FieldPrinter) printer = field_printer_new(format, field);
	assert_string_equal(field_printer_print(printer, bytes, &(struct kernel_image){ 0 }).text,
			    example->printed);
}

static void check_all(const struct example *examples, size_t count)
{
	for (size_t i = 0; i < count; i++)
		check(&examples[i]);
}

static void the_format_says_where_and_in_which_order(void **state)
{
	static const struct example examples[] = {
		{ INT, "", RAW("\xfe\xff\xff\xff"), "-2" },
		{ INT, "", RAW("\0\0\1\2"), "258", true },
		{ INT, "", RAW("\0\0\1"), NULL },
		{ "long x; offset:0; size:4; signed:1;", "\"%lx\", REC->x", RAW("\xff\xff\xff\xfe"),
		  "fffffffe", true, 4 },
		{ "int x; offset:0; size:4;", "\"%d\", REC->x", RAW("\xff\xff\xff\xff"), "-1" },
		{ "void * x; offset:0; size:4;", "", RAW("\xc0\0\0\1"), "0xc0000001", true, 4 },
		{ "char x[TASK_COMM_LEN]; offset:1; size:3;", "", RAW("abcde"), "bcd" },
		{ "char x[]; offset:1; size:0;", "", RAW("abc\0e"), "bc" },
		{ "__data_loc x; offset:0; size:4;", "", RAW("\0\3\0\4ab\0"), "ab", true },
		{ "__data_loc char[] x; offset:0; size:4;", "", RAW("\4\0\4\0ab\0"), NULL },
		{ "__rel_loc char[] x; offset:0; size:4;", "", RAW("\1\0\2\0xab"), "ab" },
		{ "__data_loc unsigned long[] x; offset:0; size:4;", "",
		  RAW("\4\0\10\0\1\0\0\0\2\0\0\0"), "1 2", false, 4 },
		{ "s16 x[2]; offset:0; size:4; signed:1;", "", RAW("\xff\xfe\0\1"), "-2 1", true },
	};

	check_all(examples, G_N_ELEMENTS(examples));
}

static void the_print_fmt_says_how(void **state)
{
	static const struct example examples[] = {
		{ INT, "\"100%% %.*s x: 0x%04lx\", 2, \"a,b\", ((unsigned long)(REC->x))",
		  RAW("\x1f\0\0\0"), "0x001f" },
		{ INT, "\"mode 0%o\", REC->x", RAW("\xa4\1\0\0"), "0644" },
		{ INT, "\"%-8d\", REC->x", RAW("\7\0\0\0"), "7" },
		{ INT, "\"%p\", (void *)REC->x", RAW("\0\0\0\0"), "(nil)" },
		{ INT, "\"x=%c\", REC->x ? 'y' : 'n'", RAW("\7\0\0\0"), "y" },
		{ INT, "\"x=%d\", 1 + (u8)REC->x * 2 << 1 | 1", RAW("\3\1\0\0"), "15" },
		{ INT, "\"odd=%d\", REC->x & 1", RAW("\7\0\0\0"), "7" },
		{ INT, "\"odd=%d x=%x\", REC->x & 1, REC->x", RAW("\xb\0\0\0"), "b" },
		{ INT, "\"%s\", __print_symbolic(REC->x, { SECRET, \"A\" }, { -1, \"B\" }, { })",
		  RAW("\xff\xff\xff\xff"), "B" },
		{ INT, "\"%s\", __print_symbolic(REC->x, { 1, \"A\" })", RAW("\2\0\0\0"), "0x2" },
		{ INT, "\"%s\", __print_flags(REC->x, \"|\", { 3, \"AB\" }, { 1, \"A\" })",
		  RAW("\7\0\0\0"), "AB|0x4" },
		{ INT, "\"%s\", __print_flags(REC->x, \"|\", { 1, \"A\" })", RAW("\0\0\0\0"), "0" },
		{ BYTES(2), "\"%s\", __print_hex(REC->x, 2)", RAW("\1\xab"), "01 ab" },
		{ BYTES(4), "\"%pI4\", REC->x", RAW("\12\0\0\1"), "10.0.0.1" },
		{ BYTES(6), "\"%pM\", REC->x", RAW("\1\2\3\4\5\6"), "01:02:03:04:05:06" },
		{ BYTES(8), "\"%pISpc\", REC->x", RAW("\2\0\0\x50\12\0\0\1"), "10.0.0.1:80" },
		{ BYTES(16), "\"%pU\", REC->x", RAW("0123456789abcdef"),
		  "30313233-3435-3637-3839-616263646566" },
	};

	check_all(examples, G_N_ELEMENTS(examples));
}

static void what_cannot_be_evaluated_is_printed_by_its_type(void **state)
{
	g_autofree char *parentheses = g_strnfill(60000, '(');
	g_autofree char *deep = g_strconcat("\"x=%x\", ", parentheses, "REC->x", NULL);
	const char *const formats[] = {
		"\"x=%x\", REC->x / 0",
		"\"x=%x\", REC->x + REC->y",
		"\"x=%x\", jiffies_to_ms(REC->x)",
		"\"x=%x\", REC->x +",
		"\"x=%x\"",
		"\"x=%",
		"\"x=%s\", REC->x",
		deep,
	};

	for (size_t i = 0; i < G_N_ELEMENTS(formats); i++)
		check(&(struct example){ INT, formats[i], RAW("\x10\0\0\0"), "16" });
}

static void one_value_makes_few_texts(void **state)
{
	g_autoptr(GString) format = g_string_new("\"x=%s\", ");

	for (unsigned i = 0; i < 40; i++) {
		g_autofree char *whole = g_strconcat(format->str, "__print_hex(REC->x, 1)", NULL);

		check(&(struct example){ BYTES(1), whole, RAW("\x1f"), i < 32 ? "1f" : "31" });
		g_string_append(format, "0 ? __print_hex(REC->x, 1) : ");
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_format_says_where_and_in_which_order),
		cmocka_unit_test(the_print_fmt_says_how),
		cmocka_unit_test(what_cannot_be_evaluated_is_printed_by_its_type),
		cmocka_unit_test(one_value_makes_few_texts),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
