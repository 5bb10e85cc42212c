agent_sources += files(
  'access.c',
  'binary.c',
  'bpf_programs.c',
  'debug_file.c',
  'disguises.c',
  'identity.c',
  'kallsyms.c',
  'kernel.c',
  'modules.c',
  'newcomers.c',
  'offer.c',
  'slim.c',
)

agent_libraries += [dependency('zlib')]
