/* Lists the frames of PHP's own stack, and steps over the code of opcache's JIT. */
#include "agent/bpf/native_step.bpf.h"
#include "agent/runtimes/php/config.h"

#define RUNTIME_LISTS_FRAMES
#define RUNTIME_UNWINDS

/* Where GCC's builds keep the running frame and its opcode. */
#ifdef TARGET_AARCH64
#define REG_PHP_FRAME 27
#define REG_OPCODE 28
#else
#define REG_PHP_FRAME 14
#define REG_OPCODE 15
#endif

enum {
	BUFFER_WORDS = 32,
	FUNCTION_SLOTS = 32,
	FRAMES_BYTES = 1024,
	SMALLEST_PAGE = 4096,
};

struct hashed {
	__u64 address, hash;
};

struct php_walk {
	__u64 next, last;          /* frames */
	__u64 generator;           /* the next to list before the next frame, or 0 */
	__u64 in_opcache;          /* any address in opcache's memory, or 0 */
	struct hashed class, file; /* neighbouring frames often share them */
	struct php_frame frame;
	struct managed_frame listed;
	__u64 buffer[BUFFER_WORDS];
};

_Static_assert(sizeof(struct php_walk) <= RUNTIME_STATE_WORDS * sizeof(__u64), "it must fit");

enum function_kind {
	FUNCTION_USER,
	FUNCTION_WITHOUT_LINES, /* internal, or not in RAM */
	FUNCTION_NAMELESS,      /* internal */
	FUNCTION_HIDDEN,
};

/* What all the frames of one function share. */
struct function {
	__u64 serial, address; /* the walk that read it, and from where */
	__u64 code, check, detail;
	__u64 opcodes, opcodes_size;
	__u64 opcode; /* the last whose line was read, or 0 */
	__u32 line, flags, kind;
};

/*
 * What one walk has read so far. None of it serves the next: a later request can put other names
 * and lines behind a function that is the same byte for byte.
 */
struct memo {
	__u64 serial;
	__u64 frames_start, frames_end;
	__u8 frames[FRAMES_BYTES];
	struct function functions[FUNCTION_SLOTS];
};

struct {
	__uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct memo);
} php_memo SEC(".maps");

static __always_inline struct php_walk *state_of(struct walk *walk)
{
	return (struct php_walk *)walk->own;
}

/* 0 if it is too long or cannot be read. Overwrites the buffer. */
__noinline __u64 php_hash_text(struct walk *walk, __u64 address, __u64 length)
{
	if (!walk)
		return 0;
	struct php_walk *state = state_of(walk);
	__u64 size = opaque(length), hash = PHP_HASH_START;
	if (size > sizeof(state->buffer) || !user_read(state->buffer, size, address))
		return 0;
	const __u8 *text = (const __u8 *)state->buffer;
	for (__u64 i = 0; i < sizeof(state->buffer) && opaque(i) < size; i++)
		hash = php_hash_byte(hash, text[i]);
	return hash | PHP_HASH_MARK;
}

/* 0 if it is unknown. PHP has hashed nearly all names, but not the file names of eval(). */
static __always_inline __u64 string_hash(struct walk *walk, __u64 address)
{
	struct php_string string;
	if (!address || !user_read(&string, sizeof(string), address))
		return 0;
	return string.hash ?: php_hash_text(walk, address + sizeof(string), string.length);
}

static __always_inline __u64 name_word(__u64 address, const __u64 *hashes, enum php_name name)
{
	return php_word_address(address) | php_digest_part(hashes, name) |
	       (hashes[name] ? 0 : PHP_TEXT_UNREAD);
}

/* Overwrites the buffer. */
__noinline int php_set_names(struct walk *walk, struct function *function, __u64 name, __u64 class,
			     __u64 file)
{
	if (!walk || !function)
		return 0;
	struct php_walk *state = state_of(walk);
	if (class && class != state->class.address)
		state->class =
			(struct hashed){ class,
					 string_hash(walk, user_u64(class + PHP_CLASS_NAME)) };
	if (file && file != state->file.address)
		state->file = (struct hashed){ file, string_hash(walk, file) };
	const __u64 hashes[PHP_NAMES] = { string_hash(walk, name), class ? state->class.hash : 0,
					  file ? state->file.hash : 0 };
	function->code = name_word(name, hashes, PHP_NAME_FUNCTION);
	function->check = name_word(class, hashes, PHP_NAME_CLASS);
	function->detail = name_word(file, hashes, PHP_NAME_FILE);
	return 0;
}

/* Of the function in the buffer. */
static __always_inline __u64 function_word(const struct php_walk *state, __u64 offset)
{
	return state->buffer[opaque(offset / sizeof(__u64)) % BUFFER_WORDS];
}

static __always_inline __u32 function_u32(const struct php_walk *state, __u64 offset)
{
	return function_word(state, offset) >> offset % sizeof(__u64) * 8;
}

static __always_inline void set_opcodes(struct php_walk *state, const struct php_layout *layout,
					struct function *function)
{
	__u64 first_line = function_u32(state, layout->file + PHP_FIRST_LINE_AFTER_FILE);
	if (first_line >> (32 - PHP_FIRST_LINE_SHIFT) == 0)
		function->flags = first_line << PHP_FIRST_LINE_SHIFT;
	function->opcodes = function_word(state, layout->opcodes);
	function->opcodes_size = (__u64)function_u32(state, layout->opcode_count) * PHP_OPCODE_SIZE;
	if (!function_word(state, layout->file - PHP_REFCOUNT_BEFORE_FILE))
		state->in_opcache = function->opcodes;
}

/* Fills in a function that has only its address. */
__noinline int php_read_function(struct walk *walk, const struct php_layout *layout,
				 struct function *function)
{
	if (!walk || !layout || !function)
		return 0;
	struct php_walk *state = state_of(walk);
	__u64 address = function->address;
	__u64 size = opaque(layout->file + PHP_FIRST_LINE_AFTER_FILE + sizeof(__u32));
	if (size > sizeof(state->buffer))
		return 0;
	/* An internal function is shorter, and may end its mapping. */
	if (!user_read(state->buffer, size, address) &&
	    (!user_read(state->buffer, PHP_FUNCTION_CLASS + sizeof(__u64), address) ||
	     (__u8)state->buffer[0] != PHP_INTERNAL_FUNCTION)) {
		function->code = php_word_address(address) | PHP_FUNCTION_UNREAD;
		function->kind = FUNCTION_WITHOUT_LINES;
		return 0;
	}

	__u64 name = function_word(state, PHP_FUNCTION_NAME), file = 0;
	__u64 class = name ? function_word(state, PHP_FUNCTION_CLASS) : 0;
	/* It is about to become __call(), and its name is the program's data. */
	if (function_u32(state, PHP_FUNCTION_FLAGS) & PHP_TRAMPOLINE)
		return 0;
	if ((__u8)state->buffer[0] != PHP_INTERNAL_FUNCTION) {
		function->kind = FUNCTION_USER;
		file = function_word(state, layout->file);
		set_opcodes(state, layout, function);
	} else {
		function->kind = name ? FUNCTION_WITHOUT_LINES : FUNCTION_NAMELESS;
		function->flags = MANAGED_CALLS_NATIVE;
	}
	return php_set_names(walk, function, name, class, file);
}

/* The innermost frame's opcode is in a register, and is saved only when PHP needs it. */
static __always_inline void set_line(struct walk *walk, struct function *function)
{
	struct php_walk *state = state_of(walk);
	__u64 opcode = walk->registers[REG_OPCODE], offset = opcode - function->opcodes;
	if (state->last || offset >= function->opcodes_size || offset % PHP_OPCODE_SIZE)
		opcode = state->frame.opcode;
	if (opcode - function->opcodes >= function->opcodes_size)
		return;
	if (opcode == function->opcode ||
	    user_read(&function->line, sizeof(function->line), opcode + PHP_OPCODE_LINE)) {
		function->opcode = opcode;
		state->listed.position = function->line;
		return;
	}
	function->opcode = 0;
	__s64 distance = opcode - php_word_address(function->detail);
	if (distance == (__s32)distance) {
		state->listed.position = distance;
		state->listed.flags |= PHP_LINE_UNREAD;
	}
}

/* Lists the frame that the state holds. */
static __always_inline void list_frame(struct walk *walk, const struct php_layout *layout,
				       struct memo *memo, __u32 flags)
{
	struct php_walk *state = state_of(walk);
	__u64 address = state->frame.function;
	struct function *function =
		&memo->functions[opaque(address * 0x9e3779b97f4a7c15 >> 40) % FUNCTION_SLOTS];
	if (function->serial != memo->serial || function->address != address) {
		*function = (struct function){ memo->serial, address, .kind = FUNCTION_HIDDEN };
		php_read_function(walk, layout, function);
	}

	struct managed_frame *listed = &state->listed;
	*listed = (struct managed_frame){ .code = function->code,
					  .check = function->check,
					  .detail = function->detail,
					  .flags = flags | function->flags };
	if (function->kind == FUNCTION_USER) {
		if (!state->frame.caller && !php_word_address(function->code))
			listed->flags |= PHP_MAIN_SCRIPT;
		set_line(walk, function);
	} else if (function->kind == FUNCTION_NAMELESS && state->last) {
		listed->flags = PHP_FIBER_BOTTOM;
	} else if (function->kind != FUNCTION_WITHOUT_LINES) {
		return; /* an innermost one without a name may stand in for a missing constructor */
	}
	add_managed_frame(walk, listed);
}

/* Callers lie just below, so one read takes several frames. The page below may not be in RAM. */
static __always_inline bool read_frame(struct memo *memo, struct php_frame *frame, __u64 address)
{
	__u64 end = address + sizeof(*frame);
	if (address < memo->frames_start || end > memo->frames_end) {
		__u64 size = opaque(address % SMALLEST_PAGE + sizeof(*frame));
		if (size > FRAMES_BYTES)
			size = FRAMES_BYTES;
		memo->frames_start = end - size;
		memo->frames_end = user_read(memo->frames, size, end - size) ? end : 0;
	}
	__u64 offset = opaque(address - memo->frames_start);
	if (!memo->frames_end || offset > FRAMES_BYTES - sizeof(*frame))
		return false;
	*frame = *(const struct php_frame *)&memo->frames[offset];
	return true;
}

/*
 * Libraries start threads in a PHP that is not thread-safe, too. PHP's own has the jump buffer for
 * fatal errors on its stack, and another thread's stack ends at its control block.
 */
static __always_inline bool runs_php(const struct walk *walk, __u64 globals)
{
	__u64 on_php_stack = user_u64(globals + PHP_JUMP_BUFFER) ?: walk->main_stack_end;
	__u64 sp = walk->registers[REG_SP];
	return on_php_stack >= sp && walk->thread_pointer - sp > on_php_stack - sp;
}

static __always_inline bool runtime_begin(struct walk *walk, const void *data)
{
	const struct php_config *config = data;
	struct php_walk *state = state_of(walk);
	struct memo *memo = array_at(&php_memo, 0);
	if (!memo)
		return false;
	memo->serial++;
	memo->frames_end = 0;
	state->last = state->generator = state->in_opcache = 0;
	state->class.address = state->file.address = 0;
	__u64 block = 0;
	if (config->thread_block) {
		block = user_u64(walk->thread_pointer + config->thread_block);
		if (!block)
			return false;
	} else if (!runs_php(walk, config->globals)) {
		return false;
	}
	state->next = user_u64(block + config->globals + config->layout.current_frame);
	return state->next;
}

/* One placeholder frame stands for a chain of generators. The last of them is the running one. */
static __always_inline void list_generator(struct walk *walk, const struct php_layout *layout,
					   struct memo *memo)
{
	struct php_walk *state = state_of(walk);
	__u64 frame = user_u64(state->generator + PHP_GENERATOR_FRAME);
	state->generator = user_u64(state->generator + PHP_GENERATOR_DELEGATE);
	if (state->generator && user_read(&state->frame, sizeof(state->frame), frame))
		list_frame(walk, layout, memo, PHP_DELEGATING);
}

static __always_inline void list_next(struct walk *walk, const struct php_layout *layout,
				      struct memo *memo)
{
	struct php_walk *state = state_of(walk);
	const struct php_frame *frame = &state->frame;
	if (!read_frame(memo, &state->frame, state->next)) {
		walk->managed_cut = true;
		state->next = 0;
		return;
	}
	if (frame->function)
		list_frame(walk, layout, memo,
			   frame->flags & PHP_CALLED_FROM_C ? MANAGED_ENTRY : 0);
	else if (frame->object + layout->placeholder == state->next)
		state->generator = frame->object;
	state->last = state->next;
	state->next = frame->caller;
}

static __always_inline bool runtime_next(struct walk *walk, const void *data)
{
	const struct php_config *config = data;
	struct php_walk *state = state_of(walk);
	struct memo *memo = array_at(&php_memo, 0);
	if (!memo)
		return false;
	if (state->generator)
		list_generator(walk, &config->layout, memo);
	else
		list_next(walk, &config->layout, memo);
	return state->next || state->generator;
}

/*
 * The JIT's buffer follows opcache's memory, and its code keeps PHP's frame in a register. Other
 * code without a file is PCRE's, which does neither, and calls nothing.
 */
__noinline int php_is_jit_code(struct walk *walk, const struct space *space)
{
	if (!walk || !space)
		return false;
	__u64 pc = walk->registers[REG_PC], in_opcache = state_of(walk)->in_opcache;
	if (!in_opcache || (pc - in_opcache) >> 32)
		return false;
	const struct space_mapping *mapping = mapping_before(space, pc);
	if (pc < mapping->start || pc >= mapping->end || mapping->module)
		return false;
	if (!(walk->flags & FRAME_INTERRUPTED))
		return true;
	__u64 function = user_u64(walk->registers[REG_PHP_FRAME] +
				  __builtin_offsetof(struct php_frame, function));
	return (__u8)user_u32(function) == PHP_USER_FUNCTION;
}

static __always_inline enum step runtime_step(struct walk *walk, const void *data)
{
	const struct php_config *config = data;
	const struct space *space = data - __builtin_offsetof(struct space, config);
	if (walk->registers[REG_PC] - config->fiber_start < config->fiber_start_size && walk->depth)
		return STEP_OUTERMOST;
	if (!config->dispatch || !php_is_jit_code(walk, space))
		return STEP_NATIVE;
	/* Compiled code is entered by a jump, so it has the frame and the rule of execute_ex(). */
	struct managed_frame *mark = &state_of(walk)->listed;
	*mark = (struct managed_frame){ walk->registers[REG_SP], .flags = PHP_JIT_CODE };
	add_managed_frame(walk, mark);
	walk->registers[REG_PC] = config->dispatch;
	return STEP_NATIVE;
}

#include "agent/bpf/program.bpf.h"
