#include "collector/http/tokens.h"

#include <errno.h>
#include <sys/random.h>

#include "shared/files.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define LINE_FORM                                                                                  \
	"a line reads [NAME:] ROLE[,ROLE] TOKEN [HOST...], where ROLE is ingest, read, control or admin"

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

void tokens_free(Tokens *tokens)
{
	if (tokens)
		g_hash_table_unref(tokens->grants);
	g_free(tokens);
}

/* Spaces and commas both separate words. A word that starts with # starts a comment. */
static GStrv split_words(const char *line)
{
	g_auto(GStrv) pieces = g_strsplit_set(line, " \t,", -1);
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	for (char **piece = pieces; *piece && **piece != '#'; piece++)
		if (**piece)
			g_strv_builder_add(words, *piece);
	return g_strv_builder_end(words);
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

static struct error *add_line(Tokens *tokens, const char *line, unsigned number)
{
	g_auto(GStrv) words = split_words(line);
	if (!words[0])
		return NULL;
	char **word = words;
	const char *name = g_str_has_suffix(*word, ":") ? *word++ : NULL;
	if (name &&
	    (!name[1] || strlen(name) > NAME_MAX_SIZE + 1 || !g_utf8_validate(name, -1, NULL)))
		return error_new(ERROR_USAGE, "a name is 1 to %d bytes of UTF-8", NAME_MAX_SIZE);
	unsigned roles = 0;
	for (; *word && role_named(*word); word++)
		roles |= role_named(*word);
	if (!roles || !*word)
		return error_new(ERROR_USAGE, "no %s; " LINE_FORM, roles ? "token" : "role");
	TRY(check_token_syntax(*word));
	char **hosts = word + 1;
	if (*hosts && roles != ROLE_INGEST)
		return error_new(
			ERROR_USAGE,
			"a token that may %s every host, so it cannot be tied to some; " LINE_FORM,
			roles & ROLE_READ ? "read sees" : "delete reaches");

	struct grant *grant = g_new(struct grant, 1);
	*grant = (struct grant){ roles, *hosts ? g_strdupv(hosts) : NULL };
	grant->name = name ? g_strndup(name, strlen(name) - 1) : default_name(*word, number);
	if (!g_hash_table_insert(tokens->grants, digest_of(tokens, *word), grant))
		return error_new(ERROR_USAGE, "an earlier line has the same token; give each token"
					      " one line, with all its roles and hosts");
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
