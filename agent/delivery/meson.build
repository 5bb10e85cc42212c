agent_sources += files('host_clock.c')
