agent_sources += files(
  'access.c',
  'binary.c',
  'debug_file.c',
  'identity.c',
  'kallsyms.c',
  'kernel.c',
  'modules.c',
  'offer.c',
  'slim.c',
)
