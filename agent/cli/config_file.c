#include "agent/cli/config_file.h"

struct reader {
	Flags *flags;
	struct option_spec *options;
	char *section;
	Flags *group; /* the events and speed of the section that is being read */
};

static bool is_general(const char *section)
{
	return !*section || g_ascii_strcasecmp(section, "agent") == 0 ||
	       g_ascii_strcasecmp(section, "record") == 0;
}

/* In a section the speed is for all events, wherever it stands. */
static struct error *end_section(struct reader *reader)
{
	g_autoptr(Flags) group = reader->group;
	reader->group = flags_new();
	if (group->requests->len == 0 && group->first_speed.value && !is_general(reader->section))
		return error_new(ERROR_USAGE,
				 "the group [%s] has a speed but no event: add event = NAME to it",
				 reader->section);
	if (group->first_speed.value && is_general(reader->section))
		reader->flags->first_speed = group->first_speed;
	for (unsigned i = 0; i < group->requests->len; i++) {
		struct event_request *request =
			&g_array_index(group->requests, struct event_request, i);
		struct event_request moved = { g_steal_pointer(&request->events),
					       group->first_speed };
		g_array_append_val(reader->flags->requests, moved);
	}
	return NULL;
}

static struct error *read_group_key(struct reader *reader, const struct option_spec *option,
				    const char *value)
{
	struct speed before = reader->group->first_speed;
	reader->group->first_speed = (struct speed){ 0 };
	TRY(flags_set(reader->group, option, value));
	if (before.value && reader->group->first_speed.value)
		return error_new(ERROR_USAGE,
				 "a section has one speed: start another for this one");
	if (before.value)
		reader->group->first_speed = before;
	return NULL;
}

static struct error *read_key(void *context, const char *section, const char *key,
			      const char *value)
{
	struct reader *reader = context;
	if (strcmp(section, reader->section) != 0) {
		TRY(end_section(reader));
		g_free(reader->section);
		reader->section = g_strdup(section);
	}

	bool is_label = g_ascii_strcasecmp(section, "labels") == 0;
	g_autofree char *label = is_label ? g_strconcat(key, "=", value, NULL) : NULL;
	const struct option_spec *option;
	TRY(options_find_key(reader->options, is_label ? "label" : key, &option));
	if (is_label)
		return flags_set(reader->flags, option, label);
	if (flags_option_is_of_group(option))
		return error_wrap(read_group_key(reader, option, value), "%s", key);
	if (strcmp(option->name, "config") == 0)
		return error_new(ERROR_USAGE, "one configuration file cannot name another");
	if (!is_general(section))
		return error_new(
			ERROR_USAGE,
			"%s is a general key, and [%s] is a group of events: put it before "
			"the first section, or in [agent]",
			key, section);
	return error_wrap(flags_set(reader->flags, option, value), "%s", key);
}

struct error *config_file_read(const char *path, Flags *flags)
{
	struct reader reader = {
		.flags = flags,
		.options = flags_options(SCOPE_STREAM | SCOPE_RECORD),
		.section = g_strdup(""),
		.group = flags_new(),
	};
	struct error *err = config_read(path, read_key, &reader);
	if (!err)
		err = error_wrap(end_section(&reader), "%s", path);
	if (!err)
		err = error_wrap(flags_check(flags), "%s", path);
	flags_free(reader.group);
	g_free(reader.section);
	g_free(reader.options);
	return err;
}
