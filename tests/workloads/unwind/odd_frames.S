/* The frames of odd_frames.c. Those whose names start with bare_ have no CFI. */
#define FUNCTION(name) .globl name; .type name, @function; .balign 16; name:
#define END(name) .size name, . - name
#define SPIN mov $1000000, %ecx; 9: dec %ecx; jnz 9b

	.text
FUNCTION(bare_leaf)
	SPIN
	ret
END(bare_leaf)

/* It uses the frame pointer for data. */
FUNCTION(bare_caller)
	push %rbp
	push %rbx
	sub $40, %rsp
	mov %rsp, %rbp
	call bare_leaf
	add $40, %rsp
	pop %rbx
	pop %rbp
	ret
END(bare_caller)

FUNCTION(helper)
	.cfi_startproc
	push %r12
	.cfi_adjust_cfa_offset 8
	.cfi_offset %r12, -16
	lea 64(%rsp), %r12
	SPIN
	pop %r12
	.cfi_adjust_cfa_offset -8
	.cfi_restore %r12
	ret
	.cfi_endproc
END(helper)

FUNCTION(in_rax)
	.cfi_startproc
	mov %rsp, %rax
	.cfi_def_cfa_register %rax
	and $-128, %rsp
	call helper
	mov %rax, %rsp
	.cfi_def_cfa_register %rsp
	ret
	.cfi_endproc
END(in_rax)

FUNCTION(in_r12)
	.cfi_startproc
	push %r12
	.cfi_adjust_cfa_offset 8
	.cfi_offset %r12, -16
	mov %rsp, %r12
	.cfi_def_cfa_register %r12
	and $-128, %rsp
	call helper
	mov %r12, %rsp
	.cfi_def_cfa_register %rsp
	pop %r12
	.cfi_adjust_cfa_offset -8
	.cfi_restore %r12
	ret
	.cfi_endproc
END(in_r12)

FUNCTION(in_memory)
	.cfi_startproc
	mov %rsp, %rax
	.cfi_def_cfa_register %rax
	sub $64, %rsp
	and $-128, %rsp
	mov %rax, 40(%rsp)
	.cfi_escape 0x0f, 5, 0x77, 40, 0x06, 0x23, 8 /* *(rsp + 40) + 8 */
	xor %eax, %eax
	call helper
	mov 40(%rsp), %rsp
	.cfi_def_cfa %rsp, 8
	ret
	.cfi_endproc
END(in_memory)

FUNCTION(in_indexed_memory)
	.cfi_startproc
	mov %rsp, %rax
	.cfi_def_cfa_register %rax
	mov $5, %r9d
	sub $64, %rsp
	and $-128, %rsp
	mov %rax, 8(%rsp, %r9, 8)
	.cfi_escape 0x0f, 10, 0x77, 8, 0x79, 0, 0x38, 0x1e, 0x22, 0x06, 0x23, 8 /* *(rsp + 8 + r9 * 8) + 8 */
	xor %eax, %eax
	SPIN
	mov 8(%rsp, %r9, 8), %rsp
	.cfi_def_cfa %rsp, 8
	ret
	.cfi_endproc
END(in_indexed_memory)

/* Padding precedes it, as it does most functions. */
	.skip 1, 0x90
FUNCTION(fiber_bottom)
	.cfi_startproc
	ud2
	.cfi_endproc
END(fiber_bottom)

/* As Boost.Context does: the return address is that of a few instructions without CFI. */
FUNCTION(enter_bare_fiber)
	lea bare_bottom(%rip), %rdx
	jmp enter_fiber
END(enter_bare_fiber)
	.type bare_bottom, @function
bare_bottom:
	xor %edi, %edi
	call _exit@PLT
	hlt
END(bare_bottom)

FUNCTION(enter_fiber)
	push %rbp
	push %rbx
	mov %rsp, left_stack(%rip)
	mov %rdi, %rsp
	push %rdx
	jmp *%rsi
END(enter_fiber)

FUNCTION(leave_fiber)
	mov left_stack(%rip), %rsp
	pop %rbx
	pop %rbp
	ret
END(leave_fiber)

	.lcomm left_stack, 8
	.section .note.GNU-stack, "", @progbits
