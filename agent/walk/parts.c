#include "agent/walk/parts.h"

enum {
	CPUS_MAX = 8192,
	WORD = sizeof(uint64_t),
	FIRST_BYTES = 1 << 10,
	FIRST_FRAMES = 64,
	KEPT_BYTES = 16 << 10, /* for each CPU, between walks */
};

/* The last walk of one CPU. */
struct assembly {
	struct part_header header; /* of its last part */
	uint32_t tid;
	bool intact;
	uint64_t served; /* a bit for each event that has had it */
	size_t frame_bytes;
	GByteArray *bytes; /* the words among frames, and then the copy */
};

struct parts {
	GArray *cpus; /* struct assembly */
	struct kernel_stack stack;
};

static void assembly_clear(void *data)
{
	g_clear_pointer(&((struct assembly *)data)->bytes, g_byte_array_unref);
}

Parts *parts_new(void)
{
	Parts *parts = g_new0(Parts, 1);
	parts->cpus = g_array_new(false, true, sizeof(struct assembly));
	g_array_set_clear_func(parts->cpus, assembly_clear);
	parts->stack.native =
		g_array_sized_new(false, false, sizeof(struct native_frame), FIRST_FRAMES);
	parts->stack.managed =
		g_array_sized_new(false, false, sizeof(struct managed_frame), FIRST_FRAMES);
	parts->stack.pointer_chain = g_array_new(false, false, sizeof(uint64_t));
	return parts;
}

void parts_free(Parts *parts)
{
	if (!parts)
		return;
	g_array_unref(parts->cpus);
	g_array_unref(parts->stack.native);
	g_array_unref(parts->stack.managed);
	g_array_unref(parts->stack.pointer_chain);
	g_free(parts);
}

static void start_assembly(struct assembly *walk, uint32_t tid)
{
	if (walk->bytes && walk->bytes->len > KEPT_BYTES)
		assembly_clear(walk);
	GByteArray *bytes = walk->bytes ? g_byte_array_set_size(walk->bytes, 0)
					: g_byte_array_sized_new(FIRST_BYTES);
	*walk = (struct assembly){ .tid = tid, .intact = true, .bytes = bytes };
}

void parts_add(Parts *parts, uint32_t cpu, uint32_t tid, struct span part)
{
	struct cursor cursor = cursor_over(part);
	struct part_header header;
	cursor_copy(&cursor, &header, sizeof(header));
	struct span words = cursor_array(&cursor, header.count, WORD);
	if (cursor.overrun || cpu >= CPUS_MAX)
		return;
	if (cpu >= parts->cpus->len)
		g_array_set_size(parts->cpus, cpu + 1);

	struct assembly *walk = &g_array_index(parts->cpus, struct assembly, cpu);
	if (header.index == 0)
		start_assembly(walk, tid);
	else if (!walk->intact || walk->header.flags & PART_LAST)
		return; /* the rest of a walk that another one has interrupted */
	else if (header.index != walk->header.index + 1 || walk->tid != tid ||
		 header.sp != walk->header.sp)
		walk->intact = false;
	walk->header = header;
	put_span(walk->bytes, words);
	if (!(header.flags & PART_STACK))
		walk->frame_bytes = walk->bytes->len;
}

void parts_forget(Parts *parts, uint32_t cpu)
{
	if (cpu < parts->cpus->len)
		g_array_index(parts->cpus, struct assembly, cpu).intact = false;
}

/* Has room for any number of frames that the words can hold. */
static void *make_room(GArray *array, size_t count)
{
	return g_array_set_size(array, count)->data;
}

/*
 * On arm64 a function without a frame has its caller's sp. The caller's is raised a little, with
 * the anchors of the managed frames that were listed for it, so that each anchor has one frame.
 */
static uint64_t distinct_sp(uint64_t sp, uint64_t callee_sp, struct managed_frame *own,
			    const struct managed_frame *end)
{
	if (callee_sp - sp >= WORD - 1)
		return sp;
	for (; own < end; own++)
		own->anchor = own->anchor == sp ? callee_sp + 1 : own->anchor;
	return callee_sp + 1;
}

static bool read_words(struct kernel_stack *stack, struct span words)
{
	size_t natives = 0, managed = 0, placed = 0;
	struct native_frame *native = make_room(stack->native, words.size / WORD);
	struct managed_frame *frames =
		make_room(stack->managed, words.size / sizeof(struct managed_frame) + 1);
	/* Each word of every sample passes here, so this keeps its position in a register. */
	for (size_t at = 0; at < words.size;) {
		uint64_t word = load_u64(words.data + at),
			 value = word & ~(~0ULL << WORD_TAG_SHIFT);
		enum word_tag tag = word >> WORD_TAG_SHIFT;
		size_t left = words.size - (at += WORD);
		if (tag == WORD_PC) {
			native[natives++] = (struct native_frame){ value };
		} else if (tag == WORD_SP && natives) {
			native[natives - 1].sp =
				natives == 1 ? value
					     : distinct_sp(value, native[natives - 2].sp,
							   frames + placed, frames + managed);
			placed = managed;
		} else if (tag == WORD_MANAGED && left >= sizeof(*frames)) {
			memcpy(&frames[managed++], words.data + at, sizeof(*frames));
			at += sizeof(*frames);
		} else if (tag == WORD_REGISTERS && left >= sizeof(stack->registers)) {
			stack->has_copy = true;
			stack->frame_flags = value;
			memcpy(stack->registers, words.data + at, sizeof(stack->registers));
			at += sizeof(stack->registers);
		} else if (tag == WORD_CHAIN) {
			g_array_append_vals(stack->pointer_chain, &(uint64_t){ value }, 1);
		} else {
			return false;
		}
	}
	g_array_set_size(stack->native, natives);
	g_array_set_size(stack->managed, managed);
	return true;
}

static struct kernel_stack *read_stack(Parts *parts, const struct assembly *walk)
{
	struct kernel_stack *stack = &parts->stack;
	struct cursor cursor = cursor_over(span_of_array(walk->bytes));
	struct span words = cursor_span(&cursor, walk->frame_bytes);
	stack->space = walk->header.space;
	stack->whole = walk->header.flags & PART_WHOLE;
	stack->managed_cut = walk->header.flags & PART_MANAGED_CUT;
	stack->rationed = walk->header.rationed;
	stack->has_copy = false;
	stack->copy = cursor_rest(&cursor);
	g_array_set_size(stack->pointer_chain, 0);
	return read_words(stack, words) ? stack : NULL;
}

/*
 * One hit of a tracepoint can give a sample of several events, and a tick can come between a walk
 * and its sample. The user stack is the same for all of those, but not for an event's next sample.
 */
static bool serve(struct assembly *walk, const struct sample *sample, uint64_t sp)
{
	uint64_t event = UINT64_C(1) << sample->event->index % 64;
	if (!walk->intact || !(walk->header.flags & PART_LAST) || walk->tid != sample->tid ||
	    (sp && sp != walk->header.sp) || walk->served & event)
		return false;
	walk->served |= event;
	return true;
}

struct kernel_stack *parts_find(Parts *parts, const struct sample *sample, uint64_t sp)
{
	if (sample->cpu >= parts->cpus->len)
		return NULL;
	struct assembly *walk = &g_array_index(parts->cpus, struct assembly, sample->cpu);
	return serve(walk, sample, sp) ? read_stack(parts, walk) : NULL;
}
