# BPF code reads the registers of the processor that the agent is built for. Otherwise it is the
# same for every little-endian machine, so this machine's kernel headers serve.
clang = find_program('clang')
multiarch = build_machine.cpu_family() + '-linux-gnu' # where Debian has <asm/types.h>
bpf_compile = [clang, '-target', 'bpf', '-O2', '-g', '-Wall', '-Wextra', '-Wno-unused-parameter',
  '-Wno-missing-field-initializers',
  get_option('werror') ? '-Werror' : [], '-idirafter', '/usr/include' / multiarch,
  '-I', meson.project_source_root(), '-DTARGET_' + host_machine.cpu_family().to_upper(),
  '-fdebug-compilation-dir=.', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']

# Each becomes agent/bpf/NAME.bpf.inc, the bytes of its object file as C.
foreach source : bpf_programs
  name = import('fs').stem(source)
  object = custom_target(input: source, output: name + '.o', depfile: name + '.d',
    command: bpf_compile)
  agent_sources += custom_target(input: object, output: name + '.inc',
    command: [find_program('xxd'), '-i'], feed: true, capture: true)
endforeach

agent_libraries += dependency('libbpf', version: '>= 1.1', include_type: 'system')
