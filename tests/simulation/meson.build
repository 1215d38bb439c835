# channels.c defines what src/cluster/channel.c does, so the linker leaves that one out.
world = static_library('world',
  'channels.c',
  'checks.c',
  'faults.c',
  'hosts.c',
  'nodes.c',
  'router.c',
  'script.c',
  'story.c',
  'switches.c',
  'world.c',
  include_directories: '..',
  dependencies: [dependency('cmocka'), cluster])

foreach name : ['handshakes', 'holders', 'moves', 'ports', 'restarts', 'simulation']
  program = executable('test_' + name, 'test_' + name + '.c',
    link_whole: world, link_args: '-Wl,--wrap=log_line', dependencies: [rig, cluster])
  test(name, program, suite: 'engine', timeout: 300,
    env: get_option('sanitized') ? ['WEIR_SEEDS=40'] : [])
endforeach
