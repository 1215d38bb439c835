policy = declare_dependency(
  dependencies: [net, cc.find_library('m')],
  link_with: static_library('policy', 'ownership.c', 'schedule.c', 'schedule_table.c', 'snapshot.c',
    'class_cache.c', 'classify.c', 'classify_firewall.c', 'classify_protect.c', 'classify_static.c', 'drop.c',
    'firewall.c', 'nat_rules.c',
    'classify_link.c', 'fib.c', 'rib.c', 'route_edit.c', 'route_lists.c', 'routes.c',
    'deterministic.c', 'pool_pairing.c', 'port_blocks.c', 'timeouts.c',
    c_args: packet_path_args,
    dependencies: net))
