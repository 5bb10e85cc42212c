#include "agent/runtimes/v8/positions.h"

enum {
	FUNCTION_ENTRY = -1,
	BYTECODE_PREFIXES = 2, /* the first bytecodes widen the operands of the next */
};

struct v8_position v8_position_unpack(uint64_t packed)
{
	bool is_external = packed & 1; /* a line of a builtin's own source */
	return (struct v8_position){
		.in_source = is_external ? -1 : (int32_t)(packed >> 1 & 0x3fffffff) - 1,
		.inlining = (int32_t)(packed >> 31 & 0xffff) - 1,
	};
}

struct v8_position_reader v8_position_reader_over(struct span table)
{
	return (struct v8_position_reader){ cursor_over(table), FUNCTION_ENTRY, 0 };
}

/* Both numbers are differences in zigzag form. The first one's sign only marks a statement. */
bool v8_position_reader_next(struct v8_position_reader *reader)
{
	reader->offset += (uint32_t)cursor_uleb128(&reader->table) >> 1;
	uint64_t difference = cursor_uleb128(&reader->table);
	reader->packed += difference >> 1 ^ -(difference & 1);
	return !reader->table.overrun;
}

struct v8_baseline_reader v8_baseline_reader_over(const struct v8_layout *layout, struct span table,
						  struct span bytecode)
{
	return (struct v8_baseline_reader){ layout, cursor_over(table), cursor_over(bytecode),
					    .bytecode_offset = FUNCTION_ENTRY };
}

static bool skip_bytecode(struct v8_baseline_reader *reader)
{
	uint8_t bytecode = cursor_u8(&reader->bytecode), scale = 0;
	if (bytecode < BYTECODE_PREFIXES) {
		scale = bytecode + 1;
		bytecode = cursor_u8(&reader->bytecode);
	}
	uint8_t size = reader->layout->bytecode_sizes[scale][bytecode];
	cursor_span(&reader->bytecode, size - 1ULL);
	return !reader->bytecode.overrun;
}

bool v8_baseline_reader_next(struct v8_baseline_reader *reader)
{
	if (reader->table.offset > 0) {
		reader->bytecode_offset = (int64_t)reader->bytecode.offset;
		if (!skip_bytecode(reader))
			return false;
	}
	reader->start = reader->end;
	reader->end += (uint32_t)cursor_uleb128(&reader->table);
	return !reader->table.overrun;
}
