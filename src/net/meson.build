net = declare_dependency(
  dependencies: [base, dpdk],
  link_with: static_library('net', 'address.c', 'keyed_hash.c', 'prefix_table.c',
    dependencies: [base, dpdk]))
