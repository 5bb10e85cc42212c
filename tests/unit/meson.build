cmocka = dependency('cmocka', version: '>= 1.1')

pipeline_rig = declare_dependency(sources: files('pipeline_rig.c'), dependencies: agent_dep)
query_rig = declare_dependency(sources: files('query_rig.c'),
  dependencies: [pipeline_rig, collector_dep])

# Each NAME is test_NAME.c, linked with the part that it tests.
unit_tests = {
  'backoff': agent_dep,
  'budget': agent_dep,
  'byte_order': agent_dep,
  'catalog': collector_dep,
  'chunk': pipeline_rig,
  'clock': collector_dep,
  'cpython': agent_dep,
  'demands': agent_dep,
  'event_names': agent_dep,
  'export': collector_dep,
  'field_printer': collector_dep,
  'files': shared_dep,
  'heap': shared_dep,
  'idle_ticks': pipeline_rig,
  'ingest': [pipeline_rig, collector_dep],
  'jit': [agent_dep, collector_dep],
  'json_writer': shared_dep,
  'objects': collector_dep,
  'openapi': collector_dep,
  'options': shared_dep,
  'periodic': shared_dep,
  'php': agent_dep,
  'pod_watch': agent_dep,
  'probe_sites': agent_dep,
  'keys': query_rig,
  'plan': query_rig,
  'query': query_rig,
  'query_queue': collector_dep,
  'query_random': query_rig,
  'results_random': query_rig,
  'wait_names': collector_dep,
  'warnings': query_rig,
  'rings': agent_dep,
  's3': collector_dep,
  's3_issuers': collector_dep,
  'segment': [pipeline_rig, collector_dep],
  'selection': collector_dep,
  'shards': collector_dep,
  'server': collector_dep,
  'source_names': [agent_dep, collector_dep],
  'spool': agent_dep,
  'machine': pipeline_rig,
  'mappings': pipeline_rig,
  'open_waits': pipeline_rig,
  'open_binaries': agent_dep,
  'perf_records': pipeline_rig,
  'timed_waits': pipeline_rig,
  'pipeline_cutter': pipeline_rig,
  'pipeline_random': pipeline_rig,
  'pipeline_stages': pipeline_rig,
  'pipeline_unwind': pipeline_rig,
  'symbol_access': agent_dep,
  'symbol_tables': collector_dep,
  'tokens': collector_dep,
  'sorter': agent_dep,
  'units': shared_dep,
  'unwind_analysis': agent_dep,
  'unwind_cache': agent_dep,
  'unwind_rows': agent_dep,
  'unwind_steps': agent_dep,
  'unwind_walks': agent_dep,
  'memory_reader': agent_dep,
  'v8_names': agent_dep,
  'walk_parts': agent_dep,
  'walk_programs': agent_dep,
}

# ThreadSanitizer runs these. The others have no threads, or repeat those of 'query' at length.
tests_with_threads = [
  'ingest', 'keys', 'memory_reader', 'objects', 'periodic', 'plan', 'pod_watch', 'query',
  'query_queue', 'rings', 's3', 'server', 'symbol_tables',
  'warnings',
]

foreach name, part : unit_tests
  if get_option('b_sanitize') != 'thread' or name in tests_with_threads
    test(name, executable('test_' + name, 'test_' + name + '.c', link_args: quick_linker,
      dependencies: [part, cmocka]), timeout: 120)
  endif
endforeach
