# Each NAME is tests/unit/test_NAME.c. One name a line, sorted.
unit_tests = [
  'address',
  'attack',
  'call',
  'cards',
  'carry_over',
  'compile',
  'config_edit',
  'config_load',
  'cookie',
  'filter',
  'health',
  'health_http',
  'health_turns',
  'health_verdict',
  'keyed_hash',
  'ownership',
  'pool_sharing',
  'prefix_table',
  'recompile',
  'schedule',
  'scrape_deadlines',
  'steering',
  'watchdog',
]

# These use tests/rig, and no layer above config.
rig_tests = [
  'checksum',
  'class_cache',
  'client_address',
  'collisions',
  'copies',
  'engine',
  'faults',
  'lifetime',
  'model',
  'model_changes',
  'neighbors',
  'old_connections',
  'port_search',
  'storm',
  'storm_leaks',
  'tag_index',
  'unanswered',
  'waiting',
]

subdir('rig')

test_dependencies = [dependency('cmocka'), dependency('libevent_openssl')]
foreach layer : ['control', 'io', 'config', 'engine', 'flow', 'policy', 'net']
  test_dependencies += get_variable(layer, [])
endforeach

foreach name : unit_tests + rig_tests
  program = executable('test_' + name, 'unit/test_' + name + '.c',
    dependencies: name in rig_tests ? rig : test_dependencies)
  test(name, program, suite: 'unit', workdir: meson.project_source_root(), timeout: 300)
endforeach

executable('rewrite_config', 'rewrite_config.c', dependencies: config)

subdir('fuzz')

shared_module('faulty_card', 'live/faulty_card.c', dependencies: dpdk, name_prefix: '')
