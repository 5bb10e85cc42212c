#include "collector/http/tokens.h"

#include <errno.h>
#include <sys/random.h>

#include "collector/query/scope.h"
#include "shared/files.h"

#define SEPARATORS " \t,"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define LINE_FORM                                                                                  \
	"a line reads [NAME:] ROLE[,ROLE] TOKEN [HOST...] [{SELECTOR}], where ROLE is ingest, read, control or admin"

enum {
	FILE_MAX_SIZE = 64 << 20,
	TOKEN_MAX_SIZE = 1024,
	NAME_MAX_SIZE = 64,
	HASHED_TOKEN_MIN_SIZE = 24,
};

/*
 * Tokens are kept and compared only as HMACs under a random key. A client cannot steer those, so a
 * comparison that ends early gives nothing away, and a table serves any number of tokens.
 */
struct tokens {
	uint8_t key[32];
	GHashTable *grants;
};

static char *digest_of(const Tokens *tokens, const char *token)
{
	return g_compute_hmac_for_string(G_CHECKSUM_SHA256, tokens->key, sizeof(tokens->key), token,
					 -1);
}

static void grant_free(void *data)
{
	struct grant *grant = data;
	g_strfreev(grant->hosts);
	g_free(grant->name);
	g_free(grant->scope);
	g_free(grant);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Grant, grant_free)

void tokens_free(Tokens *tokens)
{
	if (tokens)
		g_hash_table_unref(tokens->grants);
	g_free(tokens);
}

/* Steps over the next word. It is NULL at the end, and at a word that starts a comment with #. */
static char *take_word(const char **line)
{
	const char *start = *line + strspn(*line, SEPARATORS);

	if (!*start || *start == '#')
		return NULL;
	*line = start + strcspn(start, SEPARATORS);
	return g_strndup(start, (size_t)(*line - start));
}

static GStrv split_words(const char *line)
{
	GPtrArray *words = g_ptr_array_new();

	do
		g_ptr_array_add(words, take_word(&line));
	while (words->pdata[words->len - 1]);
	return (GStrv)g_ptr_array_free(words, false);
}

const char *role_name(enum role role)
{
	static const char *const names[] = {
		[ROLE_INGEST] = "ingest",
		[ROLE_READ] = "read",
		[ROLE_ADMIN] = "admin",
		[ROLE_CONTROL] = "control",
	};
	return names[role];
}

static unsigned role_named(const char *word)
{
	for (unsigned role = ROLE_INGEST; role <= ROLE_CONTROL; role <<= 1)
		if (g_ascii_strcasecmp(word, role_name(role)) == 0)
			return role;
	return 0;
}

static struct error *check_token_syntax(const char *token)
{
	if (strlen(token) > TOKEN_MAX_SIZE)
		return error_new(ERROR_USAGE, "the token is over the limit of %d bytes",
				 TOKEN_MAX_SIZE);
	for (const char *c = token; *c; c++)
		if (!g_ascii_isgraph(*c) || *c == '"' || *c == '\'')
			return error_new(ERROR_USAGE, "a token is printable ASCII, without quotes");
	return NULL;
}

/* Even a short hash lets one try guesses offline, so a short token is named by its line. */
static char *default_name(const char *token, unsigned line_number)
{
	if (strlen(token) < HASHED_TOKEN_MIN_SIZE)
		return g_strdup_printf("token-on-line-%u", line_number);
	g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, token, -1);
	return g_strdup_printf("token-%.6s", hash);
}

static struct error *read_name(const char **line, struct grant *grant)
{
	const char *rest = *line;
	g_autofree char *word = take_word(&rest);

	if (!word || !g_str_has_suffix(word, ":"))
		return NULL;
	grant->name = g_strndup(word, strlen(word) - 1);
	*line = rest;
	if (!*grant->name || strlen(grant->name) > NAME_MAX_SIZE ||
	    !g_utf8_validate(grant->name, -1, NULL))
		return error_new(ERROR_USAGE, "a name is 1 to %d bytes of UTF-8", NAME_MAX_SIZE);
	return NULL;
}

static struct error *read_roles_and_token(const char **line, struct grant *grant, char **token)
{
	while ((*token = take_word(line)) && role_named(*token)) {
		grant->roles |= role_named(*token);
		g_free(*token);
	}
	if (!grant->roles || !*token)
		return error_new(ERROR_USAGE, "no %s; " LINE_FORM, grant->roles ? "token" : "role");
	return check_token_syntax(*token);
}

/* A selector's quotes may hold a #. The caller frees the result. */
static char *without_comment(const char *text)
{
	const char *at = text;

	for (char quote = 0;
	     *at && (quote || *at != '#' || at == text || !strchr(SEPARATORS, at[-1])); at++) {
		if (quote && quote != '`' && *at == '\\' && at[1])
			at++;
		else if (quote ? *at == quote : strchr("\"'`", *at) != NULL)
			quote = quote ? 0 : *at;
	}
	return g_strstrip(g_strndup(text, (size_t)(at - text)));
}

/* Appends a matcher for hosts, whose * stands for any characters. */
static struct error *add_hosts(GString *selector, char **hosts)
{
	for (char **host = hosts; *host; host++) {
		if (strspn(*host, "0123456789abcdef") >= HASHED_TOKEN_MIN_SIZE)
			return error_new(ERROR_USAGE,
					 "a token seems to stand where a host belongs; " LINE_FORM);
		g_string_append(selector, host == hosts ? "host=~`" : "|");
		for (const char *c = *host; *c; c++) {
			if (g_ascii_ispunct(*c) && *c != '-' && *c != '_')
				g_string_append_c(selector, *c == '*' ? '.' : '\\');
			g_string_append_c(selector, *c);
		}
	}
	g_string_append(selector, *hosts ? "`" : "");
	return NULL;
}

/* The parser's errors end with its input, in which a token may have been put by mistake. */
static struct error *check_selector(const char *selector)
{
	struct error *err = scope_check(selector);
	const char *input = err && g_str_has_prefix(err->message, "expected ")
				    ? strstr(err->message, " at offset ")
				    : NULL;

	if (!input)
		return err;

	g_autoptr(Error) quoting = err;
	return error_new(
		ERROR_USAGE,
		"%.*s in the selector, which looks like {namespace=\"shop\", host=~\"web-.*\"}",
		(int)(input - quoting->message), quoting->message);
}

/* Reads hosts, a selector, or hosts and then a selector in braces. */
static struct error *read_scope(const char *rest, struct grant *grant)
{
	g_autofree char *text = without_comment(rest);
	const char *mark = text + strcspn(text, "{}=!~\"'`");
	const char *selector = *mark && *mark != '{' ? text : mark;
	g_autofree char *host_list = g_strndup(text, (size_t)(selector - text));
	g_auto(GStrv) hosts = split_words(host_list);
	g_autoptr(GString) scope = g_string_new(*selector == '{' ? "{" : "");

	TRY(add_hosts(scope, hosts));
	g_string_append(scope, *hosts && *selector ? "," : "");
	g_string_append(scope, selector + (*selector == '{'));
	TRY(check_selector(scope->str));
	grant->scope = g_string_free(g_steal_pointer(&scope), false);
	return NULL;
}

static struct error *read_limits(const char *rest, struct grant *grant)
{
	g_auto(GStrv) words = split_words(rest);

	if (!*words)
		return NULL;
	if (grant->roles & ROLE_ADMIN)
		return error_new(
			ERROR_USAGE,
			"a token that may delete reaches every host, so it cannot be tied to some");
	if (!(grant->roles & ROLE_INGEST))
		return read_scope(rest, grant);
	if (grant->roles != ROLE_INGEST)
		return error_new(
			ERROR_USAGE,
			"a token with ingest and another role cannot be tied to hosts or a selector;"
			" give the agents a token of their own");
	for (char **word = words; *word; word++) {
		if (strchr(*word, '=') && strpbrk(*word, "\"'`"))
			return error_new(ERROR_USAGE,
					 "an ingest token takes host names, and no selector");
	}
	grant->hosts = g_steal_pointer(&words);
	return NULL;
}

static struct error *add_line(Tokens *tokens, const char *line, unsigned number)
{
	const char *start = line + strspn(line, SEPARATORS);
	if (!*start || *start == '#')
		return NULL;

	g_autoptr(Grant) grant = g_new0(Grant, 1);
	g_autofree char *token = NULL;
	TRY(read_name(&line, grant));
	TRY(read_roles_and_token(&line, grant, &token));
	TRY(read_limits(line, grant));
	grant->name = grant->name ?: default_name(token, number);
	if (!g_hash_table_insert(tokens->grants, digest_of(tokens, token), g_steal_pointer(&grant)))
		return error_new(ERROR_USAGE, "an earlier line has the same token; give each token"
					      " one line, with all its roles and hosts, and several"
					      " values as in namespace=~\"shop|cart\"");
	return NULL;
}

static struct error *add_lines(Tokens *tokens, char *text)
{
	for (unsigned number = 1; *text; number++) {
		char *end = text + strcspn(text, "\r\n");
		char *next = end + (strncmp(end, "\r\n", 2) == 0 ? 2 : *end != '\0');
		*end = '\0';
		TRY(error_wrap(add_line(tokens, text, number), "line %u", number));
		text = next;
	}
	return NULL;
}

struct error *tokens_parse(struct span text, Tokens **tokens)
{
	if (text.size && memchr(text.data, '\0', text.size))
		return error_new(ERROR_USAGE, "it is not UTF-8 text; save it as UTF-8");
	g_autoptr(Tokens) parsed = g_new(Tokens, 1);
	parsed->grants = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, grant_free);
	if (getrandom(parsed->key, sizeof(parsed->key), 0) < 0)
		return error_errno(errno, "making a key");

	g_autofree char *copy = g_strndup(text.size ? (const char *)text.data : "", text.size);
	TRY(add_lines(
		parsed,
		copy + (g_str_has_prefix(copy, BYTE_ORDER_MARK) ? strlen(BYTE_ORDER_MARK) : 0)));
	if (g_hash_table_size(parsed->grants) == 0)
		return error_new(ERROR_USAGE, "it holds no token; " LINE_FORM);
	*tokens = g_steal_pointer(&parsed);
	return NULL;
}

struct error *tokens_load(const char *path, Tokens **tokens)
{
	g_autoptr(GBytes) content = NULL;
	TRY(file_read(path, FILE_MAX_SIZE, &content));
	return error_wrap(tokens_parse(span_of_bytes(content), tokens), "%s", path);
}

const struct grant *tokens_find(const Tokens *tokens, const char *token)
{
	g_autofree char *digest = digest_of(tokens, token);
	return g_hash_table_lookup(tokens->grants, digest);
}
