collector_sources += files('agents.c', 'exposition.c', 'own.c', 'route.c')
