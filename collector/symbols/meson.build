collector_sources += files()
