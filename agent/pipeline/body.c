#include "agent/pipeline/body.h"

enum {
	/* A chunk's default size. Untouched pages cost nothing, but growing would copy them. */
	FIRST_CAPACITY = 4 << 20
};

struct body_mapping {
	uint64_t mmap_version;
	uint32_t offset;
	uint16_t size;
	bool needed;
};

Body *body_new(void)
{
	Body *body = g_new0(Body, 1);
	body->records = g_byte_array_sized_new(FIRST_CAPACITY - 1);
	body->mappings = g_array_new(false, false, sizeof(struct body_mapping));
	return body;
}

void body_free(Body *body)
{
	g_byte_array_unref(body->records);
	g_array_unref(body->mappings);
	g_free(body);
}

void body_add_mapping(Body *body, struct span record, uint64_t mmap_version, bool needed)
{
	struct body_mapping mapping = { mmap_version, body->records->len, record.size, needed };
	g_array_append_val(body->mappings, mapping);
	put_span(body->records, record);
	body->unneeded_size += needed ? 0 : record.size;
}

static int compare_versions(const void *left, const void *right)
{
	const struct body_mapping *a = left, *b = right;
	return (a->mmap_version > b->mmap_version) - (a->mmap_version < b->mmap_version);
}

bool body_need_mapping(Body *body, uint64_t mmap_version)
{
	unsigned index;
	if (!g_array_binary_search(body->mappings, &(struct body_mapping){ mmap_version },
				   compare_versions, &index))
		return false;
	struct body_mapping *mapping = &g_array_index(body->mappings, struct body_mapping, index);
	body->unneeded_size -= mapping->needed ? 0 : mapping->size;
	mapping->needed = true;
	return true;
}

struct span body_finish(Body *body)
{
	uint8_t *data = body->records->data;
	size_t from = 0, to = 0;
	if (!body->unneeded_size)
		return span_of_array(body->records);
	for (unsigned i = 0; i < body->mappings->len; i++) {
		struct body_mapping mapping = g_array_index(body->mappings, struct body_mapping, i);
		if (mapping.needed)
			continue;
		memmove(data + to, data + from, mapping.offset - from);
		to += mapping.offset - from;
		from = mapping.offset + mapping.size;
	}
	memmove(data + to, data + from, body->records->len - from);
	return (struct span){ data, body->records->len - body->unneeded_size };
}

void body_reset(Body *body)
{
	g_byte_array_set_size(body->records, 0);
	g_array_set_size(body->mappings, 0);
	body->unneeded_size = 0;
}
