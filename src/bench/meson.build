bench_needs = [io, cc.find_library('rte_net_ring', dirs: dpdk_drivers)]
bench = declare_dependency(
  dependencies: bench_needs,
  link_with: static_library('bench',
    'bench.c',
    'load.c',
    'load_flood.c',
    'measure.c',
    'packet.c',
    'rig.c',
    'scenario.c',
    'traffic.c',
    dependencies: bench_needs))
