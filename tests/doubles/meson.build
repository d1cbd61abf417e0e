doubles = []
foreach source : run_command(list, '*.c', check: true).stdout().split()
  doubles += shared_library(fs.stem(source), source, include_directories: includes,
    c_args: '-Wno-missing-prototypes',
    dependencies: loaded + [dependency('threads'), cc.find_library('m')])
endforeach
