"""Compares agent/runtimes/ruby/layout.h with what each Ruby states: 3.1 and 3.2 install a header
with the VM's structs for their JIT compiler, and 3.3 and 3.4 tell the offsets to theirs."""

import pytest

from harness.programs import ROOT
from harness.runtimes import DEBIAN, program, versions

# Ours, and Ruby's struct with a field of it. Without a field, its size.
OFFSETS = {
    "offsetof(struct ruby_context, stack)": "rb_execution_context_struct.vm_stack",
    "offsetof(struct ruby_context, stack_words)": "rb_execution_context_struct.vm_stack_size",
    "offsetof(struct ruby_context, frame)": "rb_execution_context_struct.cfp",
    "offsetof(struct ruby_context, tag)": "rb_execution_context_struct.tag",
    "version->frame_size": "rb_control_frame_t",
    "RUBY_FRAME_PC": "rb_control_frame_t.pc",
    "RUBY_FRAME_ISEQ": "rb_control_frame_t.iseq",
    "RUBY_FRAME_EP": "rb_control_frame_t.ep",
    "RUBY_ISEQ_BODY": "rb_iseq_struct.body",
    "offsetof(struct ruby_body, size)": "rb_iseq_constant_body.iseq_size",
    "offsetof(struct ruby_body, instructions)": "rb_iseq_constant_body.iseq_encoded",
    "offsetof(struct ruby_body, path)": "rb_iseq_constant_body.location",
    "offsetof(struct ruby_body, label) - offsetof(struct ruby_body, path)":
        "rb_iseq_location_t.label",
    "offsetof(struct ruby_body, extent) - offsetof(struct ruby_body, path)":
        "rb_iseq_location_t.first_lineno",
    "version->line_table": "rb_iseq_constant_body.insns_info",
    "offsetof(struct ruby_method_entry, definition)": "rb_callable_method_entry_struct.def",
    "offsetof(struct ruby_method_entry, owner)": "rb_callable_method_entry_struct.owner",
    "offsetof(struct ruby_definition, iseq)": "rb_method_definition_struct.body",
    "offsetof(struct ruby_definition, id)": "rb_method_definition_struct.original_id",
    "offsetof(struct ruby_definition, serial)": "rb_method_definition_struct.method_serial",
}
CONSTANTS = {
    "RUBY_ENV_LOCAL": "VM_ENV_FLAG_LOCAL",
    "RUBY_ARRAY_EMBEDDED": "RARRAY_EMBED_FLAG",
    **{f"RUBY_MAGIC_{kind}": f"VM_FRAME_MAGIC_{kind}" for kind in ("METHOD", "BLOCK", "CFUNC")},
}
HEADER_CONSTANTS = {
    "RUBY_BODY_MAIN": "ISEQ_TYPE_MAIN",
    "RUBY_ENV_FINISH": "VM_FRAME_FLAG_FINISH",
    "version->singleton_flag": "RUBY_FL_SINGLETON",
    **{f"RUBY_MAGIC_{kind}": f"VM_FRAME_MAGIC_{kind}"
       for kind in ("MASK", "CLASS", "TOP", "IFUNC", "EVAL", "RESCUE", "DUMMY")},
    **{f"RUBY_IMEMO_{ours}": f"imemo_{theirs} << RUBY_FL_USHIFT | RUBY_T_IMEMO"
       for ours, theirs in (("SVAR", "svar"), ("METHOD_ENTRY", "ment"), ("ISEQ", "iseq"))},
}


def evaluate_c(lab, header, expressions, prologue=""):
    source = lab.new_directory("layouts") / "print.c"
    source.write_text(f'#include "{header}"\nint main(void) {{ {prologue}' + "".join(
        f'__builtin_printf("%ld ", (long)({text}));' for text in expressions) + "}")
    lab.processes.run(["cc", "-w", "-O1", "-fwhole-program", "-o", source.with_suffix(""), source])
    return lab.processes.run([source.with_suffix("")]).stdout.split()


def in_c(name):
    struct, _, field = name.partition(".")
    struct = struct if struct.endswith("_t") else f"struct {struct}"
    return f"__builtin_offsetof({struct}, {field})" if field else f"sizeof({struct})"


def in_ruby(name):
    struct, _, field = name.partition(".")
    return f"c.{struct}.offsetof(:{field})" if field else f"c.{struct}.size"


@pytest.mark.parametrize("version", versions([DEBIAN, "ruby=3.4"], [
    "ruby=3.1.0", "ruby=3.2", "ruby=3.3.3", "ruby=3.3", "ruby=3.4.1"]))
def test_layouts_are_those_that_ruby_states(lab, version):
    ruby = program(version, "ruby")
    minor, headers, full = lab.processes.run([
        ruby, "-e", "puts RbConfig::CONFIG.values_at('MINOR', 'rubyarchhdrdir'), RUBY_VERSION"
    ]).stdout.splitlines()
    if int(minor) <= 2:
        constants = CONSTANTS | HEADER_CONSTANTS
        theirs = evaluate_c(lab, f"{headers}/rb_mjit_min_header-{full}.h",
                            [*map(in_c, OFFSETS.values()), *constants.values()])
    else:
        constants = CONSTANTS
        wanted = [*map(in_ruby, OFFSETS.values()), *(f"c::{name}" for name in constants.values())]
        theirs = lab.processes.run([ruby, "--rjit-disable", "-e", "c = RubyVM::RJIT::C; puts "
                                    + ",".join(wanted)]).stdout.split()
    names = [*OFFSETS, *constants]
    ours = evaluate_c(lab, ROOT / "agent/runtimes/ruby/layout.h", names,
                      f"const struct ruby_version *version = ruby_version_find({minor});")
    assert dict(zip(names, ours, strict=True)) == dict(zip(names, theirs, strict=True))
