config_sources = [
  'compile.c',
  'compile_ids.c',
  'compile_map.c',
  'compile_nat.c',
  'compile_ports.c',
  'compile_services.c',
  'compile_sites.c',
]

config = declare_dependency(
  dependencies: policy,
  link_with: static_library('config', config_sources, dependencies: policy))
