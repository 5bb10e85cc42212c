/*
 * Names frames for one query. A place is what frames are summed by: a file, a function, a line.
 * Thread-safe, but for place_at().
 */
#pragma once

#include "collector/query/selection.h"
#include "collector/segment/dictionary.h"
#include "collector/store/budget.h"
#include "collector/symbols/source_table.h"
#include "collector/symbols/symbols.h"

/* What tells places apart. */
enum place_detail {
	PLACE_DSO = 1 << 0,
	PLACE_SYMBOL = 1 << 1,
	/* The rest take DWARF. Without the selection's inlines, the line is the instruction's own.
	 */
	PLACE_FILE = 1 << 2,
	PLACE_LINE = 1 << 3, /* and its file */
	/*
	 * Adds start_line and inlined. Without the selection's inlines, it makes the line that of
	 * the outermost inlined call, so that it always lies in the named function.
	 */
	PLACE_FUNCTION = 1 << 4,
	/*
	 * Stands alone. All frames with a name are one place. The others have gap and dso, and the
	 * module's id as their name.
	 */
	PLACE_GAP = 1 << 5,
};

/* Why a frame has no name. */
enum name_gap {
	GAP_NONE,
	GAP_NO_MAPPING,
	GAP_NO_ID,
	GAP_NO_SYMBOL_FILE,
	GAP_NO_SYMBOL,
};

/* A frame without a symbol is its file and offset; there are many, so that text is made late. */
struct place {
	const char *dso;  /* "" without PLACE_DSO */
	const char *name; /* the symbol's, or with has_offset the file's; "" without PLACE_SYMBOL */
	const char *file; /* the source's; "" where unknown, as the lines are 0 */
	uint64_t offset;
	uint32_t line;
	uint32_t start_line; /* of the function's declaration */
	uint16_t has_offset;
	uint16_t gap;
	uint16_t in_kernel; /* known only with PLACE_DSO */
	uint16_t inlined;   /* into the place above it, with which it shares one machine frame */
};

/* The symbol as answers show it: the name, or "NAME+0xOFFSET" in scratch. */
const char *place_symbol(const struct place *place, GString *scratch);

/* "FILE:LINE" in scratch, or "[unknown]". */
const char *place_source_line(const struct place *place, GString *scratch);

/* By symbol, then file, then source. */
int place_compare(const struct place *a, const struct place *b);

typedef struct places Places;

Places *places_new(Symbols *symbols, const struct selection *selection, unsigned detail,
		   Budget *budget);
void places_free(Places *places);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Places, places_free)

/* Once no thread is naming frames any more. */
uint32_t places_count(const Places *places);
const struct place *place_at(const Places *places, uint32_t number);

/* A message for each symbol file that could not be read; its frames lack names or lines. */
const GPtrArray *places_problems(const Places *places);

/* The names of one dictionary's frames, found as they are first asked for. */
typedef struct frame_names FrameNames;

struct error *frame_names_new(Places *places, const struct dictionary *dictionary,
			      FrameNames **names);
void frame_names_free(FrameNames *names);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FrameNames, frame_names_free)

/* A frame's places, callers first. There is one, unless the selection asks for inlines. */
struct place_chain {
	unsigned count;
	uint32_t places[INLINE_DEPTH_MAX];
};

struct error *frame_names_chain(FrameNames *names, uint32_t frame, struct place_chain *chain);

/*
 * For each stack, whether a function in it matches the selection's focus; NULL without a focus.
 * Inlined functions count, whether the answer shows them or not.
 */
const bool *frame_names_focused(const FrameNames *names);

/* The stack of the leaf's caller as people see it: markers and an ip's skid are left out. */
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
