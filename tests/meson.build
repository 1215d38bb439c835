# Each NAME is tests/unit/test_NAME.c. One name a line, sorted.
unit_tests = [
  'address',
  'attack',
  'call',
  'cards',
  'carry_over',
  'checksum',
  'compile',
  'config_edit',
  'config_load',
  'cookie',
  'copies',
  'engine',
  'faults',
  'filter',
  'health',
  'health_http',
  'introduction',
  'keyed_hash',
  'lifetime',
  'model',
  'ownership',
  'prefix_table',
  'recompile',
  'schedule',
  'steering',
  'storm',
  'survey',
  'tag_index',
  'watchdog',
]

subdir('rig')

test_dependencies = [rig, dependency('libevent_openssl')]
foreach layer : ['control', 'io', 'config', 'engine', 'flow', 'policy', 'net']
  test_dependencies += get_variable(layer, [])
endforeach

# A layer's private headers are reached as "LAYER/NAME.h".
private_includes = include_directories('../src')

foreach name : unit_tests
  program = executable('test_' + name, 'unit/test_' + name + '.c',
    include_directories: private_includes,
    dependencies: test_dependencies)
  test(name, program, suite: 'unit', workdir: meson.project_source_root(), timeout: 120)
endforeach

executable('rewrite_config', 'rewrite_config.c', dependencies: config)

subdir('fuzz')

shared_module('faulty_card', 'live/faulty_card.c', dependencies: dpdk, name_prefix: '')
