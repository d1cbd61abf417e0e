fs = import('fs')
list = ['sh', '-c', 'ls $0 2>/dev/null; true']
if get_option('tools') or get_option('unit_tests')
  subdir('doubles')
endif
if get_option('tools')
  foreach source : run_command(list, 'tools/*.c', check: true).stdout().split()
    executable(fs.stem(source), source, dependencies: core)
  endforeach
endif
if get_option('unit_tests')
  cmocka = dependency('cmocka')
  paths = ['-DTESTS_FOLDER="@0@"'.format(meson.current_source_dir()),
    '-DDOUBLES_FOLDER="@0@"'.format(meson.current_build_dir() / 'doubles')]
  support = static_library('support', run_command(list, 'support/*.c', check: true).stdout().split(),
    c_args: paths, dependencies: [core, cmocka])
  foreach source : run_command(list, 'unit/test_*.c', check: true).stdout().split()
    test(fs.stem(source), executable(fs.stem(source), source, c_args: paths, link_with: support,
        link_depends: doubles, dependencies: [core, cmocka]),
      protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 120)
  endforeach
endif
if get_option('unit_tests') or get_option('fuzz')
  fuzz_targets = static_library('fuzz_targets', 'fuzz/libfuzzer.c', 'fuzz/messages.c',
    'fuzz/mutate.c', 'fuzz/mutate_json.c', 'fuzz/targets.c', 'fuzz/verdict.c', dependencies: core)
endif
if get_option('unit_tests')
  last_input = '-DLAST_INPUT="@0@"'.format(meson.current_build_dir() / 'last-fuzz-input')
  test('test_fuzz', executable('test_fuzz', 'fuzz/seeded.c', c_args: paths + last_input,
      link_with: fuzz_targets, dependencies: [core, cmocka]),
    protocol: 'tap', env: {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, timeout: 600)
endif
if get_option('fuzz')
  executable('fuzzer', link_whole: fuzz_targets, link_args: '-fsanitize=fuzzer', dependencies: core)
endif
