#include "collector/query/selector_parser.h"

#include <stdint.h>
#include <string.h>

struct parser {
	const char *text, *at;
};

static struct error *expected(const struct parser *parser, const char *what)
{
	return error_new(ERROR_USAGE,
			 "expected %s at offset %td of '%s'; a selector looks like"
			 " {env=\"prod\",comm=~\"nginx.*\"}, and goes in single quotes in a shell",
			 what, parser->at - parser->text, parser->text);
}

static void skip_spaces(struct parser *parser)
{
	while (g_ascii_isspace(*parser->at))
		parser->at++;
}

/* Steps over token and the spaces after it, if it is next. */
static bool take(struct parser *parser, const char *token)
{
	if (strncmp(parser->at, token, strlen(token)) != 0)
		return false;
	parser->at += strlen(token);
	skip_spaces(parser);
	return true;
}

static bool is_quote(char c)
{
	return c == '"' || c == '\'' || c == '`';
}

static struct error *read_code(struct parser *parser, int digits, int base, uint32_t max,
			       uint32_t *code)
{
	*code = 0;
	for (int i = 0; i < digits; i++, parser->at++) {
		int digit = g_ascii_xdigit_value(*parser->at);
		if (digit < 0 || digit >= base)
			return expected(parser, "another digit of the escape");
		*code = *code * (uint32_t)base + (uint32_t)digit;
	}
	return *code == 0 || *code > max ? expected(parser, "the code of a character") : NULL;
}

/* Go's escapes, after the backslash. Others stay as they are, so "\d" and "\." work in a regex. */
static struct error *read_escape(struct parser *parser, GString *out)
{
	static const char letters[] = "abfnrtv\\'\"";
	static const char meanings[] = "\a\b\f\n\r\t\v\\'\"";
	char kind = *parser->at;
	const char *letter = kind ? strchr(letters, kind) : NULL;
	uint32_t code = 0;

	if (letter) {
		parser->at++;
		g_string_append_c(out, meanings[letter - letters]);
	} else if (kind == 'u' || kind == 'U') {
		parser->at++;
		TRY(read_code(parser, kind == 'u' ? 4 : 8, 16, 0x10ffff, &code));
		g_string_append_unichar(out, code);
	} else if (kind == 'x') {
		parser->at++;
		TRY(read_code(parser, 2, 16, UINT8_MAX, &code));
		g_string_append_c(out, (char)code);
	} else if (g_ascii_isdigit(kind)) {
		TRY(read_code(parser, 3, 8, UINT8_MAX, &code));
		g_string_append_c(out, (char)code);
	} else {
		g_string_append_c(out, '\\');
	}
	return NULL;
}

static struct error *read_quoted(struct parser *parser, GString *out)
{
	if (!is_quote(*parser->at))
		return expected(parser, "a value in quotes");
	char quote = *parser->at++;
	while (*parser->at != quote) {
		if (!*parser->at)
			return expected(parser, "the closing quote");
		char c = *parser->at++;
		if (c == '\\' && quote != '`')
			TRY(read_escape(parser, out));
		else
			g_string_append_c(out, c);
	}
	parser->at++;
	skip_spaces(parser);
	return NULL;
}

static struct error *read_name(struct parser *parser, GString *out)
{
	if (is_quote(*parser->at))
		return read_quoted(parser, out);
	while (g_ascii_isalnum(*parser->at) || (*parser->at && strchr("_.-/", *parser->at)))
		g_string_append_c(out, *parser->at++);
	if (out->len == 0)
		return expected(parser, "a name");
	skip_spaces(parser);
	return NULL;
}

static struct error *read_term(struct parser *parser, selector_visitor *visit, void *context)
{
	g_autoptr(GString) name = g_string_new("");
	g_autoptr(GString) value = g_string_new("");
	TRY(read_name(parser, name));

	struct selector_term term = { .negated = *parser->at == '!' };
	term.is_regex = take(parser, "=~") || take(parser, "!~");
	if (!term.is_regex && !take(parser, "=") && !take(parser, "!="))
		return expected(parser, "one of =, !=, =~ and !~");

	TRY(read_quoted(parser, value));
	term.name = name->str;
	term.value = value->str;
	return visit(context, &term);
}

struct error *selector_parse(const char *text, selector_visitor *visit, void *context)
{
	struct parser parser = { text, text };
	skip_spaces(&parser);
	bool braced = take(&parser, "{");
	while (*parser.at && *parser.at != '}') {
		TRY(read_term(&parser, visit, context));
		if (!take(&parser, ","))
			break;
	}
	if (braced && !take(&parser, "}"))
		return expected(&parser, "a comma or }");
	return *parser.at ? expected(&parser, braced ? "the end" : "a comma or the end") : NULL;
}
