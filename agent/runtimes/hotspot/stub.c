#include "agent/runtimes/hotspot/stub.h"

enum {
	NAME_SIZE_MAX = 128,
	ROUTINES_MAX = 2048, /* a VM has a few hundred */
};

/* HotSpot's tables do not describe it, so what is read as one is checked against the blob. */
struct stub_code_desc {
	uint64_t next, group, name, begin, end;
};

struct routine {
	uint32_t start, end;
	char *name;
};

struct stub_blob {
	char *name;
	GArray *routines;
};

static char *read_name(struct memory *memory, uint64_t address)
{
	g_autofree char *name = memory_string(memory, address, NAME_SIZE_MAX);
	for (const char *c = name; c && *c; c++)
		if (!g_ascii_isprint(*c))
			return NULL;
	return name && *name ? g_steal_pointer(&name) : NULL;
}

static void read_routines(StubBlob *blob, struct memory *memory, uint64_t list,
			  const struct managed_frame *frame)
{
	struct stub_code_desc desc = { .next = memory_u64(memory, list) };
	for (int i = 0; i < ROUTINES_MAX && desc.next; i++) {
		if (!memory_read(memory, desc.next, &desc, sizeof(desc)))
			return;
		uint64_t start = desc.begin - frame->code, end = desc.end - frame->code;
		if (start >= end || end > frame->detail)
			continue;
		struct routine routine = { start, end, read_name(memory, desc.name) };
		if (routine.name)
			g_array_append_val(blob->routines, routine);
	}
}

StubBlob *stub_blob_read(const struct vm_layout *layout, struct memory *memory,
			 const struct managed_frame *frame, size_t *size)
{
	char *name = read_name(memory, frame->check);
	if (!name)
		return NULL;
	StubBlob *blob = g_new(StubBlob, 1);
	*blob = (StubBlob){ name, g_array_new(false, false, sizeof(struct routine)) };
	if (layout->stub_list && g_str_has_prefix(name, "StubRoutines"))
		read_routines(blob, memory, layout->stub_list, frame);
	/* Last, since it also fails if reads have begun to, and the list may then be short. */
	memory_refresh(memory);
	uint64_t name_at;
	if (!memory_read(memory, frame->code + layout->config.blob.name, &name_at,
			 sizeof(name_at)) ||
	    name_at != frame->check) {
		stub_blob_free(blob);
		return NULL;
	}
	*size = sizeof(*blob) +
		(blob->routines->len + 1) * (sizeof(struct routine) + NAME_SIZE_MAX);
	return blob;
}

void stub_blob_free(StubBlob *blob)
{
	if (!blob)
		return;
	for (guint i = 0; i < blob->routines->len; i++)
		g_free(g_array_index(blob->routines, struct routine, i).name);
	g_array_unref(blob->routines);
	g_free(blob->name);
	g_free(blob);
}

const char *stub_blob_name(const StubBlob *blob, uint32_t position)
{
	for (guint i = 0; i < blob->routines->len; i++) {
		const struct routine *routine = &g_array_index(blob->routines, struct routine, i);
		if (routine->start <= position && position < routine->end)
			return routine->name;
	}
	return blob->name;
}
