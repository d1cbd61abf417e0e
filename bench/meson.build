if get_option('tools')
  foreach source : [
    'rdma-loop.c',
  ]
    executable(fs.stem(source), source, dependencies: core)
  endforeach
endif
