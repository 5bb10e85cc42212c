#include "agent/probe_sites/usdt_arguments.h"

#include <elf.h>
#include <glib.h>
#include <string.h>

#define NAME_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_."

enum {
	WORD = sizeof(uint64_t),
	X86_IP = 16 * WORD,
	ARM64_SP = 31 * WORD,
	ARM64_REGISTERS = 31,
	ARM64_LOW_BITS = 0xfff,
	NAME_SIZE = 256,
};

/* By their place in struct pt_regs. A fifth name is that of the second byte. */
static const char *const x86_registers[][5] = {
	{ "r15", "r15d", "r15w", "r15b" },    { "r14", "r14d", "r14w", "r14b" },
	{ "r13", "r13d", "r13w", "r13b" },    { "r12", "r12d", "r12w", "r12b" },
	{ "rbp", "ebp", "bp", "bpl" },        { "rbx", "ebx", "bx", "bl", "bh" },
	{ "r11", "r11d", "r11w", "r11b" },    { "r10", "r10d", "r10w", "r10b" },
	{ "r9", "r9d", "r9w", "r9b" },        { "r8", "r8d", "r8w", "r8b" },
	{ "rax", "eax", "ax", "al", "ah" },   { "rcx", "ecx", "cx", "cl", "ch" },
	{ "rdx", "edx", "dx", "dl", "dh" },   { "rsi", "esi", "si", "sil" },
	{ "rdi", "edi", "di", "dil" },        [16] = { "rip" },
	[19] = { "rsp", "esp", "sp", "spl" },
};

enum {
	X86_WHOLE = 0,
	X86_SECOND_BYTE = 4,
};

/* Each take_ function steps over what it names, and is false if that does not come next. */
struct parser {
	const char *at;
	const struct usdt_context *context;
	bool has_variable;
};

static bool take(struct parser *parser, const char *text)
{
	parser->at += strspn(parser->at, " ");
	if (strncmp(parser->at, text, strlen(text)) != 0)
		return false;
	parser->at += strlen(text);
	return true;
}

static bool take_name(struct parser *parser, char name[NAME_SIZE])
{
	parser->at += strspn(parser->at, " ");
	size_t size = strspn(parser->at, NAME_CHARACTERS);
	if (!size || size >= NAME_SIZE)
		return false;
	memcpy(name, parser->at, size);
	name[size] = '\0';
	parser->at += size;
	return true;
}

static bool take_term(struct parser *parser, uint64_t *value)
{
	char name[NAME_SIZE], *end;
	if (!take_name(parser, name))
		return false;
	if (g_ascii_isdigit(*name)) {
		*value = g_ascii_strtoull(name, &end, 0);
		return !*end;
	}
	if (parser->has_variable)
		return false;
	parser->has_variable = true;
	return parser->context->find_variable(parser->context->context, name, value);
}

/* Numbers and at most one variable, as in "40+stats". */
static bool take_sum(struct parser *parser, int64_t *sum)
{
	uint64_t total = 0, term;
	bool negative = take(parser, "-");
	do {
		if (!take_term(parser, &term))
			return false;
		total += negative ? -term : term;
		negative = take(parser, "-");
	} while (negative || take(parser, "+"));
	*sum = (int64_t)total;
	return true;
}

/* *part is the column of x86_registers. */
static bool take_x86_register(struct parser *parser, int16_t *place, unsigned *part)
{
	char name[NAME_SIZE];
	if (!take(parser, "%") || !take_name(parser, name))
		return false;
	for (unsigned i = 0; i < G_N_ELEMENTS(x86_registers); i++) {
		for (*part = 0; *part < G_N_ELEMENTS(*x86_registers); ++*part) {
			if (g_strcmp0(x86_registers[i][*part], name) == 0) {
				*place = (int16_t)(i * WORD);
				return true;
			}
		}
	}
	return false;
}

static bool take_x86_pointer(struct parser *parser, int16_t *place)
{
	unsigned part;
	return take_x86_register(parser, place, &part) && part == X86_WHOLE;
}

/* "BASE,INDEX,SCALE)", of which any may be missing. */
static bool take_x86_address(struct parser *parser, struct usdt_argument *argument)
{
	if (*parser->at == '%' && !take_x86_pointer(parser, &argument->base))
		return false;
	if (take(parser, ",") && !take_x86_pointer(parser, &argument->index))
		return false;
	if (take(parser, ",")) {
		static const char *const scales[] = { "1", "2", "4", "8" };
		while (!take(parser, scales[argument->shift]))
			if (++argument->shift == G_N_ELEMENTS(scales))
				return false;
	}
	return take(parser, ")");
}

static enum usdt_location take_x86_operand(struct parser *parser, struct usdt_argument *argument)
{
	if (take(parser, "$"))
		return take_sum(parser, &argument->offset) ? USDT_CONSTANT : USDT_UNREADABLE;
	if (*parser->at == '%') {
		unsigned part;
		if (!take_x86_register(parser, &argument->base, &part))
			return USDT_UNREADABLE;
		argument->shift = part == X86_SECOND_BYTE ? 8 : 0;
		return USDT_REGISTER;
	}
	if ((*parser->at != '(' && !take_sum(parser, &argument->offset)) ||
	    (take(parser, "(") && !take_x86_address(parser, argument)))
		return USDT_UNREADABLE;
	if (argument->base != X86_IP)
		return USDT_MEMORY;
	argument->offset = (int64_t)((uint64_t)argument->offset - parser->context->address);
	return parser->has_variable ? USDT_MEMORY : USDT_UNREADABLE;
}

/* letters are those that its name may start with: x for the whole, w for the lower half. */
static bool take_arm64_register(struct parser *parser, const char *letters, int16_t *place)
{
	struct parser ahead = *parser;
	char name[NAME_SIZE];
	uint64_t number;
	if (!take_name(&ahead, name))
		return false;
	if (g_str_equal(name, "sp"))
		*place = ARM64_SP;
	else if (strchr(letters, *name) &&
		 g_ascii_string_to_unsigned(name + 1, 10, 0, ARM64_REGISTERS - 1, &number, NULL))
		*place = (int16_t)(number * WORD);
	else
		return false;
	*parser = ahead;
	return true;
}

/* What follows the base: "16", "x1, lsl 3" or "#:lo12:NAME". */
static bool take_arm64_offset(struct parser *parser, struct usdt_argument *argument)
{
	if (take_arm64_register(parser, "x", &argument->index)) {
		if (!take(parser, ","))
			return true;
		uint64_t shift;
		if (!take(parser, "lsl"))
			return false;
		take(parser, "#");
		if (!take_term(parser, &shift) || shift > 3)
			return false;
		argument->shift = shift;
		return !parser->has_variable;
	}
	take(parser, "#");
	bool low_bits = take(parser, ":lo12:");
	if (!take_sum(parser, &argument->offset))
		return false;
	if (low_bits)
		argument->offset &= ARM64_LOW_BITS;
	return low_bits == parser->has_variable;
}

static enum usdt_location take_arm64_operand(struct parser *parser, struct usdt_argument *argument)
{
	if (take(parser, "[")) {
		bool known = take_arm64_register(parser, "x", &argument->base) &&
			     (!take(parser, ",") || take_arm64_offset(parser, argument)) &&
			     take(parser, "]");
		return known ? USDT_MEMORY : USDT_UNREADABLE;
	}
	if (take_arm64_register(parser, "xw", &argument->base))
		return USDT_REGISTER;
	if (take(parser, "xzr") || take(parser, "wzr"))
		return USDT_CONSTANT;
	take(parser, "#");
	return take_sum(parser, &argument->offset) && !parser->has_variable ? USDT_CONSTANT
									    : USDT_UNREADABLE;
}

/* "-4@" or "8f@". The oldest notes have none. */
static bool take_size(struct parser *parser, struct usdt_argument *argument)
{
	if (!strchr(parser->at, '@'))
		return true;
	argument->is_signed = take(parser, "-");
	if (!*parser->at || !strchr("1248", *parser->at))
		return false;
	argument->size = *parser->at++ - '0';
	argument->is_float = take(parser, "f");
	return take(parser, "@");
}

static struct usdt_argument parse_argument(const char *text, const struct usdt_context *context)
{
	const struct usdt_argument unreadable = { USDT_UNREADABLE, USDT_NO_REGISTER,
						  USDT_NO_REGISTER, .size = WORD };
	struct usdt_argument argument = unreadable;
	struct parser parser = { text, context };
	if (!take_size(&parser, &argument))
		return unreadable;
	argument.location = context->machine == EM_AARCH64 ? take_arm64_operand(&parser, &argument)
							   : take_x86_operand(&parser, &argument);
	return argument.location == USDT_UNREADABLE || *parser.at ? unreadable : argument;
}

/* Spaces part the arguments, but also stand within the brackets of one. */
static size_t argument_size(const char *text)
{
	size_t size = 0;
	for (bool bracketed = false; text[size] && (bracketed || text[size] != ' '); size++)
		bracketed = strchr("([", text[size]) || (bracketed && !strchr(")]", text[size]));
	return size;
}

void usdt_arguments_parse(const char *text, const struct usdt_context *context,
			  struct probe_site *site)
{
	site->argument_count = 0;
	for (text += strspn(text, " "); *text && site->argument_count < USDT_ARGUMENTS_MAX;
	     text += strspn(text, " ")) {
		g_autofree char *one = g_strndup(text, argument_size(text));
		site->arguments[site->argument_count++] = parse_argument(one, context);
		text += strlen(one);
	}
}
