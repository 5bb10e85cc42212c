#include "collector/query/key_values.h"

#include "collector/catalog/pod_labels.h"
#include "shared/perf/abi.h"

#define HEX_DIGITS "0123456789abcdef"
#define DELETED_SUFFIX " (deleted)"

enum {
	NUMBER_SIZE = 12,
	CONTAINER_ID_SIZE = 64,
	STATIC_POD_UID_SIZE = 32,
	POD_FIELDS = TASK_FIELD_CGROUP | TASK_FIELD_POD,
};

/* A label with the name of an unreserved key takes that key's place on its own stream. */
static const char *overriding_label(json_t *labels, enum sample_key key)
{
	return sample_keys[key].flags & KEY_RESERVED
		       ? NULL
		       : json_string_value(json_object_get(labels, sample_keys[key].name));
}

bool labels_override_language(json_t *labels)
{
	return overriding_label(labels, SAMPLE_KEY_LANGUAGE) != NULL;
}

const char *labels_override_pod_key(json_t *labels, const char *key)
{
	const char *label = json_string_value(json_object_get(labels, key));

	return !label && g_str_equal(key, SERVICE_NAME_KEY)
		       ? overriding_label(labels, SAMPLE_KEY_SERVICE)
		       : label;
}

enum sample_key pod_key_in_table(const char *key)
{
	if (key_pod_label_name(key))
		return SAMPLE_KEY_NAMESPACE;
	return g_str_equal(key, SERVICE_NAME_KEY) ? SAMPLE_KEY_SERVICE
						  : sample_key_find(key, KEY_OF_TASK);
}

const char *key_value_of_stream(const struct stream_fields *stream, const char *name)
{
	enum sample_key key = sample_key_find(name, KEY_OF_STREAM);

	if (key == SAMPLE_KEY_NONE)
		return labels_override_pod_key(stream->labels, name);
	if (overriding_label(stream->labels, key))
		return overriding_label(stream->labels, key);
	switch (key) {
	case SAMPLE_KEY_HOST:
		return stream->host;
	case SAMPLE_KEY_STREAM_ID:
		return stream->id;
	default:
		return NULL;
	}
}

/* The kernel cuts a command at 15 bytes, even within a character. */
static char *comm_of(const struct task_fields *task)
{
	return g_utf8_make_valid(task->comm, -1);
}

static char *waker_of(const struct task_fields *task)
{
	return g_utf8_make_valid(task->waker ?: "", -1);
}

/* A repaired command may be longer, since U+FFFD has more bytes than the one that it replaces. */
static bool is_comm(const char *text)
{
	return strlen(text) <= COMM_BYTES_MAX || strstr(text, "\uFFFD");
}

static char *decimal(uint32_t number)
{
	char text[NUMBER_SIZE];

	(void)snprintf(text, sizeof(text), "%d", (int32_t)number);
	return g_strdup(text);
}

static char *pid_of(const struct task_fields *task)
{
	return decimal(task->pid);
}

static char *tid_of(const struct task_fields *task)
{
	return decimal(task->tid);
}

static char *cpu_of(const struct task_fields *task)
{
	return decimal(task->cpu);
}

static bool is_number(const char *text)
{
	return g_ascii_string_to_signed(text, 10, INT32_MIN, INT32_MAX, NULL, NULL);
}

static char *cgroup_of(const struct task_fields *task)
{
	return g_utf8_make_valid(task->cgroup, -1);
}

static bool is_cgroup(const char *text)
{
	return *text == '/';
}

/*
 * Docker, containerd, CRI-O and Podman all name a cgroup after the container's 64 hex digits, bare
 * or as PREFIX-ID.scope. The last one wins, for a container within another.
 */
static char *container_id_of(const struct task_fields *task)
{
	const char *path = task->cgroup;
	const char *found = NULL;

	for (const char *at = path; *at;) {
		size_t digits = strspn(at, HEX_DIGITS);

		/* conmon watches a container from outside it. */
		bool watcher = at - path >= (long)strlen("conmon-") &&
			       g_str_has_prefix(at - strlen("conmon-"), "conmon-");
		if (digits == CONTAINER_ID_SIZE && !watcher)
			found = at;
		at += MAX(digits, 1);
	}
	return found ? g_strndup(found, CONTAINER_ID_SIZE) : g_strdup("");
}

static bool is_container_id(const char *text)
{
	return strlen(text) == CONTAINER_ID_SIZE && !text[strspn(text, HEX_DIGITS)];
}

static bool is_unit(const char *name)
{
	/* The kinds of unit that have processes. */
	static const char *const kinds[] = { ".service", ".scope", ".socket",
					     ".mount",   ".swap",  NULL };
	const char *kind = strrchr(name, '.');

	return kind && kind != name && g_strv_contains(kinds, kind);
}

/* The innermost systemd unit that is no slice. */
static char *unit_of(const struct task_fields *task)
{
	g_auto(GStrv) names = g_strsplit(task->cgroup, "/", -1);
	const char *found = "";

	for (char **name = names; *name; name++) {
		/* systemd puts a _ before a name that could clash with the kernel's files. */
		if (is_unit(*name))
			found = *name + (**name == '_');
	}
	return g_utf8_make_valid(found, -1);
}

/* A UUID, or the hash that the kubelet gives a static pod. */
static bool is_pod_uid(const char *text)
{
	return g_uuid_string_is_valid(text) ||
	       (strlen(text) == STATIC_POD_UID_SIZE && !text[strspn(text, HEX_DIGITS)]);
}

/*
 * The kubelet's cgroupfs driver writes ".../podUID/", and its systemd driver "...-podUID.slice",
 * with _ for each - of the uid.
 */
static char *pod_of(const struct task_fields *task)
{
	const char *path = task->cgroup;
	char *found = g_strdup("");

	for (const char *at = path; (at = strstr(at, "pod")); at++) {
		if (at == path || (at[-1] != '/' && at[-1] != '-'))
			continue;

		const char *start = at + strlen("pod");
		size_t size = strspn(start, HEX_DIGITS "-_");
		g_autofree char *uid = g_strdelimit(g_strndup(start, size), "_", '-');
		if (is_pod_uid(uid) && strchr("/.", start[size])) {
			g_free(found);
			found = g_steal_pointer(&uid);
		}
	}
	return found;
}

static char *namespace_of(const struct task_fields *task)
{
	return g_strdup(task->pod ? task->pod->namespace : "");
}

static char *pod_name_of(const struct task_fields *task)
{
	return g_strdup(task->pod ? task->pod->name : "");
}

static char *workload_of(const struct task_fields *task)
{
	return g_strdup(task->pod ? task->pod->workload : "");
}

static char *container_name_of(const struct task_fields *task)
{
	return g_strdup(task->pod ? task->pod->container : "");
}

/* from_unit is the end of the path, from the innermost unit on. */
static bool unit_is_transient(const char *cgroup, const char *from_unit, const char *unit)
{
	struct task_fields inner = { .cgroup = from_unit };
	g_autofree char *container = container_id_of(&inner);
	g_autofree char *pod = pod_of(&inner);

	if (*container || *pod || strstr(unit, "conmon-") || g_str_has_prefix(unit, "run-"))
		return true;
	return g_str_has_suffix(unit, ".scope") &&
	       (g_str_equal(unit, "init.scope") || g_str_has_prefix(unit, "session-") ||
		strstr(cgroup, "/user.slice/"));
}

char *key_value_service_unit(const char *cgroup)
{
	g_autofree char *unit = unit_of(&(struct task_fields){ .cgroup = cgroup });

	if (*unit && unit_is_transient(cgroup, g_strrstr(cgroup, unit) ?: cgroup, unit))
		*unit = '\0';
	return g_steal_pointer(&unit);
}

static char *service_of(const struct task_fields *task)
{
	if (task->pod && *task->pod->workload)
		return workload_of(task);

	g_autofree char *unit = key_value_service_unit(task->cgroup);
	return *unit ? g_steal_pointer(&unit) : comm_of(task);
}

static char *wait_of(const struct task_fields *task)
{
	return g_strdup(wait_reason_name(task->wait));
}

/* How each KEY_OF_TASK key gets its value. */
static const struct {
	unsigned fields;
	char *(*value)(const struct task_fields *task);
	bool (*is_possible)(const char *value); /* NULL if any value is */
	const char *rule;                       /* what an impossible value breaks */
} task_keys[SAMPLE_KEY_COUNT] = {
	[SAMPLE_KEY_COMM] = { TASK_FIELD_COMM, comm_of, is_comm,
			      "the kernel cuts a command's name at 15 bytes" },
	[SAMPLE_KEY_PID] = { TASK_FIELD_PID, pid_of, is_number, "the value must be one number" },
	[SAMPLE_KEY_TID] = { TASK_FIELD_TID, tid_of, is_number, "the value must be one number" },
	[SAMPLE_KEY_CPU] = { TASK_FIELD_CPU, cpu_of, is_number, "the value must be one number" },
	[SAMPLE_KEY_CGROUP] = { TASK_FIELD_CGROUP, cgroup_of, is_cgroup,
				"a cgroup is a path that starts with /" },
	[SAMPLE_KEY_CONTAINER] = { TASK_FIELD_CGROUP, container_id_of, is_container_id,
				   "a container is its id of 64 hex digits" },
	[SAMPLE_KEY_UNIT] = { TASK_FIELD_CGROUP, unit_of, is_unit,
			      "a unit has its kind in its name, as in nginx.service" },
	[SAMPLE_KEY_POD] = { TASK_FIELD_CGROUP, pod_of, is_pod_uid, "a pod is its uid" },
	[SAMPLE_KEY_SERVICE] = { POD_FIELDS | TASK_FIELD_COMM, service_of },
	[SAMPLE_KEY_NAMESPACE] = { POD_FIELDS, namespace_of },
	[SAMPLE_KEY_WORKLOAD] = { POD_FIELDS, workload_of },
	[SAMPLE_KEY_POD_NAME] = { POD_FIELDS, pod_name_of },
	[SAMPLE_KEY_CONTAINER_NAME] = { POD_FIELDS, container_name_of },
	[SAMPLE_KEY_WAIT] = { TASK_FIELD_WAIT, wait_of },
	[SAMPLE_KEY_WAKER] = { TASK_FIELD_WAKER, waker_of, is_comm,
			       "the kernel cuts a command's name at 15 bytes" },
};

unsigned key_value_fields(enum sample_key key)
{
	return task_keys[key].fields;
}

char *key_value_of_task(const struct task_fields *task, enum sample_key key)
{
	const char *label = overriding_label(task->labels, key);

	return label ? g_strdup(label) : task_keys[key].value(task);
}

char *key_value_of_pod(const struct task_fields *task, const char *key)
{
	const char *name = key_pod_label_name(key);
	const char *value = labels_override_pod_key(task->labels, key);
	size_t size = 0;

	if (value)
		return g_strdup(value);
	if (!name)
		return key_value_of_task(task, pod_key_in_table(key));
	value = task->pod ? pod_labels_find(task->pod->labels, name, &size) : NULL;
	return value ? g_strndup(value, size) : g_strdup("");
}

const char *key_value_why_impossible(enum sample_key key, const char *value)
{
	return !task_keys[key].is_possible || task_keys[key].is_possible(value)
		       ? NULL
		       : task_keys[key].rule;
}

static char *kernel_module_name(const char *file)
{
	const char *suffix = g_strrstr(file, ".ko");

	if (!suffix || (suffix[strlen(".ko")] != '\0' && suffix[strlen(".ko")] != '.'))
		return g_strdup(file);
	return g_strdelimit(g_strdup_printf("[%.*s]", (int)(suffix - file), file), "-", '_');
}

char *key_value_of_dso(const char *path, bool in_kernel)
{
	const char *slash = strrchr(path, '/');
	const char *file = *path != '[' && slash && slash[1] ? slash + 1 : path;

	if (!*path)
		return g_strdup(UNKNOWN_NAME);
	if (g_str_has_prefix(path, "//anon"))
		return g_strdup(ANONYMOUS_DSO);
	if (in_kernel)
		return g_str_has_prefix(path, KERNEL_MAP_NAME) ? g_strdup(KERNEL_MAP_NAME)
							       : kernel_module_name(file);
	return g_strndup(file, strlen(file) - (g_str_has_suffix(file, DELETED_SUFFIX)
						       ? strlen(DELETED_SUFFIX)
						       : 0));
}
