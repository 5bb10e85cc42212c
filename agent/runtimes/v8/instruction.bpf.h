/* Splits an x86-64 instruction into its parts, for the instructions that V8 emits. */
#pragma once

#include "agent/bpf/walk.bpf.h"

enum {
	TEXT_SIZE = 64,
	INSTRUCTION_SIZE_MAX = 16,

	REX_B = 1,

	REX_W = 8,
	/* An opcode has its map's number in its second byte. */
	MAP_0F = 0x100,
	MAP_0F38 = 0x200,
	MAP_0F3A = 0x300,
};

struct text {
	__u8 bytes[TEXT_SIZE];
};

struct instruction {
	__u32 opcode, rex, modrm, size;
	__u32 is_16_bit;
	__u8 after_modrm[2];
	__s32 immediate; /* if it has 1 or 4 bytes */
};

static __always_inline __u32 text_byte(const struct text *text, __u64 at)
{
	return text->bytes[opaque(at) % TEXT_SIZE];
}

static __always_inline bool between(__u32 value, __u32 first, __u32 last)
{
	return value - first <= last - first;
}

static __always_inline __u32 modrm_reg(const struct instruction *instruction)
{
	return instruction->modrm >> 3 & 7;
}

static __always_inline bool has_modrm(__u32 opcode)
{
	if (opcode >= MAP_0F)
		return opcode != (MAP_0F | 0x0b) && opcode != (MAP_0F | 0x77) &&
		       opcode != (MAP_0F | 0xa2) && (opcode & ~0xf) != (MAP_0F | 0x80) &&
		       (opcode & ~7) != (MAP_0F | 0xc8);
	if (opcode < 0x40)
		return (opcode & 7) < 4;
	return opcode == 0x63 || opcode == 0x69 || opcode == 0x6b || between(opcode, 0x80, 0x8f) ||
	       between(opcode, 0xc0, 0xc1) || between(opcode, 0xc6, 0xc7) ||
	       between(opcode, 0xd0, 0xdf) || (opcode & 0xf6) == 0xf6;
}

static __always_inline __u32 escaped_immediate_size(__u32 opcode)
{
	__u32 low = opcode & 0xff;
	if (opcode >= MAP_0F38)
		return opcode >= MAP_0F3A;
	if (between(low, 0x80, 0x8f))
		return 4;
	return between(low, 0x70, 0x73) || low == 0xa4 || low == 0xac || low == 0xba ||
	       low == 0xc2 || between(low, 0xc4, 0xc6);
}

static __always_inline __u32 immediate_size(const struct instruction *instruction)
{
	__u32 opcode = instruction->opcode, full = instruction->is_16_bit ? 2 : 4;
	if (opcode >= MAP_0F)
		return escaped_immediate_size(opcode);
	if (opcode < 0x40)
		return (opcode & 7) == 5 ? full : (opcode & 7) == 4;
	if (between(opcode, 0xb8, 0xbf))
		return instruction->rex & REX_W ? 8 : full;
	if (between(opcode, 0xa0, 0xa3))
		return 8;
	if (between(opcode, 0xf6, 0xf7))
		return modrm_reg(instruction) ? 0 : opcode & 1 ? full : 1;
	if (between(opcode, 0x68, 0x69) || opcode == 0x81 || opcode == 0xa9 || opcode == 0xc7 ||
	    between(opcode, 0xe8, 0xe9))
		return full;
	if (opcode == 0xc2)
		return 2;
	return between(opcode, 0x6a, 0x6b) || between(opcode, 0x70, 0x83) || opcode == 0xa8 ||
	       between(opcode, 0xb0, 0xb7) || between(opcode, 0xc0, 0xc1) || opcode == 0xc6 ||
	       opcode == 0xeb;
}

/* Gives the offset after the opcode. */
__noinline int decode_opcode(const struct text *text, __u32 at, struct instruction *out)
{
	if (!text || !out)
		return 0;
	*out = (struct instruction){};
	__u32 byte = text_byte(text, at++);
	for (int i = 0; i < 3 && (byte == 0x66 || byte == 0xf0 || between(byte, 0xf2, 0xf3)); i++) {
		out->is_16_bit |= byte == 0x66;
		byte = text_byte(text, at++);
	}
	if (between(byte, 0x40, 0x4f)) {
		out->rex = byte;
		byte = text_byte(text, at++);
	}
	__u32 next = text_byte(text, at);
	if (byte == 0xc4) { /* VEX */
		out->opcode = (next & 3) << 8 | text_byte(text, at + 2);
		return at + 3;
	}
	if (byte == 0xc5 || (byte == 0x0f && (next == 0x38 || next == 0x3a))) {
		__u32 map = byte == 0xc5 ? MAP_0F : next == 0x38 ? MAP_0F38 : MAP_0F3A;
		out->opcode = map | text_byte(text, at + 1);
		return at + 2;
	}
	out->opcode = byte == 0x0f ? MAP_0F | next : byte;
	return at + (byte == 0x0f);
}

/* Of the ModRM byte with its index byte and displacement. */
static __always_inline __u32 operand_size(__u32 modrm, __u32 next)
{
	__u32 mod = modrm >> 6, has_index = (modrm & 7) == 4, base = (has_index ? next : modrm) & 7;
	if (mod == 3)
		return 1;
	return 1 + has_index + (mod == 1 ? 1 : mod == 2 || base == 5 ? 4 : 0);
}

/* Gives the offset after the instruction. */
__noinline int decode_operands(const struct text *text, __u32 at, struct instruction *out)
{
	if (!text || !out)
		return 0;
	if (has_modrm(out->opcode)) {
		out->modrm = text_byte(text, at);
		out->after_modrm[0] = text_byte(text, at + 1);
		out->after_modrm[1] = text_byte(text, at + 2);
		at += operand_size(out->modrm, out->after_modrm[0]);
	}
	__u32 size = immediate_size(out), low = text_byte(text, at);
	/* NOLINTNEXTLINE(bugprone-signed-char-misuse,cert-str34-c): a signed byte is meant. */
	out->immediate = (__s8)low;
	if (size == 4)
		out->immediate = low | text_byte(text, at + 1) << 8 |
				 text_byte(text, at + 2) << 16 | text_byte(text, at + 3) << 24;
	return at + size;
}

/* Two calls, since more would cost time, and one would multiply the verifier's work. */
static __always_inline void decode_instruction(const struct text *text, __u32 start,
					       struct instruction *out)
{
	out->size = decode_operands(text, decode_opcode(text, start, out), out) - start;
}
