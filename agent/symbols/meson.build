agent_sources += files(
  'access.c',
  'binary.c',
  'bpf_programs.c',
  'debug_extract.c',
  'debug_file.c',
  'eh_frame.c',
  'file_id.c',
  'idle_code.c',
  'kallsyms.c',
  'kernel.c',
  'modules.c',
  'moved_text.c',
  'offer.c',
  'open_binaries.c',
  'split_files.c',
  'untrusted_pids.c',
)
agent_libraries += dependency('zlib', version: '>= 1.2.3')
