if get_option('tools')
  foreach source : run_command(list, '*.c', check: true).stdout().split()
    executable(fs.stem(source), source, dependencies: core)
  endforeach
endif
