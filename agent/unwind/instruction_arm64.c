/* The few classes of arm64 instructions that branch or shape a frame, told apart by their masks. */
#include "agent/unwind/instruction.h"

enum {
	INSTRUCTION_SIZE = 4,
	SP = 31, /* in the fields that do not take it for the zero register */
	/* How a load or store forms its address. The odd ones write it back. */
	POST_INDEXED = 1,
	PRE_INDEXED = 3,
};

static uint32_t field(uint32_t word, unsigned shift, unsigned bits)
{
	return word >> shift & ((1U << bits) - 1);
}

static int32_t signed_field(uint32_t word, unsigned shift, unsigned bits)
{
	uint32_t sign = 1U << (bits - 1);
	return (int32_t)(field(word, shift, bits) ^ sign) - (int32_t)sign;
}

static bool decode_flow(uint32_t word, int64_t offset, struct instruction *out)
{
	unsigned shift = 5, bits = 0;
	if ((word & 0x7c000000) == 0x14000000) { /* b, bl */
		out->flow = word >> 31 ? FLOW_CALL : FLOW_JUMP;
		shift = 0;
		bits = 26;
	} else if ((word & 0xff000000) == 0x54000000 || (word & 0x7e000000) == 0x34000000) {
		out->flow = FLOW_BRANCH; /* b.cond, cbz, cbnz */
		bits = 19;
	} else if ((word & 0x7e000000) == 0x36000000) { /* tbz, tbnz */
		out->flow = FLOW_BRANCH;
		bits = 14;
	} else if ((word & 0xfe000000) == 0xd6000000) { /* br, blr, ret, and their signed forms */
		static const uint8_t flows[] = { FLOW_INDIRECT_JUMP, FLOW_CALL, FLOW_RETURN,
						 FLOW_INVALID };
		out->flow = flows[field(word, 21, 2)];
	} else if (word == 0xd503201f) {
		out->flow = FLOW_PADDING;
	} else if (word >> 16 == 0 || (word & 0xffe0001f) == 0xd4200000) { /* udf, brk */
		out->flow = FLOW_TRAP;
	}
	if (bits)
		out->target = offset + (int64_t)signed_field(word, shift, bits) * INSTRUCTION_SIZE;
	return out->flow != FLOW_NEXT;
}

struct transfer {
	unsigned registers[2], count; /* the general registers that it moves */
	bool loads, whole;
	unsigned indexing;
	int32_t offset;
};

static struct transfer decode_pair(uint32_t word)
{
	bool vector = field(word, 26, 1);
	unsigned kind = field(word, 30, 2), scale = vector ? 4 << kind : (kind == 2 ? 8 : 4);
	return (struct transfer){ { field(word, 0, 5), field(word, 10, 5) },
				  vector ? 0 : 2,
				  field(word, 22, 1),
				  scale == 8,
				  field(word, 23, 2),
				  signed_field(word, 15, 7) * (int32_t)scale };
}

static struct transfer decode_single(uint32_t word)
{
	bool vector = field(word, 26, 1), scaled = field(word, 24, 1);
	bool has_immediate = scaled || !field(word, 21, 1);
	return (struct transfer){ { field(word, 0, 5) },
				  !vector,
				  field(word, 22, 2),
				  has_immediate && field(word, 30, 2) == 3,
				  !scaled && has_immediate ? field(word, 10, 2) : 0,
				  scaled ? (int32_t)field(word, 10, 12) * 8
					 : signed_field(word, 12, 9) };
}

static void note_transfer(const struct architecture *architecture, uint32_t word,
			  struct transfer transfer, struct instruction *out)
{
	bool on_stack = field(word, 5, 5) == SP;
	int32_t at = transfer.indexing == POST_INDEXED ? 0 : transfer.offset;
	if (on_stack && (transfer.indexing == POST_INDEXED || transfer.indexing == PRE_INDEXED))
		out->sp_change = transfer.offset;
	for (unsigned i = 0; i < transfer.count; i++, at += 8) {
		enum saved_register saved = saved_register_of(architecture, transfer.registers[i]);
		if (transfer.loads)
			instruction_note_write(out, saved);
		if (on_stack && transfer.whole && !transfer.loads)
			instruction_note_store(out, saved, at);
		else if (on_stack && transfer.whole && saved == SAVED_FP)
			instruction_note_fp(out, FP_LOADED, at);
	}
}

static void note_arithmetic(const struct architecture *architecture, uint32_t word,
			    struct instruction *out)
{
	unsigned to = field(word, 0, 5);
	instruction_note_write(out, saved_register_of(architecture, to));
	if ((word & 0xbf8003e0) == 0x910003e0) { /* add or sub of sp and a number */
		int32_t amount = (int32_t)(field(word, 10, 12) << 12 * field(word, 22, 1));
		amount = field(word, 30, 1) ? -amount : amount;
		if (to == SP)
			out->sp_change = amount;
		else if (to == architecture->fp)
			instruction_note_fp(out, FP_FROM_SP, amount);
	} else if (word == 0xd280001d || word == 0xaa1f03fd) { /* mov x29, #0 or xzr */
		instruction_note_fp(out, FP_ZEROED, 0);
	} else if (to == SP) {
		/* Only add, sub, and, orr and eor can write sp, and only if they set no flags. */
		out->loses_sp = (word & 0x3f800000) == 0x11000000 ||
				(word & 0x3fe00000) == 0x0b200000 ||
				((word & 0x1f800000) == 0x12000000 && field(word, 29, 2) != 3);
	}
}

struct instruction instruction_decode_arm64(const struct code *code, uint32_t offset)
{
	struct span bytes = code_between(code, offset, code_end(code)).bytes;
	if (offset % INSTRUCTION_SIZE || bytes.size < INSTRUCTION_SIZE)
		return (struct instruction){ NO_TARGET, 1, FLOW_INVALID };
	uint32_t word = load_u32(bytes.data);
	struct instruction out = { NO_TARGET, INSTRUCTION_SIZE };
	if (decode_flow(word, offset, &out))
		return out;
	if ((word & 0x3a000000) == 0x28000000)
		note_transfer(code->architecture, word, decode_pair(word), &out);
	else if ((word & 0x3a000000) == 0x38000000)
		note_transfer(code->architecture, word, decode_single(word), &out);
	else if ((word & 0x1c000000) == 0x10000000 || (word & 0x0e000000) == 0x0a000000)
		note_arithmetic(code->architecture, word, &out);
	if ((word & 0x9f000000) == 0x10000000) /* adr */
		out.target = (int64_t)offset + (int64_t)signed_field(word, 5, 19) * 4 +
			     field(word, 29, 2);
	return out;
}
