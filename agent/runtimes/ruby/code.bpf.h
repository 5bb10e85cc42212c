/* Describes the code of a control frame for the agent, with few reads of the process's memory. */
#pragma once

#include "agent/runtimes/ruby/state.bpf.h"

enum {
	CODE_CACHE_SIZE = 200
};

struct cached_code {
	__u64 walk_number;  /* of the last walk that confirmed it, or 0 */
	__u64 process;      /* its tgid and its space */
	__u64 iseq, holder; /* as in struct control_frame */
	__u64 serial;       /* of the method */
	__u64 instructions, size;
	__u64 code, check, detail; /* as in struct managed_frame */
};

struct code_cache {
	__u64 walk_number;
	struct cached_code slots[CODE_CACHE_SIZE];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct code_cache);
} ruby_codes SEC(".maps");

/* Takes a string, or an array that begins with one. */
__noinline __u64 text_check(__u64 address, __u32 minor)
{
	union {
		struct ruby_string string;
		__u64 words[RUBY_ARRAY_ITEMS / sizeof(__u64) + 1];
	} object;
	struct ruby_string *string = &object.string;
	user_read(&object, sizeof(object), address);
	if ((string->flags & RUBY_TYPE_MASK) == RUBY_TYPE_ARRAY) {
		address = object.words[RUBY_ARRAY_ITEMS / sizeof(__u64)];
		user_read(&object, sizeof(object), address);
	}
	if (!ruby_string_resolve(string, address, minor))
		return 0;
	__u64 tail[RUBY_TAIL_WORDS] = { 0 };
	__u64 size = opaque(string->length < sizeof(tail) ? string->length : sizeof(tail));
	/*
	 * The address stands in for bytes that cannot be read: labels such as "<top (required)>"
	 * lie in Ruby's file, whose pages a forked child has not mapped.
	 */
	if (size > sizeof(tail) || !user_read(tail, size, string->bytes + string->length - size))
		return ruby_mix(string->length, string->bytes);
	return ruby_text_check(string->length, tail);
}

struct method {
	__u64 entry, definition, serial;
};

static __always_inline bool read_method(__u64 holder, struct method *method)
{
	struct ruby_method_entry entry;
	method->entry = holder;
	user_read(&entry, sizeof(entry), holder);
	/* A method that has set $~ or $_ keeps its entry beside them. */
	if ((entry.flags & RUBY_IMEMO_MASK) == RUBY_IMEMO_SVAR) {
		method->entry = *(__u64 *)((char *)&entry + RUBY_SVAR_METHOD_ENTRY);
		user_read(&entry, sizeof(entry), method->entry);
	}
	if ((entry.flags & RUBY_IMEMO_MASK) != RUBY_IMEMO_METHOD_ENTRY)
		return false;
	method->definition = entry.definition;
	method->serial =
		user_u64(entry.definition + __builtin_offsetof(struct ruby_definition, serial));
	return method->serial;
}

static __always_inline bool read_body(struct state *state, struct cached_code *code, __u32 minor)
{
	struct ruby_body *body = &state->body;
	__u64 head[RUBY_ISEQ_BODY / sizeof(__u64) + 1];
	user_read(head, sizeof(head), code->iseq);
	code->code = head[RUBY_ISEQ_BODY / sizeof(__u64)];
	if ((head[0] & RUBY_IMEMO_MASK) != RUBY_IMEMO_ISEQ ||
	    !user_read(body, sizeof(*body), code->code))
		return false;
	code->instructions = body->instructions;
	code->size = body->size;
	code->check = ruby_body_check(body, code->serial);
	if (ruby_checks_texts(state->frame.flags, body))
		code->check = ruby_mix(ruby_mix(code->check, text_check(body->path, minor)),
				       text_check(body->label, minor));
	return true;
}

/* Beyond the code's size if the pc is not in it. */
static __always_inline __u64 position_in(const struct cached_code *code, __u64 pc)
{
	return (pc - code->instructions) / sizeof(__u64);
}

/*
 * A method's iseq and those of its blocks live as long as the method, and their bodies never move.
 * Compaction may put one of these iseqs where another was, so the pc must agree too. The pc of the
 * innermost frame proves nothing: YJIT leaves what was there until the frame makes a call.
 */
static __always_inline bool has_same_body(const struct state *state, const struct cached_code *code,
					  __u64 process, __u64 serial)
{
	return code->walk_number && code->process == process && code->serial == serial &&
	       code->iseq == state->control.iseq && !(state->frame.flags & RUBY_OUTSIDE_METHOD) &&
	       state->context.frame != state->innermost &&
	       position_in(code, state->control.pc) - 1 < code->size;
}

/* Makes the slot describe the control frame that is being listed. */
__noinline int refresh_code(struct walk *walk, struct cached_code *code, __u32 minor)
{
	if (!walk || !code)
		return false;
	struct state *state = state_of(walk);
	struct method method = { 0 };
	if (state->control.holder && !read_method(state->control.holder, &method))
		return false;
	__u64 process = (__u64)walk->tgid << 32 | walk->part.space;
	bool has_body = has_same_body(state, code, process, method.serial);
	code->walk_number = 0;
	code->process = process;
	code->iseq = state->control.iseq;
	code->holder = state->control.holder;
	code->serial = method.serial;
	code->detail = method.entry;
	if (state->frame.flags & RUBY_C_METHOD) {
		code->code = method.definition;
		code->check = method.serial;
		code->instructions = code->size = 0;
	} else if (!has_body && !read_body(state, code, minor)) {
		return false;
	}
	code->walk_number = state->walk_number;
	return true;
}

/* Leaves the frame without code if that cannot be read. A walk reads each code once. */
static __always_inline void describe_frame(struct walk *walk, struct code_cache *cache, __u32 minor)
{
	struct state *state = state_of(walk);
	const struct control_frame *control = &state->control;
	__u64 hash = ruby_mix(walk->tgid, control->iseq ?: control->holder) >> 32;
	__u64 slot = opaque(hash * CODE_CACHE_SIZE >> 32);
	if (slot >= CODE_CACHE_SIZE)
		return;
	struct cached_code *code = &cache->slots[slot];
	bool is_current = code->walk_number == state->walk_number && code->iseq == control->iseq &&
			  code->holder == control->holder;
	if (!is_current && !refresh_code(walk, code, minor))
		return;
	__u64 position = position_in(code, control->pc);
	state->frame.code = code->code;
	state->frame.check = code->check;
	state->frame.detail = code->detail;
	state->frame.position = position <= code->size ? position : 0;
}
