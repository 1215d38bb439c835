# What the engine's tests and its fuzzer share. Its headers are reached as "rig/NAME.h".
rig_needs = [dependency('cmocka'), config, engine]
rig = declare_dependency(
  dependencies: rig_needs,
  include_directories: '..',
  link_with: static_library('rig',
    'box.c',
    'buffers.c',
    'frame.c',
    'frame_fragments.c',
    'neighbor.c',
    'peer.c',
    'storm.c',
    'storm_hosts.c',
    'twins.c',
    include_directories: '..',
    dependencies: rig_needs))
