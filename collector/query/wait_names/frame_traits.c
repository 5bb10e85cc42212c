#include <glib.h>

#include "collector/query/pattern.h"
#include "collector/query/wait_names/rules.h"

bool names_match(const char *const *names, const char *text)
{
	for (; names && *names; names++) {
		if ((**names == '*' || **names == *text) && glob_matches(*names, text))
			return true;
	}
	return false;
}

static bool is_managed(enum language language)
{
	return language != LANGUAGE_NATIVE && language != LANGUAGE_KERNEL;
}

/* Drops the compiler's suffix, and spells each system call's function as sys_NAME. */
static char *kernel_name(const char *function)
{
	static const char *const prefixes[] = { "__x64_", "__arm64_", "__ia32_", "__se_",
						"__do_",  "compat_",  NULL };
	const char *name = function;

	for (const char *const *prefix = prefixes; *prefix; prefix++)
		name += g_str_has_prefix(name, *prefix) ? strlen(*prefix) : 0;
	if (g_ascii_strncasecmp(name, "sys_", strlen("sys_")) == 0)
		return g_ascii_strdown(name, (gssize)strcspn(name, ".$"));
	return g_strndup(function, strcspn(function, ".$"));
}

/* Drops a symbol's version, the compiler's suffix, and the bracket before a Rust type. */
static char *native_name(const char *function)
{
	static const char *const suffixes[] = { "@",      ".constprop.", ".isra.",
						".part.", ".cold",       ".lto_priv.",
						".llvm.", ".abi0",       NULL };
	char *name = g_strdup(function + strspn(function, "<&"));

	for (const char *const *suffix = suffixes; *suffix; suffix++) {
		char *found = strstr(name, *suffix);
		if (found)
			*found = '\0';
	}
	return name;
}

const char *python_library_file(const struct frame_text *text)
{
	const char *folder =
		text->language == LANGUAGE_PYTHON ? g_strrstr(text->file, "/python3.") : NULL;
	const char *slash = folder ? strchr(folder + 1, '/') : NULL;

	return slash && !strstr(slash, "-packages/") ? slash + 1 : NULL;
}

static char *user_name(const struct frame_text *text)
{
	if (!is_managed(text->language))
		return native_name(text->function);
	return *text->file && text->language != LANGUAGE_JAVA
		       ? g_strdup_printf("%s (%s)", text->function,
					 python_library_file(text) ?: text->file)
		       : g_strdup(text->function);
}

static struct frame_traits kernel_traits(const struct frame_text *text)
{
	g_autofree char *name = text->function ? kernel_name(text->function) : NULL;
	struct frame_traits traits = { rank_of_kernel_frame(name) };

	for (unsigned i = 0; name && !traits.rule && kernel_rules[i].functions; i++)
		traits.rule = names_match(kernel_rules[i].functions, name) ? i + 1 : 0;
	return traits;
}

static struct frame_traits user_traits(const struct frame_text *text)
{
	g_autofree char *name = text->function ? user_name(text) : NULL;
	struct frame_traits traits = { rank_of_user_frame(text, name) };
	bool is_own = traits.rank == RANK_OWN || traits.rank == RANK_MANAGED_OWN;
	g_autofree char *own = name && is_own ? g_strndup(name, strcspn(name, "< ")) : NULL;

	for (unsigned i = 0; name && !traits.rule && user_rules[i].from; i++) {
		if (names_match(user_rules[i].functions, name) ||
		    (own && names_match(user_rules[i].own_functions, own)))
			traits.rule = i + 1;
	}
	for (unsigned i = 0; !traits.rule && user_rules[i].from; i++)
		traits.rule = names_match(user_rules[i].dsos, text->dso) ? i + 1 : 0;
	return traits;
}

struct frame_traits frame_traits_of(const struct frame_text *text)
{
	struct frame_traits traits =
		text->language == LANGUAGE_KERNEL ? kernel_traits(text) : user_traits(text);

	traits.language = text->language;
	traits.is_named = text->function != NULL;
	return traits;
}

static void read_kernel_frame(struct wait_reader *reader, struct frame_traits traits)
{
	const struct kernel_rule *rule = traits.rule ? &kernel_rules[traits.rule - 1] : NULL;

	if (!reader->past_scheduler)
		reader->is_preempted = rule && rule->strength == PREEMPTS;
	reader->past_scheduler = traits.rank != RANK_TRACER;
	reader->has_kernel_names |= traits.is_named && reader->past_scheduler;
	if (rule && rule->strength > reader->strength) {
		reader->strength = rule->strength;
		reader->kind = rule->kind;
		reader->idle = rule->idle;
	}
}

/* A library's frame above the program's own has only called that back, and says nothing. */
static bool is_past_own(const struct wait_reader *reader, struct frame_traits traits)
{
	return reader->highest_rank >=
	       (is_managed(traits.language) ? RANK_MANAGED_OWN : RANK_UNNAMED_OWN);
}

static void read_user_frame(struct wait_reader *reader, struct frame_traits traits)
{
	const struct user_rule *rule = traits.rule ? &user_rules[traits.rule - 1] : NULL;

	if (!rule || reader->is_settled ||
	    (!(rule->flags & ANYWHERE) && is_past_own(reader, traits)))
		return;

	bool is_first = rule->from >> reader->kind & 1;
	if (!is_first && !(rule->else_from >> reader->kind & 1))
		return;

	enum wait_kind to = is_first ? rule->to : rule->else_to;
	reader->kind = to == KIND_SAME ? reader->kind : to;
	reader->idle = is_first && rule->flags & IDLE;
	reader->is_settled = rule->flags & SETTLES;
}

void wait_reader_add(struct wait_reader *reader, struct frame_traits traits)
{
	if (traits.language == LANGUAGE_KERNEL)
		read_kernel_frame(reader, traits);
	else
		read_user_frame(reader, traits);
	reader->highest_rank = MAX(reader->highest_rank, traits.rank);
}

enum wait_reason wait_reader_reason(const struct wait_reader *reader)
{
	static const enum wait_reason reasons[KIND_COUNT] = {
		[KIND_UNKNOWN] = REASON_OTHER,   [KIND_SIGNAL] = REASON_OTHER,
		[KIND_FUTEX] = REASON_LOCK,      [KIND_LOCK] = REASON_LOCK,
		[KIND_CONDITION] = REASON_LOCK,  [KIND_LATCH] = REASON_LOCK,
		[KIND_JOIN] = REASON_CHILD,      [KIND_CHILD] = REASON_CHILD,
		[KIND_SLEEP] = REASON_TIMER,     [KIND_POLL] = REASON_POLL,
		[KIND_SELECT] = REASON_POLL,     [KIND_EVENT_LOOP] = REASON_POLL,
		[KIND_RECEIVE] = REASON_NETWORK, [KIND_NETWORK] = REASON_NETWORK,
		[KIND_PIPE] = REASON_PIPE,       [KIND_DISK] = REASON_DISK,
		[KIND_MEMORY] = REASON_MEMORY,   [KIND_CONDVAR] = REASON_LOCK,
		[KIND_STOPPED] = REASON_OTHER,
	};

	return reasons[reader->kind];
}
