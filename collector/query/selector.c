#include "collector/query/selector.h"

#include <stdint.h>
#include <string.h>

struct scanner {
	const char *text, *at;
};

static struct error *expected(const struct scanner *scanner, const char *what)
{
	return error_new(ERROR_USAGE,
			 "expected %s at offset %td of '%s'; a selector looks like"
			 " {env=\"prod\",comm=~\"nginx.*\"}, and goes in single quotes in a shell",
			 what, scanner->at - scanner->text, scanner->text);
}

static void skip_spaces(struct scanner *scanner)
{
	while (g_ascii_isspace(*scanner->at))
		scanner->at++;
}

/* Steps over token and the spaces after it, if it is next. */
static bool take(struct scanner *scanner, const char *token)
{
	if (strncmp(scanner->at, token, strlen(token)) != 0)
		return false;
	scanner->at += strlen(token);
	skip_spaces(scanner);
	return true;
}

static bool is_quote(char c)
{
	return c == '"' || c == '\'' || c == '`';
}

static struct error *read_code(struct scanner *scanner, int digits, int base, uint32_t max,
			       uint32_t *code)
{
	*code = 0;
	for (int i = 0; i < digits; i++, scanner->at++) {
		int digit = g_ascii_xdigit_value(*scanner->at);
		if (digit < 0 || digit >= base)
			return expected(scanner, "another digit of the escape");
		*code = *code * (uint32_t)base + (uint32_t)digit;
	}
	return *code == 0 || *code > max ? expected(scanner, "the code of a character") : NULL;
}

/* Go's escapes, after the backslash. Others stay as they are, so "\d" and "\." work in a regex. */
static struct error *read_escape(struct scanner *scanner, GString *out)
{
	static const char letters[] = "abfnrtv\\'\"";
	static const char meanings[] = "\a\b\f\n\r\t\v\\'\"";
	char kind = *scanner->at;
	const char *letter = kind ? strchr(letters, kind) : NULL;
	uint32_t code = 0;

	if (letter) {
		scanner->at++;
		g_string_append_c(out, meanings[letter - letters]);
	} else if (kind == 'u' || kind == 'U') {
		scanner->at++;
		TRY(read_code(scanner, kind == 'u' ? 4 : 8, 16, 0x10ffff, &code));
		g_string_append_unichar(out, code);
	} else if (kind == 'x') {
		scanner->at++;
		TRY(read_code(scanner, 2, 16, UINT8_MAX, &code));
		g_string_append_c(out, (char)code);
	} else if (g_ascii_isdigit(kind)) {
		TRY(read_code(scanner, 3, 8, UINT8_MAX, &code));
		g_string_append_c(out, (char)code);
	} else {
		g_string_append_c(out, '\\');
	}
	return NULL;
}

static struct error *read_quoted(struct scanner *scanner, GString *out)
{
	if (!is_quote(*scanner->at))
		return expected(scanner, "a value in quotes");
	char quote = *scanner->at++;
	while (*scanner->at != quote) {
		if (!*scanner->at)
			return expected(scanner, "the closing quote");
		char c = *scanner->at++;
		if (c == '\\' && quote != '`')
			TRY(read_escape(scanner, out));
		else
			g_string_append_c(out, c);
	}
	scanner->at++;
	skip_spaces(scanner);
	return NULL;
}

static struct error *read_name(struct scanner *scanner, GString *out)
{
	if (is_quote(*scanner->at))
		return read_quoted(scanner, out);
	while (g_ascii_isalnum(*scanner->at) || (*scanner->at && strchr("_.-/", *scanner->at)))
		g_string_append_c(out, *scanner->at++);
	if (out->len == 0)
		return expected(scanner, "a name");
	skip_spaces(scanner);
	return NULL;
}

static struct error *read_term(struct scanner *scanner, selector_visitor *visit, void *context)
{
	g_autoptr(GString) name = g_string_new("");
	g_autoptr(GString) value = g_string_new("");
	TRY(read_name(scanner, name));

	struct selector_term term = { .negated = *scanner->at == '!' };
	term.is_regex = take(scanner, "=~") || take(scanner, "!~");
	if (!term.is_regex && !take(scanner, "=") && !take(scanner, "!="))
		return expected(scanner, "one of =, !=, =~ and !~");

	TRY(read_quoted(scanner, value));
	term.name = name->str;
	term.value = value->str;
	return visit(context, &term);
}

struct error *selector_parse(const char *text, selector_visitor *visit, void *context)
{
	struct scanner scanner = { text, text };
	skip_spaces(&scanner);
	bool braced = take(&scanner, "{");
	while (*scanner.at && *scanner.at != '}') {
		TRY(read_term(&scanner, visit, context));
		if (!take(&scanner, ","))
			break;
	}
	if (braced && !take(&scanner, "}"))
		return expected(&scanner, "a comma or }");
	return *scanner.at ? expected(&scanner, braced ? "the end" : "a comma or the end") : NULL;
}
