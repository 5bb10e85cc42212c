agent_sources += files('hotspot.c', 'layout.c', 'method.c', 'nmethod.c', 'stub.c', 'vm_tables.c')
runtime_programs += files('hotspot.bpf.c')
