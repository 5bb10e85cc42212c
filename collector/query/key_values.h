/* Gives the values of a sample's keys (shared/sample_keys.def) and labels. */
#pragma once

#include <stdint.h>

#include "collector/query/wait_reasons.h"
#include "shared/json.h"
#include "shared/sample_keys.h"

#define UNKNOWN_NAME "[unknown]"
#define ANONYMOUS_DSO "[anon]"

enum {
	COMM_BYTES_MAX = 15 /* the kernel cuts longer commands */
};

/* What the keys of a stream, and its labels, are read from. */
struct stream_fields {
	const char *host;
	const char *id; /* or NULL */
	json_t *labels;
	json_t *events; /* as the catalog describes them; only a scope of tasks needs them */
};

/* The stream's label or KEY_OF_STREAM key with this name, or NULL. */
const char *key_value_of_stream(const struct stream_fields *stream, const char *name);

/* The label of this name, or NULL. For service_name, the label service comes next. */
const char *labels_override_pod_key(json_t *labels, const char *key);

/* Which of the table's keys such a key is, or is read like. */
enum sample_key pod_key_in_table(const char *key);

/* Whether a stream has a label called language, which then takes that key's place. */
bool labels_override_language(json_t *labels);

/* What is known of the pod and container that a cgroup belongs to; see pods.h. */
struct pod_names {
	const char *namespace, *name, *workload, *container;
	const char *labels; /* as in catalog/pod_labels.h */
};

/* What the keys of a task are derived from. The strings need not be UTF-8. */
struct task_fields {
	uint32_t pid, tid, cpu;
	const char *comm, *cgroup;
	json_t *labels;    /* of its stream */
	const char *waker; /* of the sample, if it is a wait; or NULL */
	enum wait_reason wait;
	const struct pod_names *pod; /* or NULL */
};

enum {
	TASK_FIELD_PID = 1 << 0,
	TASK_FIELD_TID = 1 << 1,
	TASK_FIELD_CPU = 1 << 2,
	TASK_FIELD_COMM = 1 << 3,
	TASK_FIELD_CGROUP = 1 << 4,
	TASK_FIELD_WAKER = 1 << 5,
	TASK_FIELD_WAIT = 1 << 6,
	TASK_FIELD_POD = 1 << 7,
};

/* The TASK_FIELD bits that key_value_of_task() reads for a KEY_OF_TASK key. */
unsigned key_value_fields(enum sample_key key);

/* UTF-8, and "" if the task has no value. The caller frees it. */
char *key_value_of_task(const struct task_fields *task, enum sample_key key);

/* The same for any key of which key_reads_pods() is true. */
char *key_value_of_pod(const struct task_fields *task, const char *key);

/*
 * The unit that is a task's service unless its pod has a workload. It is "" if the command is,
 * because the unit stands for one container, login or run. The caller frees it.
 */
char *key_value_service_unit(const char *cgroup);

/* Why no task can have this value of a KEY_OF_TASK key, or NULL if one can. */
const char *key_value_why_impossible(enum sample_key key, const char *value);

/* The value of a key field_NAME. */
struct field_value {
	const char *text; /* UTF-8, as perf prints it; "" if the sample has no such field */
	bool is_number, is_signed;
	bool hides_number; /* the text may be digits that are not the number in decimal */
	uint64_t number;
};

/* What reports call a mapping's file, as perf does: "libc.so.6", "[ext4]". The caller frees it. */
char *key_value_of_dso(const char *path, bool in_kernel);
