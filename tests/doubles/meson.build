doubles = []
foreach source : [
  'cuda.c',
  'cudart.c',
  'ibverbs.c',
  'nccl.c',
  'nvidia-ml.c',
]
  doubles += shared_library(fs.stem(source), source, include_directories: includes,
    c_args: '-Wno-missing-prototypes',
    dependencies: loaded + [dependency('threads'), cc.find_library('m')])
endforeach
