# Each NAME is fuzz_NAME.c, linked with the part that it tests. Its first inputs are in seeds/NAME/.
fuzz_targets = {
  'bursts': shared_dep,
  'chunk': shared_dep,
  'clock': collector_dep,
  'cpython': agent_dep,
  'dwarf': collector_dep,
  'elf_names': collector_dep,
  'debug_extract': agent_dep,
  'envelope': shared_dep,
  'event_identity': collector_dep,
  'event_syntax': agent_dep,
  'fields': collector_dep,
  'hotspot': agent_dep,
  'jit_log': agent_dep,
  'options': shared_dep,
  'php': agent_dep,
  'pipeline': agent_dep,
  'pod_watch': agent_dep,
  'probe_sites': agent_dep,
  'profile_type': collector_dep,
  'tombstones': agent_dep,
  's3_answer': collector_dep,
  'segment': collector_dep,
  'selector': collector_dep,
  'sleeper': agent_dep,
  'source_symbol': collector_dep,
  'terminal': client_dep,
  'tokens': collector_dep,
  'recording': agent_dep,
  'rollup_file': collector_dep,
  'ruby': agent_dep,
  'tracing_data': shared_dep,
  'units': shared_dep,
  'unwind': agent_dep,
  'v8': agent_dep,
  'walk_parts': agent_dep,
}

# Without libFuzzer a target runs the files on its command line, so that a crash can be debugged in
# the plain build.
foreach name, part : fuzz_targets
  executable('fuzz_' + name, 'fuzz_' + name + '.c', get_option('fuzz') ? [] : 'replay.c',
    c_args: ['-include', meson.current_source_dir() / 'fuzz.h'],
    link_args: [quick_linker, get_option('fuzz') ? '-fsanitize=fuzzer' : []],
    build_by_default: get_option('fuzz') or get_option('b_sanitize') == 'none',
    dependencies: part)
endforeach
