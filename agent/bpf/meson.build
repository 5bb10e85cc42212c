# BPF code reads the registers of the processor that the agent is built for. Otherwise it is the
# same for every little-endian machine, so this machine's kernel headers serve.
clang = find_program('clang')
multiarch = run_command(clang, '-print-multiarch', check: true).stdout().strip()
bpf_compile = [clang, '-target', 'bpf', '-O2', '-g', '-Wall', '-Wextra', '-Wno-unused-parameter',
  '-Wno-missing-field-initializers',
  get_option('werror') ? '-Werror' : [], '-idirafter', '/usr/include' / multiarch,
  '-I', meson.project_source_root(), '-DTARGET_' + host_machine.cpu_family().to_upper(),
  '-fdebug-compilation-dir=.', '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@']
bpf_embed = [find_program('xxd'), '-i']

agent_libraries += dependency('libbpf', include_type: 'system')
