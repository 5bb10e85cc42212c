agent_sources += files('hotspot.c', 'layout.c', 'method.c', 'nmethod.c', 'stub.c', 'vm_tables.c')
bpf_programs += files('hotspot.bpf.c')
