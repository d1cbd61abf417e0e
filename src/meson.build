version_h = configure_file(input: 'version.h.in', output: 'version.h',
  configuration: {'VERSION': meson.project_version()})
sources = run_command('sh', '-c', 'ls */*.c | grep -v cli/main.c', check: true).stdout().split()
includes = include_directories('.')
core_library = static_library('vmdiag', sources, dependencies: libraries)
core = declare_dependency(link_with: core_library, include_directories: includes,
  dependencies: libraries)
