#include <Zydis/Zydis.h>

#include "agent/unwind/instruction.h"

enum {
	MODRM_REGISTERS = 3, /* mod, where rm is a register too */
	ENCODED_SP = 4,
	ENCODED_BP = 5, /* with mod 0, an address relative to rip */
	KNOWN_FORMS_BITS = 12,
	HASHED_BYTES = 4,
};

/* All instructions that start with the same bytes, and differ only in numbers that do not matter.
 */
struct form {
	uint64_t bytes, mask; /* the mask is 0 in one that cannot be kept */
	struct instruction meaning;
	uint8_t distance_at, distance_size; /* of the target, from the instruction's end */
	uint16_t variant;
};

struct decoded {
	const struct architecture *architecture;
	bool writes_sp;
	ZydisDecodedInstruction instruction;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
};

/* What the meaning of an instruction depends on. Never 0. */
static uint16_t variant_of(const struct architecture *architecture)
{
	return architecture->word_size << 8 | architecture->base;
}

static size_t hash_bytes(uint64_t word, unsigned count)
{
	return (word << (64 - 8 * count) >> 32) * 0x9e3779b97f4a7c15 >> (64 - KNOWN_FORMS_BITS);
}

static unsigned dwarf_number(const struct architecture *architecture, unsigned encoded)
{
	static const uint8_t numbers[] = { 0, 2, 1, 3, 7, 6, 4, 5 };
	return architecture->word_size == 8 && encoded < sizeof(numbers) ? numbers[encoded]
									 : encoded;
}

/* The DWARF number of the general register that reg is a part of, or NO_REGISTER. */
static unsigned number_of(const struct decoded *decoded, ZydisRegister reg)
{
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);
	if (whole < ZYDIS_REGISTER_RAX || whole > ZYDIS_REGISTER_R15)
		return NO_REGISTER;
	return dwarf_number(decoded->architecture, whole - ZYDIS_REGISTER_RAX);
}

static unsigned register_in(const struct decoded *decoded, unsigned index)
{
	const ZydisDecodedOperand *operand = &decoded->operands[index];
	return index < decoded->instruction.operand_count &&
			       operand->type == ZYDIS_OPERAND_TYPE_REGISTER
		       ? number_of(decoded, operand->reg.value)
		       : NO_REGISTER;
}

static bool is_on_stack(const struct decoded *decoded, unsigned index)
{
	const ZydisDecodedOperand *operand = &decoded->operands[index];
	return operand->type == ZYDIS_OPERAND_TYPE_MEMORY &&
	       operand->mem.index == ZYDIS_REGISTER_NONE &&
	       number_of(decoded, operand->mem.base) == decoded->architecture->sp;
}

static enum flow flow_of(const ZydisDecodedInstruction *instruction)
{
	switch (instruction->mnemonic) {
	case ZYDIS_MNEMONIC_NOP:
		return FLOW_PADDING;
	case ZYDIS_MNEMONIC_CALL:
		return FLOW_CALL;
	case ZYDIS_MNEMONIC_JMP:
		return instruction->raw.imm[0].is_relative ? FLOW_JUMP : FLOW_INDIRECT_JUMP;
	case ZYDIS_MNEMONIC_RET:
		return FLOW_RETURN;
	case ZYDIS_MNEMONIC_INT3:
	case ZYDIS_MNEMONIC_HLT:
	case ZYDIS_MNEMONIC_UD0:
	case ZYDIS_MNEMONIC_UD1:
	case ZYDIS_MNEMONIC_UD2:
		return FLOW_TRAP;
	default:
		return instruction->raw.imm[0].is_relative ? FLOW_BRANCH : FLOW_NEXT;
	}
}

static bool is_followed(const struct architecture *architecture, unsigned encoded)
{
	return encoded == ENCODED_SP || encoded == ENCODED_BP ||
	       dwarf_number(architecture, encoded) == architecture->base;
}

/* Operands take as long to decode as the rest, and most are of no interest. */
static bool may_touch_frame(const struct decoded *decoded)
{
	const ZydisDecodedInstruction *instruction = &decoded->instruction;
	if (!(instruction->attributes & ZYDIS_ATTRIB_HAS_MODRM) ||
	    instruction->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY ||
	    instruction->mnemonic == ZYDIS_MNEMONIC_PUSH ||
	    instruction->mnemonic == ZYDIS_MNEMONIC_POP)
		return true;
	return is_followed(decoded->architecture,
			   instruction->raw.modrm.reg | instruction->raw.rex.R << 3) ||
	       (instruction->raw.modrm.mod == MODRM_REGISTERS &&
		is_followed(decoded->architecture,
			    instruction->raw.modrm.rm | instruction->raw.rex.B << 3));
}

static void note_writes(const struct decoded *decoded, struct instruction *out)
{
	for (unsigned i = 0; i < decoded->instruction.operand_count; i++) {
		if (!(decoded->operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
			continue;
		unsigned reg = register_in(decoded, i);
		out->loses_sp |= reg == decoded->architecture->sp;
		instruction_note_write(out, saved_register_of(decoded->architecture, reg));
	}
}

static void move_sp(struct instruction *out, int64_t change)
{
	out->loses_sp = change != (int32_t)change;
	out->sp_change = (int32_t)change;
}

static void note_move(const struct decoded *decoded, struct instruction *out)
{
	const struct architecture *architecture = decoded->architecture;
	const ZydisDecodedOperand *operands = decoded->operands;
	unsigned to = register_in(decoded, 0), from = register_in(decoded, 1);
	if (is_on_stack(decoded, 0))
		instruction_note_store(out, saved_register_of(architecture, from),
				       (int32_t)operands[0].mem.disp.value);
	else if (to == architecture->fp && from == architecture->sp)
		instruction_note_fp(out, FP_FROM_SP, 0);
	else if (to == architecture->fp && is_on_stack(decoded, 1))
		instruction_note_fp(out, FP_LOADED, (int32_t)operands[1].mem.disp.value);
}

static void note_arithmetic(const struct decoded *decoded, struct instruction *out)
{
	const struct architecture *architecture = decoded->architecture;
	const ZydisDecodedOperand *source = &decoded->operands[1];
	ZydisMnemonic mnemonic = decoded->instruction.mnemonic;
	unsigned to = register_in(decoded, 0);
	if (mnemonic == ZYDIS_MNEMONIC_LEA && is_on_stack(decoded, 1)) {
		if (to == architecture->sp)
			move_sp(out, source->mem.disp.value);
		else if (to == architecture->fp)
			instruction_note_fp(out, FP_FROM_SP, (int32_t)source->mem.disp.value);
	} else if (to == architecture->sp && source->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
		move_sp(out, mnemonic == ZYDIS_MNEMONIC_ADD ? source->imm.value.s
							    : -source->imm.value.s);
	}
}

static void note_frame(struct decoded *decoded, struct instruction *out)
{
	const struct architecture *architecture = decoded->architecture;
	int32_t width = decoded->instruction.operand_width / 8;
	unsigned first = register_in(decoded, 0);
	note_writes(decoded, out);
	decoded->writes_sp = out->loses_sp;
	if (decoded->instruction.mnemonic == ZYDIS_MNEMONIC_XOR && first == architecture->fp &&
	    register_in(decoded, 1) == first)
		instruction_note_fp(out, FP_ZEROED, 0);
	if (width != architecture->word_size)
		return;
	switch (decoded->instruction.mnemonic) {
	case ZYDIS_MNEMONIC_PUSH:
		instruction_note_store(out, saved_register_of(architecture, first), -width);
		out->pushes_memory = decoded->operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY;
		move_sp(out, -width);
		break;
	case ZYDIS_MNEMONIC_PUSHFQ:
		move_sp(out, -width);
		break;
	case ZYDIS_MNEMONIC_POP:
	case ZYDIS_MNEMONIC_POPFQ:
	case ZYDIS_MNEMONIC_LEAVE:
		if (out->writes & 1 << SAVED_FP)
			instruction_note_fp(out, FP_LOADED, 0);
		move_sp(out, width);
		out->loses_sp = decoded->instruction.mnemonic == ZYDIS_MNEMONIC_LEAVE;
		break;
	case ZYDIS_MNEMONIC_MOV:
		note_move(decoded, out);
		break;
	case ZYDIS_MNEMONIC_ADD:
	case ZYDIS_MNEMONIC_SUB:
	case ZYDIS_MNEMONIC_LEA:
		note_arithmetic(decoded, out);
		break;
	default:
		break;
	}
}

static void find_distance(const struct decoded *decoded, struct form *form)
{
	const ZydisDecodedInstruction *instruction = &decoded->instruction;
	if (instruction->raw.imm[0].is_relative) {
		form->distance_at = instruction->raw.imm[0].offset;
		form->distance_size = instruction->raw.imm[0].size / 8;
	} else if (instruction->mnemonic == ZYDIS_MNEMONIC_LEA &&
		   decoded->architecture->word_size == 8 && instruction->raw.modrm.mod == 0 &&
		   instruction->raw.modrm.rm == ENCODED_BP) {
		form->distance_at = instruction->raw.disp.offset;
		form->distance_size = instruction->raw.disp.size / 8;
	}
}

/* The bytes before its numbers decide what an instruction does, unless it works on the frame. */
static size_t count_deciding_bytes(const struct decoded *decoded, const struct instruction *meaning)
{
	const ZydisDecodedInstruction *instruction = &decoded->instruction;
	if (decoded->writes_sp || meaning->stores || meaning->fp_effect ||
	    instruction->encoding == ZYDIS_INSTRUCTION_ENCODING_3DNOW)
		return instruction->length;
	if (instruction->raw.disp.size)
		return instruction->raw.disp.offset;
	return instruction->raw.imm[0].size ? instruction->raw.imm[0].offset : instruction->length;
}

static struct form decode_form(const struct architecture *architecture, struct span bytes)
{
	bool wide = architecture->word_size == 8;
	ZydisDecoder decoder;
	ZydisDecoderContext context;
	struct decoded decoded;
	decoded.architecture = architecture;
	decoded.writes_sp = false;
	ZydisDecoderInit(&decoder, wide ? ZYDIS_MACHINE_MODE_LONG_64 : ZYDIS_MACHINE_MODE_LEGACY_32,
			 wide ? ZYDIS_STACK_WIDTH_64 : ZYDIS_STACK_WIDTH_32);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, &context, bytes.data, bytes.size,
							&decoded.instruction)))
		return (struct form){ .meaning = { NO_TARGET, 1, FLOW_INVALID } };

	struct form form = { .meaning = { NO_TARGET, decoded.instruction.length,
					  flow_of(&decoded.instruction) } };
	if (form.meaning.flow == FLOW_NEXT && may_touch_frame(&decoded) &&
	    ZYAN_SUCCESS(ZydisDecoderDecodeOperands(&decoder, &context, &decoded.instruction,
						    decoded.operands, ZYDIS_MAX_OPERAND_COUNT)))
		note_frame(&decoded, &form.meaning);
	find_distance(&decoded, &form);
	size_t deciding = count_deciding_bytes(&decoded, &form.meaning);
	if (bytes.size >= ZYDIS_MAX_INSTRUCTION_LENGTH && deciding <= sizeof(form.mask)) {
		form.mask = UINT64_MAX >> (64 - 8 * deciding);
		form.bytes = load_u64(bytes.data) & form.mask;
		form.variant = variant_of(architecture);
	}
	return form;
}

/* Code has few forms, and Zydis takes ten times as long as a look-up. */
static struct form find_form(const struct architecture *architecture, struct span bytes)
{
	static GPrivate of_thread = G_PRIVATE_INIT(g_free);
	if (bytes.size < ZYDIS_MAX_INSTRUCTION_LENGTH)
		return decode_form(architecture, bytes);
	struct form *known = g_private_get(&of_thread);
	if (!known) {
		known = g_new0(struct form, 1 << KNOWN_FORMS_BITS);
		g_private_set(&of_thread, known);
	}
	uint64_t word = load_u64(bytes.data);
	/* A form is kept under as many bytes as decide it, up to HASHED_BYTES. */
	for (unsigned size = 1; size <= HASHED_BYTES; size++) {
		const struct form *form = &known[hash_bytes(word, size)];
		if ((word & form->mask) == form->bytes && form->variant == variant_of(architecture))
			return *form;
	}
	struct form found = decode_form(architecture, bytes);
	if (found.mask)
		known[hash_bytes(word, MIN(__builtin_popcountll(found.mask) / 8, HASHED_BYTES))] =
			found;
	return found;
}

struct instruction instruction_decode_x86(const struct code *code, uint32_t offset)
{
	struct span bytes = { code->bytes.data + (offset - code->offset), code_end(code) - offset };
	/* Linkers fill with zeros, in any number. Programs have no use for `add %al, (%rax)`. */
	if (bytes.data[0] == 0 && bytes.size > 1 && bytes.data[1] == 0)
		return (struct instruction){ NO_TARGET, bytes.size > 2 && !bytes.data[2] ? 1 : 2,
					     FLOW_TRAP };
	struct form form = find_form(code->architecture, bytes);
	const uint8_t *distance = bytes.data + form.distance_at;
	int64_t next = (int64_t)offset + form.meaning.size;
	if (form.distance_size == sizeof(int8_t))
		form.meaning.target = next + (int8_t)*distance;
	else if (form.distance_size == sizeof(int32_t))
		form.meaning.target = next + (int32_t)load_u32(distance);
	return form.meaning;
}
