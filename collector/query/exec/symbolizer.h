/*
 * Gives frames their names, for one query. A stored frame is a module and an offset, and
 * frame_names_lookup() turns it into locations. A location is what results sum frames by: a DSO, a
 * function or a source line. The symbolizer also finds the stacks that match a selection's focus
 * and languages. Thread-safe, except for location_at().
 */
#pragma once

#include "collector/query/selection.h"
#include "collector/query/stack_advice.h"
#include "collector/query/wait_names/frame_traits.h"
#include "collector/segment/dictionary.h"
#include "collector/store/budget.h"
#include "collector/symbols/source_table.h"
#include "collector/symbols/symbols.h"
#include "shared/language.h"

/* Which fields of a location the query fills, and so tells locations apart by. */
enum location_detail {
	LOCATION_DSO = 1 << 0,
	LOCATION_SYMBOL = 1 << 1,
	/* These need DWARF. Without the selection's inlines, the line is the instruction's. */
	LOCATION_FILE = 1 << 2,
	LOCATION_LINE = 1 << 3, /* and its file */
	/*
	 * Adds start_line and inlined. Without the selection's inlines, it makes the line that of
	 * the outermost inlined call, so that it always lies in the named function. The name of a
	 * managed function then goes without its file.
	 */
	LOCATION_FUNCTION = 1 << 4,
	/*
	 * This combines with no other flag. All named frames share one location. The others have
	 * cause and dso, and the module's id as their name.
	 */
	LOCATION_UNNAMED_CAUSE = 1 << 5,
	LOCATION_LANGUAGE = 1 << 6, /* LOCATION_DSO gives it too */
	/*
	 * This combines with no other flag, nor with a focus. The name is the module's id, and in a
	 * source module the offset is the function's number.
	 */
	LOCATION_MODULE = 1 << 7,
};

/* Unnamed frames are many, so their text, "DSO+0xOFFSET", is made only when it is shown. */
struct location {
	const char *dso; /* "" without LOCATION_DSO */
	/* The symbol's name, or the DSO's with has_offset. It is "" without LOCATION_SYMBOL. */
	const char *name;
	const char *file; /* the source's; "" where unknown, as the lines are 0 */
	uint64_t offset;
	uint32_t line;
	uint32_t start_line; /* of the function's declaration */
	uint8_t has_offset;
	uint8_t cause;      /* enum unnamed_cause */
	uint16_t language;  /* enum language */
	uint16_t in_kernel; /* known only with LOCATION_DSO */
	uint16_t inlined;   /* into its caller, with which it shares one machine frame */
};

/* The symbol as answers show it: the name, or "NAME+0xOFFSET" in scratch. */
const char *location_symbol(const struct location *location, GString *scratch);

/* "FILE:LINE" in scratch, or "[unknown]". */
const char *location_source_line(const struct location *location, GString *scratch);

/* Orders by symbol, then DSO, then source file and line, then language. */
int location_compare(const struct location *a, const struct location *b);

typedef struct symbolizer Symbolizer;

Symbolizer *symbolizer_new(Symbols *symbols, const struct selection *selection, unsigned detail,
			   Budget *budget);
void symbolizer_free(Symbolizer *symbolizer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Symbolizer, symbolizer_free)

/* Call these only when no thread is naming frames any more. */
uint32_t symbolizer_count(const Symbolizer *symbolizer);
const struct location *location_at(const Symbolizer *symbolizer, uint32_t number);

/* A warning for each symbol file that could not be read; its frames lack names or lines. */
const GPtrArray *symbolizer_warnings(const Symbolizer *symbolizer);

/* Caches the locations of one dictionary's frames, which it finds on first use. */
typedef struct frame_names FrameNames;

struct error *frame_names_new(Symbolizer *symbolizer, const struct dictionary *dictionary,
			      FrameNames **names);
void frame_names_free(FrameNames *names);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FrameNames, frame_names_free)

/*
 * A frame's locations, callers first. There is one, unless the selection asks for inlines or the
 * frame is hidden.
 */
struct location_chain {
	unsigned count;
	unsigned own; /* in a wait, the innermost of them that is not a library's */
	uint32_t locations[INLINE_DEPTH_MAX];
};

/*
 * Whether the stack goes without its interpreter's frames. One without managed frames keeps them,
 * such as a garbage collector's.
 */
bool frame_names_hide_interpreter(const FrameNames *names, uint32_t stack);

/* hiding is what frame_names_hide_interpreter() says of the sample's whole stack. */
struct error *frame_names_lookup(FrameNames *names, uint32_t frame, bool hiding,
				 struct location_chain *chain);

/* The same in a wait, where a line lies in the frame's own code and not in an inlined wrapper. */
struct error *frame_names_lookup_in_wait(FrameNames *names, uint32_t frame, bool hiding,
					 struct location_chain *chain);

/* The same for a selection that neither hides frames nor shows inlined functions. */
struct error *frame_names_location(FrameNames *names, uint32_t frame, uint32_t *location);

/*
 * Gives the dictionary's stack index, for walking so many more stacks. It is NULL until all calls
 * together make it worth building, and if the selection or the query's memory does not allow one.
 */
typedef struct stack_index StackIndex;
struct error *frame_names_index(FrameNames *names, uint32_t stacks, StackIndex **index);

/* For wait_stacks.c: its cache for the dictionary, and what it reads of a frame. */
typedef struct wait_stacks WaitStacks;
struct error *frame_names_waits(FrameNames *names, WaitStacks **stacks);
struct error *frame_names_traits(FrameNames *names, uint32_t frame, struct frame_traits *traits);

/* Adds to symbolizer_warnings(), unless they have it. */
void frame_names_warn(FrameNames *names, const char *text);

/*
 * For each stack of a stream with these labels, whether it passes the selection's focus and its
 * matchers of language; NULL if all do. Inlined functions count, shown or not.
 */
const bool *frame_names_selected(const FrameNames *names, json_t *labels);

/* The stack without its leaf, and without hidden frames: context markers and an ip's skid. */
static inline uint32_t stack_caller(const struct dictionary *dictionary, uint32_t number)
{
	const struct stack *stack = dictionary_stack(dictionary, number);
	uint32_t caller = stack->parent;

	if (!dictionary->has_hidden_frames)
		return caller;
	if (dictionary_frame(dictionary, stack->frame)->role == ROLE_PRECISE_IP)
		caller = dictionary_stack(dictionary, caller)->parent;
	while (caller != EMPTY_STACK &&
	       dictionary_frame(dictionary, dictionary_stack(dictionary, caller)->frame)->role ==
		       ROLE_MARKER)
		caller = dictionary_stack(dictionary, caller)->parent;
	return caller;
}
