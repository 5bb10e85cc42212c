/* Looks up and lists the keys of a sample. The table itself is sample_keys.def. */
#pragma once

#include <glib.h>
#include <stdbool.h>

enum sample_key {
#define KEY(id, ...) SAMPLE_KEY_##id,
#include "shared/sample_keys.def"
#undef KEY
	SAMPLE_KEY_COUNT,
	SAMPLE_KEY_NONE = SAMPLE_KEY_COUNT,
};

/* What a key's value belongs to. A selector knows the keys of streams and tasks; `by` knows all. */
enum {
	KEY_OF_STREAM = 1 << 0,
	KEY_OF_TASK = 1 << 1,
	KEY_OF_FRAME = 1 << 2,
	KEY_OF_ANY = KEY_OF_STREAM | KEY_OF_TASK | KEY_OF_FRAME,
};

enum {
	KEY_RESERVED = 1 << 0,  /* no label may have its name */
	KEY_NUMBER = 1 << 1,    /* its values are integers in JSON, and sort as such */
	KEY_FROM_PODS = 1 << 2, /* its value needs what the catalog knows of the task's pod */
};

struct sample_key_info {
	const char *name;
	unsigned scope, flags;
	const char *heading, *title;
};

extern const struct sample_key_info sample_keys[SAMPLE_KEY_COUNT];

/* The key with this name, if its scope is one of scopes. Otherwise SAMPLE_KEY_NONE. */
enum sample_key sample_key_find(const char *name, unsigned scopes);

/* Besides the table's keys, each field of a tracepoint or probe is one: field_NAME. */
#define FIELD_KEY_PREFIX "field_"

/* The NAME of such a key, or NULL. */
const char *key_field_name(const char *key);

/* So is each label of a Kubernetes pod: pod_label_NAME. */
#define POD_LABEL_KEY_PREFIX "pod_label_"

/* The NAME of such a key, or NULL. */
const char *key_pod_label_name(const char *key);

/* Grafana's name for the key service. It is another key, since hosts may have either label. */
#define SERVICE_NAME_KEY "service_name"

/* Whether it is one of those two kinds, or a key with KEY_FROM_PODS. */
bool key_reads_pods(const char *key);

/* False for a name that is no key. */
bool sample_key_has_flag(const char *name, unsigned flag);

/* A NULL-ended list of names. */
struct sample_key_list {
	const char *names[SAMPLE_KEY_COUNT + 2]; /* the caller may append one */
	unsigned count;
};

/* These append what the list lacks so far, in the table's order. */
void sample_key_list_add(struct sample_key_list *list, enum sample_key key);
void sample_key_list_add_scopes(struct sample_key_list *list, unsigned scopes);

/* The values of `by` for a call tree: first the default, and last "none". */
struct sample_key_list sample_key_list_for_tree(void);

/* The caller frees it. */
char *sample_key_list_join(const struct sample_key_list *list, const char *separator);
