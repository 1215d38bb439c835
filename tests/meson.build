# Each NAME is tests/unit/test_NAME.c. One name a line, sorted.
unit_tests = [
  'address',
  'attack',
  'call',
  'carry_over',
  'compile',
  'config_edit',
  'config_load',
  'cookie',
  'engine',
  'health',
  'health_http',
  'keyed_hash',
  'ownership',
  'prefix_table',
  'recompile',
  'schedule',
  'steering',
  'storm',
  'watchdog',
]

subdir('rig')

unit_dependencies = [rig, dependency('libevent_openssl')]
foreach layer : ['control', 'io', 'config', 'engine', 'flow', 'policy', 'net']
  unit_dependencies += get_variable(layer, [])
endforeach

foreach name : unit_tests
  # A layer's private headers are reached as "LAYER/NAME.h".
  program = executable('test_' + name, 'unit/test_' + name + '.c',
    include_directories: include_directories('../src'),
    dependencies: unit_dependencies)
  test(name, program, suite: 'unit', workdir: meson.project_source_root(), timeout: 120)
endforeach
