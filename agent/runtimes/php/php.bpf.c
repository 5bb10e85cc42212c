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
	FIRST_READ_BYTES = 128, /* of a string; most are no longer */
	COPIED_SLOTS = 1 << 14,
	COPY_AGAIN_ONE_IN = 128,
	PIECES_MAX = 512, /* in one walk, but for those of the last function */
};

/* The name of a class or a file. The word lacks the digest. */
struct hashed {
	__u64 owner, word, hash;
};

struct php_walk {
	__u64 next, last;          /* frames */
	__u64 generator;           /* the next to list before the next frame, or 0 */
	__u64 in_opcache;          /* any address in opcache's memory, or 0 */
	struct hashed class, file; /* neighbouring frames often share them */
	__u64 texts[PHP_NAMES];    /* the last of each kind that this walk chose to copy */
	__u32 uncopied, pieces; /* a bit for each of those that is still to do; the pieces so far */
	struct php_frame frame;
	union php_entry listed;
	__u64 buffer[BUFFER_WORDS];
};

_Static_assert(sizeof(struct php_walk) <= RUNTIME_STATE_WORDS * sizeof(__u64), "it must fit");
_Static_assert(sizeof(struct php_string) + PHP_SHORT_TEXT_MAX < BUFFER_WORDS * sizeof(__u64) &&
		       PHP_SHORT_TEXT_MAX <= MANAGED_FRAMES_AT_ONCE * PHP_PIECE_SIZE,
	       "a short text must fit");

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

/* The functions whose names the agent has got. */
struct copied {
	__u32 tags[COPIED_SLOTS];
};

struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct copied);
} php_copied SEC(".maps");

static __always_inline struct php_walk *state_of(struct walk *walk)
{
	return (struct php_walk *)walk->own;
}

/* 0 if it cannot be read, or is long and has no hash yet, as eval()'s file. Uses the buffer. */
__noinline __u64 php_hash_string(struct walk *walk, __u64 address)
{
	if (!walk)
		return 0;
	struct php_string *string = (struct php_string *)state_of(walk)->buffer;
	__u64 *text = (__u64 *)(string + 1);
	/* The next page may not be in RAM. */
	bool takes_text = address % SMALLEST_PAGE <= SMALLEST_PAGE - FIRST_READ_BYTES;
	if (!user_read(string, takes_text ? FIRST_READ_BYTES : sizeof(*string), address))
		return 0;
	__u64 length = opaque(string->length);
	if (length > PHP_SHORT_TEXT_MAX)
		return string->hash;
	if ((!takes_text || length > FIRST_READ_BYTES - sizeof(*string)) &&
	    !user_read(text, length, address + sizeof(*string)))
		return 0;
	return php_hash_short_text(text, string->length);
}

static __always_inline struct hashed hash_name(struct walk *walk, __u64 owner, __u64 name)
{
	__u64 hash = name ? php_hash_string(walk, name) : 0;
	return (struct hashed){ owner, php_word_address(name) | (hash ? 0 : PHP_TEXT_UNREAD),
				hash };
}

static __always_inline struct hashed hash_class(struct walk *walk, __u64 class)
{
	__u64 name = user_u64(class + PHP_CLASS_NAME);
	if (!name)
		return (struct hashed){ class, php_word_address(class) | PHP_TEXT_UNREAD |
						       PHP_OWNER_UNREAD };
	return hash_name(walk, class, name);
}

/* Overwrites the buffer. */
static __always_inline void set_names(struct walk *walk, struct function *function, __u64 name,
				      __u64 class, __u64 file)
{
	struct php_walk *state = state_of(walk);
	if (class && class != state->class.owner)
		state->class = hash_class(walk, class);
	if (file && file != state->file.owner)
		state->file = hash_name(walk, file, file);
	struct hashed own = hash_name(walk, name, name);
	const __u64 hashes[PHP_NAMES] = { own.hash, class ? state->class.hash : 0,
					  file ? state->file.hash : 0 };
	function->code = own.word | php_digest_part(hashes, PHP_NAME_FUNCTION);
	function->check = (class ? state->class.word : 0) | php_digest_part(hashes, PHP_NAME_CLASS);
	function->detail = (file ? state->file.word : 0) | php_digest_part(hashes, PHP_NAME_FILE);
}

static __always_inline void choose_text(struct php_walk *state, enum php_name name, __u64 word)
{
	__u64 address = php_word_address(word);
	if (address && address != state->texts[name]) {
		state->texts[name] = address;
		state->uncopied |= 1 << name;
	}
}

/*
 * Names outside opcache may be gone before the agent can read them, so a function's first sample
 * has copies of them. So has a later one now and then, since the first may have been lost.
 */
static __always_inline void choose_texts(struct walk *walk, const struct function *function)
{
	struct php_walk *state = state_of(walk);
	struct copied *copied = array_at(&php_copied, 0);
	if (!copied || state->pieces >= PIECES_MAX)
		return;
	__u64 hash =
		php_mix(php_mix(function->code + walk->tid, function->check), function->detail);
	__u32 *tag = &copied->tags[opaque(hash >> 32) % COPIED_SLOTS];
	if (*tag == (__u32)hash && (function->serial + hash) % COPY_AGAIN_ONE_IN)
		return;
	*tag = hash;
	choose_text(state, PHP_NAME_FUNCTION, function->code);
	choose_text(state, PHP_NAME_CLASS, function->check);
	choose_text(state, PHP_NAME_FILE, function->detail);
}

/* Lists the pieces of the next text that was chosen. */
__noinline int php_copy_text(struct walk *walk)
{
	if (!walk)
		return 0;
	struct php_walk *state = state_of(walk);
	__u64 name = opaque(state->uncopied & 1 ? 0 : state->uncopied & 2 ? 1 : 2);
	state->uncopied &= state->uncopied - 1;
	struct php_string string;
	if (name >= PHP_NAMES || !user_read(&string, sizeof(string), state->texts[name]) ||
	    string.length > PHP_SHORT_TEXT_MAX)
		return 0;
	__u64 text = state->texts[name] + sizeof(string);
	struct php_text_piece *piece = &state->listed.piece;
	for (__u64 at = 0; at < PHP_SHORT_TEXT_MAX && opaque(at) < string.length;
	     at += PHP_PIECE_SIZE) {
		__u64 size = opaque(string.length - at);
		if (size > PHP_PIECE_SIZE)
			size = PHP_PIECE_SIZE;
		*piece = (struct php_text_piece){ {}, name, at, size, .flags = PHP_TEXT_PIECE };
		user_read(piece->bytes, size, text + at);
		add_managed_frame(walk, &state->listed.frame);
		state->pieces++;
	}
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
		function->code = php_word_address(address) | PHP_OWNER_UNREAD;
		function->kind = FUNCTION_WITHOUT_LINES;
		return 0;
	}

	__u64 name = function_word(state, PHP_FUNCTION_NAME), file = 0;
	__u64 class = name ? function_word(state, PHP_FUNCTION_CLASS) : 0;
	/* It is about to become __call(), and its name is the program's data. */
	if (function_u32(state, PHP_FUNCTION_FLAGS) & PHP_TRAMPOLINE)
		return 0;
	bool in_opcache = false;
	if ((__u8)state->buffer[0] != PHP_INTERNAL_FUNCTION) {
		function->kind = FUNCTION_USER;
		file = function_word(state, layout->file);
		set_opcodes(state, layout, function);
		in_opcache = !function_word(state, layout->file - PHP_REFCOUNT_BEFORE_FILE);
	} else {
		function->kind = name ? FUNCTION_WITHOUT_LINES : FUNCTION_NAMELESS;
		function->flags = MANAGED_CALLS_NATIVE;
	}
	set_names(walk, function, name, class, file);
	if (in_opcache)
		state->in_opcache = function->opcodes;
	else if (function->kind != FUNCTION_NAMELESS)
		choose_texts(walk, function);
	return 0;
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
		state->listed.frame.position = function->line;
		return;
	}
	function->opcode = 0;
	__s64 distance = opcode - php_word_address(function->detail);
	if (distance == (__s32)distance) {
		state->listed.frame.position = distance;
		state->listed.frame.flags |= PHP_LINE_UNREAD;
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

	struct managed_frame *listed = &state->listed.frame;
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
	state->class.owner = state->file.owner = state->uncopied = state->pieces = 0;
	__builtin_memset(state->texts, 0, sizeof(state->texts));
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
	if (state->uncopied)
		php_copy_text(walk);
	else if (state->generator)
		list_generator(walk, &config->layout, memo);
	else
		list_next(walk, &config->layout, memo);
	return state->next | state->generator | state->uncopied;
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
	struct managed_frame *mark = &state_of(walk)->listed.frame;
	*mark = (struct managed_frame){ walk->registers[REG_SP], .flags = PHP_JIT_CODE };
	add_managed_frame(walk, mark);
	walk->registers[REG_PC] = config->dispatch;
	return STEP_NATIVE;
}

#define OUTSIDE_NAME php_walk_outside
#include "agent/bpf/program.bpf.h"
