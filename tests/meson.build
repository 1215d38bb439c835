# Each NAME is tests/unit/test_NAME.c. One name a line, sorted.
unit_tests = [
  'address',
  'compile',
  'config_edit',
  'config_load',
  'cookie',
  'dns',
  'ejection',
  'firewall_rules',
  'flow_rules',
  'health',
  'health_http',
  'health_turns',
  'health_verdict',
  'keyed_hash',
  'nic_drivers',
  'offload',
  'ownership',
  'packet_filter',
  'pool_overlap',
  'prefix_table',
  'range_trie',
  'recompile',
  'rib',
  'rpc_call',
  'runtime',
  'schedule',
  'scrape_deadlines',
  'slow_start',
  'syn_flood_detect',
  'watchdog',
  'when',
]

# Each NAME is tests/engine/test_NAME.c. These use tests/rig, and no layer above config.
engine_tests = [
  'backend_standing',
  'checksum',
  'class_cache',
  'client_address',
  'collisions',
  'election',
  'engine',
  'failover',
  'faults',
  'firewall',
  'firewall_ports',
  'flow_life',
  'gso',
  'journal',
  'leaks',
  'listen',
  'model',
  'model_changes',
  'neighbors',
  'old_connections',
  'pending_limits',
  'pool_pairing',
  'port_blocks',
  'port_search',
  'protect',
  'random_traffic',
  'retries',
  'routes',
  'store',
  'stubs',
  'symptoms',
  'sync',
  'tag_index',
  'unanswered',
]

subdir('rig')

test_dependencies = [dependency('cmocka'), dependency('libevent_openssl')]
foreach layer : ['control', 'io', 'config', 'engine', 'flow', 'policy', 'net']
  test_dependencies += get_variable(layer, [])
endforeach

foreach name : unit_tests + engine_tests
  suite = name in engine_tests ? 'engine' : 'unit'
  program = executable('test_' + name, suite / 'test_' + name + '.c',
    dependencies: name in engine_tests ? rig : test_dependencies)
  test(name, program, suite: suite, workdir: meson.project_source_root(), timeout: 300)
endforeach

test('nat_log', executable('test_nat_log', 'engine/test_nat_log.c', dependencies: [rig, natlog]),
  suite: 'engine', timeout: 300)

executable('rewrite_config', 'rewrite_config.c', dependencies: config)

subdir('fuzz')
subdir('simulation')

shared_module('faulty_card', 'live/faulty_card.c', dependencies: dpdk, name_prefix: '')
shared_module('faulty_disk', 'live/faulty_disk.c', name_prefix: '')
shared_module('few_drivers', 'live/few_drivers.c', name_prefix: '')
