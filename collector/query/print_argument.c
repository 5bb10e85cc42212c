#include "collector/query/print_argument.h"

#include <inttypes.h>

#define NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_"
#define RECORD "REC->"
#define UNKNOWN ((struct print_value){ PRINT_UNKNOWN })

enum {
	NESTING_MAX = 100,
	MADE_TEXT_MAX = 4096,
};

/* Reads and evaluates in one pass. */
struct parser {
	const char *at;
	const struct print_input *input;
	unsigned depth;
	bool failed;
};

/* at is the opening quote. Gives the closing one, or the text's end. */
static const char *find_closing_quote(const char *at)
{
	for (char quote = *at++; *at && *at != quote; at++)
		at += *at == '\\' && at[1];
	return at;
}

/* The first comma or closing bracket outside brackets and quotes, or the text's end. */
static const char *find_argument_end(const char *at)
{
	for (size_t depth = 0; *at && (depth || !strchr(",)}]", *at)); at += *at != '\0') {
		if (*at == '"' || *at == '\'')
			at = find_closing_quote(at);
		else if (strchr("({[", *at))
			depth++;
		else if (strchr(")}]", *at))
			depth--;
	}
	return at;
}

GPtrArray *print_arguments_split(const char *print_fmt)
{
	GPtrArray *arguments = g_ptr_array_new_with_free_func(g_free);

	for (const char *at = print_fmt, *end;; at = end + 1) {
		end = find_argument_end(at);
		g_ptr_array_add(arguments, g_strstrip(g_strndup(at, end - at)));
		if (*end != ',')
			return arguments;
	}
}

static size_t name_size(const char *text)
{
	size_t size = 0;

	while (g_ascii_isalnum(text[size]) || text[size] == '_')
		size++;
	return size;
}

static bool starts_with_name(const char *text, const char *name)
{
	size_t size = strlen(name);

	return strncmp(text, name, size) == 0 && !name_size(text + size);
}

/* The field's name in REC->NAME, or in a call such as __get_str(NAME). Otherwise NULL. */
static const char *find_field_name(const char *word)
{
	const char *end = word + name_size(word);

	if (g_str_has_prefix(word, RECORD))
		return word + strlen(RECORD);
	return g_str_has_prefix(word, "__get_") && *end == '(' ? end + 1 : NULL;
}

enum field_use print_argument_use(const char *argument, const char *field)
{
	bool reads = false;
	bool computes = false;

	for (const char *at = argument; *at;) {
		const char *name = find_field_name(at);

		if (name && !starts_with_name(name, field))
			return FIELD_UNUSED;
		reads |= name != NULL;
		computes |= !name && !name_size(at) && !strchr(" ()", *at) &&
			    !g_str_has_prefix(at, "*)");
		if (*at == '"')
			at = find_closing_quote(at);
		at = name ?: at + MAX(name_size(at), *at != '\0');
	}
	return !reads ? FIELD_UNUSED : computes ? FIELD_COMPUTED : FIELD_AS_IT_IS;
}

static void advance(struct parser *parser, size_t size)
{
	for (parser->at += size; g_ascii_isspace(*parser->at);)
		parser->at++;
}

static bool take(struct parser *parser, char token)
{
	if (parser->failed || *parser->at != token)
		return false;
	advance(parser, 1);
	return true;
}

static void expect(struct parser *parser, char token)
{
	parser->failed = !take(parser, token);
}

/* Steps over the rest of a call, and its closing parenthesis. */
static void skip_arguments(struct parser *parser)
{
	do
		parser->at = find_argument_end(parser->at);
	while (take(parser, ','));
	expect(parser, ')');
}

static struct print_value number(uint64_t value)
{
	return (struct print_value){ PRINT_NUMBER, value };
}

static struct print_value made_text(struct parser *parser, const GString *text)
{
	parser->failed |= *parser->input->texts_left == 0;
	if (parser->failed)
		return UNKNOWN;
	--*parser->input->texts_left;

	size_t size = MIN(text->len, MADE_TEXT_MAX);
	char *kept = g_string_chunk_insert_len(parser->input->texts, text->str, (gssize)size);

	return (struct print_value){ PRINT_TEXT, .text = { (const uint8_t *)kept, size } };
}

static struct print_value read_expression(struct parser *parser);

static void append_part(GString *text, struct span separator, struct span part)
{
	if (text->len > MADE_TEXT_MAX)
		return;
	if (text->len)
		g_string_append_len(text, (const char *)separator.data, (gssize)separator.size);
	g_string_append_len(text, (const char *)part.data, (gssize)part.size);
}

/* Reads ", { VALUE, NAME }". The result has both, unless one is unknown. */
static struct print_value read_entry(struct parser *parser)
{
	expect(parser, '{');
	if (take(parser, '}'))
		return UNKNOWN;

	struct print_value key = read_expression(parser);
	expect(parser, ',');

	struct print_value name = read_expression(parser);
	expect(parser, '}');
	name.number = key.number;
	return key.kind == PRINT_NUMBER && name.kind == PRINT_TEXT ? name : UNKNOWN;
}

/* __print_flags() and __print_symbolic(). What has no name comes in hexadecimal. */
static struct print_value read_names(struct parser *parser, bool are_flags)
{
	struct print_value value = read_expression(parser);
	struct print_value separator =
		are_flags && take(parser, ',') ? read_expression(parser) : UNKNOWN;
	g_autoptr(GString) text = g_string_new(NULL);
	bool named = false;

	while (take(parser, ',') && *parser->at != ')') {
		struct print_value entry = read_entry(parser);
		bool applies = are_flags ? entry.number && !(entry.number & ~value.number)
					 : !named && entry.number == value.number;

		if (entry.kind != PRINT_TEXT || !applies)
			continue;
		append_part(text, separator.text, entry.text);
		value.number &= ~entry.number;
		named = true;
	}
	expect(parser, ')');
	if (are_flags ? value.number != 0 : !named) {
		g_autofree char *rest = g_strdup_printf("0x%" PRIx64, value.number);

		append_part(text, separator.text, (struct span){ (uint8_t *)rest, strlen(rest) });
	}
	return value.kind == PRINT_NUMBER ? made_text(parser, text) : UNKNOWN;
}

/* __print_hex() and __print_hex_str() */
static struct print_value read_hex(struct parser *parser, const char *separator)
{
	struct print_value array = read_expression(parser);
	struct print_value length = take(parser, ',') ? read_expression(parser) : UNKNOWN;
	size_t size = MIN(array.text.size, length.kind == PRINT_NUMBER ? length.number : SIZE_MAX);
	g_autoptr(GString) text = g_string_new(NULL);

	expect(parser, ')');
	for (size_t i = 0; i < size && text->len < MADE_TEXT_MAX; i++)
		g_string_append_printf(text, "%s%02x", i ? separator : "", array.text.data[i]);
	return array.kind == PRINT_BYTES ? made_text(parser, text) : UNKNOWN;
}

static struct print_value whole_field(const struct print_input *input)
{
	return input->field->kind == TRACE_FIELD_INTEGER
		       ? number(trace_field_integer(input->field, input->bytes, 0))
		       : (struct print_value){ PRINT_BYTES, .text = input->bytes };
}

/* The parser is behind the call's opening parenthesis. */
static struct print_value read_call(struct parser *parser, const char *name)
{
	if (starts_with_name(name, "__print_flags") || starts_with_name(name, "__print_flags_u64"))
		return read_names(parser, true);
	if (g_str_has_prefix(name, "__print_symbolic"))
		return read_names(parser, false);
	if (g_str_has_prefix(name, "__print_hex") && !g_str_has_prefix(name, "__print_hex_dump"))
		return read_hex(parser, starts_with_name(name, "__print_hex") ? " " : "");
	skip_arguments(parser);
	if (starts_with_name(name, "__get_dynamic_array_len") ||
	    starts_with_name(name, "__get_rel_dynamic_array_len"))
		return number(parser->input->bytes.size);
	return g_str_has_prefix(name, "__get_") ? whole_field(parser->input) : UNKNOWN;
}

static struct print_value read_field(struct parser *parser)
{
	const struct print_input *input = parser->input;

	advance(parser, strlen(RECORD) + name_size(parser->at + strlen(RECORD)));
	if (!take(parser, '['))
		return whole_field(input);

	struct print_value index = read_expression(parser);
	expect(parser, ']');
	return index.kind == PRINT_NUMBER
		       ? number(trace_field_integer(input->field, input->bytes, index.number))
		       : UNKNOWN;
}

static struct print_value read_quoted(struct parser *parser)
{
	const char *start = parser->at + 1;
	const char *end = find_closing_quote(parser->at);
	struct span text = { (const uint8_t *)start, end - start };
	char quote = *parser->at;

	parser->at = end;
	expect(parser, quote);
	if (quote == '"')
		return (struct print_value){ PRINT_TEXT, .text = text };
	return text.size == 1 ? number(*text.data) : UNKNOWN;
}

static struct print_value read_primary(struct parser *parser)
{
	const char *word = parser->at;
	size_t size = name_size(word);

	if (*word == '"' || *word == '\'')
		return read_quoted(parser);
	if (g_str_has_prefix(word, RECORD))
		return read_field(parser);
	parser->failed |= size == 0;
	advance(parser, size);
	if (g_ascii_isdigit(*word))
		return number(g_ascii_strtoull(word, NULL, 0));
	return take(parser, '(') ? read_call(parser, word) : UNKNOWN;
}

/* A type that is not known, such as gfp_t, changes nothing. */
static uint64_t convert(uint64_t value, const char *type, uint8_t long_size)
{
	unsigned size = trace_type_size(type, long_size);
	bool is_signed =
		!strstr(type, "unsigned") && !strchr(type, '*') && type[strspn(type, " _")] != 'u';

	return size ? print_number_cut(value, size, is_signed) : value;
}

/* The parser is behind a parenthesis. Gives the type if that starts a cast, and otherwise NULL. */
static char *take_cast(struct parser *parser)
{
	size_t size = strspn(parser->at, NAME_CHARACTERS " *");
	const char *next = parser->at + size;

	if (*next != ')' || !size || g_ascii_isdigit(*parser->at))
		return NULL;
	next += 1 + strspn(next + 1, " ");

	g_autofree char *type = g_strndup(parser->at, size);
	if (!name_size(next) && !(*next && strchr("(~!", *next)) &&
	    !(*next == '-' && trace_type_size(type, parser->input->long_size)))
		return NULL;
	advance(parser, size + 1);
	return g_steal_pointer(&type);
}

static struct print_value read_operand(struct parser *parser);

static struct print_value read_parenthesized(struct parser *parser)
{
	g_autofree char *type = take_cast(parser);
	struct print_value value = type ? read_operand(parser) : read_expression(parser);

	if (type)
		value.number = convert(value.number, type, parser->input->long_size);
	else
		expect(parser, ')');
	return value;
}

static struct print_value read_unary(struct parser *parser)
{
	char sign = *parser->at;

	if (take(parser, '('))
		return read_parenthesized(parser);
	if (!take(parser, '-') && !take(parser, '~') && !take(parser, '!'))
		return read_primary(parser);

	struct print_value value = read_operand(parser);
	if (value.kind != PRINT_NUMBER)
		return UNKNOWN;
	return number(sign == '-' ? -value.number : sign == '~' ? ~value.number : !value.number);
}

static struct print_value read_nested(struct parser *parser,
				      struct print_value (*read)(struct parser *))
{
	parser->failed |= parser->depth == NESTING_MAX;
	if (parser->failed)
		return UNKNOWN;
	parser->depth++;

	struct print_value value = read(parser);
	parser->depth--;
	return value;
}

static struct print_value read_operand(struct parser *parser)
{
	return read_nested(parser, read_unary);
}

/* Those of two characters come first. code stands for the operator in apply(). */
static const struct binary_operator {
	char token[3];
	char code;
	unsigned precedence;
} operators[] = {
	{ "||", 'o', 1 }, { "&&", 'a', 2 }, { "==", '=', 6 }, { "!=", '!', 6 }, { "<=", 'l', 7 },
	{ ">=", 'g', 7 }, { "<<", 'L', 8 }, { ">>", 'R', 8 }, { "|", '|', 3 },  { "^", '^', 4 },
	{ "&", '&', 5 },  { "<", '<', 7 },  { ">", '>', 7 },  { "+", '+', 9 },  { "-", '-', 9 },
	{ "*", '*', 10 }, { "/", '/', 10 }, { "%", '%', 10 },
};

static const struct binary_operator *find_operator(const char *at)
{
	for (size_t i = 0; i < G_N_ELEMENTS(operators); i++) {
		const char *token = operators[i].token;

		if (at[0] == token[0] && (!token[1] || at[1] == token[1]))
			return &operators[i];
	}
	return NULL;
}

/* clang-format off */
static struct print_value apply(char code, uint64_t a, uint64_t b)
{
	switch (code) {
	case 'o': return number(a || b);
	case 'a': return number(a && b);
	case '=': return number(a == b);
	case '!': return number(a != b);
	case 'l': return number((int64_t)a <= (int64_t)b);
	case 'g': return number((int64_t)a >= (int64_t)b);
	case '<': return number((int64_t)a < (int64_t)b);
	case '>': return number((int64_t)a > (int64_t)b);
	case 'L': return number(b < 64 ? a << b : 0);
	case 'R': return number(b < 64 ? a >> b : 0);
	case '|': return number(a | b);
	case '^': return number(a ^ b);
	case '&': return number(a & b);
	case '+': return number(a + b);
	case '-': return number(a - b);
	case '*': return number(a * b);
	case '/': return b ? number(a / b) : UNKNOWN;
	default: return b ? number(a % b) : UNKNOWN;
	}
}
/* clang-format on */

static struct print_value read_binary(struct parser *parser, unsigned above)
{
	struct print_value left = read_operand(parser);

	for (const struct binary_operator *next;
	     !parser->failed && (next = find_operator(parser->at)) && next->precedence > above;) {
		advance(parser, strlen(next->token));

		struct print_value right = read_binary(parser, next->precedence);
		left = left.kind == PRINT_NUMBER && right.kind == PRINT_NUMBER
			       ? apply(next->code, left.number, right.number)
			       : UNKNOWN;
	}
	return left;
}

static struct print_value read_conditional(struct parser *parser)
{
	struct print_value condition = read_binary(parser, 0);

	if (!take(parser, '?'))
		return condition;

	struct print_value if_true = read_expression(parser);
	expect(parser, ':');

	struct print_value if_false = read_expression(parser);
	if (condition.kind != PRINT_NUMBER)
		return UNKNOWN;
	return condition.number ? if_true : if_false;
}

static struct print_value read_expression(struct parser *parser)
{
	return read_nested(parser, read_conditional);
}

struct print_value print_argument_evaluate(const char *argument, const struct print_input *input)
{
	struct parser parser = { argument, input };
	struct print_value value = read_expression(&parser);

	return parser.failed || *parser.at ? UNKNOWN : value;
}
