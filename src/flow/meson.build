flow = declare_dependency(
  dependencies: [policy],
  link_with: static_library('flow', 'hash_index.c', 'wire_flow.c', 'store.c', 'table.c', 'tag_index.c', 'wheel.c',
    c_args: packet_path_args,
    dependencies: [policy]))
